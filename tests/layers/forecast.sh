#!/bin/sh
# The forecaster beats persistence by a fifth, and refuses bad input.

# shellcheck source=tests/tap.sh
. "${top_srcdir:?}/tests/tap.sh"

forecast=${top_builddir:?}/doc/examples/forecast
data=$top_srcdir/doc/examples/jfk-weather.csv

# learns MIXER
learns () {
  "$forecast" --device cpu --mixer "$1" "$data" > stdout 2> stderr || return
  tail -n 1 stdout | sed 's/^/# /'
  tail -n 1 stdout | awk '
    /^held-out RMSE: model [0-9.]+, persistence [0-9.]+$/ \
      && $4 + 0 <= 0.8 * $6 { good = 1 }
    END { exit !good }'
}

# refuses TEXT ARGUMENT...
refuses () {
  text=$1
  shift
  ! "$forecast" "$@" > stdout 2> stderr && grep -Fq -e "$text" stderr
}

for mixer in mamba2 mamba3 kdn; do
  ok "$mixer's held-out RMSE is at most 0.8 of persistence's" learns $mixer
done

printf 'header\n6,39,26\n' > malformed
ok 'a missing file' refuses 'absent: cannot be read' absent
ok 'a malformed file' refuses 'six numbers' malformed
ok 'an unknown type' refuses 'f8: the type must be' --dtype f8
ok 'an unknown mixer' refuses 'mamba1: the mixer must be' --mixer mamba1
ok 'an unknown device' refuses abacus --device abacus "$data"
finish
