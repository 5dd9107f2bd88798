#!/bin/sh
# Fortran programs can share a model too.

# shellcheck source=tests/mpi/common.sh
. "${top_srcdir:?}/tests/mpi/common.sh"

if [ -z "${have_mpi_fortran-}" ]; then
  echo '1..0 # SKIP libseqmix-mpi-fortran is not built'
  exit
fi
relay 3 fortran
finish
