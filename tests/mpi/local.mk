mpi_scripts = tests/mpi/devices.sh tests/mpi/forecast.sh \
  tests/mpi/fortran.sh tests/mpi/header.sh tests/mpi/hosts.sh \
  tests/mpi/segments.sh tests/mpi/training.sh tests/mpi/transfers.sh
TESTS += tests/mpi/choice.test $(mpi_scripts)
EXTRA_DIST += $(mpi_scripts) tests/mpi/common.sh tests/mpi/launch.sh

# It needs no MPI, and the library does not export it.
check_PROGRAMS += tests/mpi/choice.test
tests_mpi_choice_test_SOURCES = tests/mpi/choice.c lib/mpi/choice.c
tests_mpi_choice_test_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/tests
tests_mpi_choice_test_LDADD = tests/libtap.la lib/libseqmix.la

if HAVE_MPI
AM_TESTS_ENVIRONMENT += export have_mpi=yes MPI_CFLAGS='$(MPI_CFLAGS)' \
  MPIRUN="$${MPIRUN:-$(MPIRUN)}";
check_LTLIBRARIES += tests/mpi/libranks.la
check_PROGRAMS += tests/mpi/devices tests/mpi/faults tests/mpi/refusals \
  tests/mpi/old_structs tests/mpi/segments tests/mpi/training \
  tests/mpi/transfers
# Run by hand.
check_PROGRAMS += tests/mpi/benchmark
endif

ranks_cppflags = $(mpi_cppflags) -I$(srcdir)/tests
ranks_libraries = tests/mpi/libranks.la tests/libtap.la $(mpi_libraries)

tests_mpi_libranks_la_SOURCES = tests/mpi/ranks.c tests/mpi/ranks.h
tests_mpi_libranks_la_CPPFLAGS = $(ranks_cppflags)

tests_mpi_devices_SOURCES = tests/mpi/devices.c
tests_mpi_devices_CPPFLAGS = $(ranks_cppflags)
tests_mpi_devices_LDADD = $(ranks_libraries)

tests_mpi_faults_SOURCES = tests/mpi/faults.c tests/mpi/faulty.h \
  lib/mpi/allreduce.c lib/mpi/broadcast.c lib/mpi/configs.c lib/mpi/stage.c \
  lib/mpi/collective.c lib/mpi/metadata.c
tests_mpi_faults_CPPFLAGS = $(ranks_cppflags) \
  -include $(srcdir)/tests/mpi/faulty.h
tests_mpi_faults_LDADD = tests/mpi/libranks.la tests/libtap.la \
  lib/libseqmix.la $(MPI_LIBS)

tests_mpi_refusals_SOURCES = tests/mpi/refusals.c
tests_mpi_refusals_CPPFLAGS = $(ranks_cppflags)
tests_mpi_refusals_LDADD = $(ranks_libraries)

tests_mpi_old_structs_SOURCES = tests/mpi/old_structs.c
tests_mpi_old_structs_CPPFLAGS = $(ranks_cppflags)
tests_mpi_old_structs_LDADD = $(ranks_libraries)

tests_mpi_segments_SOURCES = tests/mpi/segments.c
tests_mpi_segments_CPPFLAGS = $(ranks_cppflags)
tests_mpi_segments_LDADD = tests/mpi/libranks.la $(LDADD) $(mpi_libraries)

tests_mpi_benchmark_SOURCES = tests/mpi/benchmark.c
tests_mpi_benchmark_CPPFLAGS = $(ranks_cppflags)
tests_mpi_benchmark_LDADD = $(tests_mpi_segments_LDADD)

tests_mpi_training_SOURCES = tests/mpi/training.c
tests_mpi_training_CPPFLAGS = $(ranks_cppflags)
tests_mpi_training_LDADD = $(ranks_libraries)

tests_mpi_transfers_SOURCES = tests/mpi/transfers.c
tests_mpi_transfers_CPPFLAGS = $(ranks_cppflags)
tests_mpi_transfers_LDADD = $(ranks_libraries)

if HAVE_MPI_FORTRAN
AM_TESTS_ENVIRONMENT += export have_mpi_fortran=yes;
check_PROGRAMS += tests/mpi/fortran
tests_mpi_fortran_SOURCES = tests/mpi/fortran.f90
tests_mpi_fortran_FCFLAGS = $(AM_FCFLAGS) $(FC_MODINC)lib/mpi $(MPI_FCFLAGS)
tests_mpi_fortran_LDADD = lib/mpi/libseqmix-mpi-fortran.la \
  $(fortran_libraries) $(MPI_FCLIBS)
$(tests_mpi_fortran_OBJECTS): lib/mpi/seqmix_mpi.lo
endif
