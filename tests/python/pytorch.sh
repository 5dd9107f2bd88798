#!/bin/sh
# seqmix.torch, on the CPU unless SEQMIX_TEST_DEVICE is cuda.

# shellcheck source=tests/python/common.sh
. "${top_srcdir:?}/tests/python/common.sh"

needs numpy torch
run_tests test_torch_ops test_torch_layers test_distributed test_compat \
  test_examples
