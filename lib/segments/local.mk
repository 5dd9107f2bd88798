lib_libseqmix_la_SOURCES += \
  lib/segments/conv.c \
  lib/segments/decay.c \
  lib/segments/delta_rule.c \
  lib/segments/entry_points.c \
  lib/segments/exchange.c \
  lib/segments/kalman.c \
  lib/segments/mamba3.c \
  lib/segments/probe.c \
  lib/segments/segment.c \
  lib/segments/segment.h \
  lib/segments/summary.c
