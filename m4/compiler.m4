# SEQMIX_WARNINGS: sets WARN_CFLAGS.
AC_DEFUN([SEQMIX_WARNINGS],
[AC_ARG_ENABLE([werror],
   [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARN_CFLAGS="-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla"
AS_IF([test "x$enable_werror" = xyes], [WARN_CFLAGS="$WARN_CFLAGS -Werror"])
AC_SUBST([WARN_CFLAGS])])

# SEQMIX_VERSION_SCRIPT: sets the conditional HAVE_VERSION_SCRIPT.
AC_DEFUN([SEQMIX_VERSION_SCRIPT],
[AC_CACHE_CHECK([whether the linker takes version scripts],
   [seqmix_cv_version_script],
   [echo 'V { global: main; };' > conftest.map
    seqmix_saved_ldflags=$LDFLAGS
    LDFLAGS="$LDFLAGS -Wl,--version-script=conftest.map"
    AC_LINK_IFELSE([AC_LANG_PROGRAM],
      [seqmix_cv_version_script=yes], [seqmix_cv_version_script=no])
    LDFLAGS=$seqmix_saved_ldflags
    rm -f conftest.map])
AM_CONDITIONAL([HAVE_VERSION_SCRIPT],
  [test "$seqmix_cv_version_script" = yes])])
