noinst_LTLIBRARIES += lib/operators/liboperators.la

lib_operators_liboperators_la_SOURCES = \
  lib/operators/adamw.c \
  lib/operators/clip.c \
  lib/operators/column_sum.c \
  lib/operators/conv.c \
  lib/operators/cross_entropy.c \
  lib/operators/delta_scan.c \
  lib/operators/dropout.c \
  lib/operators/gated_norm.c \
  lib/operators/gemm.c \
  lib/operators/gemv.c \
  lib/operators/isotropic_gain.c \
  lib/operators/kalman_gain.c \
  lib/operators/kdn_scan.c \
  lib/operators/list.h \
  lib/operators/mamba1_scan.c \
  lib/operators/mamba2_scan.c \
  lib/operators/mamba3_scan.c \
  lib/operators/mimo.h \
  lib/operators/mimo_scan.c \
  lib/operators/operator.c \
  lib/operators/operator.h \
  lib/operators/primitives.h \
  lib/operators/regression.c \
  lib/operators/regression.h \
  lib/operators/rotary.c \
  lib/operators/rows.c \
  lib/operators/scale.c \
  lib/operators/standardize.c \
  lib/operators/swiglu.c \
  lib/operators/table.h
