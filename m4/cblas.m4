# SEQMIX_CBLAS: sets CBLAS_CFLAGS and CBLAS_LIBS, unless the user has.
AC_DEFUN([SEQMIX_CBLAS],
[AC_ARG_VAR([CBLAS_CFLAGS], [C compiler flags for CBLAS])
AC_ARG_VAR([CBLAS_LIBS], [linker flags for CBLAS, instead of OpenBLAS])
AS_IF([test -z "$CBLAS_LIBS"],
  [CBLAS_LIBS=-lblas
   for seqmix_blas in openblas cblas blas; do
     AS_IF([$PKG_CONFIG --exists $seqmix_blas],
       [CBLAS_CFLAGS=`$PKG_CONFIG --cflags $seqmix_blas`
        CBLAS_LIBS=`$PKG_CONFIG --libs $seqmix_blas`
        break])
   done])
AC_MSG_CHECKING([for CBLAS in $CBLAS_LIBS])
seqmix_saved_cppflags=$CPPFLAGS seqmix_saved_libs=$LIBS
CPPFLAGS="$CPPFLAGS $CBLAS_CFLAGS" LIBS="$CBLAS_LIBS $LIBS"
AC_LINK_IFELSE(
  [AC_LANG_PROGRAM([[#include <cblas.h>]],
     [[float x = 1; return cblas_sdot (1, &x, 1, &x, 1) != 1;]])],
  [AC_MSG_RESULT([yes])],
  [AC_MSG_RESULT([no])
   AC_MSG_ERROR([no CBLAS: install OpenBLAS, or set CBLAS_LIBS and CBLAS_CFLAGS])])
CPPFLAGS=$seqmix_saved_cppflags LIBS=$seqmix_saved_libs])
