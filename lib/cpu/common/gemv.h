/* gemv, as primitives.h defines it.  A first loop finds the inputs u.  In the
   second, an item is a run of the weight's rows, which are read once, where
   they lie and in their own type.  A run is cut into a few streams, since a
   core reads several faster than one, and a strip is a row of each.  Each sum
   has one vector of partial sums, so its bits do not depend on the other rows.
 */

#ifndef SMX_CPU_COMMON_GEMV_H
#define SMX_CPU_COMMON_GEMV_H

#include "cpu/common/functions.h"
#include "cpu/common/prefetch.h"

enum
{
  GEMV_STREAMS = 4,
  GEMV_TOKENS = VECTOR_REGISTERS / 8, /* that share a load of the strip */
  GEMV_BATCH = 8,            /* tokens that use it while it is cached */
  GEMV_AHEAD = 1024,         /* bytes that are prefetched, with one pass */
  GEMV_STEP = 2 * LANE_COUNT /* columns at a time */
};

struct gemv
{
  const struct smx_call *call;
  struct tile u;
  int64_t whole;  /* the columns that are read in whole steps */
  int64_t stream; /* its rows, a multiple of LANES */
};

/* Two vectors of a dense ROW of DTYPE, from column K.  bf16 widens in place,
   so it comes as the even columns and the odd ones.  */
INLINE void
gemv_load (vec pair[2], const char *row, int dtype, int64_t k)
{
#ifndef SMX_DOUBLE
  if (dtype == SEQMIX_BF16)
    {
      int low = __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__;
      vec_bits bits;
      memcpy (&bits, row + 2 * k, sizeof bits);
      pair[low] = (vec)(bits << 16);
      pair[!low] = (vec)(bits & 0xffff0000);
      return;
    }
  for (int i = 0; i < 2 && dtype == SEQMIX_F16; i++)
    {
      vec_16 bits;
      memcpy (&bits, row + 2 * (k + i * LANES), sizeof bits);
      pair[i] = widen (bits, dtype);
    }
#endif
  for (int i = 0; i < 2 && dtype == REAL_DTYPE; i++)
    pair[i] = load ((const real *)row + k + i * LANES);
}

/* Puts COUNT of U in the order of gemv_load's bf16.  */
static void
gemv_part_even_from_odd (real *u, int64_t count)
{
  for (int64_t k = 0; k < count; k += GEMV_STEP)
    {
      vec first = load (u + k), second = load (u + k + LANES);
      store (u + k, SHUFFLE (first, second, EVEN_LANES));
      first = SHUFFLE (first, first, PARTNERS);
      second = SHUFFLE (second, second, PARTNERS);
      store (u + k + LANES, SHUFFLE (first, second, EVEN_LANES));
    }
}

static void
gemv_inputs_task (const void *data, int64_t first, int64_t end,
                  struct smx_scratch *scratch)
{
  (void)scratch;
  const struct gemv *job = data;
  const smx_gemv_args *args = job->call->args;
  int64_t K = job->call->sizes.K;
  struct smx_row weights = row_of (&args->norm_weight, 0, 0, 0, 0);
  for (int64_t m = first; m < end; m++)
    {
      struct smx_row xs = row_of (&args->x, 1, m, 0, 0);
      struct smx_row zs = row_of (&args->z, 1, m, 0, 0);
      real *u = at (job->u, m);
      vec squares = { 0 };
      for (int64_t k = 0; k < K; k += LANES)
        {
          vec x = fetch (xs, k, K), gated = x;
          if (zs.data)
            gated *= activate (fetch (zs, k, K), SEQMIX_ACTIVATION_SILU).value;
          squares += args->gate_first ? gated * gated : x * x;
          store (u + k, gated);
        }
      real scale
          = (real)(1 / sqrt (sum_lanes (squares) / (double)K + args->eps));
      for (int64_t k = 0; k < K && weights.data; k += LANES)
        store (u + k, load (u + k) * scale * fetch (weights, k, K));
      if (args->weight.dtype == SEQMIX_BF16)
        gemv_part_even_from_odd (u, job->whole);
    }
}

/* Token M's outputs from V on.  */
static void
gemv_store (const struct smx_call *call, int64_t m, int64_t v, vec sums)
{
  const smx_gemv_args *args = call->args;
  int64_t N = call->sizes.N, V = call->sizes.V;
  struct smx_row y = row_of (&args->y, 1, m, 0, 0);
  if (smx_present (&args->bias))
    sums += fetch (row_of (&args->bias, 0, 0, 0, 0), v, V);
  if (v < N)
    deposit (y, v, N, args->accumulate ? sums + fetch (y, v, N) : sums);
  for (int64_t i = smx_max (v, N); i < smx_min (v + LANES, V); i++)
    deposit (row_of (&args->tail, 1, m, 0, 0), i - N, i - N + 1,
             splat (sums[i - v]));
}

struct gemv_strip
{
  struct smx_row rows[GEMV_STREAMS];
  /* In bytes.  If the tokens take several passes over it, the next strip is
     prefetched at an even pace through all of them.  */
  int64_t ahead, pace;
};

/* For TOKENS rows of u from M.  That count and DTYPE are constants.  The
   partial sums go to TO[t][i][ROW], for token t and stream i.  */
INLINE void
gemv_multiply (const struct gemv *job, struct gemv_strip *strip, int64_t m,
               int tokens, int dtype, vec to[][GEMV_STREAMS][LANE_COUNT],
               int row)
{
  int64_t K = job->call->sizes.K, ahead = strip->ahead, pace = strip->pace;
  int64_t step_bytes = GEMV_STEP * smx_dtype_size (dtype);
  vec sums[GEMV_STREAMS][GEMV_TOKENS] = { 0 };
  for (int64_t k = 0; k < job->whole; k += GEMV_STEP, ahead += pace)
    {
      UNROLL
      for (int i = 0; i < GEMV_STREAMS; i++)
        {
          uintptr_t next = (uintptr_t)strip->rows[i].data + (uintptr_t)ahead;
          UNROLL
          for (int j = 0; j < step_bytes; j += CACHE_LINE)
            /* An integer, since it may be past the end.
               NOLINTNEXTLINE(performance-no-int-to-ptr) */
            __builtin_prefetch ((const void *)(next + (uintptr_t)j), 0, 2);
          vec pair[2] = { 0 };
          gemv_load (pair, strip->rows[i].data, dtype, k);
          UNROLL
          for (int t = 0; t < tokens; t++)
            {
              sums[i][t] += pair[0] * load (at (job->u, m + t) + k);
              sums[i][t] += pair[1] * load (at (job->u, m + t) + k + LANES);
            }
        }
    }
  strip->ahead = ahead;
  UNROLL
  for (int i = 0; i < GEMV_STREAMS; i++)
    {
      UNROLL
      for (int t = 0; t < tokens; t++)
        {
          vec sum = sums[i][t];
          for (int64_t k = job->whole; k < K; k += LANES)
            sum += fetch (strip->rows[i], k, K)
                   * load (at (job->u, m + t) + k);
          to[t][i][row] = sum;
        }
    }
}

/* LANES rows of each stream, the first from V, for TOKENS rows of u from M. */
INLINE void
gemv_block (const struct gemv *job, int64_t v, int64_t m, int tokens,
            int dtype)
{
  const smx_gemv_args *args = job->call->args;
  int64_t V = job->call->sizes.V, size = smx_dtype_size (dtype);
  vec sums[GEMV_BATCH][GEMV_STREAMS][LANE_COUNT];
  int passes = tokens / GEMV_TOKENS + tokens % GEMV_TOKENS;
  struct gemv_strip strip
      = { .pace = smx_ceil_div (GEMV_STEP * size, passes) };
  for (int row = 0; row < LANES; row++)
    {
      UNROLL
      for (int i = 0; i < GEMV_STREAMS; i++)
        strip.rows[i]
            = row_of (&args->weight, 1,
                      smx_min (v + i * job->stream + row, V - 1), 0, 0);
      strip.ahead = passes > 1 ? args->weight.strides[0] * size : GEMV_AHEAD;
      int t = 0;
      for (; t + GEMV_TOKENS <= tokens; t += GEMV_TOKENS)
        gemv_multiply (job, &strip, m + t, GEMV_TOKENS, dtype, sums + t, row);
      for (; t < tokens; t++)
        gemv_multiply (job, &strip, m + t, 1, dtype, sums + t, row);
    }
  for (int t = 0; t < tokens; t++)
    for (int i = 0; i < GEMV_STREAMS && v + i * job->stream < V; i++)
      gemv_store (job->call, m + t, v + i * job->stream,
                  sum_lanes_of_each (sums[t][i]));
}

INLINE void
gemv_blocks (const struct gemv *job, int64_t first, int64_t end, int dtype)
{
  int64_t M = job->call->sizes.M, V = job->call->sizes.V;
  for (int64_t item = first; item < end; item++)
    {
      int64_t top = item * GEMV_STREAMS * job->stream;
      for (int64_t v = top; v < smx_min (top + job->stream, V); v += LANES)
        for (int64_t m = 0; m < M; m += GEMV_BATCH)
          gemv_block (job, v, m, (int)smx_min (M - m, GEMV_BATCH), dtype);
    }
}

static void
gemv_task (const void *data, int64_t first, int64_t end,
           struct smx_scratch *scratch)
{
  (void)scratch;
  const struct gemv *job = data;
#ifndef SMX_DOUBLE
  if (job->call->dtype == SEQMIX_BF16)
    gemv_blocks (job, first, end, SEQMIX_BF16);
  else if (job->call->dtype == SEQMIX_F16)
    gemv_blocks (job, first, end, SEQMIX_F16);
  else
#endif
    gemv_blocks (job, first, end, REAL_DTYPE);
}

static void
smx_cpu_gemv (const struct smx_device *device, struct smx_call *call)
{
  const smx_gemv_args *args = call->args;
  int64_t M = call->sizes.M, V = call->sizes.V, K = call->sizes.K;
  struct gemv job
      = { call, take_tile (&call->scratch, M, K),
          args->weight.strides[1] == 1 ? K - K % GEMV_STEP : 0, 0 };
  if (call->measuring)
    return;
  struct smx_loop inputs
      = smx_plan_loop (device, M, (double)M * (double)K * SMX_ELEMENT_WORK);
  smx_parallel_for (&inputs, gemv_inputs_task, &job);
  struct smx_loop blocks = smx_plan_loop (
      device, smx_ceil_div (V, GEMV_STREAMS * LANES),
      (2 * (double)M + SMX_ELEMENT_WORK / 2) * (double)V * (double)padded (K));
  /* A thread's streams are broken at each item, so it gets few.  */
  job.stream
      = LANES * smx_ceil_div (smx_max (blocks.items, 1), blocks.threads);
  blocks.items = smx_ceil_div (V, GEMV_STREAMS * job.stream);
  smx_parallel_for (&blocks, gemv_task, &job);
}

#endif
