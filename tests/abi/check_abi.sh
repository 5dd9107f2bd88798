#!/bin/sh
# check-abi accepts what the manual allows, and nothing else.  The libraries
# here are the header, changed, with an empty body for each function.

# shellcheck source=tests/tap.sh
. "${top_srcdir:?}/tests/tap.sh"

abidw --version > /dev/null 2>&1 || skip_all 'libabigail is not installed'

# build SED-SCRIPT [FLAG]
build () {
  sed "$1" "$top_srcdir/lib/seqmix.h" > seqmix.h \
    && { echo '#include "seqmix.h"'
      ${CC:-cc} -E -P seqmix.h | tr '\n' ' ' | tr ';' '\n' \
        | sed -n '/seqmix_[a-z0-9_]* *(.*)$/s/$/ {}/p'; } > library.c \
    && ${CC:-cc} -w "${2--g}" -fPIC -shared -o libseqmix.so library.c 2> stderr
}

sources=
check () {
  # shellcheck disable=SC2086 # a list of words
  sh "$top_srcdir/build-aux/abi/check" "$@" . seqmix.h libseqmix.so $sources \
    > stdout 2> stderr
}

# ends STATUS TEXT
ends () {
  check
  [ $? -eq "$1" ] && cat stdout stderr | grep -Fq -e "$2"
}

accepts () {
  build "$1" && ! cmp -s seqmix.h "$top_srcdir/lib/seqmix.h" \
    && ends 0 'libseqmix is compatible'
}

# rejects TEXT SED-SCRIPT
rejects () {
  build "$2" && ends 1 "$1"
}

renews () {
  build '' && check --renew && ends 0 'libseqmix is compatible'
}

needs_types () {
  build '' -g0 && ends 2 'no debug information'
}

needs_its_architecture () {
  build '' && sed "1s/architecture='[^']*'/architecture='abacus'/" \
    libseqmix.abi > other && mv other libseqmix.abi \
    && ends 2 'its baseline for abacus'
}

append='s/^} seqmix_adamw_config;/int64_t extra; &/'
append_tensor='s/^} seqmix_conv_args;/seqmix_tensor extra; &/'

ok 'a library matches its own baseline' renews
ok 'functions, last fields and enumerators may be added' accepts \
  "$append; $append_tensor; s/^int seqmix_device_count.*/& int seqmix_new (int i);/
   s/SEQMIX_I32 = 6/&, SEQMIX_I8 = 7/; s/SEQMIX_MIXER_KDN = 3/&, SEQMIX_NEW = 4/"
ok 'a function may not go' rejects seqmix_device_count \
  '/^int seqmix_device_count/d'
ok 'a parameter may not change' rejects seqmix_timer_start \
  's/int flags/int64_t flags/'
ok 'a field may not be inserted' rejects seqmix_adamw_config \
  's/double beta1;/double extra; &/'
ok 'not even before the last' rejects weight_decay \
  's/double weight_decay;/double extra; &/'
ok 'the last field may not go' rejects weight_decay '/double weight_decay;/d'
ok 'a tensor may not grow' rejects seqmix_tensor \
  's/^} seqmix_tensor;/int64_t extra; &/'
ok 'a status keeps its value' rejects SEQMIX_ERROR_FORMAT \
  's/SEQMIX_ERROR_FORMAT = 7/SEQMIX_ERROR_FORMAT = 99/'
ok 'so does a constant that no function takes' rejects SEQMIX_MIXER_KDN \
  's/SEQMIX_MIXER_KDN = 3/SEQMIX_MIXER_KDN = 4/'
ok 'and a macro' rejects SEQMIX_TIMER_GRAPH 's/\(SEQMIX_TIMER_GRAPH\) 1/\1 2/'
ok 'an appended field hides no swap' rejects beta1 \
  "$append; s/double beta1;//; s/double beta2;/& double beta1;/"
ok 'nor a change of type' rejects beta1 \
  "$append; s/double beta1;/int64_t beta1;/"
ok 'a new enumerator hides no change of another' rejects SEQMIX_I32 \
  's/SEQMIX_I32 = 6/SEQMIX_I8, SEQMIX_I32/'
ok 'a library without types is not passed' needs_types
ok 'nor one for another architecture' needs_its_architecture

# fortran STATUS TEXT SED-SCRIPT
fortran () {
  sed "$3" "${top_builddir:?}/lib/fortran/seqmix.f90" > seqmix.f90 \
    && ends "$1" "$2"
}

renews_fortran () {
  sources='seqmix.f90 libseqmix-fortran.so'
  cp "${top_builddir:?}/lib/fortran/seqmix.f90" . && check --renew
}

ok 'the Fortran library has a baseline' renews_fortran
ok 'a private procedure may change' fortran 0 'fortran is compatible' \
  's/take_states/find_states/'
ok 'an optional argument may not be added' fortran 1 seqmix_adamw_step \
  's/subroutine seqmix_adamw_step(context,/& extra,/'
ok 'nor may one become required' fortran 1 clip_real32 \
  's/, optional :: norm$/ :: norm/'
ok 'a derived type may not grow' fortran 1 'type(seqmix_adamw_config)' \
  's/real(c_double) :: weight_decay.*/&, extra/'
finish
