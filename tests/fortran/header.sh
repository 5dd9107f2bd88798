#!/bin/sh
# The Fortran module has all of seqmix.h, and agrees with it to the byte.

# shellcheck source=tests/tap.sh
. "${top_srcdir:?}/tests/tap.sh"
built=${top_builddir:?}/lib/fortran
library=$built/.libs/libseqmix-fortran.so

# The module leaves out what only tools, bindings and transports need.
${CC:?} -E -P -dD "$top_srcdir/lib/seqmix.h" \
  | sed -E '/^typedef struct seqmix_((table|field)_info|neighbors)$/,/^}/d' > header
grep -v '^#' header | tr '\n' ' ' | grep -o 'seqmix_[a-z0-9_]* *(' \
  | tr -d ' (' | grep -Ev '^seqmix_(table|field|choice)_|_from_shapes$' \
  | grep -Ev '^seqmix_(neighbors|exchange|segment)_' \
  | sort -u > functions
inits=$(grep -c '_init$' functions)

# shellcheck disable=SC2086 # lists of words
layouts_agree () {
  for language in c fortran; do
    awk -v language=$language -f "$top_srcdir/tests/fortran/layout.awk" header \
      > $language.source || return
  done
  mv c.source in_c.c && mv fortran.source in_fortran.f90 \
    && $CC -I"$top_srcdir/lib" -c in_c.c 2> stderr \
    && "$top_builddir/libtool" --tag=CC --mode=link $CC ${LDFLAGS-} \
      -no-install in_c.o "$top_builddir/lib/libseqmix.la" -o in_c \
      > stdout 2> stderr \
    && ${FC:?} -I"$built" in_fortran.f90 -o in_fortran 2> stderr \
    && ./in_c > c.out && ./in_fortran > fortran.out \
    && diff c.out fortran.out > stdout \
    && [ "$(grep -c '\.size at 0$' c.out)" -eq "$inits" ] \
    && grep -q '^SEQMIX_MAX_RANK ' c.out && grep -q '^SEQMIX_OK ' c.out
}

# A struct needs no _init, and seqmix_context_create takes the options.
has_every_name () {
  {
    grep -Ev '_init$|_create_with$' functions
    sed -n 's/^typedef struct \(seqmix_[a-z0-9_]*\).*/\1/p' header \
      | grep -vx seqmix_module_args
  } | sed 's/^/use seqmix, only: /' > names.f90
  echo end >> names.f90
  grep -q seqmix_copy names.f90 && $FC -I"$built" -c names.f90 2> stderr
}

exports_only_its_own () {
  ${NM:-nm} -D --defined-only "$library" > symbols && [ -s symbols ] \
    && ! grep -v seqmix symbols > stdout
}

# A compiler's own tables of types aside.
has_no_static_variables () {
  ${NM:-nm} "$built/.libs/seqmix.o" > symbols && [ -s symbols ] \
    && ! grep ' [bB] ' symbols | grep -v __def_init_ > stdout
}

ok 'constants, sizes, offsets, types and defaults are the same' layouts_agree
ok 'every function and struct has its name' has_every_name
if [ -f "$library" ]; then
  ok 'the library exports only its own symbols' exports_only_its_own
  ok 'and keeps no variable that threads would share' has_no_static_variables
else
  skip exports 'there is no shared library'
fi
finish
