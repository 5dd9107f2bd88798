#!/bin/sh
# seqmix.torch.accelerate.

# shellcheck source=tests/python/common.sh
. "${top_srcdir:?}/tests/python/common.sh"

needs_compiled torch transformers
run_tests test_accelerate
