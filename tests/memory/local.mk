check_LTLIBRARIES += tests/memory/libstories.la
tests_memory_libstories_la_SOURCES = tests/memory/stories.c \
  tests/memory/stories.h
story_libraries = tests/memory/libstories.la $(rig_libraries)

memory_tests = tests/memory/buffers.test tests/memory/device.test \
  tests/memory/host.test
check_PROGRAMS += $(memory_tests)
TESTS += $(memory_tests)

tests_memory_buffers_test_SOURCES = tests/memory/arenas.h \
  tests/memory/buffers.c
tests_memory_buffers_test_LDADD = tests/libtrials.la $(rig_libraries)

tests_memory_device_test_SOURCES = tests/memory/arenas.h tests/memory/device.c
tests_memory_device_test_LDADD = $(story_libraries)

tests_memory_host_test_SOURCES = tests/memory/host.c tests/memory/heap.c \
  tests/memory/heap.h
tests_memory_host_test_LDFLAGS = -export-dynamic
tests_memory_host_test_LDADD = $(story_libraries)
