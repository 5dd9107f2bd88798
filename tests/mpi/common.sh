# For tests that start MPI programs.  Skips them all if it cannot.
# shellcheck shell=sh

# shellcheck source=tests/tool/common.sh
. "${top_srcdir:?}/tests/tool/common.sh"
# shellcheck source=tests/mpi/launch.sh
. "$top_srcdir/tests/mpi/launch.sh"

if [ -z "${have_mpi-}" ]; then
  echo '1..0 # SKIP libseqmix-mpi is not built'
  exit
elif ! has_mpirun; then
  echo "1..0 # SKIP there is no $MPIRUN"
  exit
fi

# ran_to_the_end STATUS
ran_to_the_end () {
  cat errors > stderr
  [ "$1" -eq 0 ] && grep -qx "1\.\.$(grep -c '^ok ' results)" results
}

# relay RANKS PROGRAM: runs a program of this folder, and reports its tests as
# the script's own.
relay () {
  launch "$1" "${top_builddir:?}/tests/mpi/$2" > results 2> errors
  outcome=$?
  awk -v count="$tests" -v ranks="$1" '/^1\.\./ { next }
    /^(not )?ok / { sub(/[0-9]+ -/, ++count " - " ranks " ranks:") }
    { print }' results
  tests=$((tests + $(grep -Ec '^(not )?ok ' results)))
  ok "$1 ranks: $2 runs to its end" ran_to_the_end $outcome
}
