EXTRA_DIST += tests/installed/conv.cc tests/installed/programs.sh

# The tests' environment says which parts are built.
installcheck-local:
	@$(AM_TESTS_ENVIRONMENT) \
	export libdir='$(libdir)' pkgconfigdir='$(pkgconfigdir)' \
	  PKG_CONFIG='$(PKG_CONFIG)'; \
	$(LIBTOOL) --features | grep -q 'enable shared' || export static=yes; \
	$(SHELL) $(srcdir)/tests/installed/programs.sh
