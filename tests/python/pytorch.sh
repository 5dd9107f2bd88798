#!/bin/sh
# seqmix.torch, on the CPU unless SEQMIX_TEST_DEVICE is cuda.

# shellcheck source=tests/python/common.sh
. "${top_srcdir:?}/tests/python/common.sh"

needs_compiled torch
# It starts two more processes, which take long to import PyTorch.
is_full && set -- test_segments
run_tests test_torch_ops test_torch_repeats test_torch_layers \
  test_torch_decoding test_distributed test_compat test_examples "$@"
