#!/bin/sh
# The Fortran example and the manual's program.

# shellcheck source=tests/tool/common.sh
. "${top_srcdir:?}/tests/tool/common.sh"
export SEQMIX_DEVICE=cpu
cells=$top_builddir/doc/examples/cells

restarts () {
  "$cells" > stdout 2> stderr && cp stdout trained && [ -s cells.restart ] \
    && grep -q 'restarted run equals the whole one' stdout
}

stands_in_for_soil () {
  cp trained stdout
  awk '/^error in K/ { good = $7 + 0 <= 0.1 * $11 } END { exit !good }' stdout
}

stops_with_the_message () {
  ! "$cells" no-such-model > stdout 2> stderr \
    && grep -q '^seqmix: module_load: .*no-such-model' stderr && [ ! -s stdout ]
}

# Under a surface that stays warm, the ground takes heat, and ever less.
ground_warms () {
  "$top_builddir/doc/manual/stepping" > stdout 2> stderr \
    && awk '{ y[$1] = $2 }
      END { exit !(y[1] > y[6] && y[6] > y[24] && y[24] > 0) }' stdout
}

ok 'a restarted run equals a whole one' restarts
sed 's/^/# /' stdout
ok 'the model removes nine tenths of the error of no ground' stands_in_for_soil
ok 'without stat=, an error stops the program' stops_with_the_message
ok "the manual's program runs that model" ground_warms
finish
