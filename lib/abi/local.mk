EXTRA_DIST += build-aux/abi/check build-aux/abi/constants.awk \
  build-aux/abi/fortran.awk build-aux/abi/trim.awk lib/abi/constants.abi \
  lib/abi/libseqmix-fortran.abi lib/abi/libseqmix-mpi-fortran.abi \
  lib/abi/libseqmix-mpi.abi lib/abi/libseqmix.abi

abi_libraries = lib/libseqmix.la lib/fortran/seqmix.f90
abi_arguments = $(srcdir)/lib/abi \
  $(srcdir)/lib/seqmix.h lib/.libs/libseqmix.so \
  lib/fortran/seqmix.f90 libseqmix-fortran.so \
  $(srcdir)/lib/mpi/seqmix_mpi.f90 libseqmix-mpi-fortran.so
if HAVE_MPI
abi_libraries += lib/mpi/libseqmix-mpi.la
abi_arguments += $(srcdir)/lib/mpi/seqmix-mpi.h lib/mpi/.libs/libseqmix-mpi.so
endif
abi_check = CC='$(CC)' AWK='$(AWK)' $(SHELL) $(srcdir)/build-aux/abi/check

.PHONY: check-abi renew-abi
check-abi: $(abi_libraries)
	@$(abi_check) $(abi_arguments)
renew-abi: $(abi_libraries)
	@$(abi_check) --renew $(abi_arguments)

TESTS += tests/abi/check_abi.sh
EXTRA_DIST += tests/abi/check_abi.sh
