#!/bin/sh
# The forecaster beats persistence by a fifth, and refuses bad input.

forecast=${top_builddir:?}/doc/examples/forecast
data=${top_srcdir:?}/doc/examples/jfk-weather.csv

# Reports test $1, called $2, as passed if $3 is 0.
report ()
{
  if [ "$3" -eq 0 ]; then echo "ok $1 - $2"; else echo "not ok $1 - $2"; fi
}

# Succeeds if the program fails with $1 in its message.
refuses ()
{
  words=$1
  shift
  ! message=$("$forecast" "$@" 2>&1) && echo "$message" | grep -qF "$words"
}

echo 1..3

output=$("$forecast" --device cpu "$data") \
  && echo "$output" | tail -n 1 | LC_ALL=C awk '
       /^held-out RMSE: model [0-9.]+, persistence [0-9.]+$/ \
         && $4 + 0 <= 0.8 * $6 { good = 1 }
       END { exit !good }'
report 1 "the held-out RMSE is at most 0.8 of persistence's" $?
echo "$output" | sed 's/^/# /'

refuses "no-such-file: cannot be read" no-such-file \
  && printf 'header\n6,39,26\n' | refuses "six numbers" /dev/stdin
report 2 "a missing or malformed file is refused" $?

refuses "f8: the type must be" --dtype f8 \
  && refuses "abacus" --device abacus "$data"
report 3 "an unknown type or device is refused" $?
