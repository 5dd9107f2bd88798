#!/bin/sh
# The plugin's own kernels and CLBlast's, on a small simulated device that
# reports data races, stray accesses and uninitialised values.  Given a test
# program and its arguments, this runs that instead.

if ! command -v oclgrind > /dev/null; then
  echo "1..0 # SKIP Oclgrind is not installed"
  exit 0
fi

tests=${top_builddir:?}/tests
work=$(mktemp -d) || exit 1
trap 'rm -rf "$work"' EXIT
count=0

export XDG_CACHE_HOME="$work" SEQMIX_TEST_ONLY=opencl SEQMIX_TEST_REQUIRE=opencl

small_device ()
{
  : > "$work/log"
  oclgrind --local-mem-size 16384 --max-wgsize 64 --max-errors 3 \
    --log "$work/log" "$@" > "$work/out" 2>&1 && ! test -s "$work/log"
}

# Oclgrind splits the store of a vector, and then takes the first part for an
# uninitialised value.  So the vectors are structs here.
as_struct ()
{
  printf %s "-D$1=\"struct __attribute__ ((aligned ($2))) { $3; }\" "
}
structs=$(as_struct float4 16 'float x, y, z, w'
  as_struct uint4 16 'uint x, y, z, w'
  as_struct uint2 8 'uint x, y')

# The preloaded library has to come before Oclgrind's.
checked ()
{
  # shellcheck disable=SC2016 # for the inner shell
  small_device --data-races --uninitialized --build-options "$structs" \
    sh -c 'LD_PRELOAD=$0:$LD_PRELOAD exec "$@"' \
    "$tests/plugins/.libs/whole_writes.so" "$@"
}

# A macro that breaks every kernel.
shows_log ()
{
  XDG_CACHE_HOME=/dev/null small_device --build-options -Dwiden=7 \
    "$tests/plugins/tiny"
  grep -q 'building the kernel .* failed' "$work/out" \
    && grep -q ':[0-9]*: error: ' "$work/out"
}

# report WHAT COMMAND...
report ()
{
  what=$1
  shift
  count=$((count + 1))
  if "$@"; then
    echo "ok $count - $what"
  else
    echo "not ok $count - $what"
    sed 's/^/# /' "$work/out" "$work/log"
  fi
}

if [ $# -gt 0 ]; then
  report "$*" checked "$@"
else
  export SEQMIX_TEST_CASES=20
  report "copies" checked "$tests/plugins/copy.test"
  SEQMIX_TEST_CASES=1
  report "the mixers' operators" checked "$tests/plugins/tiny"
  report "the operators of training" checked "$tests/sweep.test" \
    squared_error cross_entropy swiglu gather_rows scatter_rows column_sum \
    clip adamw
  report "small products" small_device --check-api "$tests/sweep.test" gemm
  report "padded and cut products" small_device --check-api \
    --global-mem-size 1048576 "$tests/plugins/opencl.test" pad
  # Only the first and last work-groups run.
  report "a large product" small_device --check-api --quick \
    "$tests/plugins/opencl.test" large
  report "the cache of programs" small_device --check-api \
    "$tests/plugins/disk_cache.test"
  report "a failed build gives the compiler's log" shows_log
fi
echo "1..$count"
