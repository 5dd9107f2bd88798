#!/bin/sh
# Fortran programs can share a model too.

# shellcheck source=tests/mpi/common.sh
. "${top_srcdir:?}/tests/mpi/common.sh"

[ -n "${have_mpi_fortran-}" ] || skip_all 'libseqmix-mpi-fortran is not built'
relay 3 fortran
finish
