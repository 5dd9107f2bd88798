#!/bin/sh
# Usage: tests/python/gpu.sh [BUILD-FOLDER]
# Tests the Python package on a CUDA GPU and times it there, after make.

top_srcdir=$(cd "$(dirname "$0")/../.." && pwd) || exit
top_builddir=$(cd "${1-.}" && pwd) || exit
export top_srcdir top_builddir SEQMIX_TEST_DEVICE=cuda

status=0
for part in numpy pytorch transformers; do
  "$top_srcdir/tests/python/$part.sh" || status=1
done

# shellcheck source=tests/python/common.sh
. "$top_srcdir/tests/python/common.sh"
"$python" "$top_srcdir/tests/python/benchmark.py" --device=cuda \
  --tool="$top_builddir/src/seqmix" calls train packed start && exit $status
