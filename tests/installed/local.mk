EXTRA_DIST += tests/installed/conv.cc tests/installed/conv.f90 \
  tests/installed/programs.sh

if HAVE_FORTRAN
AM_TESTS_ENVIRONMENT += export have_fortran=yes;
endif

# The tests' environment says which parts are built.
installcheck-local:
	@$(AM_TESTS_ENVIRONMENT) \
	export libdir='$(libdir)' pkgconfigdir='$(pkgconfigdir)' \
	  PKG_CONFIG='$(PKG_CONFIG)'; \
	$(LIBTOOL) --features | grep -q 'enable shared' || export static=yes; \
	$(SHELL) $(srcdir)/tests/installed/programs.sh
