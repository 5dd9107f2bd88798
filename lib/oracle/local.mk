noinst_LTLIBRARIES += lib/oracle/liboracle.la
lib_libseqmix_la_LIBADD += lib/oracle/liboracle.la

lib_oracle_liboracle_la_SOURCES = \
  lib/oracle/adamw.c \
  lib/oracle/backend.c \
  lib/oracle/clip.c \
  lib/oracle/column_sum.c \
  lib/oracle/conv.c \
  lib/oracle/delta_rule.c \
  lib/oracle/delta_rule.h \
  lib/oracle/delta_rule_steps.c \
  lib/oracle/delta_scan.c \
  lib/oracle/dropout.c \
  lib/oracle/empty_calls.c \
  lib/oracle/empty_calls.h \
  lib/oracle/gated_norm.c \
  lib/oracle/gather_scatter.c \
  lib/oracle/gemm.c \
  lib/oracle/gemv.c \
  lib/oracle/history.c \
  lib/oracle/history.h \
  lib/oracle/isotropic_gain.c \
  lib/oracle/kalman_gain.c \
  lib/oracle/kdn_scan.c \
  lib/oracle/losses.c \
  lib/oracle/mamba1_scan.c \
  lib/oracle/mamba2_scan.c \
  lib/oracle/mamba3_scan.c \
  lib/oracle/oracle.h \
  lib/oracle/rotary.c \
  lib/oracle/scale.c \
  lib/oracle/standardize.c \
  lib/oracle/swiglu.c
