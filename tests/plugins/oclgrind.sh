#!/bin/sh
# The plugin's own kernels and CLBlast's, on a small simulated device that
# reports data races, stray accesses and uninitialised values.  Given a test
# program and its arguments, this runs that instead.

# Before tap.sh leaves this folder.
[ $# -eq 0 ] || given=$(realpath "$1") || exit
# shellcheck source=tests/tap.sh
. "$(dirname "$0")/../tap.sh"

command -v oclgrind > /dev/null || skip_all 'Oclgrind is not installed'

programs=${top_builddir:?}/tests
export XDG_CACHE_HOME="$PWD" SEQMIX_TEST_ONLY=opencl SEQMIX_TEST_REQUIRE=opencl
given_full=${SEQMIX_TEST_FULL-}
export SEQMIX_TEST_FULL=1

# Oclgrind's reports go to the file stderr.
small_device () {
  oclgrind --local-mem-size 16384 --max-wgsize 64 --max-errors 3 \
    --log "$PWD/stderr" "$@" > stdout 2>&1 \
    && [ ! -s stderr ] && has_passes stdout
}

# Oclgrind splits the store of a vector, and then takes the first part for an
# uninitialised value.  So the vectors are structs here.
as_struct () {
  printf %s "-D$1=\"struct __attribute__ ((aligned ($2))) { $3; }\" "
}
structs=$(as_struct float4 16 'float x, y, z, w'
  as_struct float2 8 'float x, y'
  as_struct uint4 16 'uint x, y, z, w'
  as_struct uint2 8 'uint x, y')

# The preloaded library has to come before Oclgrind's.
checked () {
  # shellcheck disable=SC2016 # for the inner shell
  small_device --data-races --uninitialized --build-options "$structs" \
    sh -c 'LD_PRELOAD=$0:$LD_PRELOAD exec "$@"' \
    "$programs/plugins/.libs/whole_writes.so" "$@"
}

# A macro that breaks every kernel.
shows_log () {
  XDG_CACHE_HOME=/dev/null small_device --build-options -Dwiden=7 \
    "$programs/plugins/tiny"
  grep -q 'building the kernel .* failed' stdout \
    && grep -q ':[0-9]*: error: ' stdout
}

if [ $# -gt 0 ]; then
  title=$*
  shift
  ok "$title" checked "$given" "$@"
else
  export SEQMIX_TEST_CASES=20
  ok "copies" checked "$programs/plugins/copy.test"
  SEQMIX_TEST_CASES=1
  # Except for a release, tiny packs only conv, and the sweep takes only f32.
  SEQMIX_TEST_FULL=$given_full
  ok "the mixers' operators" checked "$programs/plugins/tiny"
  ok "the operators of training" checked "$programs/operators/sweep.test" \
    --training
  SEQMIX_TEST_FULL=1
  ok "small products" small_device --check-api "$programs/operators/sweep.test" gemm
  ok "padded and cut products" small_device --check-api \
    --global-mem-size 1048576 "$programs/plugins/opencl.test" pad
  # Oclgrind charges Xgemm for the local memory of the four XgemmDirect kernels.
  ok "other GPUs' tunings" small_device --check-api --local-mem-size 20480 \
    "$programs/plugins/tunings.test"
  # Only the first and last work-groups run.
  ok "a large product" small_device --check-api --quick \
    "$programs/plugins/opencl.test" large
  ok "the cache of programs" small_device --check-api \
    "$programs/plugins/disk_cache.test"
  ok "a failed build gives the compiler's log" shows_log
fi
finish
