noinst_LTLIBRARIES += lib/cpu/libcpu.la
lib_libseqmix_la_LIBADD += lib/cpu/libcpu.la

lib_cpu_libcpu_la_SOURCES = \
  lib/cpu/backend.c
