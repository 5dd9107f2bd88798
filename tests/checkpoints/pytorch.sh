#!/bin/sh
# Runs with_pytorch.py, if SEQMIX_TEST_PYTHON or python3 has what it needs.

python=${SEQMIX_TEST_PYTHON:-python3}
if [ -z "${SEQMIX_TEST_PYTHON-}" ] && ! $python -c '
import importlib.util as u, sys
sys.exit(not all(map(u.find_spec, ["torch", "safetensors", "transformers"])))' 2> /dev/null
then
  echo "1..0 # SKIP python3 lacks torch, safetensors or transformers"
elif [ ! -f "${top_builddir:?}/lib/.libs/libseqmix.so" ]; then
  echo "1..0 # SKIP there is no shared library"
else
  # shellcheck source=tests/tool/common.sh
  . "${top_srcdir:?}/tests/tool/common.sh"
  SEQMIX_DEVICE=cpu OMP_NUM_THREADS=1 \
    "$python" -B "$top_srcdir/tests/checkpoints/with_pytorch.py"
fi
