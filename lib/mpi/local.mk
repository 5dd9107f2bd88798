EXTRA_DIST += lib/mpi/seqmix-mpi.map

# For programs that use the library.
mpi_cppflags = $(AM_CPPFLAGS) -I$(srcdir)/lib/mpi $(MPI_CFLAGS)
mpi_libraries = lib/mpi/libseqmix-mpi.la lib/libseqmix.la $(MPI_LIBS)

if HAVE_MPI
lib_LTLIBRARIES += lib/mpi/libseqmix-mpi.la
include_HEADERS += lib/mpi/seqmix-mpi.h
pkgconfig_DATA += lib/mpi/seqmix-mpi.pc
endif

lib_mpi_libseqmix_mpi_la_SOURCES = \
  lib/mpi/allreduce.c \
  lib/mpi/broadcast.c \
  lib/mpi/choice.c \
  lib/mpi/choice.h \
  lib/mpi/configs.c \
  lib/mpi/configs.h \
  lib/mpi/context.c \
  lib/mpi/handles.c \
  lib/mpi/links.c \
  lib/mpi/links.h \
  lib/mpi/metadata.c \
  lib/mpi/metadata.h \
  lib/mpi/segments.c \
  lib/mpi/stage.c \
  lib/mpi/stage.h \
  lib/mpi/collective.c \
  lib/mpi/collective.h

lib_mpi_libseqmix_mpi_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
lib_mpi_libseqmix_mpi_la_LIBADD = lib/libseqmix.la $(MPI_LIBS)
lib_mpi_libseqmix_mpi_la_LDFLAGS = -version-info 1:0:1 -no-undefined
EXTRA_lib_mpi_libseqmix_mpi_la_DEPENDENCIES = lib/mpi/seqmix-mpi.map

if HAVE_VERSION_SCRIPT
lib_mpi_libseqmix_mpi_la_LDFLAGS += \
  -Wl,--version-script=$(srcdir)/lib/mpi/seqmix-mpi.map
else
lib_mpi_libseqmix_mpi_la_LDFLAGS += -export-symbols-regex '^seqmix_mpi_'
endif

# Installed even with no Fortran compiler here, for a user who has one.
if HAVE_MPI
dist_pkgdata_DATA = lib/mpi/seqmix_mpi.f90
endif

if HAVE_MPI_FORTRAN
lib_LTLIBRARIES += lib/mpi/libseqmix-mpi-fortran.la
pkgconfig_DATA += lib/mpi/seqmix-mpi-fortran.pc
nodist_fmod_DATA = lib/mpi/seqmix_mpi.mod
CLEANFILES += lib/mpi/seqmix_mpi.mod
endif

lib_mpi_libseqmix_mpi_fortran_la_SOURCES = lib/mpi/seqmix_mpi.f90
lib_mpi_libseqmix_mpi_fortran_la_LIBADD = lib/mpi/libseqmix-mpi.la \
  lib/fortran/libseqmix-fortran.la
lib_mpi_libseqmix_mpi_fortran_la_LDFLAGS = -version-info 1:0:1 -no-undefined \
  -export-symbols-regex seqmix_mpi

lib/mpi/seqmix_mpi.lo: lib/fortran/seqmix.lo
lib/mpi/seqmix_mpi.mod: lib/mpi/seqmix_mpi.lo
	@:
