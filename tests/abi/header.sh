#!/bin/sh
# The header compiles by itself and keeps its layouts, and the library exports
# exactly its functions.

# shellcheck source=tests/tap.sh
. "${top_srcdir:?}/tests/tap.sh"

header=$top_srcdir/lib/seqmix.h
library=${top_builddir:?}/lib/.libs/libseqmix.so

# compiles COMPILER LANGUAGE STANDARD
compiles () {
  $1 -x "$2" -std="$3" -pedantic-errors -Wall -Wextra -Wpadded -Werror \
    -fsyntax-only "$header" 2> stderr
}

keeps_the_baselines () {
  ${AWK:-awk} -f "$top_srcdir/tests/abi/pins.awk" \
    "$top_srcdir/lib/abi/libseqmix.abi" "$top_srcdir/lib/abi/constants.abi" \
    > pins.c && grep -q 'seqmix_tensor, strides' pins.c \
    && grep -q SEQMIX_MAX_RANK pins.c \
    && ${CC:-cc} -std=c11 -I"$top_srcdir/lib" -fsyntax-only pins.c 2> stderr
}

exports_its_functions () {
  ${CC:-cc} -E -P "$header" | tr '\n' ' ' | grep -o 'seqmix_[a-z0-9_]* *(' \
    | tr -d ' (' | sort -u > declared
  ${NM:-nm} -D --defined-only "$library" \
    | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort -u > exported
  [ -s declared ] && diff declared exported > stdout
}

has_versions () {
  ${READELF:-readelf} -W --dyn-syms "$library" \
    | grep ' seqmix_' > versions && ! grep -v '@SEQMIX_' versions > stdout
}

ok 'seqmix.h is C99, with no padding' compiles "${CC:-cc}" c c99
if echo 'int i;' | ${CXX:-c++} -x c++ -fsyntax-only - 2> /dev/null; then
  ok 'seqmix.h is C++11, with no padding' compiles "${CXX:-c++}" c++ c++11
else
  skip C++ 'there is no compiler'
fi
ok 'offsets and constants are those of the baselines' keeps_the_baselines
if [ -f "$library" ]; then
  ok "the exports are the header's functions" exports_its_functions
  if [ -n "${versioned_symbols-}" ]; then
    ok 'every export has a version' has_versions
  else
    skip versions 'the linker takes no version script'
  fi
else
  skip exports 'there is no shared library'
fi
finish
