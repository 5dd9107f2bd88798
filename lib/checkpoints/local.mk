noinst_LTLIBRARIES += lib/checkpoints/libcheckpoints.la
lib_libseqmix_la_LIBADD += lib/checkpoints/libcheckpoints.la

lib_checkpoints_libcheckpoints_la_SOURCES = \
  lib/checkpoints/advice.c \
  lib/checkpoints/advice.h \
  lib/checkpoints/checkpoint.h \
  lib/checkpoints/delta_families.c \
  lib/checkpoints/families.c \
  lib/checkpoints/families.h \
  lib/checkpoints/family_keys.h \
  lib/checkpoints/folder.c \
  lib/checkpoints/json_keys.c \
  lib/checkpoints/json_keys.h \
  lib/checkpoints/lineage.c \
  lib/checkpoints/lineage.h \
  lib/checkpoints/load_layer.c \
  lib/checkpoints/load_module.c \
  lib/checkpoints/load_module.h \
  lib/checkpoints/mamba1_families.c \
  lib/checkpoints/mamba2_families.c \
  lib/checkpoints/options.c \
  lib/checkpoints/options.h \
  lib/checkpoints/own_config.c \
  lib/checkpoints/own_config.h \
  lib/checkpoints/restarts.c \
  lib/checkpoints/save.c \
  lib/checkpoints/save.h \
  lib/checkpoints/signs.c \
  lib/checkpoints/signs.h \
  lib/checkpoints/tensors.c

lib_checkpoints_libcheckpoints_la_CPPFLAGS = $(AM_CPPFLAGS) $(JSON_C_CFLAGS)
