tests_libhelpers_la_SOURCES += tests/memory/scenarios.c \
  tests/memory/scenarios.h

memory_tests = tests/memory/buffers.test tests/memory/cut_arrays.test \
  tests/memory/device.test tests/memory/host.test
check_PROGRAMS += $(memory_tests)
TESTS += $(memory_tests)

tests_memory_host_test_SOURCES = tests/memory/host.c tests/memory/heap.c \
  tests/memory/heap.h
tests_memory_host_test_LDFLAGS = -export-dynamic

EXTRA_DIST += tests/memory/arenas.h
