#!/bin/sh
# The plugin's own kernels and CLBlast's, on a small simulated device that
# reports data races, stray accesses and uninitialised values.

if ! command -v oclgrind > /dev/null; then
  echo "1..0 # SKIP Oclgrind is not installed"
  exit 0
fi

tests=${top_builddir:?}/tests
work=$(mktemp -d) || exit 1
trap 'rm -rf "$work"' EXIT
count=0

# simulate WHAT CASES CHECK PROGRAM ARGUMENT...
simulate ()
{
  what=$1 cases=$2 check=$3
  shift 3
  count=$((count + 1))
  : > "$work/log"
  if XDG_CACHE_HOME=$work SEQMIX_TEST_ONLY=opencl SEQMIX_TEST_REQUIRE=opencl \
       SEQMIX_TEST_CASES=$cases oclgrind --data-races "$check" \
       --local-mem-size 16384 --max-wgsize 64 --max-errors 3 \
       --log "$work/log" "$@" > "$work/out" 2>&1 && ! test -s "$work/log"; then
    echo "ok $count - $what"
  else
    echo "not ok $count - $what"
    sed 's/^/# /' "$work/out" "$work/log"
  fi
}

simulate "copies" 60 --uninitialized "$tests/plugins/copy.test"
# Oclgrind forgets what a buffer held whenever the host writes a part of it, so
# staged tensors would look uninitialised.  Trials fill memory with NaN instead.
simulate "the operators of training" 2 --check-api "$tests/sweep.test" \
  squared_error column_sum clip adamw
simulate "small products" 2 --check-api "$tests/sweep.test" gemm
simulate "padded products" 1 --check-api "$tests/plugins/opencl.test" pad
simulate "the cache of programs" 1 --check-api "$tests/plugins/disk_cache.test"
echo "1..$count"
