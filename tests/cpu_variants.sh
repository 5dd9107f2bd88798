#!/bin/sh
# Runs the operators' tests on each instruction set of the cpu backend.

: "${top_builddir:?}"
count=0

# report STATUS WHAT
report ()
{
  count=$((count + 1))
  if [ "$1" -eq 0 ]; then
    echo "ok $count - $2"
  else
    echo "not ok $count - $2"
  fi
}

# The tool's line for the cpu device under the variant $1.
describe ()
{
  SEQMIX_CPU_ISA=$1 SEQMIX_DEVICE=oracle "$top_builddir/src/seqmix" devices \
    | grep '^cpu '
}

# run_program VARIANT PROGRAM
run_program ()
{
  output=$(SEQMIX_CPU_ISA=$1 SEQMIX_TEST_ONLY=cpu SEQMIX_TEST_REQUIRE=cpu \
             "$top_builddir/tests/$2.test" 2>&1) \
    && printf '%s\n' "$output" | grep -q '^ok .* cpu: ' \
    && ! printf '%s\n' "$output" | grep -q '^not ok' \
    && return
  printf '%s\n' "$output" | grep -v '^ok' | sed 's/^/# /'
  return 1
}

refusal=$(describe abacus)
case $refusal in
  *unusable*SEQMIX_CPU_ISA*abacus*baseline) status=0 ;;
  *) status=1 ;;
esac
report $status "an unknown instruction set is refused, with the choices"

for variant in avx512 avx2 baseline; do
  case $refusal in
    *"$variant"*) ;;
    *) report 0 "$variant # SKIP not in this build or processor"; continue ;;
  esac
  describe $variant | grep -q "$variant kernels"
  report $? "$variant: the device names it"
  # The programs test the default by themselves.
  describe '' | grep -q "$variant kernels" && continue
  for program in sweep cpu copy extremes isolation mamba3 delta; do
    run_program $variant $program
    report $? "$variant: $program"
  done
done
echo "1..$count"
