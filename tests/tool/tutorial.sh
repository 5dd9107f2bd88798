#!/bin/sh
# The manual's programs print what the manual says.

# shellcheck source=tests/tool/common.sh
. "${top_srcdir:?}/tests/tool/common.sh"

# prints_as_documented PROGRAM CHAPTER
prints_as_documented () {
  sed -n '/^\$ \.\/a\.out$/,/^@end/{/^[$@]/!p;}' \
    "$top_srcdir/doc/manual/$2.texi" > expected
  "$top_builddir/doc/manual/$1" > stdout 2> stderr && [ -s expected ] \
    && cmp expected stdout
}

ok 'the tutorial' prints_as_documented tutorial tutorial
ok 'the example of Mamba-3' prints_as_documented parity mamba3
ok 'the example of the delta rule' prints_as_documented recall delta
finish
