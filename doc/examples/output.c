/* Gives the forecasts of forecast.c an interval, and writes them to a CSV
   file.  The interval is split conformal prediction: it spans the middle 90%
   of the latest errors that are known when the forecast is made.  */

#include <sys/stat.h>

#include "series.c" /* NOLINT(bugprone-suspicious-include) */

enum
{
  LEAD = 6,        /* steps of the series */
  RECENT = 500,    /* steps whose errors count */
  TAIL_PERCENT = 5 /* of them, beyond each end of the interval */
};

struct interval
{
  double lower, upper;
};

/* ERRORS[t] is that of the forecast made at step t, or NaN.  The result is
   relative to the one made at NOW, and is NaN if they are too few.  */
static struct interval
interval_at (const double *errors, int now)
{
  double known[RECENT];
  int count = 0;
  for (int t = now - LEAD; t >= 0 && t > now - LEAD - RECENT; t--)
    if (!isnan (errors[t]))
      known[count++] = errors[t];
  qsort (known, count, sizeof *known, compare_numbers);
  int rank = (count + 1) * TAIL_PERCENT / 100;
  return rank > 0 ? (struct interval){ known[rank - 1], known[count - rank] }
                  : (struct interval){ NAN, NAN };
}

static bool
is_same_file (const char *path, const char *other)
{
  struct stat a, b;
  return stat (path, &a) == 0 && stat (other, &b) == 0 && a.st_dev == b.st_dev
         && a.st_ino == b.st_ino;
}

/* A spreadsheet would run a name such as =A1 as a formula, but not after an
   apostrophe.  */
static void
write_name (FILE *file, const char *name, const char *suffix)
{
  char *text = allocated (malloc (strlen (name) + strlen (suffix) + 2));
  int length = sprintf (text, "%s%s%s", strspn (name, "=+-@") ? "'" : "", name,
                        suffix);
  csv_fwrite (file, text, length);
  free (text);
}

static void
write_header (FILE *file, const struct series *series)
{
  static const char *const suffixes[]
      = { "_forecast", "_lower", "_upper", "_observed" };
  write_name (file, series->time_name, "");
  for (size_t i = 0; i < sizeof suffixes / sizeof *suffixes; i++)
    {
      fputc (',', file);
      write_name (file, series->names[0], suffixes[i]);
    }
  fputc ('\n', file);
}

/* TIME has been read as a number or a date, so it is no formula.  What is not
   known is an empty cell.  */
static void
write_row (FILE *file, const char *time, double forecast,
           struct interval interval, double observed, int decimals)
{
  const double values[]
      = { forecast, forecast + interval.lower, forecast + interval.upper };
  if (strpbrk (time, ",\"\r\n"))
    csv_fwrite (file, time, strlen (time));
  else
    fputs (time, file);
  for (size_t i = 0; i < sizeof values / sizeof *values; i++)
    fprintf (file, isnan (values[i]) ? "," : ",%.*f", decimals, values[i]);
  fprintf (file, isnan (observed) ? ",\n" : ",%.15g\n", observed);
}
