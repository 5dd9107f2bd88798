# Both plugins compile the kernels, and link the planners.

gpu_kernels = cl/copy.cl
gpu_kernel_headers = cl/copy.h cl/dialect.h cl/kernel.h cl/shared.h
gpu_planners = lib/gpu/copy.c lib/gpu/gpu.h lib/gpu/launch.c

include lib/gpu/operators.mk

EXTRA_DIST += $(gpu_kernels) $(gpu_kernel_headers)
gpu_cppflags = $(AM_CPPFLAGS) -I$(srcdir)

# Built only if a plugin is.
EXTRA_LTLIBRARIES = lib/gpu/libgpu.la
CLEANFILES += lib/gpu/libgpu.la
lib_gpu_libgpu_la_SOURCES = $(gpu_planners)
lib_gpu_libgpu_la_CPPFLAGS = $(gpu_cppflags)
