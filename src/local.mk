bin_PROGRAMS = src/seqmix

src_seqmix_SOURCES = \
  src/apply.c \
  src/apply.h \
  src/apply_layer.c \
  src/apply_operator.c \
  src/devices.c \
  src/job.c \
  src/job.h \
  src/layers.c \
  src/main.c \
  src/tool.c \
  src/tool.h

src_seqmix_LDADD = lib/formats/libformats.la lib/operators/liboperators.la \
  lib/libseqmix.la
