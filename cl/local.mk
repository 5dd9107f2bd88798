# The kernels are listed in lib/gpu/.

if HAVE_OPENCL
plugin_LTLIBRARIES += cl/opencl.la
endif

cl_opencl_la_SOURCES = \
  cl/plugin/backend.c \
  cl/plugin/build_lock.c \
  cl/plugin/devices.c \
  cl/plugin/disk_cache.c \
  cl/plugin/errors.c \
  cl/plugin/gemm.c \
  cl/plugin/memory.c \
  cl/plugin/mma.c \
  cl/plugin/opencl.h \
  cl/plugin/programs.c \
  cl/plugin/small_device.c
nodist_cl_opencl_la_SOURCES = cl/sources.c
cl_opencl_la_CPPFLAGS = $(gpu_cppflags) $(OPENCL_CFLAGS)
cl_opencl_la_LDFLAGS = $(plugin_ldflags)
cl_opencl_la_LIBADD = lib/gpu/libgpu.la $(OPENCL_LIBS)

CLEANFILES += cl/sources.c
cl/sources.c: $(gpu_kernel_inputs)
	$(AM_V_GEN)$(MKDIR_P) cl && $(kernels_awk) -v make=opencl \
	  $(gpu_kernel_paths) > $@.tmp && mv $@.tmp $@
