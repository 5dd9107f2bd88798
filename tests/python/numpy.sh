#!/bin/sh
# The package seqmix.

# shellcheck source=tests/python/common.sh
. "${top_srcdir:?}/tests/python/common.sh"

needs numpy
run_tests test_operators test_modules test_decoding
