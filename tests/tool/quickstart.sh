#!/bin/sh
# What ./quickstart decides to run.  Each program that it calls is a stand-in
# that notes the call, and the PATH has none of the real ones.

# shellcheck source=tests/tap.sh
. "${top_srcdir:?}/tests/tap.sh"

# stand_in FILE [COMMANDS]
stand_in () {
  printf '#!/bin/sh\necho "%s $*" >> calls\n%s\n' "${1##*/}" "${2-}" > "$1"
  chmod +x "$1"
}

quickstart () {
  : > calls
  SEQMIX_TEST_REQUIRE='' PATH=$PWD/bin ./quickstart "$@" > stdout 2> stderr
}

called () {
  grep -Eq -e "$1" calls
}

not () {
  ! "$@"
}

unset CFLAGS
mkdir -p bin doc/examples
cp "$top_srcdir/quickstart" .
: > Makefile.in
for program in cat dirname env grep rm; do
  ln -s "$(command -v $program)" bin/
done
stand_in bin/apt-get
stand_in bin/pkg-config
stand_in bin/id 'echo 1000'
stand_in bin/nproc 'echo 3'
stand_in bin/sudo '"$@"'
stand_in configure ': > Makefile'
stand_in doc/examples/forecast 'echo the last line'
# shellcheck disable=SC2016 # for the stand-in to expand
{
  stand_in bin/make 'echo "requiring $SEQMIX_TEST_REQUIRE" >> calls; echo made'
  stand_in bin/dpkg-query 'grep -qx "$4" missing || echo installed'
}

printf '%s\n' gfortran libjson-c-dev pocl-opencl-icd > missing
ok 'a first run' quickstart --prefix=/opt
ok 'updates the package lists' called '^sudo apt-get update'
ok 'installs only what it lacks and needs' \
  called '^sudo .* install .*recommends libjson-c-dev$'
ok 'passes arguments on' called '^configure .* --prefix=/opt$'

echo pocl-opencl-icd > missing
prints_only_the_forecast () {
  quickstart --prefix=/opt && [ "$(cat stdout)" = 'the last line' ]
}
ok "a second run prints only the forecaster's output" prints_only_the_forecast
ok 'and neither installs nor configures' not called '^(apt-get|configure)'

ok 'check' quickstart check --prefix=/opt
ok 'adds PoCL' called 'install .* pocl-opencl-icd$'
ok 'without configuring again' not called '^configure'
ok 'and requires OpenCL' called '^requiring opencl$'

echo gfortran > missing
ok 'check with no Fortran compiler' quickstart check --prefix=/opt
ok 'adds gfortran' called 'install .* gfortran$'
ok 'and configures again' called '^configure'
echo pocl-opencl-icd > missing

stand_in bin/nvidia-smi
ok 'with an NVIDIA driver' quickstart
ok 'CUDA is not left out' called '^configure --disable-static CFLAGS=-O2$'

rm bin/sudo
ok 'without sudo, a missing package is an error' not quickstart check

rm bin/apt-get
lists_packages () {
  quickstart && grep -q 'equivalents of: .*libopenblas-dev' stderr
}
ok 'another system gets a list' lists_packages

mv doc/examples/forecast kept
names_libcsv () {
  ! quickstart && grep -q 'needs libcsv' stderr
}
ok 'with no forecaster, it names what that needs' names_libcsv
mv kept doc/examples/forecast
ok 'the next run' quickstart
ok 'looks for that again' called '^configure'

stand_in bin/make 'exit 2'
ok 'a failed build fails' not quickstart
ok 'and runs nothing' not called '^forecast'

finish
