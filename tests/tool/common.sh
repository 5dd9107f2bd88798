# For tests of the command line.
# shellcheck shell=sh

# shellcheck source=tests/tap.sh
. "${top_srcdir:?}/tests/tap.sh"

tool=${top_builddir:?}/src/seqmix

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
