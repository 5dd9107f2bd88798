# For tests of the command line.  Leaves the shell in a scratch folder.
# shellcheck shell=sh

tool=${top_builddir:?}/src/seqmix
tests=0
failures=0
export LC_ALL=C
unset SEQMIX_DEVICE POSIXLY_CORRECT

scratch=$(mktemp -d "$PWD/scratch-XXXXXX") || exit
trap 'cd / && rm -rf "$scratch"' EXIT
trap 'exit 1' HUP INT TERM
cd "$scratch" || exit

# ok WHAT COMMAND...: a test that passes if COMMAND succeeds.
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

# prints PATTERN ARGUMENT...: whether the tool succeeds and prints PATTERN.
prints () {
  pattern=$1
  shift
  "$tool" "$@" > stdout 2> stderr && grep -Eq -e "$pattern" stdout
}

# exits STATUS TEXT ARGUMENT...: whether the tool so exits, complaining of TEXT.
exits () {
  status=$1 text=$2
  shift 2
  "$tool" "$@" > stdout 2> stderr
  [ $? -eq "$status" ] && grep -q '^seqmix: ' stderr \
    && grep -Fq -e "$text" stderr
}

finish () {
  echo "1..$tests"
  [ "$failures" -eq 0 ]
}
