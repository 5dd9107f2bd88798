EXTRA_DIST += tests/installed/conv.cc tests/installed/conv.f90 \
  tests/installed/CMakeLists.txt tests/installed/files.sh \
  tests/installed/programs.sh

if HAVE_FORTRAN
AM_TESTS_ENVIRONMENT += export have_fortran=yes;
endif
if HAVE_MAKEINFO
AM_TESTS_ENVIRONMENT += export have_makeinfo=yes;
endif

# The tests' environment says which parts are built.
installcheck-local:
	@$(AM_TESTS_ENVIRONMENT) \
	export bindir='$(bindir)' cmakedir='$(cmakedir)' examplesdir='$(examplesdir)' \
	  infodir='$(infodir)' libdir='$(libdir)' man1dir='$(man1dir)' \
	  pkgconfigdir='$(pkgconfigdir)' plugindir='$(plugindir)' \
	  plugins='$(plugin_LTLIBRARIES)' PKG_CONFIG='$(PKG_CONFIG)' \
	  tool_name="`echo seqmix | sed '$(transform)'`"; \
	$(LIBTOOL) --features | grep -q 'enable shared' || export static=yes; \
	$(SHELL) $(srcdir)/tests/installed/files.sh \
	  && $(SHELL) $(srcdir)/tests/installed/programs.sh
