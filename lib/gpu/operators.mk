# The mixers' operators: kernel files, the headers that those include, and
# planners.

gpu_kernels +=
gpu_kernel_headers +=
gpu_planners += lib/gpu/operators.c
