# lib/core: contexts, argument checks and copies.

core_tests = \
  tests/core/arguments.test \
  tests/core/copy.test \
  tests/core/overlap.test \
  tests/core/probe.test \
  tests/core/signals.test \
  tests/core/size_limits.test \
  tests/core/workspace.test

check_PROGRAMS += $(core_tests)
TESTS += $(core_tests)

# The library does not export the search, so the test has its own copy.
tests_core_overlap_test_SOURCES = tests/core/overlap.c lib/core/checks/overlap.c
tests_core_overlap_test_CPPFLAGS = $(AM_CPPFLAGS)

# Likewise.
tests_core_signals_test_SOURCES = tests/core/signals.c \
  lib/core/context/signals.c
tests_core_signals_test_CPPFLAGS = $(AM_CPPFLAGS)

# The path makes libtool build a shared library, which is never installed.
check_LTLIBRARIES += tests/core/libigdrcl.la
tests_core_libigdrcl_la_SOURCES = tests/core/intel_driver.c
tests_core_libigdrcl_la_LDFLAGS = -module -avoid-version -shared \
  -rpath $(abs_builddir)

tests_core_size_limits_test_SOURCES = tests/core/size_limits.c \
  tests/memory/arenas.h src/cases.c src/layer_parts.c
tests_core_size_limits_test_CPPFLAGS = $(AM_CPPFLAGS)
