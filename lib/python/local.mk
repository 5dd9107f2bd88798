# pip installs the package, as pyproject.toml says.  make distributes it, and
# builds its compiled part beside the library.

if HAVE_PYTHON_HEADERS
noinst_LTLIBRARIES += lib/_calls.la
endif
lib__calls_la_SOURCES = \
  lib/python/calls/calls.h \
  lib/python/calls/module.c \
  lib/python/calls/plan.c \
  lib/python/calls/runners.c
lib__calls_la_CPPFLAGS = $(AM_CPPFLAGS) $(PYTHON_CFLAGS)
# Without -rpath, libtool would make no shared object that is not installed.
lib__calls_la_LDFLAGS = -module -avoid-version -rpath $(libdir) \
  -export-symbols-regex '^PyInit_'

EXTRA_DIST += \
  build-aux/python/hook.py \
  build-aux/python/packages \
  lib/python/seqmix/__init__.py \
  lib/python/seqmix/_context.py \
  lib/python/seqmix/_dlpack.py \
  lib/python/seqmix/_errors.py \
  lib/python/seqmix/_library.py \
  lib/python/seqmix/_modules.py \
  lib/python/seqmix/_operators.py \
  lib/python/seqmix/_public.py \
  lib/python/seqmix/_signatures.py \
  lib/python/seqmix/_tables.py \
  lib/python/seqmix/_tensors.py \
  lib/python/seqmix/compat/__init__.py \
  lib/python/seqmix/compat/_mamba1.py \
  lib/python/seqmix/compat/_mamba2.py \
  lib/python/seqmix/compat/_mamba3.py \
  lib/python/seqmix/compat/_packing.py \
  lib/python/seqmix/compat/_states.py \
  lib/python/seqmix/compat/causal_conv1d.py \
  lib/python/seqmix/compat/fla.py \
  lib/python/seqmix/compat/mamba_ssm.py \
  lib/python/seqmix/py.typed \
  lib/python/seqmix/torch/__init__.py \
  lib/python/seqmix/torch/_accelerate.py \
  lib/python/seqmix/torch/_autograd.py \
  lib/python/seqmix/torch/_calls.pyi \
  lib/python/seqmix/torch/_chain.py \
  lib/python/seqmix/torch/_conversions.py \
  lib/python/seqmix/torch/_custom_ops.py \
  lib/python/seqmix/torch/_delta_rules.py \
  lib/python/seqmix/torch/_direct.py \
  lib/python/seqmix/torch/_f16.py \
  lib/python/seqmix/torch/_kernels.py \
  lib/python/seqmix/torch/_layer.py \
  lib/python/seqmix/torch/_mambas.py \
  lib/python/seqmix/torch/_model.py \
  lib/python/seqmix/torch/_ops.py \
  lib/python/seqmix/torch/_parameters.py \
  lib/python/seqmix/torch/_plan.py \
  lib/python/seqmix/torch/_plan_cache.py \
  lib/python/seqmix/torch/_runtime.py \
  lib/python/seqmix/torch/_segments.py \
  lib/python/seqmix/torch/_sequences.py \
  pyproject.toml
