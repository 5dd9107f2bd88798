check_PROGRAMS += tests/tables/queries.test
TESTS += tests/tables/header.sh tests/tables/queries.test
EXTRA_DIST += tests/tables/header.sh
