# For tests that start MPI programs.  Skips them all if it cannot.
# shellcheck shell=sh

# shellcheck source=tests/tap.sh
. "${top_srcdir:?}/tests/tap.sh"
# shellcheck source=tests/mpi/launch.sh
. "$top_srcdir/tests/mpi/launch.sh"

[ -n "${have_mpi-}" ] || skip_all 'libseqmix-mpi is not built'
has_mpirun || skip_all "there is no $MPIRUN"

# ran_to_the_end STATUS
ran_to_the_end () {
  cat errors > stderr
  [ "$1" -eq 0 ] && has_passes results \
    && grep -qx "1\.\.$(grep -c '^ok ' results)" results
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
