#!/bin/sh
# Runs the operators' tests on each instruction set of the cpu backend.

# shellcheck source=tests/tap.sh
. "${top_srcdir:?}/tests/tap.sh"

: "${top_builddir:?}"

# describes VARIANT PATTERN: whether the tool's line for the cpu has PATTERN.
describes () {
  SEQMIX_CPU_ISA=$1 SEQMIX_DEVICE=oracle "$top_builddir/src/seqmix" devices \
    > stdout 2> stderr
  grep -q "^cpu .*$2" stdout
}

# passes VARIANT PROGRAM
passes () {
  SEQMIX_CPU_ISA=$1 SEQMIX_TEST_ONLY=cpu SEQMIX_TEST_REQUIRE=cpu \
    "$top_builddir/tests/$2.test" > stdout 2> stderr \
    && grep -q '^ok .* cpu: ' stdout && ! grep -q '^not ok' stdout
}

ok 'an unknown instruction set is refused, with the choices' \
  describes abacus 'unusable.*SEQMIX_CPU_ISA.*abacus.*baseline'
grep '^cpu ' stdout > choices

programs='operators/sweep core/copy'
if is_full; then
  programs="$programs cpu/cpu operators/extremes operators/isolation
    operators/mamba3 operators/delta_rule"
else
  export SEQMIX_TEST_CASES="${SEQMIX_TEST_CASES:-12}"
fi

for variant in avx512 avx2 baseline; do
  if ! grep -q $variant choices; then
    skip $variant 'not in this build or processor'
    continue
  fi
  ok "$variant: the device names it" describes $variant "$variant kernels"
  # The programs test the default by themselves.
  describes "${SEQMIX_CPU_ISA-}" "$variant kernels" && continue
  for program in $programs; do
    ok "$variant: $program" passes $variant "$program"
  done
done
finish
