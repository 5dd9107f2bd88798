/* For the kernels in which a work-group owns one head's sub-chunk, and a
   work-item one channel.  All of a column's loads are issued before any is
   used, and what the channels share passes through local memory.  */

#ifndef SMX_CL_DELTA_RULE_SUB_CHUNK_H
#define SMX_CL_DELTA_RULE_SUB_CHUNK_H

#include "cl/delta_rule/fragments.h"

#define CHANNELS SMX_MMA_STATE_COLUMNS

/* Work-groups, as INDEX, are in the order of a tensor [4 chunks,H].  */
FUNCTION struct place
find_sub_chunk (struct smx_delta_shape shape, GLOBAL const int64_t *table,
                int64_t index)
{
  int64_t head = peel (&index, shape.H);
  struct place place
      = { find_chunk (shape.chunks, table, index / SUB_CHUNKS), head,
          (int)(index % SUB_CHUNKS) * SPAN, LOCAL_ID, (int)shape.K };
  return place;
}

struct raw_column
{
  fetched at[SPAN];
};

/* Zeros past the end, or if the tensor is absent.  */
FUNCTION struct raw_column
fetch_column (GLOBAL const void *data, struct smx_view view, int64_t dtype,
              struct place place)
{
  struct raw_column raw;
  bool wide = dtype == SMX_F32;
  int64_t bytes = wide ? sizeof (real) : sizeof (element);
  GLOBAL const char *entry
      = (GLOBAL const char *)data + index_at (view, place) * bytes;
  int64_t step = view.stride[1] * bytes;
  int count = tokens_at (place);
  EACH (i, SPAN)
    raw.at[i] = 0;
  if (dtype && wide)
    EACH (i, SPAN)
      {
        if (i < count)
          raw.at[i] = fetch_bits (entry, SMX_F32, 0);
        entry += step;
      }
  else if (IS_16_BIT && dtype)
    EACH (i, SPAN)
      {
        if (i < count)
          raw.at[i] = fetch_bits (entry, TYPE, 0);
        entry += step;
      }
  return raw;
}

FUNCTION struct column
column_from (struct raw_column raw, int64_t dtype)
{
  struct column entries;
  EACH (i, SPAN)
    entries.at[i] = value_of (raw.at[i], dtype);
  return entries;
}

/* DTYPE is the view's, as a constant.  The entries past the end go where the
   last one then does: a branch for each would draw its arithmetic in after it,
   and keep all the operands in registers.  */
FUNCTION void
store_entries (GLOBAL void *data, struct smx_view view, int64_t dtype,
               struct place place, struct column entries)
{
  int count = min (tokens_at (place), SPAN);
  int64_t bytes = dtype == SMX_F32 ? sizeof (real) : sizeof (element);
  GLOBAL char *entry
      = (GLOBAL char *)data
        + index_at (view, at_token (place, place.first + count - 1)) * bytes;
  int64_t step = view.stride[1] * bytes;
  if (count > 0)
    EACH (back, SPAN)
      {
        store_either (entry, dtype, 0, entries.at[SPAN - 1 - back]);
        entry -= SPAN - 1 - back < count ? step : 0;
      }
}

/* To a dense, wide [B,T,H,K] at OFFSET.  */
FUNCTION void
store_channel (GLOBAL real *data, int64_t offset, struct smx_delta_shape shape,
               struct place place, struct column entries)
{
  store_entries (data, dense_view (offset, shape.chunks, shape.H, shape.K),
                 SMX_F32, place, entries);
}

FUNCTION struct column
local_column (LOCAL const real *from)
{
  struct column entries;
  EACH (i, SPAN / 4)
    unpack4 (((LOCAL const real4 *)from)[i], entries.at + 4 * i);
  return entries;
}

/* Of q, k and kappa.  */
struct token_factors
{
  real at[3][SPAN];
};

/* Work-item i brings the factor of token i % 16 of vector i / 16.  */
FUNCTION real
load_factor (struct inputs in, struct place place)
{
  int vector = LOCAL_ID / SPAN;
  place.channel = 0;
  place.first += LOCAL_ID % SPAN;
  if (vector > 2 || tokens_at (place) <= 0)
    return 0;
  real factor = vector ? 1 : real_of (in.views.scale);
  if (vector == 2 && in.views.kappa.dtype)
    return factor;
  if (vector == 2)
    factor = load_either (in.beta, in.views.beta.dtype,
                          index_at (in.views.beta, place));
  place.head = in.group;
  if (in.views.k_factor.dtype)
    factor *= vector ? in.k_factor[index_at (in.views.k_factor, place)]
                     : in.q_factor[index_at (in.views.q_factor, place)];
  return factor;
}

/* The formulas' vectors, in one channel.  */
struct channel
{
  struct column q, k, kappa, log_decays;
};

/* The whole work-group must call this.  */
FUNCTION struct channel
load_channel (struct inputs in, struct decay_inputs decay, struct place place,
              LOCAL struct token_factors *factors)
{
  struct place in_group = place;
  in_group.head = in.group;
  int64_t kappa_type = in.views.kappa.dtype;
  int64_t decay_type = decay.views.log_decay.dtype;
  struct raw_column q = fetch_column (in.q, in.views.q, TYPE, in_group);
  struct raw_column k = fetch_column (in.k, in.views.k, TYPE, in_group);
  struct raw_column kappa
      = fetch_column (in.kappa, in.views.kappa, kappa_type, place);
  struct raw_column logs = fetch_column (
      decay.log_decay, decay.views.log_decay, decay_type, place);
  real factor = load_factor (in, place);
  if (LOCAL_ID < 3 * SPAN)
    factors->at[LOCAL_ID / SPAN][LOCAL_ID % SPAN] = factor;
  BARRIER ();
  struct channel c;
  c.q = times (column_from (q, TYPE), local_column (factors->at[0]));
  c.k = times (column_from (k, TYPE), local_column (factors->at[1]));
  c.kappa
      = kappa_type ? column_from (kappa, kappa_type) : column_from (k, TYPE);
  c.kappa = times (c.kappa, local_column (factors->at[2]));
  c.log_decays = activated (column_from (logs, decay_type), decay, place);
  return c;
}

#endif
