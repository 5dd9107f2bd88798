plugin_tests = tests/plugins/blas.test tests/plugins/copy.test \
  tests/plugins/mma.test
EXTRA_DIST += tests/plugins/isa.sh tests/plugins/isa/instructions.h \
  tests/plugins/isa/threads.c tests/plugins/oclgrind.sh \
  tests/plugins/other_gpus.sh

if HAVE_OPENCL
plugin_tests += tests/plugins/disk_cache.test tests/plugins/environment.test \
  tests/plugins/opencl.test tests/plugins/tunings.test \
  tests/plugins/without_f64.test
TESTS += tests/plugins/isa.sh tests/plugins/other_gpus.sh
plugin_tests += tests/plugins/group_sizes.test tests/plugins/invented_gpus.test
check_PROGRAMS += tests/plugins/tiny
check_LTLIBRARIES += tests/plugins/whole_writes.la
endif

if HAVE_CUDA
plugin_tests += tests/plugins/cuda.test
endif

check_PROGRAMS += $(plugin_tests)
TESTS += $(plugin_tests)

tests_plugins_cuda_test_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CFLAGS)
tests_plugins_cuda_test_LDFLAGS = $(CUDA_RPATH)
tests_plugins_cuda_test_LDADD = $(LDADD) $(CUDA_LIBS)

tests_plugins_opencl_test_CPPFLAGS = $(AM_CPPFLAGS) $(OPENCL_CFLAGS)
tests_plugins_opencl_test_LDADD = $(LDADD) $(OPENCL_LIBS)

tests_plugins_tunings_test_CPPFLAGS = $(AM_CPPFLAGS) $(OPENCL_CFLAGS)
tests_plugins_tunings_test_LDADD = $(LDADD) $(OPENCL_LIBS)

tests_plugins_environment_test_CPPFLAGS = $(AM_CPPFLAGS) $(OPENCL_CFLAGS)
tests_plugins_environment_test_LDFLAGS = -export-dynamic

tests_plugins_group_sizes_test_CPPFLAGS = $(AM_CPPFLAGS) $(OPENCL_CFLAGS)
tests_plugins_group_sizes_test_LDFLAGS = -export-dynamic

tests_plugins_invented_gpus_test_CPPFLAGS = $(AM_CPPFLAGS) $(OPENCL_CFLAGS)
tests_plugins_invented_gpus_test_LDFLAGS = -export-dynamic

tests_plugins_without_f64_test_CPPFLAGS = $(AM_CPPFLAGS) $(OPENCL_CFLAGS)
tests_plugins_without_f64_test_LDFLAGS = -export-dynamic

# The path makes libtool build a shared library, which is never installed.
tests_plugins_whole_writes_la_SOURCES = tests/plugins/whole_writes.c
tests_plugins_whole_writes_la_CPPFLAGS = $(AM_CPPFLAGS) $(OPENCL_CFLAGS)
tests_plugins_whole_writes_la_LDFLAGS = -module -avoid-version -shared \
  -rpath $(abs_builddir)
tests_plugins_whole_writes_la_LIBADD = $(OPENCL_LIBS)

EXTRA_DIST += tests/plugins/products.h \
  tests/plugins/capture.h \
  tests/plugins/interop.h
