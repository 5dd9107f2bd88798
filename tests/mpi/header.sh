#!/bin/sh
# The header compiles by itself, the library exports exactly its functions, and
# the core library does not need MPI.

# shellcheck source=tests/tap.sh
. "${top_srcdir:?}/tests/tap.sh"

[ -n "${have_mpi-}" ] || skip_all 'libseqmix-mpi is not built'
header=$top_srcdir/lib/mpi/seqmix-mpi.h
library=${top_builddir:?}/lib/mpi/.libs/libseqmix-mpi.so

# compiles COMPILER LANGUAGE STANDARD
compiles () {
  # shellcheck disable=SC2046 # a list of words
  $1 -x "$2" -std="$3" -pedantic-errors -Wall -Wextra -Werror -fsyntax-only \
    -I"$top_srcdir/lib" $(echo " ${MPI_CFLAGS-}" | sed 's/ -I/ -isystem /g') \
    -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX "$header" 2> stderr
}

exports_its_functions () {
  grep -o 'seqmix_mpi_[a-z_]* (' "$header" | tr -d ' (' | sort > declared
  ${NM:-nm} -D --defined-only "$library" \
    | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort > stdout
  [ -s declared ] && cmp declared stdout
}

has_versions () {
  ${READELF:-readelf} -W --dyn-syms "$library" \
    | grep ' seqmix_mpi_' > stdout && ! grep -qv '@SEQMIX_MPI_' stdout
}

core_is_free_of_mpi () {
  ${READELF:-readelf} -W --dynamic --dyn-syms \
    "$top_builddir/lib/.libs/libseqmix.so" > core \
    && ! grep -E 'NEEDED.*libmpi| P?MPI_' core > stdout
}

ok 'seqmix-mpi.h is C99' compiles "${CC:-cc}" c c99
if command -v "${CXX:-c++}" > /dev/null; then
  ok 'seqmix-mpi.h is C++11' compiles "${CXX:-c++}" c++ c++11
else
  skip C++ 'there is no compiler'
fi
if [ -f "$library" ]; then
  ok "the exports are the header's functions" exports_its_functions
  [ -z "${versioned_symbols-}" ] || ok 'every export has a version' has_versions
  ok 'libseqmix does not link MPI' core_is_free_of_mpi
else
  skip exports 'there is no shared library'
fi
finish
