#!/bin/sh
# Ranks that each have a segment of time match one process on all of it.

# shellcheck source=tests/mpi/common.sh
. "${top_srcdir:?}/tests/mpi/common.sh"

# learns RANKS: the manual's program prints what the manual says.
learns () {
  SEQMIX_DEVICE=cpu launch "$1" "${top_builddir:?}/doc/manual/segments" \
    > stdout 2> stderr \
    && grep '^step .*: loss ' "$top_srcdir/doc/manual/segments.texi" | cmp - stdout
}

ok "the manual's program learns on 1 rank" learns 1
ok 'and the same on 3' learns 3
relay 2 segments
relay 3 segments
relay 5 segments
finish
