/* Reads a time series from a CSV file, for forecast.c.  libcsv cuts the file
   into cells.  This finds the header, reads times and numbers, and puts the
   rows in order, a step apart.  What could mean two things is refused.  */

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include <csv.h>

enum
{
  FEWEST_ROWS = 100,
  MOST_STEPS_PER_ROW = 10 /* on average; more suggests a mistyped time */
};

struct series
{
  int steps, split; /* the steps before the split are for training */
  int columns;      /* the target, then the other inputs */
  const char **names;
  double **values;                /* [column][step]; NaN: missing */
  const char *time_name, **times; /* [step], as written; null: no row */
};

struct row
{
  long line;
  char **cells;
  int count, step;
  double time;
};

/* The file that is being read.  */
static struct
{
  const char *path, *time_name, *target_name;
  struct row header, *rows, unfinished;
  int count;
  char separator;
  bool has_points, has_commas; /* as decimal marks */
} table;

/* A LINE of 0 stands for the whole file.  */
__attribute__ ((format (printf, 2, 3))) static _Noreturn void
refuse (long line, const char *format, ...)
{
  va_list arguments;
  va_start (arguments, format);
  fprintf (stderr,
           line ? "forecast: %s: line %ld: " : "forecast: %s: ", table.path,
           line);
  vfprintf (stderr, format, arguments);
  va_end (arguments);
  fputc ('\n', stderr);
  exit (EXIT_FAILURE);
}

static void *
allocated (void *memory)
{
  if (!memory)
    refuse (0, "out of memory");
  return memory;
}

/* Makes room for one more after COUNT elements, by doubling.  */
static void *
grow (void *array, size_t count, size_t size)
{
  bool is_full = (count & (count - 1)) == 0;
  return is_full ? allocated (realloc (array, (2 * count + 1) * size)) : array;
}

/* Cells and rows.  */

static bool
is_missing (const char *cell)
{
  static const char *const spellings[] = { "",    "NA",   "N/A",  "#N/A",
                                           "NaN", "null", "None", "-",
                                           "--",  "?",    "." };
  for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++)
    if (strcasecmp (cell, spellings[i]) == 0)
      return true;
  return false;
}

/* The first column from FIRST on that is called NAME, or -1.  */
static int
find_column (const struct row *row, const char *name, int first)
{
  for (int i = first; i < row->count; i++)
    if (strcasecmp (row->cells[i], name) == 0)
      return i;
  return -1;
}

/* pandas gives its index no name, or after reading it back, "Unnamed: 0".  */
static bool
has_name (int column)
{
  const char *name = table.header.cells[column];
  return *name && strncmp (name, "Unnamed: ", 9) != 0;
}

static void
add_cell (void *text, size_t length, void *unused)
{
  (void)unused;
  const char *cell = text;
  while (length > 0 && isspace ((unsigned char)cell[length - 1]))
    length--;
  while (length > 0 && isspace ((unsigned char)*cell))
    cell++, length--;
  struct row *row = &table.unfinished;
  row->cells = grow (row->cells, row->count, sizeof *row->cells);
  row->cells[row->count++] = allocated (strndup (cell, length));
}

/* Whether ROW holds anything but an index.  It must then fit the header.  */
static bool
has_data (const struct row *row)
{
  int columns = table.header.count, named = columns, filled = 0, used = 0;
  while (named > 0 && !has_name (named - 1))
    named--;
  for (int i = 0; i < row->count; i++)
    if (!is_missing (row->cells[i]))
      used = i + 1, filled += i >= columns || has_name (i);
  if (filled > 0 && (used > columns || row->count < named))
    refuse (row->line, "has %d cells, but the header on line %ld has %d",
            row->count, table.header.line, columns);
  return filled > 0;
}

/* The header is the first row that names both the time and the target.  */
static void
end_row (int terminator, void *parser)
{
  (void)terminator;
  struct row row = table.unfinished;
  table.unfinished = (struct row){ 0 };
  if (!table.header.cells && find_column (&row, table.time_name, 0) >= 0
      && find_column (&row, table.target_name, 0) >= 0)
    {
      table.header = row;
      /* A title may hold any quotes.  In data, a stray one swallows rows.  */
      csv_set_opts (parser, CSV_STRICT | CSV_STRICT_FINI);
    }
  else if (table.header.cells && has_data (&row))
    {
      table.rows = grow (table.rows, table.count, sizeof row);
      table.rows[table.count++] = row;
    }
  else
    {
      for (int i = 0; i < row.count; i++)
        free (row.cells[i]);
      free (row.cells);
    }
}

/* Feeds libcsv a line at a time, as it does not count them.  */
static void
split_rows (const char *text, char separator)
{
  struct csv_parser parser;
  csv_init (&parser, 0);
  csv_set_delim (&parser, table.separator = separator);
  bool is_sound = true;
  for (long line = 1; *text && is_sound; line++)
    {
      size_t length = strcspn (text, "\r\n");
      if (!table.unfinished.line && strspn (text, " \t") < length)
        table.unfinished.line = line;
      length += strncmp (text + length, "\r\n", 2) == 0 ? 2 : !!text[length];
      is_sound = csv_parse (&parser, text, length, add_cell, end_row, &parser)
                 == length;
      text += length;
    }
  if (!is_sound || csv_fini (&parser, add_cell, end_row, &parser) != 0)
    refuse (table.unfinished.line, "%s",
            csv_error (&parser) == CSV_EPARSE ? "a quote is out of place"
                                              : "out of memory");
  csv_free (&parser);
}

static void
read_table (void)
{
  char *buffer = NULL;
  size_t room = 0;
  FILE *file = fopen (table.path, "r");
  ssize_t length = file ? getdelim (&buffer, &room, '\0', file) : -1;
  if (length < 0)
    refuse (0, "cannot be read: %s",
            file && feof (file) ? "it is empty" : strerror (errno));
  fclose (file);
  if (buffer[length - 1] == '\0')
    refuse (0, "is UTF-16, or not text; save it as CSV in UTF-8");
  const char *text = buffer + (strncmp (buffer, "\xef\xbb\xbf", 3) ? 0 : 3);
  for (const char *next = ",;\t|"; *next && !table.header.cells; next++)
    split_rows (text, *next);
  if (!table.header.cells)
    refuse (0,
            "no line has both a column '%s' and a column '%s'; name yours "
            "with --time and --target.  Line 1 is: %.*s",
            table.time_name, table.target_name,
            (int)fmin ((double)strcspn (text, "\r\n"), 200), text);
  free (buffer);
}

/* Numbers.  */

/* CELL with MARK as its decimal mark, or NaN.  The other mark, a space or an
   apostrophe may stand between thousands.  */
static double
number_with (const char *cell, char mark)
{
  static const char digits[] = "0123456789";
  char plain[64], *end;
  size_t length = strspn (cell, "+-"), first = strspn (cell + length, digits);
  bool may_group = first >= 1 && first <= 3 && cell[length] != '0';
  if (strlen (cell) >= sizeof plain)
    return NAN;
  memcpy (plain, cell, length += first);
  for (cell += length; *cell; cell++)
    if (*cell == mark)
      plain[length++] = '.', may_group = false;
    else if (strchr ("0123456789eE+-", *cell))
      plain[length++] = *cell;
    else if (!may_group || !strchr (".,' ", *cell)
             || strspn (cell + 1, digits) != 3)
      return NAN;
  plain[length] = '\0';
  double value = strtod (plain, &end);
  return length > 0 && !*end && fabs (value) < 1e100 ? value : NAN;
}

static bool
is_number (const char *cell)
{
  return !isnan (number_with (cell, '.')) || !isnan (number_with (cell, ','));
}

/* 1.5 and 1,5 show which mark the file uses.  1.500 and 1,500 do not.  */
static void
find_decimal_marks (void)
{
  for (int r = 0; r < table.count; r++)
    for (int i = 0; i < table.rows[r].count; i++)
      {
        bool point = !isnan (number_with (table.rows[r].cells[i], '.'));
        bool comma = !isnan (number_with (table.rows[r].cells[i], ','));
        table.has_points |= point && !comma;
        table.has_commas |= comma && !point;
      }
}

static double
read_number (const struct row *row, int column)
{
  const char *cell = row->cells[column], *name = table.header.cells[column];
  double point = number_with (cell, '.'), comma = number_with (cell, ',');
  if (isnan (point) && isnan (comma) && !is_missing (cell))
    refuse (row->line, "%s is '%.60s', which is not a number", name, cell);
  if (isnan (point) || isnan (comma) || point == comma)
    return isnan (point) ? comma : point;
  if (table.separator == ',' && !table.has_commas && strchr (cell, '.'))
    return point;
  if (table.has_points == table.has_commas)
    refuse (row->line,
            "%s is '%s', which may be %g or %g; write it with more decimals",
            name, cell, point, comma);
  return table.has_points ? point : comma;
}

/* Times.  */

/* CELL in seconds, or NaN unless it is a date in FORMAT, where - stands for
   any separator.  A time of day and a zone may follow.  */
static double
date_with (const char *cell, const char *format)
{
  static const char *const clocks[]
      = { "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S", "%H:%M", "%H", "" };
  char text[64], *rest = text, *end = NULL;
  snprintf (text, sizeof text, "%s", cell);
  for (int i = 0; i < 2 && (rest = strpbrk (rest, "-/., ")); i++)
    *rest = '-', rest += 1 + strspn (rest + 1, " ");
  struct tm date = { .tm_mday = 1 }, clock = { 0 }, zone = { 0 };
  rest = strptime (text, format, &date);
  int day = date.tm_mday;
  double seconds = (double)timegm (&date); /* makes 30 February a 2 March */
  if (!rest || isdigit ((unsigned char)*rest) || date.tm_mday != day
      || date.tm_year < 1000 - 1900)
    return NAN;
  rest += strspn (rest, "T, ");
  for (int i = 0; !end; i++)
    clock = (struct tm){ 0 }, end = strptime (rest, clocks[i], &clock);
  seconds += clock.tm_hour * 3600 + clock.tm_min * 60 + clock.tm_sec;
  if (*end == '.')
    seconds += strtod (end, &end);
  if (*end && strcmp (end, " UTC") != 0)
    if (!(end = strptime (end, " %z", &zone)) || *end)
      return NAN;
  return seconds - (double)zone.tm_gmtoff;
}

/* Sets the times of the rows that FORMAT reads, up to the first that it does
   not, and returns their number.  A null FORMAT reads numbers.  */
static int
read_times_as (int column, const char *format)
{
  for (int r = 0; r < table.count; r++)
    {
      struct row *row = &table.rows[r];
      const char *cell = row->cells[column];
      /* 20240131 is a date, but 2024.1 and 202411 are numbers.  */
      bool is_numeric = is_number (cell);
      if (format ? is_numeric && (strlen (cell) != 8 || strchr (format, '-'))
                 : !is_numeric)
        return r;
      row->time
          = format ? date_with (cell, format) : read_number (row, column);
      if (isnan (row->time))
        return r;
    }
  return table.count;
}

/* One format must read the whole column.  */
static void
read_times (int column)
{
  static const char *const formats[]
      = { "%Y-%m-%d", "%Y%m%d",   "%Y-%m", "%d-%m-%Y", "%m-%d-%Y",
          "%b-%d-%Y", "%d-%b-%Y", "%b-%Y", NULL };
  const char *name = table.header.cells[column];
  if (read_times_as (column, "%d-%m-%Y") == table.count
      && read_times_as (column, "%m-%d-%Y") == table.count)
    refuse (table.rows[0].line,
            "%s is '%s', and no row shows whether the day or the month comes "
            "first; write YYYY-MM-DD",
            name, table.rows[0].cells[column]);
  int most = 0;
  for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
    {
      int count = read_times_as (column, formats[i]);
      if (count == table.count)
        return;
      most = count > most ? count : most;
    }
  refuse (table.rows[most].line, "%s is '%.60s', which is not %s", name,
          table.rows[most].cells[column],
          most > 0 ? "a time like those above"
                   : "a number, or a date such as 2024-01-31");
}

static int
compare_numbers (const void *left, const void *right)
{
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static int
compare_rows (const void *left, const void *right)
{
  const struct row *a = left, *b = right;
  return a->time != b->time ? compare_numbers (&a->time, &b->time)
                            : (a->line > b->line) - (a->line < b->line);
}

/* Sorts the rows and numbers their steps.  A step is the median interval.
   Each interval is rounded to whole steps, as months differ in length.  */
static void
find_steps (void)
{
  struct row *rows = table.rows;
  qsort (rows, table.count, sizeof *rows, compare_rows);
  double *intervals = allocated (calloc (table.count, sizeof *intervals));
  int longest = 1;
  for (int r = 1; r < table.count; r++)
    {
      intervals[r] = rows[r].time - rows[r - 1].time;
      if (intervals[r] == 0)
        refuse (rows[r].line, "repeats the time of line %ld",
                rows[r - 1].line);
      longest = intervals[r] > intervals[longest] ? r : longest;
    }
  qsort (intervals, table.count, sizeof *intervals, compare_numbers);
  double step = intervals[table.count / 2];
  free (intervals);
  if (rows[table.count - 1].time - rows[0].time
      > step * MOST_STEPS_PER_ROW * table.count)
    refuse (rows[longest].line,
            "comes %.0f steps after line %ld; the series is mostly gaps",
            (rows[longest].time - rows[longest - 1].time) / step,
            rows[longest - 1].line);
  for (int r = 1; r < table.count; r++)
    {
      int steps = (int)round ((rows[r].time - rows[r - 1].time) / step);
      if (steps == 0)
        refuse (rows[r].line, "is under half the usual step from line %ld",
                rows[r - 1].line);
      rows[r].step = rows[r - 1].step + steps;
    }
}

/* Columns.  */

static int
only_column (const char *name)
{
  int column = find_column (&table.header, name, 0);
  if (find_column (&table.header, name, column + 1) >= 0)
    refuse (table.header.line, "two columns are called '%s'", name);
  return column;
}

/* A column that is mostly numbers is an input, and must hold nothing else.  */
static bool
is_text (int column)
{
  const struct row *example = NULL;
  int lead = 0; /* of numbers over words */
  for (const struct row *row = table.rows; row < table.rows + table.count;
       row++)
    if (is_number (row->cells[column]))
      lead++;
    else if (!is_missing (row->cells[column]))
      lead--, example = example ? example : row;
  if (lead < 0)
    printf ("%s is left out: line %ld has '%.60s', which is not a number\n",
            table.header.cells[column], example->line, example->cells[column]);
  return lead < 0;
}

/* Returns false, and adds nothing, if there is nothing to learn from COLUMN:
   it is constant before the split, or is an input that counts the rows.  */
static bool
add_column (struct series *series, int column)
{
  double *values = allocated (calloc (series->steps, sizeof *values));
  double least = INFINITY, most = -INFINITY;
  bool counts_rows = series->columns > 0;
  for (int t = 0; t < series->steps; t++)
    values[t] = NAN;
  for (int r = 0; r < table.count; r++)
    {
      int t = table.rows[r].step;
      values[t] = read_number (&table.rows[r], column);
      counts_rows &= values[t] == values[0] + r;
      if (t < series->split)
        least = fmin (least, values[t]), most = fmax (most, values[t]);
    }
  if (counts_rows || least >= most)
    {
      free (values);
      return false;
    }
  series->names[series->columns] = table.header.cells[column];
  series->values[series->columns++] = values;
  return true;
}

static int
compare_names (const void *a, const void *b)
{
  return strcasecmp (table.header.cells[*(const int *)a],
                     table.header.cells[*(const int *)b]);
}

/* The first 80% of the rows are for training.  */
static struct series
read_series (const char *path, const char *time_name, const char *target_name)
{
  table.path = path;
  table.time_name = time_name;
  table.target_name = target_name;
  read_table ();
  int clock = only_column (time_name), target = only_column (target_name);
  if (clock == target)
    refuse (table.header.line, "'%s' is both time and target", time_name);
  if (table.count < FEWEST_ROWS)
    refuse (0, "has too few rows: %d, where %d are needed", table.count,
            FEWEST_ROWS);
  find_decimal_marks ();
  read_times (clock);
  find_steps ();

  int count = table.header.count;
  struct series series
      = { .steps = table.rows[table.count - 1].step + 1,
          .split = table.rows[table.count * 4L / 5].step,
          .names = allocated (calloc (count, sizeof *series.names)),
          .values = allocated (calloc (count, sizeof *series.values)),
          .time_name = table.header.cells[clock] };
  series.times = allocated (calloc (series.steps, sizeof *series.times));
  for (int r = 0; r < table.count; r++)
    series.times[table.rows[r].step] = table.rows[r].cells[clock];
  if (!add_column (&series, target))
    refuse (0, "%s does not vary in the first 80%% of the rows", target_name);
  /* By name, so that the order of the columns changes nothing.  */
  int *order = allocated (calloc (count, sizeof *order));
  for (int i = 0; i < count; i++)
    order[i] = i;
  qsort (order, count, sizeof *order, compare_names);
  for (const int *i = order; i < order + count; i++)
    if (*i != clock && *i != target && has_name (*i) && !is_text (*i)
        && !add_column (&series, *i))
      printf ("%s is left out: it is constant, or counts the rows\n",
              table.header.cells[*i]);
  free (order);
  return series;
}
