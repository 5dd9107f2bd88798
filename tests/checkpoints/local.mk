tests_libhelpers_la_SOURCES += tests/checkpoints/drafts.c \
  tests/checkpoints/drafts.h

checkpoint_tests = \
  tests/checkpoints/foreign.test \
  tests/checkpoints/inference.test \
  tests/checkpoints/layers.test \
  tests/checkpoints/metadata.test \
  tests/checkpoints/mixed.test \
  tests/checkpoints/refusals.test \
  tests/checkpoints/restarts.test \
  tests/checkpoints/saving.test \
  tests/checkpoints/stated.test \
  tests/checkpoints/traps.test

check_PROGRAMS += $(checkpoint_tests)
checkpoint_scripts = tests/checkpoints/examples.sh tests/checkpoints/pytorch.sh
TESTS += $(checkpoint_tests) $(checkpoint_scripts)
EXTRA_DIST += $(checkpoint_scripts) tests/checkpoints/families.py \
  tests/checkpoints/delta_families.py tests/checkpoints/fla_models.py \
  tests/checkpoints/mamba1_families.py tests/checkpoints/soil \
  tests/checkpoints/version-1 tests/checkpoints/with_pytorch.py
