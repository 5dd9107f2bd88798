if HAVE_CUDA
plugin_LTLIBRARIES += cuda/cuda.la
endif

cuda_cuda_la_SOURCES = \
  cuda/backend.c \
  cuda/device.h \
  cuda/devices.c \
  cuda/driver.c \
  cuda/gemm.c \
  cuda/graphs.c \
  cuda/kernels.h \
  cuda/launch.c \
  cuda/memory.c \
  cuda/plugin.h \
  cuda/tensor_map.c \
  cuda/tensor_map.h \
  cuda/timer.c \
  $(gpu_kernels)
nodist_cuda_cuda_la_SOURCES = cuda/kernel_index.c
cuda_cuda_la_CPPFLAGS = $(gpu_cppflags) $(CUDA_CFLAGS)
cuda_cuda_la_LDFLAGS = $(plugin_ldflags) $(CUDA_RPATH)
cuda_cuda_la_LIBADD = lib/gpu/libgpu.la $(CUDA_LIBS)

include cuda/delta_rule/local.mk
include cuda/gated_delta/local.mk
include cuda/gemv/local.mk
include cuda/kalman/local.mk
include cuda/mimo/local.mk
include cuda/ssd/local.mk
include cuda/common/local.mk
include cuda/tiles/local.mk

CLEANFILES += cuda/kernel_index.c
cuda/kernel_index.c: $(gpu_kernel_inputs)
	$(AM_V_GEN)$(MKDIR_P) cuda && $(kernels_awk) -v make=index \
	  $(gpu_kernel_paths) > $@.tmp && mv $@.tmp $@

EXTRA_DIST += build-aux/nvcc-lo
nvcc_lo = $(SHELL) $(srcdir)/build-aux/nvcc-lo $@ $(NVCC) -std=c++17 \
  -I. $(gpu_cppflags) $(NVCC_ARCH_FLAGS) $(WARN_NVCCFLAGS) $(NVCCFLAGS)
nvcc_verbose = $(nvcc_verbose_@AM_V@)
nvcc_verbose_ = $(nvcc_verbose_@AM_DEFAULT_V@)
nvcc_verbose_0 = @echo "  NVCC    " $@;

SUFFIXES = .cl .cu
.cu.lo:
	$(nvcc_verbose)$(nvcc_lo) $<

# nvcc takes the names in the `#line's for files, and make would never find
# them, so these objects' dependencies are listed below instead.
.cl.lo:
	$(nvcc_verbose)$(MKDIR_P) $(@D)/.libs \
	  && source=$(@D)/.libs/`basename $@ .lo`.cu \
	  && $(kernels_awk) -v make=cuda $< > $$source && $(nvcc_lo) $$source \
	  && rm $(@:.lo=.d)

$(gpu_kernels:.cl=.lo): $(gpu_kernel_headers) build-aux/kernels.awk \
  cuda/kernels.h

nvcc_dependencies = $(cuda_cuda_la_OBJECTS:.lo=.d)
CLEANFILES += $(nvcc_dependencies)
-include $(nvcc_dependencies)
