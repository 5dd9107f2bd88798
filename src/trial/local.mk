# Whatever links this also links libseqmix and liboperators.
noinst_LTLIBRARIES += src/trial/libtrial.la

src_trial_libtrial_la_SOURCES = \
  src/trial/compare.c \
  src/trial/delta.c \
  src/trial/internal.h \
  src/trial/layout.c \
  src/trial/problem.c \
  src/trial/random.c \
  src/trial/recipes.c \
  src/trial/sample.c \
  src/trial/snapshot.c \
  src/trial/trial.c \
  src/trial/trial.h
