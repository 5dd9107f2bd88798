shorter_tests = tests/shorter/filled.test tests/shorter/taken.test
check_PROGRAMS += $(shorter_tests)
TESTS += $(shorter_tests)

tests_shorter_filled_test_SOURCES = tests/shorter/cut.h tests/shorter/filled.c
tests_shorter_filled_test_LDADD = tests/libtap.la lib/libseqmix.la

tests_shorter_taken_test_SOURCES = tests/shorter/cut.h tests/shorter/taken.c
tests_shorter_taken_test_LDADD = tests/libtap.la lib/libseqmix.la
