# Runs the Python package of the source tree on the library of the build tree.
# shellcheck shell=sh

# shellcheck source=tests/tap.sh
. "${top_srcdir:?}/tests/tap.sh"

python=${SEQMIX_TEST_PYTHON:-python3}
export PYTHONPATH="$top_srcdir/lib/python" PYTHONDONTWRITEBYTECODE=1
export SEQMIX_LIBRARY="${top_builddir:?}/lib/.libs/libseqmix.so"
export OMP_NUM_THREADS=1

# needs PACKAGE...: skips the script without one, unless SEQMIX_TEST_PYTHON is
# set, which promises them all.
needs () {
  [ -f "$SEQMIX_LIBRARY" ] || skip_all 'there is no shared library'
  [ -n "${SEQMIX_TEST_PYTHON-}" ] || $python -c '
import importlib.util as u, sys
sys.exit(sys.version_info < (3, 10) or not all(map(u.find_spec, sys.argv[1:])))' \
    "$@" 2> /dev/null || skip_all "there is no Python 3.10 with $*"
}

# Likewise, and also without the compiled part of seqmix.torch.
needs_compiled () {
  needs numpy "$@"
  [ -n "${SEQMIX_TEST_PYTHON-}" ] || [ -f "$top_builddir/lib/.libs/_calls.so" ] \
    || skip_all "configure did not find Python's headers"
}

run_tests () {
  "$python" "$top_srcdir/tests/python/run.py" "$@"
}
