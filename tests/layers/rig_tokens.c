/* Per-token tensors in each layout, on the host or the device.  */

#include <stdlib.h>

#include "rig.h"

double *
fetch (seqmix_context *context, const seqmix_tensor *tensor)
{
  double *values = zeroed (smx_elements (tensor), sizeof *values);
  seqmix_tensor host
      = seqmix_host_tensor (values, SEQMIX_F64, tensor->rank, tensor->shape);
  tap_require (context, seqmix_copy (context, &host, tensor));
  return values;
}

void
fill (seqmix_context *context, const seqmix_tensor *tensor, double value)
{
  tap_require (context, trial_spread (context, tensor, &value));
}

static void
arrange (seqmix_tensor *view, enum rig_layout layout)
{
  int64_t B = view->shape[0], T = view->shape[1], C = view->shape[2];
  const int64_t strides[RIG_LAYOUTS][3] = {
    [RIG_DENSE] = { T * C, C, 1 },
    [RIG_SLICED] = { T * (C + 3), C + 3, 1 },
    [RIG_COLUMN_MAJOR] = { T, 1, B * T },
    [RIG_TIME_MAJOR] = { C, B * C, 1 },
    [RIG_REVERSED] = { T * C, -C, 1 },
  };
  int64_t first = layout == RIG_REVERSED ? (T - 1) * C : layout == RIG_SLICED;
  memcpy (view->strides, strides[layout], sizeof strides[layout]);
  view->offset = first * smx_dtype_size (view->dtype);
}

struct tokens
tokens_create (seqmix_context *context, const struct recipe *recipe,
               int64_t channels)
{
  seqmix_dtype dtype = (seqmix_dtype)recipe->layer.dtype;
  int64_t room = recipe->B * recipe->T * (channels + 3) + 1;
  struct tokens tokens;
  if (recipe->on_host)
    {
      tokens.buffer = seqmix_host_tensor (NULL, dtype, 1, &room);
      tokens.buffer.handle = zeroed (room, seqmix_dtype_size (dtype));
    }
  else
    tap_require (context, seqmix_tensor_allocate (context, dtype, 1, &room,
                                                  &tokens.buffer));
  tokens.on_host = recipe->on_host;
  fill (context, &tokens.buffer, NAN);
  tokens.view
      = seqmix_dense_tensor (tokens.buffer.handle, tokens.buffer.memory, dtype,
                             3, (int64_t[]){ recipe->B, recipe->T, channels });
  arrange (&tokens.view, recipe->layout);
  return tokens;
}

void
tokens_destroy (seqmix_context *context, struct tokens *tokens)
{
  if (tokens->on_host)
    free (tokens->buffer.handle);
  else
    tap_require (context, seqmix_tensor_free (context, &tokens->buffer));
}

int64_t
tokens_written (seqmix_context *context, const struct tokens *tokens)
{
  double *values = fetch (context, &tokens->buffer);
  int64_t count = 0;
  for (int64_t i = 0; i < tokens->buffer.shape[0]; i++)
    count += !isnan (values[i]);
  free (values);
  return count;
}
