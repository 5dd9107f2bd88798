# SEQMIX_OPENCL: sets the conditional HAVE_OPENCL, OPENCL_CFLAGS and
# OPENCL_LIBS, and seqmix_opencl for the summary.
AC_DEFUN([SEQMIX_OPENCL],
[AC_ARG_WITH([opencl],
   [AS_HELP_STRING([--with-opencl],
      [build the OpenCL plugin, which needs CLBlast @<:@default: if found@:>@])],
   [], [with_opencl=check])
AC_ARG_VAR([OPENCL_CFLAGS], [C compiler flags for OpenCL and CLBlast])
AC_ARG_VAR([OPENCL_LIBS], [linker flags for OpenCL and CLBlast])
seqmix_opencl=no
AS_IF([test "x$with_opencl" = xno], [],
  [test "x$enable_shared" = xno],
  [seqmix_opencl="no: plugins need shared libraries"],
  [AS_IF([test -z "$OPENCL_LIBS" && $PKG_CONFIG --exists clblast OpenCL],
     [OPENCL_CFLAGS="$OPENCL_CFLAGS `$PKG_CONFIG --cflags clblast OpenCL`"
      OPENCL_LIBS=`$PKG_CONFIG --libs clblast OpenCL`])
   : "${OPENCL_LIBS:=-lclblast -lOpenCL}"
   AC_MSG_CHECKING([for OpenCL and CLBlast])
   seqmix_saved_cppflags=$CPPFLAGS seqmix_saved_libs=$LIBS
   CPPFLAGS="$CPPFLAGS $OPENCL_CFLAGS" LIBS="$OPENCL_LIBS $LIBS"
   AC_LINK_IFELSE(
     [AC_LANG_PROGRAM([[#define CL_TARGET_OPENCL_VERSION 120
#include <clblast_c.h>]],
        [[size_t bytes;
return clFlush (0) + CLBlastSGemmTempBufferSize (CLBlastLayoutColMajor,
  CLBlastTransposeNo, CLBlastTransposeNo, 1, 1, 1, 0, 1, 0, 1, 0, 1, 0, &bytes);]])],
     [seqmix_opencl=yes],
     [seqmix_opencl="no: the OpenCL headers, the ICD loader or CLBlast 1.5.3 is missing"])
   CPPFLAGS=$seqmix_saved_cppflags LIBS=$seqmix_saved_libs
   AC_MSG_RESULT([$seqmix_opencl])])
AS_IF([test "x$with_opencl" = xyes && test "$seqmix_opencl" != yes],
  [AC_MSG_ERROR([cannot build the OpenCL plugin${seqmix_opencl@%:@no}])])
AM_CONDITIONAL([HAVE_OPENCL], [test "$seqmix_opencl" = yes])])
