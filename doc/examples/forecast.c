/* Trains a small model to predict the temperature at JFK airport six
   hours ahead, on the first 80% of a year's observations.  Then it steps
   through the rest an hour at a time, as a forecaster in service would.

   cc forecast.c $(pkg-config --cflags --libs seqmix) -lm  */

#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <seqmix.h>

#ifndef DATA_FILE
#define DATA_FILE "jfk-weather.csv"
#endif

#define TURN 6.283185307179586
#define SHAPE(...) ((int64_t[]){ __VA_ARGS__ })

enum column
{
  TEMPERATURE,
  DEW_POINT,
  WIND_FROM,
  WIND_SPEED,
  PRESSURE,
  COLUMNS
};

enum
{
  YEAR = 366 * 24,
  LEAD = 6, /* hours */
  FEATURES = 11,
  BATCH = 16,
  WINDOW = 64, /* hours in a step of training */
  STEPS = 300,
  REPORT = 50, /* steps between lines of progress */
  DEGREES = 8  /* the unit in which the model predicts the change */
};

/* Indexed by the hour, from the start of the year in UTC.  */
static struct
{
  int hours, split;
  float observed[YEAR][COLUMNS]; /* NaN: missing */
  float features[YEAR][FEATURES];
} data;

/* From the command line.  */
struct settings
{
  const char *file, *device;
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

static void
read_weather (const char *path)
{
  static int hour_of_row[YEAR];
  char line[256];
  int rows = 0;
  FILE *file = fopen (path, "r");
  require (file && fgets (line, sizeof line, file), path, "cannot be read");
  for (int i = 0; i < YEAR * COLUMNS; i++)
    data.observed[i / COLUMNS][i % COLUMNS] = NAN;
  while (fgets (line, sizeof line, file))
    {
      char *next;
      long hour = strtol (line, &next, 10);
      require (hour >= data.hours && hour < YEAR, path,
               "the hours must ascend, within a year");
      for (int i = 0; i < COLUMNS; i++)
        {
          char *comma = next;
          if (*comma == ',')
            data.observed[hour][i] = strtof (comma + 1, &next);
          require (next > comma + 1, path, "a row needs six numbers");
        }
      hour_of_row[rows++] = (int)hour;
      data.hours = (int)hour + 1;
    }
  fclose (file);
  require (rows >= 10 * WINDOW, path, "has too few rows");
  data.split = hour_of_row[rows * 4 / 5];
}

/* Gives FEATURE a mean of 0 and a deviation of 1 over the hours of training.
   A value that is still unknown becomes the mean.  */
static void
standardize (int feature)
{
  double count = 0, sum = 0, squares = 0;
  for (int t = 0; t < data.split; t++)
    {
      double value = data.features[t][feature];
      if (!isnan (value))
        count += 1, sum += value, squares += value * value;
    }
  double mean = sum / count;
  double deviation = sqrt (squares / count - mean * mean);
  for (int t = 0; t < data.hours; t++)
    {
      double value = (data.features[t][feature] - mean) / deviation;
      data.features[t][feature] = isfinite (value) ? (float)value : 0;
    }
}

/* An hour's features use nothing later: a gap repeats the last value.  */
static void
make_features (void)
{
  double now[COLUMNS] = { NAN, NAN, NAN, NAN, NAN };
  for (int t = 0; t < data.hours; t++)
    {
      double temperature = now[TEMPERATURE], pressure = now[PRESSURE];
      for (int i = 0; i < COLUMNS; i++)
        if (!isnan (data.observed[t][i]))
          now[i] = data.observed[t][i];
      double wind = TURN * now[WIND_FROM] / 360, day = TURN * t / 24;
      double features[FEATURES] = { now[TEMPERATURE],
                                    now[TEMPERATURE] - temperature,
                                    now[TEMPERATURE] - now[DEW_POINT],
                                    now[PRESSURE],
                                    now[PRESSURE] - pressure,
                                    now[WIND_SPEED] * sin (wind),
                                    now[WIND_SPEED] * cos (wind),
                                    sin (day),
                                    cos (day),
                                    sin (2 * day),
                                    cos (2 * day) };
      for (int i = 0; i < FEATURES; i++)
        data.features[t][i] = (float)features[i];
    }
  for (int i = 0; i < FEATURES; i++)
    standardize (i);
}

/* In degrees; NaN unless both ends were observed.  */
static double
change_after (int t)
{
  return data.observed[t + LEAD][TEMPERATURE] - data.observed[t][TEMPERATURE];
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
  config.inputs = FEATURES;
  config.outputs = 1;
  seqmix_module *model;
  check (seqmix_model_create (context, &config, &layer, &model));
  return model;
}

/* What lasts from one step of training to the next.  */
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
  t.args.x = allocate (dtype, 3, SHAPE (count, WINDOW, FEATURES));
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
     Mambas' learning rate, KDN would learn the training hours by heart.  */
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

/* Each sequence of the batch goes round the training hours from a start of its
   own, a window a step.  No target lies past the split, and the loss skips
   those that are NaN.  Returns the number of the others.  */
static int
load_batch (const struct trainer *trainer, int step)
{
  static float inputs[BATCH][WINDOW][FEATURES], targets[BATCH][WINDOW];
  int hours = data.split - LEAD, known = 0;
  for (int b = 0; b < trainer->count; b++)
    for (int t = 0; t < WINDOW; t++)
      {
        int start = (trainer->first + b) * hours / BATCH;
        int hour = (start + step * WINDOW + t) % hours;
        for (int i = 0; i < FEATURES; i++)
          inputs[b][t][i] = data.features[hour][i];
        targets[b][t] = (float)(change_after (hour) / DEGREES);
        known += !isnan (targets[b][t]);
      }
  upload (&trainer->args.x, inputs[0][0]);
  upload (&trainer->error.target, targets[0]);
  return known;
}

static void
find_gradients (const struct trainer *t, int step)
{
  check (seqmix_module_forward (context, t->model, &t->args, t->tape));
  if (step == 1)
    printf ("kernel path in training: %s\n", seqmix_last_path (context));
  check (seqmix_squared_error (context, &t->error));
  check (seqmix_squared_error_backward (context, &t->error, &t->d_error));
  check (seqmix_module_zero_gradients (context, t->model));
  check (seqmix_module_backward (context, t->model, t->tape, &t->grads));
}

static void
update_parameters (struct trainer *t, int step)
{
  check (seqmix_module_clip_gradients (context, t->model, t->scale, NULL));
  /* A short warm-up, then down to zero.  */
  t->adamw.learning_rate
      = t->peak_rate * fmin (step / 20.0, 1 - (double)step / STEPS);
  check (seqmix_adamw_step (context, t->model, t->optimizer, &t->adamw));
}

static void
report_progress (int step, double loss)
{
  static double recent;
  recent += loss / REPORT;
  if (step % REPORT != 0)
    return;
  printf ("step %d of %d: training RMSE %.2f\n", step, STEPS,
          sqrt (recent) * DEGREES);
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

/* Persistence predicts no change.  Both are scored on the hours whose
   temperature was observed, and again LEAD hours later by the clock.  */
static void
evaluate (const seqmix_module *model, seqmix_dtype dtype)
{
  seqmix_module_args args;
  seqmix_module_args_init (&args, sizeof args);
  args.x = allocate (dtype, 3, SHAPE (1, 1, FEATURES));
  args.y = allocate (dtype, 3, SHAPE (1, 1, 1));
  check (seqmix_state_create (context, model, 1, &args.state_in));
  args.state_out = args.state_in;

  int count = 0;
  double model_squares = 0, persistence_squares = 0;
  /* The hours before the split only fill the state.  */
  for (int t = data.split - 4 * WINDOW; t + LEAD < data.hours; t++)
    {
      upload (&args.x, data.features[t]);
      check (seqmix_module_forward (context, model, &args, NULL));
      double change = change_after (t);
      if (t < data.split || isnan (change))
        continue;
      model_squares += pow (download (&args.y) * DEGREES - change, 2);
      persistence_squares += pow (change, 2);
      count++;
    }
  printf ("kernel path in %d forecasts: %s\n", count,
          seqmix_last_path (context));
  printf ("held-out RMSE: model %.2f, persistence %.2f\n",
          sqrt (model_squares / count), sqrt (persistence_squares / count));
  seqmix_state_destroy (args.state_in);
  check (seqmix_tensor_free (context, &args.x));
  check (seqmix_tensor_free (context, &args.y));
}

static int
usage (FILE *stream, int status)
{
  fputs ("Usage: forecast [OPTION]... [FILE]\n"
         "Train a forecaster on FILE, by default " DATA_FILE ".\n\n"
         "  --device D  auto (default), cpu, opencl[:N], cuda[:N] or oracle\n"
         "  --dtype T   f32 (default), bf16, f16 or f64\n"
         "  --mixer M   mamba2 (default), mamba3 or kdn\n"
         "  --seed N    of the initial values (default 0)\n"
         "  --help      show this and exit\n",
         stream);
  return status;
}

static struct settings
read_settings (int argc, char **argv)
{
  static const struct option options[]
      = { { "device", required_argument, NULL, 'd' },
          { "dtype", required_argument, NULL, 't' },
          { "mixer", required_argument, NULL, 'm' },
          { "seed", required_argument, NULL, 's' },
          { "help", no_argument, NULL, 'h' },
          { 0 } };
  const char *device = "auto", *type = "f32", *kind = "mamba2", *seed = "0";
  for (int key; (key = getopt_long (argc, argv, "", options, NULL)) != -1;)
    if (key == 'd')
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
          .device = device,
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
  read_weather (settings.file);
  make_features ();

  seqmix_context_options wanted;
  seqmix_context_options_init (&wanted, sizeof wanted);
  wanted.required_dtypes = SEQMIX_DTYPE_BIT (settings.dtype);
  check (seqmix_context_create_with (settings.device, &wanted, &context));
  report_device (settings.dtype);

  seqmix_module *model = create_model (&settings);
  struct trainer trainer = start_training (model, &settings, 0, BATCH);
  for (int step = 1; step <= STEPS; step++)
    {
      load_batch (&trainer, step);
      find_gradients (&trainer, step);
      update_parameters (&trainer, step);
      report_progress (step, download (&trainer.error.loss));
    }
  finish_training (&trainer);

  evaluate (model, settings.dtype);
  seqmix_module_destroy (model);
  seqmix_context_destroy (context);
  return EXIT_SUCCESS;
}
#endif
