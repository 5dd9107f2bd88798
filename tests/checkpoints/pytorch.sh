#!/bin/sh
# Runs with_pytorch.py, if SEQMIX_TEST_PYTHON or python3 has what it needs.

# shellcheck source=tests/tap.sh
. "${top_srcdir:?}/tests/tap.sh"

python=${SEQMIX_TEST_PYTHON:-python3}
[ -n "${SEQMIX_TEST_PYTHON-}" ] || $python -c '
import importlib.util as u, sys
sys.exit(not all(map(u.find_spec, ["torch", "safetensors", "transformers"])))' \
  2> /dev/null || skip_all 'python3 lacks torch, safetensors or transformers'
[ -f "${top_builddir:?}/lib/.libs/libseqmix.so" ] \
  || skip_all 'there is no shared library'
SEQMIX_DEVICE=cpu OMP_NUM_THREADS=1 \
  "$python" -B "$top_srcdir/tests/checkpoints/with_pytorch.py"
