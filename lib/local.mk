lib_LTLIBRARIES = lib/libseqmix.la
include_HEADERS = lib/seqmix.h
pkgconfig_DATA = lib/seqmix.pc
EXTRA_DIST += lib/seqmix.map

lib_libseqmix_la_SOURCES = \
  lib/backend/backend.h \
  lib/backend/host.c \
  lib/backend/host.h \
  lib/backend/pieces.h \
  lib/backend/host_rows.c \
  lib/core/calls/call.c \
  lib/core/calls/entry_points.c \
  lib/core/calls/routes.c \
  lib/core/calls/routes.h \
  lib/core/calls/sequences.c \
  lib/core/calls/stretches.c \
  lib/core/checks/check.h \
  lib/core/checks/check_call.c \
  lib/core/checks/check_routes.c \
  lib/core/checks/check_tensor.c \
  lib/core/checks/overlap.c \
  lib/core/context/arena.c \
  lib/core/context/backends.c \
  lib/core/context/backends.h \
  lib/core/context/context.c \
  lib/core/context/context.h \
  lib/core/context/devices.c \
  lib/core/context/error.c \
  lib/core/context/probe.c \
  lib/core/context/services.h \
  lib/core/context/signals.c \
  lib/core/context/sized.c \
  lib/core/context/timer.c \
  lib/core/memory/memory.c \
  lib/core/memory/supply.c \
  lib/core/memory/transfer.c \
  lib/core/memory/watch.c \
  lib/core/memory/watch.h \
  lib/tensors/elements.h \
  lib/tensors/tensor.c \
  lib/tensors/views.h

lib_libseqmix_la_CPPFLAGS = $(AM_CPPFLAGS) \
  -DLIBDIR='"$(libdir)"' -DPLUGIN_FOLDER='"$(plugin_folder)"'
lib_libseqmix_la_LIBADD = lib/operators/liboperators.la
lib_libseqmix_la_LDFLAGS = -version-info 1:0:1 -no-undefined $(OPENMP_CFLAGS)
EXTRA_lib_libseqmix_la_DEPENDENCIES = lib/seqmix.map

if HAVE_VERSION_SCRIPT
lib_libseqmix_la_LDFLAGS += -Wl,--version-script=$(srcdir)/lib/seqmix.map
else
lib_libseqmix_la_LDFLAGS += -export-symbols-regex '^seqmix_'
endif
