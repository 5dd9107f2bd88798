cmakedir = $(libdir)/cmake/seqmix
nodist_cmake_DATA = lib/cmake/seqmix-config.cmake \
  lib/cmake/seqmix-config-version.cmake
CLEANFILES += $(nodist_cmake_DATA)
EXTRA_DIST += lib/cmake/seqmix-config.cmake.in \
  lib/cmake/seqmix-config-version.cmake.in

# Not by configure, which leaves ${prefix} in the names of folders.
$(nodist_cmake_DATA): lib/cmake/seqmix-config.cmake.in \
  lib/cmake/seqmix-config-version.cmake.in Makefile
	$(AM_V_GEN)$(MKDIR_P) lib/cmake && sed \
	  -e 's|@version[@]|$(PACKAGE_VERSION)|' \
	  -e 's|@cmakedir[@]|$(cmakedir)|' \
	  -e 's|@fmoddir[@]|$(fmoddir)|' \
	  -e 's|@includedir[@]|$(includedir)|' \
	  -e 's|@libdir[@]|$(libdir)|' \
	  -e 's|@private_libs[@]|$(CBLAS_LIBS) $(JSON_C_LIBS) $(OPENMP_CFLAGS) $(LIBS)|' \
	  -e 's|@mpi_cflags[@]|$(MPI_CFLAGS)|' \
	  -e 's|@mpi_libs[@]|$(MPI_LIBS)|' \
	  -e 's|@mpi_fcflags[@]|$(MPI_FCFLAGS)|' \
	  -e 's|@mpi_fclibs[@]|$(MPI_FCLIBS)|' \
	  $(srcdir)/$@.in > $@.tmp && mv $@.tmp $@
