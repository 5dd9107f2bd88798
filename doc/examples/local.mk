examplesdir = $(docdir)/examples
dist_examples_DATA = \
  doc/examples/cells.f90 \
  doc/examples/forecast-mpi.c \
  doc/examples/forecast.c \
  doc/examples/forecast.py \
  doc/examples/jfk-weather.csv \
  doc/examples/jfk-weather.md \
  doc/examples/output.c \
  doc/examples/series.c

if HAVE_CSV
noinst_PROGRAMS += doc/examples/forecast
if HAVE_MPI
noinst_PROGRAMS += doc/examples/forecast-mpi
endif
endif

doc_examples_forecast_SOURCES = doc/examples/forecast.c
doc_examples_forecast_CPPFLAGS = -I$(srcdir)/lib \
  -DDATA_FILE='"$(abs_srcdir)/doc/examples/jfk-weather.csv"'
doc_examples_forecast_LDADD = lib/libseqmix.la -lcsv -lm

if HAVE_FORTRAN
noinst_PROGRAMS += doc/examples/cells
doc_examples_cells_SOURCES = doc/examples/cells.f90
doc_examples_cells_LDADD = $(fortran_libraries)
doc/examples/cells.$(OBJEXT): lib/fortran/seqmix.lo
endif

doc_examples_forecast_mpi_SOURCES = doc/examples/forecast-mpi.c
doc_examples_forecast_mpi_CPPFLAGS = $(doc_examples_forecast_CPPFLAGS) \
  $(mpi_cppflags)
doc_examples_forecast_mpi_LDADD = $(mpi_libraries) -lcsv -lm
