# One make for the whole tree; each folder's local.mk adds its part.

ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/lib
# A struct smx_args holds any operator's struct.  Left to assume otherwise, GCC
# drops stores to one that is then copied.
AM_CFLAGS = -std=c11 -fno-strict-aliasing $(WARN_CFLAGS)

pkgconfigdir = $(libdir)/pkgconfig
plugin_folder = seqmix-0
plugindir = $(libdir)/$(plugin_folder)
plugin_ldflags = -module -avoid-version -shared -no-undefined \
  -export-symbols-regex '^seqmix_plugin$$'

BUILT_SOURCES =
CLEANFILES =
DISTCLEANFILES = .quickstart-configured
EXTRA_DIST = .clang-format .clang-tidy README.md build-aux/emulate build-aux/lint \
  build-aux/other-drivers build-aux/registers build-aux/sanitize build-aux/spack/package.py quickstart \
  ruff.toml
TESTS =
check_PROGRAMS =
noinst_LTLIBRARIES =
noinst_PROGRAMS =
plugin_LTLIBRARIES =

include lib/local.mk
include lib/operators/local.mk
include lib/oracle/local.mk
include lib/cpu/local.mk
include lib/segments/local.mk
include lib/layers/local.mk
include lib/formats/local.mk
include lib/checkpoints/local.mk
include lib/tables/local.mk
include lib/gpu/local.mk
include lib/fortran/local.mk
include lib/mpi/local.mk
include lib/python/local.mk
include lib/cmake/local.mk
include lib/abi/local.mk
include cl/local.mk
include cuda/local.mk
include src/trial/local.mk
include src/local.mk
include tests/local.mk
# Tests run in this order: those that use OpenCL least come first.
include tests/abi/local.mk
include tests/cpu/local.mk
include tests/tables/local.mk
include tests/fortran/local.mk
include tests/mpi/local.mk
include tests/python/local.mk
include tests/tool/local.mk
include tests/plugins/local.mk
include tests/checkpoints/local.mk
include tests/operators/local.mk
include tests/tensor_cores/local.mk
include tests/layers/local.mk
include tests/memory/local.mk
include tests/core/local.mk
include tests/emulator/local.mk
include tests/fuzz/local.mk
include tests/installed/local.mk
include doc/local.mk
include doc/examples/local.mk

# Gives the uninstalled library its plugins beside it, as installation does.
all-local: lib/libseqmix.la $(plugin_LTLIBRARIES)
	@rm -rf lib/.libs/$(plugin_folder)
	@$(MKDIR_P) lib/.libs/$(plugin_folder)
	@for plugin in $(plugin_LTLIBRARIES); do \
	  $(LN_S) "../../../$${plugin%/*}/.libs/`basename $$plugin .la`.so" \
	    lib/.libs/$(plugin_folder)/ || exit; \
	done

.PHONY: check-drivers check-emulated check-release registers
check-emulated:
	MAKE='$(MAKE)' $(srcdir)/build-aux/emulate
# OpenCL's other compilers.  The first of these installs two.
check-drivers: all
	folder=`mktemp -d` && trap 'rm -rf "$$folder"' EXIT \
	  && $(srcdir)/build-aux/other-drivers "$$folder"
registers:
	$(srcdir)/build-aux/registers
# What is too slow for each change.  A missing tool stops the first two.
check-release:
	$(MAKE) $(AM_MAKEFLAGS) registers
	$(MAKE) $(AM_MAKEFLAGS) check-drivers
	SEQMIX_TEST_FULL=1 $(MAKE) $(AM_MAKEFLAGS) check
	SEQMIX_TEST_FULL=1 $(MAKE) $(AM_MAKEFLAGS) check-emulated

# Removes the package's own folders, if nothing else is in them.
uninstall-hook: uninstall-manual
	for folder in '$(plugindir)' '$(pkgdatadir)' '$(fmoddir)' \
	  '$(examplesdir)' '$(htmldir)' '$(docdir)' '$(cmakedir)'; do \
	  case $$folder in \
	    */seqmix*) rmdir "$(DESTDIR)$$folder" 2> /dev/null || : ;; \
	  esac; \
	done
