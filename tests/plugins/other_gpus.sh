#!/bin/sh
# Clang compiles every OpenCL kernel for AMD's GPUs, and to SPIR, which Intel's
# drivers take, there with no subgroups, and fp64 only for f64.  Files and
# variants take the types and classes of device in turn; with
# SEQMIX_TEST_CASES=4, each has all four types.  AMD's machine code takes seconds
# a file, so only cl/mma/ is taken that far, unless SEQMIX_TEST_FULL is 1.

# shellcheck source=tests/tap.sh
. "${top_srcdir:?}/tests/tap.sh"

clang --print-targets 2> /dev/null | grep -q amdgcn \
  || skip_all 'there is no clang that compiles for amdgcn'

compiles () {
  clang -x cl -cl-std=CL1.2 -Werror -I"$top_srcdir" -c -o /dev/null "$@" 2> stderr
}

# test_kernel FILE VARIANT TYPE FLAG...
test_kernel () {
  file=$1 defines="-DVARIANT=$2 -DTYPE=$3 -DSMX_DEVICE_CLASS=$((index / 4 % 2))"
  shift 3
  # shellcheck disable=SC2086 # a list of words
  ok "${file#"$top_srcdir"/} $defines $1" compiles $defines "$@" "$file"
}

index=0
for source in "$top_srcdir"/cl/*/*.cl; do
  stage=-emit-llvm level=-O0
  if is_full || [ "${source%/*}" = "$top_srcdir/cl/mma" ]; then
    stage=-c level=-O1
  fi
  variants=$(sed -n 's/^#define VARIANTS //p' "$source")
  left=$((${variants:-1} * ${SEQMIX_TEST_CASES:-1}))
  while [ $((left -= 1)) -ge 0 ]; do
    variant=$((left / ${SEQMIX_TEST_CASES:-1}))
    type=$((index % 4 + 1))
    test_kernel "$source" $variant $type --target=amdgcn-amd-amdhsa \
      -mcpu=gfx90a -nogpulib $stage $level -DSMX_MMA=2
    # Clang hides the core's vload_half without fp16.  Arithmetic in half would
    # still need a pragma.
    extensions=-all,+cl_khr_fp16
    [ $type -ne 1 ] || extensions=$extensions,+cl_khr_fp64
    test_kernel "$source" $variant $type --target=spir64 -emit-llvm -O0 \
      -DSMX_MMA=5 \
      -Xclang -cl-ext="$extensions"
    index=$((index + 1))
  done
done
finish
