#!/bin/sh
# For `make installcheck': programs outside the source tree build against the
# installed copy with the compiler and pkg-config alone, or with CMake, and run.

: "${top_srcdir:?}" "${libdir:?}" "${pkgconfigdir:?}" "${PKG_CONFIG:?}"
manual=$top_srcdir/doc/manual
cd "${TMPDIR:-/tmp}" || exit
# shellcheck source=tests/tap.sh
. "$top_srcdir/tests/tap.sh"
# shellcheck source=tests/mpi/launch.sh
. "$top_srcdir/tests/mpi/launch.sh"

export PKG_CONFIG_PATH="$pkgconfigdir${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
export LD_LIBRARY_PATH="$libdir${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export SEQMIX_DEVICE=cpu
unset SEQMIX_PLUGIN_PATH

# builds COMPILER PACKAGE FILE [NAME]: compiles a copy of FILE, called NAME.
builds () {
  source=${4-${3##*/}}
  rm -f a.out
  # shellcheck disable=SC2086 # lists of words
  [ "$($PKG_CONFIG --variable=libdir "$2")" = "$libdir" ] \
    && flags=$($PKG_CONFIG ${static:+--static} --cflags --libs "$2") \
    && cp "$3" "$source" && $1 "$source" $flags 2> stderr
}

# gives TEXT COMMAND...
gives () {
  text=$1
  shift
  "$@" > stdout 2> stderr && [ -n "$text" ] && [ "$(cat stdout)" = "$text" ]
}

# What the chapter $1 of the manual shows its program to print.
documented () {
  awk '/^@end/ && shown { exit } shown; /^\$ .*a\.out$/ { shown = 1 }' \
    "$manual/$1.texi"
}

# program WHAT RANKS TEXT COMPILER PACKAGE FILE [NAME]: it must print TEXT.
program () {
  kind=$1 ranks=$2 expected=$3
  shift 3
  if ! command -v "${1%% *}" > /dev/null; then
    skip "$kind" "there is no $1"
    return
  fi
  ok "$kind builds with $2" builds "$@"
  if [ "$ranks" -eq 1 ]; then
    ok "$kind runs" gives "$expected" ./a.out
  elif has_mpirun; then
    ok "$kind runs" gives "$expected" launch "$ranks" ./a.out
  else
    skip "$kind runs" "there is no $MPIRUN"
  fi
}

program C 1 "$(documented delta)" "${CC:-cc}" seqmix "$manual/recall.c"
program C++ 1 'y = 1 4 7' "${CXX:-c++}" seqmix \
  "$top_srcdir/tests/installed/conv.cc"

if [ -n "${have_fortran-}" ]; then
  program Fortran 1 'y = 1 4 7' "$FC" seqmix-fortran \
    "$top_srcdir/tests/installed/conv.f90"
else
  skip Fortran 'libseqmix-fortran is not built'
fi

means=$(documented mpi)
if [ -n "${have_mpi-}" ]; then
  program 'C with MPI' 2 "$means" "${CC:-cc}" seqmix-mpi "$manual/ranks.c"
  program 'C++ with MPI' 2 "$means" "${CXX:-c++}" seqmix-mpi \
    "$manual/ranks.c" ranks.cc
else
  skip MPI 'libseqmix-mpi is not built'
fi

if [ -n "${have_mpi_fortran-}" ]; then
  program 'Fortran with MPI' 2 "$means" "$FC" seqmix-mpi-fortran \
    "$manual/ranks.f90"
else
  skip 'Fortran with MPI' 'libseqmix-mpi-fortran is not built'
fi

components=seqmix sources=$manual/recall.c languages=C
if [ -n "${have_fortran-}" ]; then
  components="$components;fortran" languages='C;Fortran'
  sources="$sources;$top_srcdir/tests/installed/conv.f90"
fi
if [ -n "${have_mpi-}" ]; then
  components="$components;mpi" sources="$sources;$manual/ranks.c"
fi
if [ -n "${have_mpi_fortran-}" ]; then
  components="$components;mpi_fortran" sources="$sources;$manual/ranks.f90"
fi

builds_with_cmake () {
  cmake -S "$top_srcdir/tests/installed" -B cmake \
    -DCMAKE_PREFIX_PATH="${cmakedir:?}" -DLANGUAGES="$languages" \
    -DCOMPONENTS="$components" -DSOURCES="$sources" \
    > stdout 2> stderr && cmake --build cmake > stdout 2> stderr
}

if command -v cmake > /dev/null; then
  ok "CMake builds with $components" builds_with_cmake
  ok 'its C runs' gives "$(documented delta)" cmake/seqmix
  [ -z "${have_fortran-}" ] \
    || ok 'its Fortran runs' gives 'y = 1 4 7' cmake/fortran
  for component in ${have_mpi:+mpi} ${have_mpi_fortran:+mpi_fortran}; do
    ! has_mpirun \
      || ok "its $component runs" gives "$means" launch 2 "cmake/$component"
  done
else
  skip CMake 'there is no cmake'
fi
finish
