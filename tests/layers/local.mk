tests_libhelpers_la_SOURCES += tests/layers/rig.c tests/layers/rig.h \
  tests/layers/rig_tokens.c

layer_tests = \
  tests/layers/agreement.test \
  tests/layers/copies.test \
  tests/layers/decoding.test \
  tests/layers/derivatives.test \
  tests/layers/dropout.test \
  tests/layers/frozen.test \
  tests/layers/large_offsets.test \
  tests/layers/isolation.test \
  tests/layers/parameters.test \
  tests/layers/parts.test \
  tests/layers/physical_units.test \
  tests/layers/ranges.test \
  tests/layers/recompute.test \
  tests/layers/refusals.test \
  tests/layers/segment_parts.test \
  tests/layers/sequences.test \
  tests/layers/skipping.test \
  tests/layers/states.test \
  tests/layers/threads.test \
  tests/layers/tokens.test \
  tests/layers/training.test \
  tests/layers/variance.test \
  tests/layers/views.test

if HAVE_CUDA
layer_tests += tests/layers/graphs.test
endif

check_PROGRAMS += $(layer_tests)
TESTS += $(layer_tests) tests/layers/forecast.sh
EXTRA_DIST += tests/layers/forecast.sh

tests_layers_graphs_test_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CFLAGS)
tests_layers_graphs_test_LDFLAGS = $(CUDA_RPATH)
tests_layers_graphs_test_LDADD = $(LDADD) $(CUDA_LIBS)

tests_layers_threads_test_LDFLAGS = -pthread

tests_layers_views_test_LDFLAGS = -pthread
