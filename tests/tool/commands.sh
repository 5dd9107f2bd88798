#!/bin/sh
# The tool's options, and its commands devices, check and bench.

# shellcheck source=tests/tool/common.sh
. "${top_srcdir:?}/tests/tool/common.sh"

with () (
  export "${1?}"
  shift
  "$@"
)

notices_closed_output () {
  "$tool" --version >&- 2> stderr
  [ $? -eq 1 ] && grep -q 'cannot write to standard output' stderr
}

# Each line's time and rate must multiply to the case's flops, and its memory
# must cover what the case writes.
bench_adds_up () {
  "$tool" bench -d cpu --tsv mamba2_scan/cpu mamba2_scan/step1 gemm/2048 \
    > stdout 2> stderr || return
  awk -F '\t' '
    function line(name, pass, flops, mib) {
      slack = $3 * 0.05e6 + flops * 1e-3
      gap = $3 * $4 * 1e6 - flops
      right += NF == 5 && $1 == name && $2 == pass && $3 > 0 \
               && gap * gap <= slack * slack && $5 >= mib
    }
    NR == 1 { line("mamba2_scan/cpu", "fwd", 4 * 64 * 128 * 2048 * 24, 12) }
    NR == 2 { line("mamba2_scan/cpu", "fwd+bwd", 12 * 64 * 128 * 2048 * 24, 26) }
    NR == 3 { line("mamba2_scan/step1", "fwd", 4 * 64 * 128 * 64, 2) }
    NR == 4 { line("gemm/2048", "fwd", 2 * 2048 ^ 3, 16) }
    END { exit !(NR == 4 && right == 4) }' stdout
}

bench_matches () {
  "$tool" bench -d cpu --tsv 'mamba[23]_scan/step1' > stdout 2> stderr \
    && [ "$(cut -f 1 stdout | xargs)" = 'mamba2_scan/step1 mamba3_scan/step1' ]
}

checks_a_part () {
  "$tool" check -d cpu -t f32 'con?' scale > stdout 2> stderr \
    && [ "$(awk '$3 == "ok" { print $1, $2 }' stdout | xargs)" = 'conv f32 scale f32' ]
}

reports () {
  "$tool" check --report -d cpu conv > stdout 2> stderr || return
  for line in '^seqmix [0-9.]+, compiled by ' " on $(uname -m)\$" '^oracle ' \
    '^conv +bf16 +ok +[0-9.]+% +[a-z]' '^delta_scan/cpu +fwd\+bwd +[0-9]'; do
    grep -Eq "$line" stdout || return
  done
}

reports_failure () {
  "$tool" check --report -d opencl:999 > stdout 2> stderr
  [ $? -eq 1 ] && grep -q '^cpu ' stdout && tail -n 1 stdout | grep -q '^seqmix: opencl'
}

ok 'help' prints '^Usage: seqmix' --help
ok 'help after a command' prints '^Usage: seqmix' apply --help
ok 'version' prints '^seqmix [0-9]+\.[0-9]+\.[0-9]+$' --version
ok 'a write error fails' notices_closed_output
ok 'no command' exits 2 'a command is missing'
ok 'an unknown command' exits 2 "unknown command 'aply'" aply
ok 'an unknown long option' exits 2 "'--fast'" bench --fast
ok 'an unknown short option' exits 2 "'-x'" bench -xh
ok 'an option without its value' exits 2 "'--device' needs" check --device
ok "another command's option" exits 2 'does not take --tsv' check --tsv
ok 'a type that is not floating-point' exits 2 "'i64'" bench --dtype=i64
ok 'too few operands' exits 2 'apply needs 2 operands' apply in
ok 'too many operands' exits 2 "extra operand 'cpu'" devices cpu
ok 'options follow the command under POSIXLY_CORRECT' \
  with POSIXLY_CORRECT=1 exits 2 'does not take --tsv' check --tsv

ok 'devices lists the CPU' prints '^cpu +CPU f64 f32 bf16 f16' devices
ok 'devices shows the choice' prints '^auto chooses (cpu|cuda:|opencl:)' devices
ok 'devices explains a missing plugin' with SEQMIX_PLUGIN_PATH="$PWD" \
  prints '^opencl +unusable: .*plugin' devices
ok 'SEQMIX_DEVICE replaces auto' with SEQMIX_DEVICE=oracle \
  prints '^auto chooses oracle, as SEQMIX_DEVICE' devices

# The oracle takes seconds for each type at the models' sizes.
one_type=--dtype=f32
! is_full || one_type=
ok 'check passes on the CPU' \
  prints '^([1-9][0-9]*) of \1 problems agree' check --device cpu $one_type
ok 'check takes a type and patterns' checks_a_part
ok 'check refuses an operator that it lacks' exits 2 "unknown operator 'cpu'" check cpu
ok 'or that lacks the type' exits 2 'of that type' check -t bf16 adamw
ok 'a report has the versions, the devices, the check and times' reports
ok 'a report keeps its error with the rest' reports_failure
ok 'only check reports' exits 2 'does not take --report' bench --report
ok 'an unknown device is not replaced' exits 1 '"tpu"' check --device tpu
ok 'an absent device is not replaced' exits 1 'cuda' check --device cuda:999

ok 'an unknown case lists the known' exits 2 'mamba2_scan/train' bench mamba
ok 'bench --tsv adds up' bench_adds_up
ok 'the table has the path and the share of the copy rate' \
  prints '^mamba2_scan/step1 +fwd .*[0-9]% +step' bench -d cpu mamba2_scan/step1
ok 'a pattern names several cases' bench_matches

finish
