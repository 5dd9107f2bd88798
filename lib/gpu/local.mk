# Both plugins compile the kernels, and link the planners.

gpu_kernels = cl/column_sum.cl cl/copy.cl cl/cross_entropy.cl cl/optimizer.cl \
  cl/rows.cl cl/squared_error.cl cl/swiglu.cl
gpu_kernel_headers = cl/blocks.h cl/copy.h cl/dialect.h cl/kernel.h \
  cl/shared.h cl/training.h
gpu_planners = \
  lib/gpu/blas.h \
  lib/gpu/blocks.c \
  lib/gpu/copy.c \
  lib/gpu/gpu.h \
  lib/gpu/launch.c \
  lib/gpu/run.c \
  lib/gpu/training.c

include lib/gpu/operators.mk

EXTRA_DIST += $(gpu_kernels) $(gpu_kernel_headers)
gpu_cppflags = $(AM_CPPFLAGS) -I$(srcdir)

# Built only if a plugin is.
EXTRA_LTLIBRARIES = lib/gpu/libgpu.la
CLEANFILES += lib/gpu/libgpu.la
lib_gpu_libgpu_la_SOURCES = $(gpu_planners)
lib_gpu_libgpu_la_CPPFLAGS = $(gpu_cppflags)

EXTRA_DIST += build-aux/kernels.awk
kernels_awk = $(AWK) -f $(srcdir)/build-aux/kernels.awk
gpu_kernel_paths = $(gpu_kernels:cl/%=$(srcdir)/cl/%)
gpu_kernel_inputs = $(gpu_kernels) $(gpu_kernel_headers) \
  build-aux/kernels.awk Makefile
