# The binary interface: layouts, exports, and structs of other releases' sizes.

abi_tests = \
  tests/abi/input_structs.test \
  tests/abi/operator_structs.test \
  tests/abi/output_structs.test

check_PROGRAMS += $(abi_tests)
TESTS += $(abi_tests)

TESTS += tests/abi/header.sh
EXTRA_DIST += tests/abi/cut.h tests/abi/header.sh tests/abi/pins.awk
AM_TESTS_ENVIRONMENT += export CC='$(CC)' NM='$(NM)';
if HAVE_VERSION_SCRIPT
AM_TESTS_ENVIRONMENT += export versioned_symbols=yes;
endif
