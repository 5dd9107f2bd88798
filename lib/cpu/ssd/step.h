/* One decoding step of SSD, for one head:

     state = decay state + x (x) k [+ last_x (x) last_k]        y = state q

   The state is streamed once, where it lies, as [P,N].  Each element is read
   before it is written, so it may be updated in place.  */

#ifndef SMX_CPU_SSD_STEP_H
#define SMX_CPU_SSD_STEP_H

#include "cpu/common/tiles.h"

struct ssd_step
{
  int64_t N;
  const real *q, *k;  /* padded with zeros */
  const real *last_k; /* likewise, or null */
  real decay;
  struct grid from, to;
};

/* LANES rows at once, of states that are plain, with N a whole number of
   vectors.  LAST_X may be null.  */
INLINE vec
ssd_step_plain (const struct ssd_step *step, int64_t p, const real *x,
                const real *last_x)
{
  int64_t N = step->N, from_pitch = step->from.pitch;
  int64_t to_pitch = step->to.pitch;
  const real *from = (real *)step->from.row.data + p * from_pitch;
  real *to = (real *)step->to.row.data + p * to_pitch;
  const real *q = step->q, *k = step->k, *last_k = step->last_k;
  vec decay = splat (step->decay), sums[LANE_COUNT];
  UNROLL
  for (int i = 0; i < LANES; i++, from += from_pitch, to += to_pitch)
    {
      vec value = splat (x[i]), sum = { 0 };
      vec last_value = splat (last_x ? last_x[i] : 0);
      for (int64_t n = 0; n < N; n += LANES)
        {
          vec state = decay * load (from + n) + value * load (k + n);
          if (last_x)
            state += last_value * load (last_k + n);
          store (to + n, state);
          sum += state * load (q + n);
        }
      sums[i] = sum;
    }
  return sum_lanes_of_each (sums);
}

/* Updates COUNT rows of the state from P on, at most LANES, with their values
   in X and LAST_X.  Returns their y.  */
OUTLINE vec
ssd_step (const struct ssd_step *step, int64_t p, int64_t count, vec x,
          vec last_x)
{
  int64_t N = step->N;
  real values[LANE_COUNT], last_values[LANE_COUNT];
  store (values, x);
  store (last_values, last_x);
  if (count == LANES && N % LANES == 0 && is_plain (step->from.row)
      && is_plain (step->to.row))
    return step->last_k ? ssd_step_plain (step, p, values, last_values)
                        : ssd_step_plain (step, p, values, NULL);

  vec sums[LANE_COUNT];
  UNROLL
  for (int i = 0; i < LANES; i++)
    sums[i] = splat (0);
  for (int64_t i = 0; i < count; i++)
    {
      struct smx_row from = row_in (step->from, p + i);
      struct smx_row to = row_in (step->to, p + i);
      vec sum = { 0 };
      for (int64_t n = 0; n < N; n += LANES)
        {
          vec state = step->decay * fetch (from, n, N)
                      + values[i] * load (step->k + n);
          if (step->last_k)
            state += last_values[i] * load (step->last_k + n);
          deposit (to, n, N, state);
          sum += state * load (step->q + n);
        }
      sums[i] = sum;
    }
  return sum_lanes_of_each (sums);
}

#endif
