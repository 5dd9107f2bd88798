dist_man1_MANS = doc/seqmix.1

manual_sources = \
  doc/seqmix.texi \
  doc/manual/accuracy.texi \
  doc/manual/advice.texi \
  doc/manual/architecture.texi \
  doc/manual/cells.py \
  doc/manual/checkpoints.texi \
  doc/manual/compatibility.texi \
  doc/manual/contexts.texi \
  doc/manual/convert.py \
  doc/manual/decoding.texi \
  doc/manual/delta.texi \
  doc/manual/deltanet.texi \
  doc/manual/fortran.texi \
  doc/manual/functions.texi \
  doc/manual/generate.c \
  doc/manual/glossary.texi \
  doc/manual/installing.texi \
  doc/manual/layers.texi \
  doc/manual/limits.texi \
  doc/manual/mamba1.texi \
  doc/manual/mamba2.texi \
  doc/manual/mamba3.texi \
  doc/manual/mimo.texi \
  doc/manual/mpi.texi \
  doc/manual/operators.texi \
  doc/manual/parity.c \
  doc/manual/performance.texi \
  doc/manual/python.texi \
  doc/manual/ranks.c \
  doc/manual/ranks.f90 \
  doc/manual/recall.c \
  doc/manual/references.texi \
  doc/manual/segments.c \
  doc/manual/segments.texi \
  doc/manual/serve.c \
  doc/manual/simulate.c \
  doc/manual/simulations.texi \
  doc/manual/stepping.f90 \
  doc/manual/tensors.texi \
  doc/manual/testing.texi \
  doc/manual/tool.texi \
  doc/manual/train.py \
  doc/manual/tutorial.texi \
  doc/manual/tutorial.c
EXTRA_DIST += $(manual_sources) build-aux/chart.awk

# The manual prints these programs, so the tests run them.
check_PROGRAMS += doc/manual/generate doc/manual/parity doc/manual/recall \
  doc/manual/serve doc/manual/simulate doc/manual/tutorial
doc_manual_generate_SOURCES = doc/manual/generate.c
doc_manual_generate_LDADD = lib/libseqmix.la
doc_manual_parity_SOURCES = doc/manual/parity.c
doc_manual_parity_LDADD = lib/libseqmix.la
doc_manual_recall_SOURCES = doc/manual/recall.c
doc_manual_recall_LDADD = lib/libseqmix.la
doc_manual_serve_SOURCES = doc/manual/serve.c
doc_manual_serve_LDADD = lib/libseqmix.la
doc_manual_simulate_SOURCES = doc/manual/simulate.c
doc_manual_simulate_LDADD = lib/libseqmix.la
doc_manual_tutorial_SOURCES = doc/manual/tutorial.c
doc_manual_tutorial_LDADD = lib/libseqmix.la
if HAVE_FORTRAN
check_PROGRAMS += doc/manual/stepping
doc_manual_stepping_SOURCES = doc/manual/stepping.f90
doc_manual_stepping_LDADD = $(fortran_libraries)
doc/manual/stepping.$(OBJEXT): lib/fortran/seqmix.lo
endif
if HAVE_MPI
check_PROGRAMS += doc/manual/segments
doc_manual_segments_SOURCES = doc/manual/segments.c
doc_manual_segments_CPPFLAGS = $(mpi_cppflags)
doc_manual_segments_LDADD = $(mpi_libraries)
endif

# Likewise the README's two.  Its C is the body of main.
check_PROGRAMS += doc/readme_c
nodist_doc_readme_c_SOURCES = doc/readme_c.c
doc_readme_c_LDADD = lib/libseqmix.la
if HAVE_FORTRAN
check_PROGRAMS += doc/readme_fortran
nodist_doc_readme_fortran_SOURCES = doc/readme_fortran.f90
doc_readme_fortran_LDADD = $(fortran_libraries)
doc/readme_fortran.$(OBJEXT): lib/fortran/seqmix.lo
endif
CLEANFILES += doc/readme_c.c doc/readme_fortran.f90

doc/readme_c.c: README.md
	$(AM_V_GEN)$(MKDIR_P) doc && { \
	  printf '#include <%s.h>\n' seqmix err stdio && echo 'int main (void) {' \
	  && sed '1,/^```c$$/d; /^```$$/,$$d' $(srcdir)/README.md && echo '}'; } > $@
doc/readme_fortran.f90: README.md
	$(AM_V_GEN)$(MKDIR_P) doc \
	  && sed '1,/^```fortran$$/d; /^```$$/,$$d' $(srcdir)/README.md > $@

# Not info_TEXINFOS, with which a checkout could not be built without makeinfo.
if HAVE_MAKEINFO
noinst_DATA = doc/seqmix.info
install-data-local: install-info-local
endif
CLEANFILES += doc/chart.texi doc/seqmix.info doc/seqmix.html

doc/chart.texi: build-aux/chart.awk doc/manual/performance.texi
	$(AM_V_GEN)$(MKDIR_P) doc \
	  && LC_ALL=C $(AWK) -f $(srcdir)/build-aux/chart.awk \
	  $(srcdir)/doc/manual/performance.texi > $@.tmp && mv $@.tmp $@

make_manual = $(MAKEINFO) --no-split -I $(srcdir)/doc -I doc \
  -D 'VERSION $(VERSION)' -o $@ $(srcdir)/doc/seqmix.texi

doc/seqmix.info: $(manual_sources) doc/chart.texi
	$(AM_V_GEN)$(make_manual)
doc/seqmix.html: $(manual_sources) doc/chart.texi
	$(AM_V_GEN)$(make_manual) --html

info-local: doc/seqmix.info
html-local: doc/seqmix.html

# As in automake's own rules, AM_UPDATE_INFO_DIR=no leaves the index alone.
update_info_dir = test "$${AM_UPDATE_INFO_DIR-}" = no \
  || ! install-info --version > /dev/null 2>&1 \
  || install-info --info-dir='$(DESTDIR)$(infodir)'
installed_info = '$(DESTDIR)$(infodir)/seqmix.info'

install-info-local: doc/seqmix.info
	$(MKDIR_P) '$(DESTDIR)$(infodir)'
	$(INSTALL_DATA) doc/seqmix.info $(installed_info)
	$(update_info_dir) $(installed_info)

install-html-local: doc/seqmix.html
	$(MKDIR_P) '$(DESTDIR)$(htmldir)'
	$(INSTALL_DATA) doc/seqmix.html '$(DESTDIR)$(htmldir)'

uninstall-manual:
	test ! -f $(installed_info) || test ! -f '$(DESTDIR)$(infodir)/dir' \
	  || $(update_info_dir) --remove $(installed_info)
	rm -f $(installed_info) '$(DESTDIR)$(htmldir)/seqmix.html'
