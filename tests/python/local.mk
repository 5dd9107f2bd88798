python_tests = tests/python/numpy.sh tests/python/pytorch.sh \
  tests/python/transformers.sh
TESTS += $(python_tests)
EXTRA_DIST += $(python_tests) \
  tests/python/benchmark.py \
  tests/python/common.sh \
  tests/python/formulas.py \
  tests/python/gpu.sh \
  tests/python/problems.py \
  tests/python/run.py \
  tests/python/tensors.py \
  tests/python/test_accelerate.py \
  tests/python/test_compat.py \
  tests/python/test_decoding.py \
  tests/python/test_distributed.py \
  tests/python/test_examples.py \
  tests/python/test_modules.py \
  tests/python/test_operators.py \
  tests/python/test_segments.py \
  tests/python/test_torch_decoding.py \
  tests/python/test_torch_layers.py \
  tests/python/test_torch_ops.py \
  tests/python/test_torch_repeats.py
