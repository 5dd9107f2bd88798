# The operators' results, on every device.  extremes is in ../local.mk.

operators_tests = \
  tests/operators/delta_rule.test \
  tests/operators/delta_gates.test \
  tests/operators/large_offsets.test \
  tests/operators/large_tensors.test \
  tests/operators/gradients.test \
  tests/operators/mamba1.test \
  tests/operators/mamba3.test \
  tests/operators/split_sequences.test \
  tests/operators/summaries.test \
  tests/operators/isolation.test \
  tests/operators/device_offsets.test \
  tests/operators/comparison.test \
  tests/operators/long_rows.test \
  tests/operators/decoding_steps.test \
  tests/operators/slots.test \
  tests/operators/invariance.test \
  tests/operators/stretches.test \
  tests/operators/sweep.test \
  tests/operators/kernel_variants.test

check_PROGRAMS += $(operators_tests)
TESTS += $(operators_tests)

tests_operators_large_offsets_test_CPPFLAGS = $(AM_CPPFLAGS)
tests_operators_large_offsets_test_LDADD = $(LDADD)
if HAVE_OPENCL
tests_operators_large_offsets_test_CPPFLAGS += -DHAVE_OPENCL $(OPENCL_CFLAGS)
tests_operators_large_offsets_test_LDADD += $(OPENCL_LIBS)
endif
