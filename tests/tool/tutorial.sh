#!/bin/sh
# The manual's first program prints what the manual says.

# shellcheck source=tests/tool/common.sh
. "${top_srcdir:?}/tests/tool/common.sh"

prints_as_documented () {
  sed -n '/^\$ \.\/a\.out$/,/^@end/{/^[$@]/!p;}' \
    "$top_srcdir/doc/manual/tutorial.texi" > expected
  "$top_builddir/doc/manual/tutorial" > stdout 2> stderr && [ -s expected ] \
    && cmp expected stdout
}

ok 'the tutorial' prints_as_documented
finish
