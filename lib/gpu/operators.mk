# The mixers' operators: kernel files, the headers that those include, and
# planners.

gpu_kernels += cl/conv.cl cl/conv_grads.cl cl/gated_norm.cl cl/mamba2.cl \
  cl/mamba3.cl cl/mamba3_step.cl cl/rotary.cl cl/scan.cl cl/scan_grads.cl \
  cl/sum.cl
gpu_kernel_headers += cl/chunks.h cl/conv.h cl/conv_rows.h cl/gated_norm.h \
  cl/mamba2.h cl/mamba3.h cl/mamba3_ends.h cl/mamba3_rates.h \
  cl/fetched.h cl/matrix.h cl/packets.h cl/pairs.h cl/quick_math.h \
  cl/quads.h cl/rotary.h cl/scan.h cl/scan_chunk.h cl/scan_keys.h \
  cl/scan_mix.h cl/step.h cl/step_rows.h cl/sum.h cl/tile.h cl/tiling.h
gpu_planners += lib/gpu/chunks.c lib/gpu/chunks.h lib/gpu/conv.c \
  lib/gpu/gated_norm.c lib/gpu/mamba2_scan.c lib/gpu/mamba3_scan.c \
  lib/gpu/mamba3.h lib/gpu/mamba3_step.c \
  lib/gpu/operators.c lib/gpu/planning.c \
  lib/gpu/planning.h lib/gpu/rotary.c lib/gpu/scan.c lib/gpu/scan.h \
  lib/gpu/scan_grads.c

# The delta rule's memory.
gpu_kernels += cl/delta_memory.cl cl/delta_memory_grads.cl cl/delta_pass.cl \
  cl/delta_prepare.cl cl/delta_solve.cl
gpu_kernel_headers += cl/delta_memory.h cl/delta_strips.h
gpu_planners += lib/gpu/delta_memory.c lib/gpu/delta_rows.c

# The Kalman gain, and the rest of delta_scan and kdn_scan.
gpu_kernels += cl/delta_rows.cl cl/delta_step.cl cl/kalman.cl \
  cl/kalman_grads.cl
gpu_kernel_headers += cl/delta_family.h cl/delta_math.h cl/kalman.h \
  cl/kalman_walk.h
gpu_planners += lib/gpu/delta_family.c lib/gpu/delta_step.c lib/gpu/kalman.c \
  lib/gpu/delta.h lib/gpu/kalman.h
