# What is particular to the cpu backend.

cpu_tests = \
  tests/cpu/cpu.test \
  tests/cpu/fork.test

check_PROGRAMS += $(cpu_tests)
TESTS += $(cpu_tests)

tests_cpu_cpu_test_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS)

tests_cpu_fork_test_SOURCES = tests/cpu/fork.c lib/cpu/fork.c
tests_cpu_fork_test_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS)

TESTS += tests/cpu/cpu_variants.sh
EXTRA_DIST += tests/cpu/cpu_variants.sh
