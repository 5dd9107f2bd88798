#!/bin/sh
# What seqmix apply takes and refuses.  known_answers.c judges its numbers.

# shellcheck source=tests/tool/common.sh
. "${top_srcdir:?}/tests/tool/common.sh"

# given METADATA NAME:TYPE:SHAPE...: makes the file `in', of zeros.
given () {
  header="{\"__metadata__\":{$1}"
  end=0
  shift
  for tensor; do
    shape=${tensor##*:} type=${tensor#*:}
    type=${type%:*} begin=$end
    end=$((end + ${type##*[A-Z]} * $(echo "$shape" | tr , '*') / 8))
    header="$header,\"${tensor%%:*}\":{\"dtype\":\"$type\",\"shape\":[$shape],"
    header="$header\"data_offsets\":[$begin,$end]}"
  done
  printf '\0\20\0\0\0\0\0\0%-4096s' "$header}" > in
  head -c "$end" /dev/zero >> in
}

conv () {
  attributes=$1
  shift
  given "\"op\":\"conv\"$attributes" in.x:F32:1,5,2 in.weight:F32:2,4 "$@"
}

scan () {
  attributes=$1
  shift
  given "\"op\":\"mamba2_scan\"$attributes" in.x:F64:1,3,2,4 in.a_log:F16:2 \
    in.b:F32:1,3,1,5 in.c:F32:1,3,1,5 "$@"
}

# D 3, H 2, P 2, N 1.
layer () {
  attributes=$1
  shift
  given "\"op\":\"mamba2_layer\"$attributes" in.x:F32:1,5,3 in.A_log:F32:2 \
    in.in_proj.weight:F32:12,3 in.conv1d.weight:F32:6,1,4 in.dt_bias:F32:2 \
    in.norm.weight:F32:4 in.out_proj.weight:F32:3,4 "$@"
}

# D 3, H 2, P 2, N 4, and $2 rows in in_proj, of which 22 come before angle.
layer3 () {
  attributes=$1 rows=$2
  shift 2
  given "\"op\":\"mamba3_layer\"$attributes" in.x:F32:1,5,3 in.D:F32:2 \
    "in.in_proj.weight:F32:$rows,3" in.dt_bias:F32:2 in.B_bias:F32:2,1,4 \
    in.C_bias:F32:2,1,4 in.B_norm.weight:F32:4 in.C_norm.weight:F32:4 \
    in.out_proj.weight:F32:3,4 "$@"
}

# D 3, H 2, K 2, W 3, without r_proj.weight.
kdn () {
  attributes=$1
  shift
  for name in q k v; do
    set -- "$@" "in.${name}_proj.weight:F32:4,3" \
      "in.${name}_conv1d.weight:F32:4,1,3"
  done
  for name in f omega g; do
    set -- "$@" "in.${name}_proj.0.weight:F32:2,3" \
      "in.${name}_proj.1.weight:F32:4,2"
  done
  given "\"op\":\"kdn_layer\"$attributes" in.x:F32:1,5,3 in.A_log:F32:2 \
    in.omega_proj.1.bias:F32:4 in.g_proj.1.bias:F32:4 in.r_proj.bias:F32:2 \
    in.dt_bias:F32:4 in.initial_precision_param:F32:2 in.o_norm.weight:F32:2 \
    in.o_proj.weight:F32:3,4 "$@"
}

# writes NAME:TYPE:SHAPE OPTION...: whether the result has that tensor.
writes () {
  tensor=$1 type=${1#*:}
  shift
  "$tool" apply -d cpu "$@" in out 2> stderr && grep -aFq \
    "\"${tensor%%:*}\":{\"dtype\":\"${type%:*}\",\"shape\":[${tensor##*:}]" out
}

omits () {
  "$tool" apply -d cpu in out 2> stderr && ! grep -aFq "\"$1" out
}

refuses () {
  echo precious > out
  exits 1 "$1" apply -d cpu in out && grep -q '^seqmix: in: ' stderr \
    && [ "$(cat out)" = precious ]
}

works_through_pipes () {
  mkfifo source sink || return
  cat in > source &
  cat sink > copy &
  "$tool" apply -d cpu source sink 2> stderr || : <> source <> sink
  wait
  [ -p sink ] && "$tool" apply -d cpu in out && cmp copy out
}

conv ''
ok 'the type is f32 by default' writes out.y:F32:1,5,2
ok 'states are written, in f32' writes out.history:F32:1,3,2 --dtype f16
ok 'no gradient without a dout' omits din.
ok 'pipes serve as files' works_through_pipes
ok 'a missing input file' exits 1 'absent: cannot open' apply absent out
ok 'an output that cannot be made' \
  exits 1 'absent/out: cannot create' apply -d cpu in absent/out
conv '' dout.history:F32:1,3,2
ok 'any dout brings every din' writes din.weight:F64:2,4 --dtype f64
ok 'but none for an absent input' omits din.bias
conv ',"dtypes":"f32","format":"pt","made_with":"x"' out.y:F32:9 din.q:F32:9
ok 'remarks and results are passed over' writes out.y:F32:1,5,2
given '"op":"conv"' in.x:F32:1,0,2 in.weight:F32:2,4 in.offsets:I32:4
ok 'no tokens, and 32-bit offsets' writes out.history:F32:3,3,2
scan '' in.dt:F64:1,3,2 dout.y:F32:1,3,2,4
ok 'dt stays f32 in a 16-bit call' writes din.dt:F32:1,3,2 --dtype bf16
scan ',"dt_max":"inf"' in.dt:BF16:1,3,2 dout.y:F32:1,3,2,4
ok "unless it has the call's type" writes din.dt:BF16:1,3,2 --dtype bf16

given ''
ok 'no op' refuses 'no "op"'
given '"op":"gemm"'
ok 'an op that is not public' refuses 'must be one of conv, '
conv ',"activaton":"none"'
ok 'a misspelt attribute' refuses '"activaton" is not an attribute of conv'
conv ',"activation":"relu"'
ok 'an unknown activation' refuses '"relu"'
scan ',"dt_max":"0,5"' in.dt:F32:1,3,2
ok 'a malformed number' refuses 'dt_max is "0,5"'
given '"op":"gated_norm","groups":"1.5"'
ok 'a fraction for an integer' refuses 'groups is "1.5"'
conv '' in.bais:F32:2
ok 'a misspelt input' refuses 'in.bais is not an input of conv'
conv '' dout.x:F32:1,5,2
ok 'a gradient for no output' refuses 'dout.x is for no output'
conv '' bias:F32:2
ok 'a name without a prefix' refuses '"bias"'
conv '' in.bias:I64:2
ok 'integers for reals' refuses 'in.bias is i64'
conv '' in.offsets:I64:2
ok 'bad offsets' refuses 'offsets'
conv '' dout.y:F32:1,4,2
ok 'a gradient of the wrong shape' refuses 'gradient of y has shape'
scan ''
ok 'a missing input' refuses 'dt is required'
scan '' in.dt:F32:3,2
ok 'an input of the wrong rank' refuses 'dt has shape'

layer '' in.D:F32:4 in.out_proj.bias:F32:3 dout.y:F32:1,5,3
ok 'a layer with D for each channel' writes din.D:F32:4
ok 'and with one bias alone' writes din.out_proj.bias:F32:3
layer ''
ok 'a missing parameter' refuses 'in.D is missing'
layer '' in.D:F32:3
ok 'a parameter of the wrong shape' refuses 'D has shape'
layer '' in.D:F32:2 in.conv.bias:F32:6
ok 'a misspelt parameter' refuses 'in.conv.bias is not an input'
layer '' in.D:F32:2 in.state:F32:2,2,2,1
ok 'a state of the wrong shape' refuses 'in.state: '
layer ',"groups":"2"' in.D:F32:2
ok 'groups that do not fit' refuses 'groups = 2'
layer ',"dt_multiplier":"-1"' in.D:F32:2
ok 'a multiplier out of range' refuses 'dt_multiplier is -1'

layer3 '' 24 in.norm.weight:F32:4 dout.y:F32:1,5,3
ok "R follows from in_proj's rows" writes out.phase:F32:1,2,2
ok 'norm.weight brings the norm' writes din.norm.weight:F32:4
layer3 ',"a_activation":"heavy_tail","a_floor":"0.5"' 22
ok 'a layer without rotation' writes out.phase:F32:1,2,0
layer3 '' 31
ok 'and so does G' writes out.phase:F32:1,2,1
layer3 '' 21
ok 'too few rows' refuses 'has 21 rows'
layer3 '' 25
ok 'too many rows' refuses 'has 25 rows'
layer3 ',"dt_max":"1"' 22
ok "the other mixer's attribute" refuses 'not an attribute of mamba3_layer'

kdn ',"omega_min":"0.1","r_min":"1","info_scale":"1","scale":"1"' \
  in.r_proj.weight:F32:2,3
ok "KDN's sizes follow from its parameters" writes out.k_history:F32:1,2,4
kdn '' in.r_proj.weight:F32:1,3
ok 'one that disagrees with the rest' refuses 'r_proj.weight has shape'
kdn ',"groups":"1"' in.r_proj.weight:F32:2,3
ok "the Mambas' attribute" refuses 'not an attribute of kdn_layer'

given '"op":"gdn_layer","key_heads":"2","gate_activation":"sigmoid"' \
  in.x:F32:1,5,3 in.in_proj_qkvz.weight:F32:36,3 in.in_proj_ba.weight:F32:8,3 \
  in.conv1d.weight:F32:28,1,3 in.A_log:F32:4 in.dt_bias:F32:4 \
  in.norm.weight:F32:2 in.out_proj.weight:F32:3,8
ok "Gated DeltaNet's follow from them and the key heads" \
  writes out.state:F32:1,4,5,2

config='{"width":1,"head_size":2,"state_size":1,"blocks":1,"inputs":1,'
config=$(echo "$config"'"outputs":1,"standardize":1,"dropout":0.5}' \
  | sed 's/"/\\"/g')
block=backbone.layers.0
given '"seqmix.version":"1","seqmix.content":"module",'\
"\"seqmix.config\":\"$config\"" \
  input_mean:F32:1 input_scale:F32:1 output_mean:F32:1 output_scale:F32:1 \
  input_proj.weight:F32:1,1 input_proj.bias:F32:1 output_proj.weight:F32:1,1 \
  output_proj.bias:F32:1 backbone.norm_f.weight:F32:1 $block.norm.weight:F32:1 \
  $block.mixer.in_proj.weight:F32:7,1 $block.mixer.conv1d.weight:F32:4,1,4 \
  $block.mixer.conv1d.bias:F32:4 $block.mixer.dt_bias:F32:1 \
  $block.mixer.A_log:F32:1 $block.mixer.D:F32:1 $block.mixer.norm.weight:F32:2 \
  $block.mixer.out_proj.weight:F32:1,2
mv in model
given '"op":"model"' in.x:F32:1,5,1 dout.y:F32:1,5,1
ok 'physical units are f32 in a 16-bit model' \
  writes out.y:F32:1,5,1 -t f16 -m model
ok 'and so are their gradients' writes din.x:F32:1,5,1 -t f16 -m model

finish
