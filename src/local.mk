bin_PROGRAMS = src/seqmix

src_seqmix_SOURCES = \
  src/apply.c \
  src/apply.h \
  src/apply_module.c \
  src/apply_operator.c \
  src/bench.c \
  src/cases.c \
  src/cases.h \
  src/check.c \
  src/devices.c \
  src/job.c \
  src/job.h \
  src/layer_parts.c \
  src/main.c \
  src/measure.h \
  src/measure_layer.c \
  src/measure_model.c \
  src/measure_operator.c \
  src/report.c \
  src/timing.c \
  src/timing.h \
  src/tool.c \
  src/tool.h

src_seqmix_LDADD = src/trial/libtrial.la lib/formats/libformats.la \
  lib/operators/liboperators.la lib/libseqmix.la
