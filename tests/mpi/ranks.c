#include "ranks.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int rank, ranks;
seqmix_context *context;

void
ranks_start (void)
{
  int provided;
  MPI_Init_thread (NULL, NULL, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank (WORLD, &rank);
  MPI_Comm_size (WORLD, &ranks);
  context = tap_context ("cpu");
}

int
ranks_done (void)
{
  seqmix_context_destroy (context);
  MPI_Finalize ();
  return rank == 0 ? tap_done () : EXIT_SUCCESS;
}

void
must (seqmix_status status)
{
  tap_require (context, status);
}

void
ranks_ok (bool passed, const char *format, ...)
{
  int here = passed, everywhere;
  MPI_Allreduce (&here, &everywhere, 1, MPI_INT, MPI_LAND, WORLD);
  char what[256];
  va_list values;
  va_start (values, format);
  vsnprintf (what, sizeof what, format, values);
  va_end (values);
  if (!passed)
    fprintf (stderr, "rank %d fails: %s\n", rank, what);
  if (rank == 0)
    tap_ok (everywhere, "%s", what);
}

bool
same_as_first (const void *data, size_t bytes)
{
  void *first = memcpy (zeroed (1, bytes), data, bytes);
  MPI_Bcast (first, (int)bytes, MPI_BYTE, 0, WORLD);
  bool same = memcmp (first, data, bytes) == 0;
  free (first);
  return same;
}

bool
failed_alike (const seqmix_context *where, seqmix_status status,
              seqmix_status expected, const char *words)
{
  char message[1024] = "";
  snprintf (message, sizeof message, "%s", seqmix_last_error (where));
  if (same_as_first (message, sizeof message) && status == expected
      && strstr (message, words))
    return true;
  fprintf (stderr, "rank %d has %s: %s\n", rank, seqmix_status_name (status),
           message);
  return false;
}

seqmix_layer_config
small_layer (seqmix_mixer mixer, seqmix_dtype dtype)
{
  seqmix_layer_config layer;
  seqmix_layer_config_init (&layer, sizeof layer);
  layer.mixer = mixer;
  layer.dtype = dtype;
  layer.seed = 1 + rank;
  layer.width = 12;
  layer.heads = 3;
  layer.head_size = 8;
  if (mixer != SEQMIX_MIXER_KDN)
    layer.state_size = 8;
  return layer;
}

seqmix_module *
create_layer (seqmix_layer_config layer)
{
  seqmix_module *module;
  must (seqmix_layer_create (context, &layer, &module));
  return module;
}

static struct values
values_of (const seqmix_tensor *flat)
{
  struct values values
      = { flat->shape[0], zeroed (flat->shape[0], sizeof (double)) };
  seqmix_tensor to
      = seqmix_host_tensor (values.at, SEQMIX_F64, 1, flat->shape);
  must (seqmix_copy (context, &to, flat));
  return values;
}

struct values
parameters_of (const seqmix_module *module)
{
  seqmix_tensor flat;
  must (seqmix_module_parameter (context, module, NULL, &flat));
  return values_of (&flat);
}

struct values
gradients_of (seqmix_module *module)
{
  seqmix_tensor flat;
  must (seqmix_module_gradient (context, module, NULL, &flat));
  return values_of (&flat);
}

void
set_gradients (seqmix_module *module, double (*value) (int64_t index))
{
  seqmix_tensor flat;
  must (seqmix_module_gradient (context, module, NULL, &flat));
  double *values = zeroed (flat.shape[0], sizeof *values);
  for (int64_t i = 0; i < flat.shape[0]; i++)
    values[i] = value (i);
  seqmix_tensor from = seqmix_host_tensor (values, SEQMIX_F64, 1, flat.shape);
  must (seqmix_copy (context, &flat, &from));
  free (values);
}

bool
values_same_as_first (struct values values)
{
  bool same
      = same_as_first (values.at, (size_t)values.count * sizeof *values.at);
  free (values.at);
  return same;
}

bool
values_equal (struct values a, struct values b)
{
  bool same = a.count == b.count
              && memcmp (a.at, b.at, (size_t)a.count * sizeof *a.at) == 0;
  free (a.at);
  free (b.at);
  return same;
}
