examplesdir = $(docdir)/examples
dist_examples_DATA = \
  doc/examples/forecast.c \
  doc/examples/jfk-weather.csv \
  doc/examples/jfk-weather.md

noinst_PROGRAMS += doc/examples/forecast
doc_examples_forecast_SOURCES = doc/examples/forecast.c
doc_examples_forecast_CPPFLAGS = -I$(srcdir)/lib \
  -DDATA_FILE='"$(abs_srcdir)/doc/examples/jfk-weather.csv"'
doc_examples_forecast_LDADD = lib/libseqmix.la -lm
