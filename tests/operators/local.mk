# The operators' results, on every device.  In this order, tests that run side
# by side seldom compile the same OpenCL kernels at once.

operators_tests = \
  tests/operators/delta_rule.test \
  tests/operators/delta_gates.test \
  tests/operators/large_offsets.test \
  tests/operators/large_tensors.test \
  tests/operators/gradients.test \
  tests/operators/mamba1.test \
  tests/operators/mamba3.test \
  tests/operators/split_sequences.test \
  tests/operators/extremes.test \
  tests/operators/isolation.test \
  tests/operators/device_offsets.test \
  tests/operators/comparison.test \
  tests/operators/long_rows.test \
  tests/operators/decoding_steps.test \
  tests/operators/sweep.test \
  tests/operators/kernel_variants.test

check_PROGRAMS += $(operators_tests)
TESTS += $(operators_tests)

tests_operators_comparison_test_SOURCES = tests/operators/comparison.c
tests_operators_comparison_test_LDADD = $(trial_libraries)

tests_operators_decoding_steps_test_SOURCES = tests/operators/decoding_steps.c
tests_operators_decoding_steps_test_LDADD = $(trial_libraries)

tests_operators_delta_gates_test_SOURCES = tests/operators/delta_gates.c
tests_operators_delta_gates_test_LDADD = $(trial_libraries)

tests_operators_delta_rule_test_SOURCES = tests/operators/delta_rule.c
tests_operators_delta_rule_test_LDADD = $(trial_libraries)

tests_operators_device_offsets_test_SOURCES = tests/operators/device_offsets.c
tests_operators_device_offsets_test_LDADD = $(trial_libraries)

tests_operators_extremes_test_SOURCES = tests/operators/extremes.c
tests_operators_extremes_test_LDADD = $(trial_libraries)

tests_operators_gradients_test_SOURCES = tests/operators/gradients.c
tests_operators_gradients_test_LDADD = $(trial_libraries)

tests_operators_isolation_test_SOURCES = tests/operators/isolation.c
tests_operators_isolation_test_LDADD = $(trial_libraries)

tests_operators_kernel_variants_test_SOURCES = tests/operators/kernel_variants.c
tests_operators_kernel_variants_test_LDADD = $(trial_libraries)

tests_operators_large_offsets_test_SOURCES = tests/operators/large_offsets.c
tests_operators_large_offsets_test_CPPFLAGS = $(AM_CPPFLAGS)
tests_operators_large_offsets_test_LDADD = $(trial_libraries)
if HAVE_OPENCL
tests_operators_large_offsets_test_CPPFLAGS += -DHAVE_OPENCL $(OPENCL_CFLAGS)
tests_operators_large_offsets_test_LDADD += $(OPENCL_LIBS)
endif

tests_operators_large_tensors_test_SOURCES = tests/operators/large_tensors.c
tests_operators_large_tensors_test_LDADD = $(trial_libraries)

tests_operators_long_rows_test_SOURCES = tests/operators/long_rows.c
tests_operators_long_rows_test_LDADD = $(trial_libraries)

tests_operators_mamba1_test_SOURCES = tests/operators/mamba1.c
tests_operators_mamba1_test_LDADD = $(trial_libraries)

tests_operators_mamba3_test_SOURCES = tests/operators/mamba3.c
tests_operators_mamba3_test_LDADD = $(trial_libraries)

tests_operators_split_sequences_test_SOURCES = tests/operators/split_sequences.c
tests_operators_split_sequences_test_LDADD = $(trial_libraries)

tests_operators_sweep_test_SOURCES = tests/operators/sweep.c
tests_operators_sweep_test_LDADD = $(trial_libraries)
