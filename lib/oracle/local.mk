noinst_LTLIBRARIES += lib/oracle/liboracle.la
lib_libseqmix_la_LIBADD += lib/oracle/liboracle.la

lib_oracle_liboracle_la_SOURCES = \
  lib/oracle/backend.c
