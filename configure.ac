AC_PREREQ([2.69])
AC_INIT([seqmix], [0.2.0])
AC_CONFIG_SRCDIR([lib/seqmix.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AM_INIT_AUTOMAKE([1.15 foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
# The Fortran only passes arrays on, and takes 7 times as long to optimise.
: "${FCFLAGS=-g}"
AC_PROG_FC
AC_PROG_AWK
AC_PROG_LN_S
AM_PROG_AR
LT_INIT
PKG_PROG_PKG_CONFIG
AC_CHECK_PROG([seqmix_makeinfo], [makeinfo], [yes], [no])
AM_CONDITIONAL([HAVE_MAKEINFO], [test "$seqmix_makeinfo" = yes])

AC_SEARCH_LIBS([fesetenv], [m])
AC_SEARCH_LIBS([dlopen], [dl])
AC_SEARCH_LIBS([pthread_create], [pthread])
AC_OPENMP

SEQMIX_WARNINGS
SEQMIX_VERSION_SCRIPT
SEQMIX_CBLAS
SEQMIX_CPU_VARIANTS
PKG_CHECK_MODULES([JSON_C], [json-c])
SEQMIX_OPENCL
SEQMIX_CUDA
SEQMIX_FORTRAN
SEQMIX_MPI
SEQMIX_MPI_FORTRAN
SEQMIX_CSV
SEQMIX_PYTHON

AC_CONFIG_FILES([Makefile lib/seqmix.pc lib/fortran/seqmix-fortran.pc])
AC_OUTPUT

AC_MSG_NOTICE([seqmix $PACKAGE_VERSION will be built with

  compiler       $CC $CFLAGS
  OpenMP         ${OPENMP_CFLAGS:-no: the CPU backend will use one thread}
  CBLAS          $CBLAS_LIBS
  OpenCL plugin  $seqmix_opencl
  CUDA plugin    $seqmix_cuda
  Fortran        $seqmix_fortran
  MPI library    $seqmix_mpi
  MPI in Fortran $seqmix_mpi_fortran
  seqmix.torch   $seqmix_python
  forecaster     $seqmix_forecaster
  Info manual    $seqmix_makeinfo
  prefix         $prefix
])
