# _SEQMIX_MPI_FLAGS(SOURCE, WRAPPER, COMPILE-VARIABLE, LINK-VARIABLE): sets the
# variables to the flags that SOURCE gives, or fails.  The shell word SOURCE is
# "given", to keep them; "wrapper"; or the name of a pkg-config package.
AC_DEFUN([_SEQMIX_MPI_FLAGS],
[case $1 in
  given) ;;
  wrapper)
    seqmix_command=`$2 -show 2>&AS_MESSAGE_LOG_FD` && {
      $3= $4=
      for seqmix_word in `AS_ECHO(["$seqmix_command"]) \
          | sed 's/"//g; s/-Xlinker  */-Wl,/g'`; do
        case $seqmix_word in
          -I* | -D*) AS_VAR_APPEND([$3], [" $seqmix_word"]) ;;
          -L* | -l* | -Wl,* | -pthread | /*.so | /*.a)
            AS_VAR_APPEND([$4], [" $seqmix_word"]) ;;
        esac
      done
    } ;;
  *)
    $3=`$PKG_CONFIG --cflags $1 2>&AS_MESSAGE_LOG_FD` \
      && $4=`$PKG_CONFIG --libs $1` ;;
esac])

# _SEQMIX_MPI_SEARCH(RESULT, WRAPPER-VARIABLE, WRAPPER, PACKAGES,
#                    COMPILE-VARIABLE, LINK-VARIABLE, PROGRAM)
# Sets RESULT to yes, and the two variables, if PROGRAM can be linked in the
# current language.  What the user names is used or refused.  Otherwise the
# wrapper comes before pkg-config, as it belongs to the mpirun on the PATH.
AC_DEFUN([_SEQMIX_MPI_SEARCH],
[AS_IF([test -n "$$5$$6"], [seqmix_sources=given],
  [test -n "$$2"], [seqmix_sources=wrapper],
  [seqmix_sources="given wrapper $4"])
seqmix_saved_flags=$[]_AC_LANG_PREFIX[]FLAGS seqmix_saved_libs=$LIBS
for seqmix_source in $seqmix_sources; do
  _SEQMIX_MPI_FLAGS([$seqmix_source], [${$2:-$3}], [$5], [$6]) || continue
  _AC_LANG_PREFIX[]FLAGS="$seqmix_saved_flags $$5"
  LIBS="$$6 $seqmix_saved_libs"
  AC_LINK_IFELSE([$7], [$1=yes])
  test "$$1" = yes && break
done
_AC_LANG_PREFIX[]FLAGS=$seqmix_saved_flags LIBS=$seqmix_saved_libs])

# SEQMIX_MPI: sets the conditional HAVE_MPI, MPI_CFLAGS, MPI_LIBS and MPIRUN,
# and seqmix_mpi for the summary.
AC_DEFUN([SEQMIX_MPI],
[AC_ARG_WITH([mpi],
   [AS_HELP_STRING([--with-mpi],
      [build libseqmix-mpi @<:@default: if an MPI is found@:>@])],
   [], [with_mpi=check])
AC_ARG_VAR([MPICC], [MPI's C wrapper, which is only asked for its flags])
AC_ARG_VAR([MPI_CFLAGS], [C compiler flags for MPI])
AC_ARG_VAR([MPI_LIBS], [linker flags for MPI])
AC_ARG_VAR([MPIRUN], [the command with which the tests start MPI programs])
: "${MPIRUN:=mpirun}"
AS_CASE([$with_mpi], [yes | no | check], [],
  [AC_MSG_ERROR([--with-mpi takes no value; choose an MPI with MPICC])])
seqmix_mpi=no seqmix_mpi_named=$MPICC$MPI_CFLAGS$MPI_LIBS
AS_IF([test "$with_mpi" != no],
  [AC_MSG_CHECKING([for MPI])
   seqmix_mpi="no: the header or the library of MPI 3.0 or later is missing"
   _SEQMIX_MPI_SEARCH([seqmix_mpi], [MPICC], [mpicc], [mpi-c ompi mpich],
     [MPI_CFLAGS], [MPI_LIBS],
     [AC_LANG_PROGRAM([[#include <mpi.h>]],
        [[MPI_Comm node;
return MPI_Comm_split_type (MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0,
  MPI_INFO_NULL, &node);]])])
   AC_MSG_RESULT([$seqmix_mpi])])
AS_IF([test "$with_mpi" = yes && test "$seqmix_mpi" != yes],
  [AC_MSG_ERROR([cannot build libseqmix-mpi${seqmix_mpi@%:@no}])])
AM_CONDITIONAL([HAVE_MPI], [test "$seqmix_mpi" = yes])
AC_CONFIG_FILES([lib/mpi/seqmix-mpi.pc])])

# SEQMIX_MPI_FORTRAN: after SEQMIX_MPI and SEQMIX_FORTRAN, sets the conditional
# HAVE_MPI_FORTRAN, MPI_FCFLAGS and MPI_FCLIBS, and seqmix_mpi_fortran for the
# summary.
AC_DEFUN([SEQMIX_MPI_FORTRAN],
[AC_ARG_VAR([MPIFC], [MPI's Fortran wrapper, which is only asked for its flags])
AC_ARG_VAR([MPI_FCFLAGS], [Fortran compiler flags for MPI])
AC_ARG_VAR([MPI_FCLIBS], [linker flags for MPI in Fortran])
seqmix_mpi_fortran=no
AS_IF([test "$seqmix_mpi" = yes && test "$seqmix_fortran" = yes],
  [AC_MSG_CHECKING([for MPI in Fortran])
   AS_IF([test -n "$seqmix_mpi_named" && test -z "$MPIFC$MPI_FCFLAGS$MPI_FCLIBS"],
     [seqmix_mpi_fortran="no: name the same MPI as for C, with MPIFC or MPI_FCLIBS"],
     [seqmix_mpi_fortran="no: $FC cannot use the module mpi_f08"
      AC_LANG_PUSH([Fortran])
      _SEQMIX_MPI_SEARCH([seqmix_mpi_fortran], [MPIFC], [mpifort],
        [mpi-fort ompi-fort], [MPI_FCFLAGS], [MPI_FCLIBS],
        [AC_LANG_SOURCE([[
      program conftest
        use mpi_f08
        call MPI_Init()
      end program]])])
      AC_LANG_POP([Fortran])])
   AC_MSG_RESULT([$seqmix_mpi_fortran])])
AS_IF([test "$with_mpi$with_fortran" = yesyes \
    && test "$seqmix_mpi_fortran" != yes],
  [AC_MSG_ERROR(
     [cannot build libseqmix-mpi-fortran${seqmix_mpi_fortran@%:@no}])])
AM_CONDITIONAL([HAVE_MPI_FORTRAN], [test "$seqmix_mpi_fortran" = yes])
AC_CONFIG_FILES([lib/mpi/seqmix-mpi-fortran.pc])])
