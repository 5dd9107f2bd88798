#!/bin/sh
# The manual's programs that load checkpoints, and seqmix apply --model.

# shellcheck source=tests/tool/common.sh
. "${top_srcdir:?}/tests/tool/common.sh"

programs=$top_builddir/doc/manual
known=$top_srcdir/tests/tool/vectors

# What transformers 5.17 generates from that checkpoint.
continues_greedily () {
  "$programs/generate" "$known/model-hf-mamba2-sharded-bf16" 5 17 60 \
    > stdout 2> stderr \
    && [ "$(tr '\n' ' ' < stdout)" = '14 19 88 50 1 45 18 90 82 1 32 30 ' ]
}

# Five requests share three slots, and each gets what it would get alone.
serves_each_as_if_alone () {
  model=$known/model-hf-mamba2-sharded-bf16
  set -- 5,17,60 9 3,3,8,1,40,7 22,2 11,70,4,4
  "$programs/serve" "$model" "$@" > served 2> stderr || return
  request=0
  for prompt; do
    request=$((request + 1))
    tokens=$(echo "$prompt" | tr , '\n')
    # shellcheck disable=SC2086 # a list of words
    "$programs/generate" "$model" $tokens \
      | head -n "$(echo "$tokens" | wc -l)" > alone
    sed -n "s/^request $request: //p" served | diff alone - > stdout || return
  done
}

# run FIRST-HOUR LAST-HOUR
run () {
  "$programs/simulate" "$top_srcdir/tests/checkpoints/soil" restart "$@" \
    2> stderr
}

restarts () {
  run 0 23 > whole && { run 0 11 && run 12 23; } > stdout && cmp whole stdout
}

# The last cell's rain is (2 + 3 hour) mod 7 sevenths, and half drains each hour.
follows_the_soil () {
  run 0 23 > stdout && awk '{ wet = wet / 2 + (2 + 3 * (NR - 1)) % 7 / 7
    squares += ($3 - wet) ^ 2 } END { exit !(NR == 24 && squares / NR < 0.01) }' stdout
}

ok 'generate continues as transformers does' continues_greedily
ok 'serve continues each request as generate does' serves_each_as_if_alone
ok 'simulate restarts bit for bit' restarts
ok 'and its model, from PyTorch, follows the soil' follows_the_soil
ok 'apply needs --model for a model' \
  exits 1 'needs --model' apply "$known/model-mamba2.safetensors" out
ok 'and takes none for an operator' \
  exits 1 'takes no --model' apply --model=. "$known/conv-plain.safetensors" out
ok 'and says why one does not load' exits 1 'lost: cannot open' \
  apply --model=lost "$known/model-mamba2.safetensors" out
finish
