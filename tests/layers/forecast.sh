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

# Succeeds if the mixer $1 gets to 0.8 of persistence's error.
learns ()
{
  output=$("$forecast" --device cpu --mixer "$1" "$data") || return
  echo "$output" | sed 's/^/# /'
  echo "$output" | tail -n 1 | LC_ALL=C awk '
    /^held-out RMSE: model [0-9.]+, persistence [0-9.]+$/ \
      && $4 + 0 <= 0.8 * $6 { good = 1 }
    END { exit !good }'
}

echo 1..5

learns mamba2
report 1 "mamba2's held-out RMSE is at most 0.8 of persistence's" $?
learns mamba3
report 2 "so is mamba3's" $?
learns kdn
report 3 "so is kdn's" $?

refuses "no-such-file: cannot be read" no-such-file \
  && printf 'header\n6,39,26\n' | refuses "six numbers" /dev/stdin
report 4 "a missing or malformed file is refused" $?

refuses "f8: the type must be" --dtype f8 \
  && refuses "mamba1: the mixer must be" --mixer mamba1 \
  && refuses "abacus" --device abacus "$data"
report 5 "an unknown type, mixer or device is refused" $?
