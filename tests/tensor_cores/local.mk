# The tensor-core kernels on hard inputs.

tensor_core_tests = \
  tests/tensor_cores/delta_conditioning.test \
  tests/tensor_cores/delta_range.test \
  tests/tensor_cores/delta_sizes.test \
  tests/tensor_cores/gated_keys.test \
  tests/tensor_cores/gated_sizes.test \
  tests/tensor_cores/gemv_sizes.test \
  tests/tensor_cores/lone_gradients.test \
  tests/tensor_cores/mimo_sizes.test \
  tests/tensor_cores/overlap.test \
  tests/tensor_cores/ssd_cancellation.test \
  tests/tensor_cores/ssd_range.test \
  tests/tensor_cores/ssd_sizes.test

check_PROGRAMS += $(tensor_core_tests)
TESTS += $(tensor_core_tests)

EXTRA_DIST += tests/tensor_cores/gated.h
