/* Trains a small model to predict a column of a CSV file six steps ahead: by
   default, the temperature at JFK airport in six hours.  It trains on the
   first 80% of the rows.  Then it goes through the rest a step at a time, as a
   forecaster in service would.

   cc forecast.c $(pkg-config --cflags --libs seqmix) -lcsv -lm  */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* for strptime and timegm */
#endif

#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <seqmix.h>

#include "output.c" /* NOLINT(bugprone-suspicious-include) */

#ifndef DATA_FILE
#define DATA_FILE "jfk-weather.csv"
#endif

#define TWO_PI 6.283185307179586
#define SHAPE(...) ((int64_t[]){ __VA_ARGS__ })

enum
{
  BATCH = 16,
  WINDOW = 64, /* steps of the series in an update */
  REPORTS = 6, /* lines of progress */
  HARMONICS = 2
};

static struct series series;

/* What the model sees of it.  */
static struct
{
  int64_t features;
  float *inputs; /* [step][feature] */
  double unit;   /* in which the model predicts the target's change */
  int updates;
} data;

/* From the command line.  */
struct settings
{
  const char *file, *time, *target, *device, *output;
  seqmix_dtype dtype;
  seqmix_mixer mixer;
  int64_t seed;
};

static seqmix_context *context;

static void
require (int condition, const char *subject, const char *problem)
{
  if (condition)
    return;
  fprintf (stderr, "forecast: %s: %s\n", subject, problem);
  exit (EXIT_FAILURE);
}

static void
check (seqmix_status status)
{
  require (status == SEQMIX_OK, seqmix_status_name (status),
           seqmix_last_error (context));
}

/* NaN unless both ends were observed.  */
static double
change_after (int t)
{
  return series.values[0][t + LEAD] - series.values[0][t];
}

/* The error of persistence, which predicts no change, from step FIRST on and
   with no target at END or later.  */
static double
persistence_error (int first, int end)
{
  double count = 0, squares = 0;
  for (int t = first; t + LEAD < end; t++)
    if (!isnan (change_after (t)))
      count += 1, squares += pow (change_after (t), 2);
  return sqrt (squares / count);
}

/* Of the calendar's cycles, the one that the target follows most in training.
   They are in steps: quarters in a year, days in a week, and so on.  */
static double
find_period (void)
{
  static const double periods[]
      = { 4, 7, 12, 24, 48, 365.25 / 7, 96, 144, 168, 288, 365.25, 1440 };
  double best = 0, strongest = -1;
  for (size_t i = 0; i < sizeof periods / sizeof *periods; i++)
    {
      double sine = 0, cosine = 0;
      for (int t = 0; t + LEAD < series.split; t++)
        if (!isnan (change_after (t)))
          {
            sine += change_after (t) * sin (TWO_PI * t / periods[i]);
            cosine += change_after (t) * cos (TWO_PI * t / periods[i]);
          }
      if (2 * periods[i] <= series.split && hypot (sine, cosine) > strongest)
        best = periods[i], strongest = hypot (sine, cosine);
    }
  return best;
}

/* Sets FEATURE to VALUES, scaled to a mean of 0 and a deviation of 1 in
   training.  One that is unknown becomes the mean, and outliers are cut.  */
static void
set_feature (int64_t feature, const double *values)
{
  double count = 0, sum = 0, squares = 0;
  for (int t = 0; t < series.split; t++)
    if (!isnan (values[t]))
      count += 1, sum += values[t];
  for (int t = 0; t < series.split; t++)
    if (!isnan (values[t]))
      squares += pow (values[t] - sum / count, 2);
  for (int t = 0; t < series.steps; t++)
    {
      double value = (values[t] - sum / count) / sqrt (squares / count);
      data.inputs[t * data.features + feature]
          = isfinite (value) ? (float)fmax (-10, fmin (value, 10)) : 0;
    }
}

/* Each column gives its value and its latest change.  A step's features use
   nothing later: a gap repeats the last value.  */
static void
make_features (double period)
{
  int64_t feature = 0;
  data.features = 2L * (series.columns + HARMONICS);
  data.inputs
      = allocated (calloc (series.steps * data.features, sizeof (float)));
  double *values = allocated (calloc (series.steps, sizeof *values));
  for (int i = 0; i < series.columns; i++)
    {
      const double *observed = series.values[i];
      for (int t = 0; t < series.steps; t++)
        values[t] = t > 0 && isnan (observed[t]) ? values[t - 1] : observed[t];
      set_feature (feature++, values);
      for (int t = series.steps - 1; t >= 0; t--)
        values[t] -= t > 0 ? values[t - 1] : NAN;
      set_feature (feature++, values);
    }
  free (values);
  for (int t = 0; t < series.steps; t++)
    {
      float *waves = &data.inputs[t * data.features + feature];
      for (int k = 1; k <= HARMONICS; k++)
        {
          *waves++ = (float)(sqrt (2) * sin (k * TWO_PI * t / period));
          *waves++ = (float)(sqrt (2) * cos (k * TWO_PI * t / period));
        }
    }
}

static void
prepare_data (const struct settings *settings)
{
  if (settings->output)
    require (!is_same_file (settings->output, settings->file),
             settings->output, "the output would overwrite the data");
  series = read_series (settings->file, settings->time, settings->target);
  data.unit = persistence_error (0, series.split);
  if (!(data.unit > 0)
      || isnan (persistence_error (series.split, series.steps)))
    refuse (0,
            "%s needs values that are %d steps apart, and differ, both in "
            "the first 80%% of the rows and in the rest",
            settings->target, LEAD);
  double period = find_period ();
  make_features (period);
  /* A short series would be learnt by heart in as many as a long one.  */
  data.updates = REPORTS * (int)fmax (10, fmin (series.split / 100.0, 50));
  printf ("forecasting %s %d steps ahead, from", series.names[0], LEAD);
  for (int i = 0; i < series.columns; i++)
    printf (" %s,", series.names[i]);
  printf (" and a cycle of %.5g steps\n", period);
}

/* How many to print of an error, so that a small one shows.  */
static int
decimals (void)
{
  return (int)fmax (2, 2 - floor (log10 (data.unit)));
}

static seqmix_tensor
allocate (seqmix_dtype dtype, int rank, const int64_t *shape)
{
  seqmix_tensor tensor;
  check (seqmix_tensor_allocate (context, dtype, rank, shape, &tensor));
  return tensor;
}

static void
upload (const seqmix_tensor *to, const float *values)
{
  seqmix_tensor from
      = seqmix_host_tensor (values, SEQMIX_F32, to->rank, to->shape);
  check (seqmix_copy (context, to, &from));
}

static double
download (const seqmix_tensor *single)
{
  double value = 0;
  seqmix_tensor to
      = seqmix_host_tensor (&value, SEQMIX_F64, single->rank, single->shape);
  check (seqmix_copy (context, &to, single));
  return value;
}

static seqmix_module *
create_model (const struct settings *settings)
{
  seqmix_mixer mixer = settings->mixer;
  seqmix_layer_config layer;
  seqmix_layer_config_init (&layer, sizeof layer);
  layer.mixer = mixer;
  layer.dtype = settings->dtype;
  layer.seed = settings->seed;
  layer.width = 32;
  layer.heads = 2;
  layer.head_size = 64; /* a size that tensor cores take */
  if (mixer != SEQMIX_MIXER_KDN)
    layer.state_size = 64;
  /* A head that never forgot could tell the date, and learn it by heart.  */
  if (mixer == SEQMIX_MIXER_MAMBA2)
    layer.dt_min = 0.03;
  else if (mixer == SEQMIX_MIXER_MAMBA3)
    layer.a_floor = 5;
  seqmix_model_config config;
  seqmix_model_config_init (&config, sizeof config);
  config.blocks = 1;
  config.inputs = data.features;
  config.outputs = 1;
  seqmix_module *model;
  check (seqmix_model_create (context, &config, &layer, &model));
  return model;
}

/* What lasts from one update to the next.  */
struct trainer
{
  seqmix_module *model;
  int first, count; /* the sequences of the batch that it trains on */
  seqmix_module_args args, grads;
  seqmix_squared_error_args error, d_error;
  seqmix_tape *tape;
  seqmix_optimizer *optimizer;
  seqmix_adamw_config adamw;
  double peak_rate;
  float scale; /* of the loss */
};

static struct trainer
start_training (seqmix_module *model, const struct settings *settings,
                int first, int count)
{
  struct trainer t = { .model = model, .first = first, .count = count };
  seqmix_dtype dtype = settings->dtype;
  seqmix_dtype wide = dtype == SEQMIX_F64 ? SEQMIX_F64 : SEQMIX_F32;
  seqmix_module_args_init (&t.args, sizeof t.args);
  seqmix_module_args_init (&t.grads, sizeof t.grads);
  seqmix_squared_error_init (&t.error, sizeof t.error);
  seqmix_squared_error_init (&t.d_error, sizeof t.d_error);
  t.args.x = allocate (dtype, 3, SHAPE (count, WINDOW, data.features));
  t.args.y = allocate (dtype, 3, SHAPE (count, WINDOW, 1));
  t.grads.y = allocate (dtype, 3, t.args.y.shape);
  t.error.prediction = t.args.y;
  t.error.target = allocate (wide, 3, t.args.y.shape);
  t.error.loss = allocate (wide, 0, NULL);
  t.d_error.prediction = t.grads.y;
  t.d_error.loss = allocate (wide, 0, NULL);

  /* Scaling the loss keeps small gradients within the range of f16.  AdamW
     needs only its eps scaled to match.  */
  t.scale = dtype == SEQMIX_F16 ? 1024 : 1;
  upload (&t.d_error.loss, &t.scale);
  seqmix_adamw_config_init (&t.adamw, sizeof t.adamw);
  t.adamw.eps *= t.scale;

  /* Strong weight decay, as there is little data; Mamba-3 needs more.  At the
     Mambas' learning rate, KDN would learn the training data by heart.  */
  t.adamw.weight_decay = settings->mixer == SEQMIX_MIXER_MAMBA3 ? 8 : 4;
  t.peak_rate = settings->mixer == SEQMIX_MIXER_KDN ? 4e-4 : 3e-3;

  /* Carrying the state from window to window, without its gradient, shows the
     model the long histories that it will meet in service.  */
  check (seqmix_state_create (context, model, count, &t.args.state_in));
  t.args.state_out = t.args.state_in;

  check (seqmix_tape_create (context, &t.tape));
  check (seqmix_optimizer_create (context, model, &t.optimizer));
  return t;
}

/* Each sequence of the batch goes round the training steps from a start of its
   own, a window an update.  No target lies past the split, and the loss skips
   those that are NaN.  Returns the number of the others.  */
static int
load_batch (const struct trainer *trainer, int update)
{
  float targets[BATCH * WINDOW];
  size_t row_size = data.features * sizeof (float);
  float *inputs = allocated (calloc ((size_t)BATCH * WINDOW, row_size));
  int steps = series.split - LEAD, known = 0;
  for (int i = 0; i < trainer->count * WINDOW; i++)
    {
      int64_t start = (int64_t)(trainer->first + i / WINDOW) * steps / BATCH;
      int t = (int)((start + (update * WINDOW + i % WINDOW)) % steps);
      memcpy (&inputs[i * data.features], &data.inputs[t * data.features],
              row_size);
      targets[i] = (float)(change_after (t) / data.unit);
      known += !isnan (targets[i]);
    }
  upload (&trainer->args.x, inputs);
  upload (&trainer->error.target, targets);
  free (inputs);
  return known;
}

static void
find_gradients (const struct trainer *t, int update)
{
  check (seqmix_module_forward (context, t->model, &t->args, t->tape));
  if (update == 1)
    printf ("kernel path in training: %s\n", seqmix_last_path (context));
  check (seqmix_squared_error (context, &t->error));
  check (seqmix_squared_error_backward (context, &t->error, &t->d_error));
  check (seqmix_module_zero_gradients (context, t->model));
  check (seqmix_module_backward (context, t->model, t->tape, &t->grads));
}

static void
update_parameters (struct trainer *t, int update)
{
  check (seqmix_module_clip_gradients (context, t->model, t->scale, NULL));
  /* A short warm-up, then down to zero.  */
  t->adamw.learning_rate = t->peak_rate
                           * fmin (15.0 * update / data.updates,
                                   1 - (double)update / data.updates);
  seqmix_status status
      = seqmix_adamw_step (context, t->model, t->optimizer, &t->adamw);
  /* In f16, a scaled gradient may overflow.  The step then changes nothing. */
  if (status == SEQMIX_ERROR_NOT_FINITE)
    printf ("step %d is skipped: %s\n", update, seqmix_last_error (context));
  else
    check (status);
}

static void
report_progress (int update, double loss)
{
  static double recent;
  int interval = data.updates / REPORTS;
  recent += loss / interval;
  if (update % interval != 0)
    return;
  printf ("step %d of %d: training RMSE %.*f\n", update, data.updates,
          decimals (), sqrt (recent) * data.unit);
  recent = 0;
}

static void
finish_training (struct trainer *t)
{
  seqmix_optimizer_destroy (t->optimizer);
  seqmix_tape_destroy (t->tape);
  seqmix_state_destroy (t->args.state_in);
  seqmix_tensor *tensors[]
      = { &t->args.x,       &t->args.y,     &t->grads.y,
          &t->error.target, &t->error.loss, &t->d_error.loss };
  for (size_t i = 0; i < sizeof tensors / sizeof (seqmix_tensor *); i++)
    check (seqmix_tensor_free (context, tensors[i]));
}

/* The change that MODEL forecasts at each held-out step.  The others are NaN:
   errors on the training data would make the intervals too narrow.  */
static double *
forecast_changes (const seqmix_module *model, seqmix_dtype dtype)
{
  seqmix_module_args args;
  seqmix_module_args_init (&args, sizeof args);
  args.x = allocate (dtype, 3, SHAPE (1, 1, data.features));
  args.y = allocate (dtype, 3, SHAPE (1, 1, 1));
  check (seqmix_state_create (context, model, 1, &args.state_in));
  args.state_out = args.state_in;

  double *changes = allocated (calloc (series.steps, sizeof *changes));
  for (int t = 0; t < series.steps; t++)
    {
      changes[t] = NAN;
      /* The steps before the split only fill the state.  */
      if (t < series.split - 4 * WINDOW)
        continue;
      upload (&args.x, &data.inputs[t * data.features]);
      check (seqmix_module_forward (context, model, &args, NULL));
      if (t >= series.split)
        changes[t] = download (&args.y) * data.unit;
    }
  seqmix_state_destroy (args.state_in);
  check (seqmix_tensor_free (context, &args.x));
  check (seqmix_tensor_free (context, &args.y));
  return changes;
}

/* A row for each held-out step whose target was observed.  */
static void
write_forecasts (const char *path, const double *changes, const double *errors)
{
  const double *target = series.values[0];
  FILE *file = fopen (path, "w");
  if (!file)
    require (false, path, strerror (errno));
  write_header (file, &series);
  for (int t = series.split; t < series.steps; t++)
    if (!isnan (target[t]))
      write_row (file, series.times[t], target[t] + changes[t],
                 interval_at (errors, t),
                 t + LEAD < series.steps ? target[t + LEAD] : NAN,
                 decimals ());
  bool failed = ferror (file);
  failed |= fclose (file) != 0;
  require (!failed, path, strerror (errno));
}

/* The model and persistence are scored on the steps whose target was observed,
   and again LEAD steps later by the clock.  */
static void
evaluate (const seqmix_module *model, const struct settings *settings)
{
  double *changes = forecast_changes (model, settings->dtype);
  double *errors = allocated (calloc (series.steps, sizeof *errors));
  for (int t = 0; t < series.steps; t++)
    errors[t] = t + LEAD < series.steps ? change_after (t) - changes[t] : NAN;
  int count = 0, intervals = 0, covered = 0;
  double squares = 0;
  for (int t = series.split; t + LEAD < series.steps; t++)
    if (!isnan (change_after (t)))
      {
        struct interval interval = interval_at (errors, t);
        squares += pow (errors[t], 2);
        count++;
        intervals += !isnan (interval.lower);
        covered += interval.lower <= errors[t] && errors[t] <= interval.upper;
      }
  if (settings->output)
    write_forecasts (settings->output, changes, errors);
  printf ("kernel path in %d forecasts: %s\n", count,
          seqmix_last_path (context));
  if (intervals > 0)
    printf ("coverage of the %d%% interval: %.1f%% of %d\n",
            100 - 2 * TAIL_PERCENT, 100.0 * covered / intervals, intervals);
  else
    puts ("too few forecasts were verified to give an interval");
  printf ("held-out RMSE: model %.*f, persistence %.*f\n", decimals (),
          sqrt (squares / count), decimals (),
          persistence_error (series.split, series.steps));
  free (changes);
  free (errors);
}

static int
usage (FILE *stream, int status)
{
  fputs (
      "Usage: forecast [OPTION]... [FILE]\n"
      "Train a forecaster on the CSV file FILE, by default\n" DATA_FILE ".\n\n"
      "  --time NAME    the column of numbers or dates (default hour)\n"
      "  --target NAME  the column to predict (default temp)\n"
      "  --output FILE  write the forecasts and their intervals there, as "
      "CSV\n"
      "  --device D     auto (default), cpu, opencl[:N], cuda[:N] or oracle\n"
      "  --dtype T      f32 (default), bf16, f16 or f64\n"
      "  --mixer M      mamba2 (default), mamba3 or kdn\n"
      "  --seed N       of the initial values (default 0)\n"
      "  --help         show this and exit\n",
      stream);
  return status;
}

static struct settings
read_settings (int argc, char **argv)
{
  static const struct option options[]
      = { { "time", required_argument, NULL, 'x' },
          { "target", required_argument, NULL, 'y' },
          { "output", required_argument, NULL, 'o' },
          { "device", required_argument, NULL, 'd' },
          { "dtype", required_argument, NULL, 't' },
          { "mixer", required_argument, NULL, 'm' },
          { "seed", required_argument, NULL, 's' },
          { "help", no_argument, NULL, 'h' },
          { 0 } };
  const char *device = "auto", *type = "f32", *kind = "mamba2", *seed = "0";
  const char *time_name = "hour", *target = "temp", *output = NULL;
  for (int key; (key = getopt_long (argc, argv, "", options, NULL)) != -1;)
    if (key == 'x')
      time_name = optarg;
    else if (key == 'y')
      target = optarg;
    else if (key == 'o')
      output = optarg;
    else if (key == 'd')
      device = optarg;
    else if (key == 't')
      type = optarg;
    else if (key == 'm')
      kind = optarg;
    else if (key == 's')
      seed = optarg;
    else
      exit (key == 'h' ? usage (stdout, 0) : usage (stderr, EXIT_FAILURE));
  if (argc - optind > 1)
    exit (usage (stderr, EXIT_FAILURE));
  struct settings settings
      = { .file = optind < argc ? argv[optind] : DATA_FILE,
          .time = time_name,
          .target = target,
          .device = device,
          .output = output,
          .dtype = seqmix_dtype_from_name (type),
          .mixer = strcmp (kind, "mamba3") == 0 ? SEQMIX_MIXER_MAMBA3
                   : strcmp (kind, "kdn") == 0  ? SEQMIX_MIXER_KDN
                                                : SEQMIX_MIXER_MAMBA2 };
  char *rest;
  settings.seed = strtoll (seed, &rest, 10);
  require (*seed && !*rest, seed, "the seed must be an integer");
  require (settings.dtype >= SEQMIX_F64 && settings.dtype <= SEQMIX_F16, type,
           "the type must be f32, bf16, f16 or f64");
  require (settings.mixer != SEQMIX_MIXER_MAMBA2
               || strcmp (kind, "mamba2") == 0,
           kind, "the mixer must be mamba2, mamba3 or kdn");
  return settings;
}

static void
report_device (seqmix_dtype dtype)
{
  seqmix_device_info info;
  seqmix_device_info_init (&info, sizeof info);
  check (seqmix_context_device (context, &info));
  printf ("device: %s (%s), in %s\n", info.name, info.description,
          seqmix_dtype_name (dtype));
}

/* forecast-mpi.c uses all of the above.  */
#ifndef WITHOUT_MAIN
int
main (int argc, char **argv)
{
  setvbuf (stdout, NULL, _IOLBF, 0);
  struct settings settings = read_settings (argc, argv);
  prepare_data (&settings);

  seqmix_context_options wanted;
  seqmix_context_options_init (&wanted, sizeof wanted);
  wanted.required_dtypes = SEQMIX_DTYPE_BIT (settings.dtype);
  check (seqmix_context_create_with (settings.device, &wanted, &context));
  report_device (settings.dtype);

  seqmix_module *model = create_model (&settings);
  struct trainer trainer = start_training (model, &settings, 0, BATCH);
  for (int update = 1; update <= data.updates; update++)
    {
      load_batch (&trainer, update);
      find_gradients (&trainer, update);
      update_parameters (&trainer, update);
      report_progress (update, download (&trainer.error.loss));
    }
  finish_training (&trainer);

  evaluate (model, &settings);
  seqmix_module_destroy (model);
  seqmix_context_destroy (context);
  return EXIT_SUCCESS;
}
#endif
