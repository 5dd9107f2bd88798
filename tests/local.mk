TEST_EXTENSIONS = .test .sh
tap_driver = env AM_TAP_AWK='$(AWK)' $(SHELL) $(srcdir)/build-aux/tap-driver.sh
TEST_LOG_DRIVER = $(tap_driver)
SH_LOG_DRIVER = $(tap_driver)
SH_LOG_COMPILER = $(SHELL)
EXTRA_DIST += tests/tap.sh

# The path serves a static build, whose programs have no library to look beside.
AM_TESTS_ENVIRONMENT = \
  export SEQMIX_PLUGIN_PATH='$(abs_builddir)/lib/.libs/$(plugin_folder)'; \
  export top_srcdir='$(abs_srcdir)' top_builddir='$(abs_builddir)';
# Tests run side by side, and a thread that spins takes another's processor.
AM_TESTS_ENVIRONMENT += export OMP_WAIT_POLICY="$${OMP_WAIT_POLICY-passive}";

# The two longest start first.  extremes fills PoCL's cache while the tests
# without OpenCL run, so that two tests seldom compile the same kernel at once.
if HAVE_OPENCL
TESTS += tests/plugins/oclgrind.sh
endif
TESTS += tests/operators/extremes.test
check_PROGRAMS += tests/operators/extremes.test
# Otherwise make would start every script before any program.
$(TEST_LOGS): lib/libseqmix.la

check_LTLIBRARIES = tests/libtap.la
tests_libtap_la_SOURCES = tests/tap.c tests/tap.h

# Unless its folder says otherwise, NAME.test is made from NAME.c and these.
check_LTLIBRARIES += tests/libhelpers.la
tests_libhelpers_la_SOURCES = tests/kernel_paths.c tests/trials.c tests/trials.h
LDADD = tests/libhelpers.la tests/libtap.la src/trial/libtrial.la \
  lib/formats/libformats.la lib/operators/liboperators.la lib/libseqmix.la

check_PROGRAMS += tests/tiles.test
TESTS += tests/tiles.test

# Run by hand, on a GPU.
EXTRA_DIST += tests/peers/catchments.py tests/peers/compare.py \
  tests/peers/worker.py tests/peers/workloads.py
