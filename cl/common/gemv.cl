/* gemv, as lib/operators/primitives.h defines it.  The norm's factor is the
   same along a row, so it multiplies the finished sums.

   A work-group owns ROWS rows of the weight, for up to TOKENS rows of x.  It
   takes their columns in rounds, of which usual widths have one or two.  A
   work-item holds a vector of each of those rows in registers, as it lies in
   memory, and uses it for every token.  The order of additions follows from K
   alone.  */

#define VARIANTS 2

#include "cl/common/fetched.h"
#include "cl/common/quick_math.h"

#include "cl/common/params.h"

#define VECTOR_WIDTH SMX_GEMV_VECTOR
#include "cl/common/raw_vector.h"

#define ROWS SMX_GEMV_ROWS
#define TOKENS SMX_GEMV_TOKENS
#define THREADS SMX_GEMV_THREADS (TYPE)
/* A sum for each row, and then that of the squares.  */
#define SUMS (ROWS + 1)
/* The work-items that add up one of those.  */
#define LANES (SMX_GEMV_GRAIN / 4)

struct inputs
{
  GLOBAL const void *x;
  GLOBAL const element *z;
  GLOBAL const real *norm_weight;
};

/* Sets U to token M's LEFT inputs from column K, without the norm's factor,
   and returns their part of the squares.  */
FUNCTION real
load_inputs (real *u, struct smx_gemv_params p, struct inputs from, int64_t m,
             int64_t k, int left)
{
  real weights[VECTOR_WIDTH], squares = 0;
  load_wide_vector (from.norm_weight, AT1 (p.norm_weight, k),
                    p.norm_weight.stride[0], p.norm_weight.dtype ? left : 0,
                    weights);
  struct raw_vector z = load_vector (from.z, AT2 (p.z, m, k), p.z.stride[1],
                                     p.z.dtype ? left : 0);
  bool is_wide = IS_16_BIT && p.x.dtype == SMX_F32;
  load_wide_vector ((GLOBAL const real *)from.x, AT2 (p.x, m, k),
                    p.x.stride[1], is_wide ? left : 0, u);
  struct raw_vector x
      = load_vector ((GLOBAL const element *)from.x, AT2 (p.x, m, k),
                     p.x.stride[1], is_wide ? 0 : left);
  UNROLL
  for (int i = 0; i < VECTOR_WIDTH; i++)
    {
      real given = is_wide ? u[i] : entry_of (x, i), gate = entry_of (z, i);
      u[i] = p.z.dtype ? given * (gate * quick_sigmoid (gate)) : given;
      real measured = p.gate_first ? u[i] : given;
      squares += measured * measured;
      u[i] *= p.norm_weight.dtype ? weights[i] : 1;
    }
  return squares;
}

FUNCTION real
dot_with (struct raw_vector row, const real *u)
{
  real sum = 0;
  UNROLL
  for (int i = 0; i < VECTOR_WIDTH; i++)
    sum += entry_of (row, i) * u[i];
  return sum;
}

/* Adds up the work-items' PARTS, [SUMS,THREADS], to TOTALS, [SUMS,LANES].  */
FUNCTION void
add_parts (LOCAL real *totals, LOCAL const real *parts, bool is_first)
{
  /* Oclgrind cannot follow a signed division beside its remainder.  */
  for (int i = LOCAL_ID; i < SUMS * LANES; i += LOCAL_SIZE)
    {
      real sum = is_first ? 0 : totals[i];
      LOCAL const real *row = parts + (uint32_t)i / LANES * THREADS;
      for (int j = 4 * (i & (LANES - 1)); j < LOCAL_SIZE; j += SMX_GEMV_GRAIN)
        {
          real4 four = *(LOCAL const real4 *)(row + j);
          sum += (four.x + four.y) + (four.z + four.w);
        }
      totals[i] = sum;
    }
}

FUNCTION real
sum_lanes (LOCAL const real *totals)
{
  real sum = 0;
  UNROLL
  for (int i = 0; i < LANES; i++)
    sum += totals[i];
  return sum;
}

/* How many of a row's entries from column K a work-item has.  */
FUNCTION int
left_from (struct smx_gemv_params p, int64_t k)
{
  return k >= p.K ? 0 : p.K - k > VECTOR_WIDTH ? VECTOR_WIDTH : (int)(p.K - k);
}

FUNCTION void
load_rows (struct raw_vector *held, struct smx_gemv_params p,
           GLOBAL const element *weight, int64_t top, int rows, int64_t k)
{
  UNROLL
  for (int i = 0; i < ROWS; i++)
    held[i]
        = load_vector (weight, AT2 (p.weight, top + i, k), p.weight.stride[1],
                       i < rows ? left_from (p, k) : 0);
}

KERNEL_PREFETCHING (gemv)
(GLOBAL const element *weight, GLOBAL const void *x, GLOBAL const element *z,
 GLOBAL const real *norm_weight, GLOBAL const real *bias, GLOBAL void *y,
 GLOBAL real *tail, struct smx_gemv_params p)
{
  LOCAL_ARRAY real parts[SUMS * THREADS];
  LOCAL_ARRAY real totals[TOKENS][SUMS * LANES];
  struct inputs from = { x, z, norm_weight };
  int64_t top = GROUP_ID, first = peel (&top, p.token_blocks) * TOKENS;
  top *= ROWS;
  int tokens = p.M - first < TOKENS ? (int)(p.M - first) : TOKENS;
  int rows = p.V - top < ROWS ? (int)(p.V - top) : ROWS;
  int64_t own = LOCAL_ID * VECTOR_WIDTH, start = 0;
  int64_t round_width = LOCAL_SIZE * VECTOR_WIDTH;
  struct raw_vector held[ROWS];
  if (p.weight_is_settled)
    load_rows (held, p, weight, top, rows, own);
  for (int64_t k = own; k < p.K; k += round_width)
    {
      if (p.norm_weight.dtype && top == 0)
        PREFETCH (norm_weight + AT1 (p.norm_weight, k));
      UNROLL
      for (int i = 0; i < ROWS; i++)
        if (i < rows && (k > own || !p.weight_is_settled))
          PREFETCH (weight + AT2 (p.weight, top + i, k));
    }
  AWAIT_EARLIER_KERNELS ();

  /* The first work-items finish an output each.  */
  int token = LOCAL_ID / ROWS, row = LOCAL_ID % ROWS;
  int64_t m = first + token, v = top + row;
  bool finishes = token < tokens && row < rows;
  real added = finishes && p.bias.dtype ? bias[AT1 (p.bias, v)] : 0;
  fetched old = 0;
  if (finishes && p.accumulate && v < p.N)
    old = fetch_bits (y, p.y.dtype, AT2 (p.y, m, v));
  do
    {
      int64_t k = start + own;
      int left = left_from (p, k);
      if (start > 0 || !p.weight_is_settled)
        load_rows (held, p, weight, top, rows, k);
      int t = 0;
      do
        {
          real u[VECTOR_WIDTH];
          parts[ROWS * THREADS + LOCAL_ID]
              = load_inputs (u, p, from, first + t, k, left);
          UNROLL
          for (int i = 0; i < ROWS; i++)
            parts[i * THREADS + LOCAL_ID] = dot_with (held[i], u);
          BARRIER ();
          add_parts (totals[t], parts, start == 0);
          BARRIER ();
        }
      while (++t < tokens);
      start += round_width;
    }
  while (start < p.K);
  if (!finishes)
    return;

  real sum = sum_lanes (totals[token] + row * LANES);
  if (p.norm_weight.dtype)
    sum *= quick_inverse_root (sum_lanes (totals[token] + ROWS * LANES)
                                   * real_of (p.inverse_width)
                               + real_of (p.eps));
  sum += added + value_of (old, p.y.dtype);
  if (v < p.N)
    store_either (y, p.y.dtype, AT2 (p.y, m, v), sum);
  else if (p.tail.dtype)
    tail[AT2 (p.tail, m, v - p.N)] = sum;
}
