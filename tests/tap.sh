# Test Anything Protocol output.  Leaves the shell in a scratch folder.
# shellcheck shell=sh

tests=0
failures=0
export LC_ALL=C
unset SEQMIX_DEVICE POSIXLY_CORRECT

scratch=$(mktemp -d "$PWD/scratch-XXXXXX") || exit
trap 'cd / && rm -rf "$scratch"' EXIT
trap 'exit 1' HUP INT TERM
cd "$scratch" || exit

# ok WHAT COMMAND...: a test that passes if COMMAND succeeds.  If it fails, the
# files stdout and stderr are shown.
ok () {
  what=$1
  shift
  tests=$((tests + 1))
  : > stdout
  : > stderr
  if "$@"; then
    echo "ok $tests - $what"
  else
    failures=$((failures + 1))
    echo "not ok $tests - $what"
    sed 's/^/# /' stdout stderr
  fi
}

# skip WHAT REASON
skip () {
  ok "$1 # SKIP $2" true
}

# skip_all REASON: ends the script, which must have reported nothing.
skip_all () {
  echo "1..0 # SKIP $1"
  exit 0
}

# is_full: whether this run leaves nothing to `make check-release'.
is_full () {
  [ "${SEQMIX_TEST_FULL-}" = 1 ]
}

# has_passes FILE: whether a test program's output shows that it ran something.
has_passes () {
  grep '^ok ' "$1" | grep -qv '# SKIP'
}

finish () {
  echo "1..$tests"
  [ "$failures" -eq 0 ]
}
