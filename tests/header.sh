#!/bin/sh
# The header compiles by itself, and the library exports exactly its functions.

: "${top_srcdir:?}" "${top_builddir:?}"
header=$top_srcdir/lib/seqmix.h
library=$top_builddir/lib/.libs/libseqmix.so
count=0

# report STATUS WHAT
report() {
  count=$((count + 1))
  test "$1" = 0 || printf 'not '
  echo "ok $count - $2"
}

# compiles COMPILER LANGUAGE STANDARD
compiles() {
  if echo 'int i;' | $1 -x "$2" -fsyntax-only - 2>/dev/null; then
    $1 -x "$2" -std="$3" -pedantic-errors -Wall -Wextra -Wpadded -Werror \
      -fsyntax-only "$header"
    report $? "seqmix.h is $3, with no padding"
  else
    report 0 "$3 # SKIP there is no compiler"
  fi
}

compiles "${CC:-cc}" c c99
compiles "${CXX:-c++}" c++ c++11

if test -f "$library" && symbols=$(${NM:-nm} -D --defined-only "$library"); then
  symbols=$(echo "$symbols" | awk '$2 != "A" { print $3 }')
  declared=$(${CC:-cc} -E -P "$header" | tr '\n' ' ' |
    grep -o 'seqmix_[a-z0-9_]* *(' | tr -d ' (' | sort -u)
  test -n "$declared" &&
    test "$(echo "$symbols" | sed 's/@.*//' | sort -u)" = "$declared"
  report $? "the exports are the header's functions"
  if test -n "${versioned_symbols-}"; then
    test -z "$(${READELF:-readelf} -W --dyn-syms "$library" |
      awk '$7 != "UND" && $8 ~ /^seqmix_/ && $8 !~ /@@?SEQMIX_/')"
    report $? "every export has a version"
  else
    report 0 "versions # SKIP the linker takes no version script"
  fi
else
  report 0 "exports # SKIP there is no shared library"
fi

echo "1..$count"
