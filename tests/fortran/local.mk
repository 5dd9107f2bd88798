EXTRA_DIST += tests/fortran/calls.inc tests/fortran/examples.sh \
  tests/fortran/header.sh tests/fortran/layout.awk tests/fortran/operands.inc
CLEANFILES += tests/fortran/*.mod

if HAVE_FORTRAN
check_LTLIBRARIES += tests/fortran/libtap.la
tests_fortran_libtap_la_SOURCES = tests/fortran/tap.f90
fortran_test_libraries = tests/fortran/libtap.la $(fortran_libraries)

fortran_tests = \
  tests/fortran/arrays.test \
  tests/fortran/contexts.test \
  tests/fortran/decoding.test \
  tests/fortran/layers.test \
  tests/fortran/models.test \
  tests/fortran/operators.test \
  tests/fortran/states.test

check_PROGRAMS += $(fortran_tests)
TESTS += $(fortran_tests) tests/fortran/examples.sh tests/fortran/header.sh
AM_TESTS_ENVIRONMENT += export FC='$(FC)' LDFLAGS='$(LDFLAGS)';

tests_fortran_arrays_test_SOURCES = tests/fortran/arrays.f90
tests_fortran_arrays_test_LDADD = $(fortran_test_libraries)

tests_fortran_contexts_test_SOURCES = tests/fortran/contexts.f90
tests_fortran_contexts_test_LDADD = $(fortran_test_libraries)

tests_fortran_decoding_test_SOURCES = tests/fortran/decoding.f90
tests_fortran_decoding_test_LDADD = $(fortran_test_libraries)

tests_fortran_layers_test_SOURCES = tests/fortran/layers.f90
tests_fortran_layers_test_LDADD = $(fortran_test_libraries)

tests_fortran_models_test_SOURCES = tests/fortran/models.f90
tests_fortran_models_test_LDADD = $(fortran_test_libraries)

tests_fortran_operators_test_SOURCES = tests/fortran/formulas.f90 \
  tests/fortran/operators.f90
tests_fortran_operators_test_LDADD = $(fortran_test_libraries)

tests_fortran_states_test_SOURCES = tests/fortran/states.f90
tests_fortran_states_test_FCFLAGS = $(AM_FCFLAGS) $(OPENMP_FCFLAGS)
tests_fortran_states_test_LDADD = $(fortran_test_libraries)

tests/fortran/tap.lo: lib/fortran/seqmix.lo
$(fortran_tests:.test=.$(OBJEXT)) $(tests_fortran_states_test_OBJECTS): \
  tests/fortran/tap.lo
tests/fortran/formulas.$(OBJEXT): tests/fortran/operands.inc
tests/fortran/operators.$(OBJEXT): tests/fortran/formulas.$(OBJEXT) \
  tests/fortran/calls.inc
endif
