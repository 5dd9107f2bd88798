# SEQMIX_CPU_VARIANTS: sets AVX2_CFLAGS, AVX512_CFLAGS, and HAVE_X86_VARIANTS
# if the compiler can build for both.  The builder's own CPU plays no part.
AC_DEFUN([SEQMIX_CPU_VARIANTS],
[AC_SUBST([AVX2_CFLAGS], ["-mavx2 -mfma -mf16c"])
AC_SUBST([AVX512_CFLAGS],
  ["$AVX2_CFLAGS -mavx512f -mavx512dq -mavx512bw -mavx512vl"])
AC_CACHE_CHECK([whether $CC builds for AVX2 and AVX-512],
  [seqmix_cv_x86_variants],
  [seqmix_saved_cflags=$CFLAGS
   CFLAGS="$CFLAGS $AVX512_CFLAGS"
   AC_LINK_IFELSE(
     [AC_LANG_PROGRAM([[#include <immintrin.h>
                        __m512 value;]],
        [[value = _mm512_sqrt_ps (value);
          return __builtin_cpu_supports ("avx512vl");]])],
     [seqmix_cv_x86_variants=yes], [seqmix_cv_x86_variants=no])
   CFLAGS=$seqmix_saved_cflags])
AS_IF([test "$seqmix_cv_x86_variants" = yes],
  [AC_DEFINE([HAVE_X86_VARIANTS], [1],
     [Define if the CPU kernels are also built for AVX2 and AVX-512.])])
AM_CONDITIONAL([HAVE_X86_VARIANTS], [test "$seqmix_cv_x86_variants" = yes])])
