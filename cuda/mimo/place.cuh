/* A block's head and sequence: how it reads their tensors and parameters, and
   what it keeps of them in shared memory.  */

#ifndef SMX_MIMO_PLACE_CUH
#define SMX_MIMO_PLACE_CUH

#include "cuda/common/activations.cuh"
#include "cuda/mimo/plan.cuh"
#include "cuda/tiles/block.cuh"

namespace smx::mimo
{

constexpr float pi = 3.14159265358979F;

/* The blocks of eight columns that may be rotated.  */
constexpr int rotated_blocks = most_pairs / 8;

/* A row of channels for each token.  */
struct TokenRows
{
  uint4 vectors[run_size * 8];

  SMX_INLINE uint4 &
  vector (int row, int column)
  {
    return vectors[row * 8 + (column ^ (row & 7))];
  }
};

/* For one rank.  Columns that never rotate take it in one instruction a pair.
 */
struct alignas (16) Bias
{
  float rotated[2][most_pairs];
  uint32_t unrotated[2][4]
                    [8 - rotated_blocks]; /* [panel][lane in a row][block] */
};

/* What makes a head's q, k and v.  */
struct alignas (16) Inputs
{
  Bias c_bias[ranks], b_bias[ranks];
  float mimo_x[ranks][tile_size], d[tile_size];
  SplitPair split_mimo_x[ranks][tile_size / 2];
};

/* Where a sequence's runs start among those of all sequences.  */
SMX_INLINE int64_t
first_run (const Timeline &time, const Sequence &sequence)
{
  return (int64_t (sequence.batch) * time.tokens + sequence.start) / run_size
         + sequence.index;
}

#if SMX_HAS_TILES

/* The tokens of the thread's row H, and of the Ith of its four columns in each
   rank's 16.  */
SMX_INLINE int
row_token (int h)
{
  return 8 * h + (lane () >> 2);
}

SMX_INLINE int
column_token (int i)
{
  return own_column (i / 2) + i % 2;
}

template <typename Value>
SMX_INLINE Value
of_lane (Value value, int source)
{
  return __shfl_sync (all_lanes, value, source);
}

SMX_INLINE void
add_vector (float2 (&sums)[4], uint4 vector)
{
  uint32_t pairs[] = { vector.x, vector.y, vector.z, vector.w };
  SMX_UNROLL
  for (int i = 0; i < 4; i++)
    {
      float2 pair = unpack<T> (pairs[i]);
      sums[i].x += pair.x, sums[i].y += pair.y;
    }
}

/* The block's head and sequence.  */
struct Place
{
  const Scan &scan;
  Sequence sequence;
  int head, runs;

  SMX_INLINE
  Place (const Scan &scan, const Sequence &sequence, int head)
      : scan (scan), sequence (sequence), head (head),
        runs (int ((unsigned (sequence.length) + run_size - 1) / run_size))
  {
  }

  SMX_INLINE explicit Place (const Scan &scan)
      : Place (scan, scan.time.sequence (int (blockIdx.x) / scan.H),
               int (blockIdx.x) % scan.H)
  {
  }

  SMX_INLINE int
  tokens_from (int run) const
  {
    return run < runs ? sequence.length - run * run_size : 0;
  }

  SMX_INLINE bool
  has (int run, int token) const
  {
    return token < tokens_from (run);
  }

  SMX_INLINE int64_t
  token_of (int run, int token) const
  {
    return unsigned (sequence.start) + unsigned (run) * run_size + token;
  }

  /* In a tensor [B,T,H] or [B,T,H,R].  */
  SMX_INLINE int64_t
  at (const View &view, int run, int token, int pair = 0) const
  {
    return view.at (sequence.batch, token_of (run, token), head, pair);
  }

  /* In the scratch.  */
  SMX_INLINE int64_t
  index_of (int run) const
  {
    return (first_run (scan.time, sequence) + run) * scan.H + head;
  }

  SMX_INLINE uint16_t *
  address (const Matrix &matrix, int of_head, int run, int token,
           int column) const
  {
    return matrix.data + sequence.batch * matrix.batch_stride
           + token_of (run, token) * matrix.token_stride
           + of_head * matrix.head_stride + column;
  }

  SMX_INLINE void
  fetch_rows (TokenRows &rows, const Matrix &from, int run) const
  {
    int token = int (threadIdx.x >> 3), column = int (threadIdx.x & 7);
    copy_async (&rows.vector (token, column),
                address (from, head, run, token, 8 * column),
                has (run, token) && 8 * column < from.width);
  }

  /* Each warp fetches its own rows.  */
  SMX_INLINE void
  fetch_keys (Tile (&halves)[2], const Matrix &from, int run) const
  {
    int token = lane () >> 3, column = lane () & 7, half = from.width / 2;
    const uint16_t *source = address (
        from, scan.heads_per_group.quotient (head), run, token, 8 * column);
    SMX_UNROLL
    for (int pass = 0; pass < 4;
         pass++, token += 4, source += 4 * from.token_stride)
      {
        bool exists = has (run, token) && 8 * column < half;
        int row = run_size * own_warp () + token;
        copy_async (&halves[0].vector (row, column), source, exists);
        copy_async (&halves[1].vector (row, column), source + half, exists);
      }
  }

  /* Adds up the ranks of TERMS.  */
  SMX_INLINE void
  write_sums (const Matrix &to, Tile &terms, int run) const
  {
    int token = int (threadIdx.x >> 3), column = int (threadIdx.x & 7);
    float2 sums[4] = {};
    SMX_UNROLL
    for (int m = 0; m < ranks; m++)
      add_vector (sums, terms.vector (run_size * m + token, column));
    auto packed = [&] (int i) { return pack<T> (sums[i].x, sums[i].y); };
    write_if (
        has (run, token) && 8 * column < to.width,
        reinterpret_cast<uint4 *> (address (to, head, run, token, 8 * column)),
        uint4{ packed (0), packed (1), packed (2), packed (3) });
  }

  /* Of a parameter [H,M,COLUMNS], for the warp's rank.  */
  SMX_INLINE float
  parameter (const View &view, int column, int columns, int first = 0) const
  {
    return own_warp () < scan.M && column < columns
               ? view.get (view.at (head, own_warp (), first + column))
               : 0;
  }

  /* Of a parameter [H,P].  */
  SMX_INLINE float
  channel (const View &view, int p) const
  {
    return p < scan.P ? view.get (view.at (head, p)) : 0;
  }

  SMX_INLINE void
  read_bias (Bias &bias, const View &from) const
  {
    int half = scan.N / 2, j = lane () >> 2 & 3;
    int column = own_column (rotated_blocks + j);
    for (int panel = 0; panel < 2; panel++)
      bias.rotated[panel][lane ()]
          = parameter (from, lane (), half, panel * half);
    int panel = lane () >> 4;
    bias.unrotated[panel][lane () & 3][j]
        = pack<T> (parameter (from, column, half, panel * half),
                   parameter (from, column + 1, half, panel * half));
  }

  SMX_INLINE void
  read_inputs (Inputs &inputs) const
  {
    int m = own_warp ();
    read_bias (inputs.c_bias[m], scan.c_bias);
    read_bias (inputs.b_bias[m], scan.b_bias);
    for (int i = lane (); i < tile_size; i += 32)
      {
        inputs.mimo_x[m][i] = parameter (scan.mimo_x, i, scan.P);
        if (m == 0)
          inputs.d[i] = channel (scan.d, i);
      }
    inputs.split_mimo_x[m][lane ()]
        = split_pair (parameter (scan.mimo_x, 2 * lane (), scan.P),
                      parameter (scan.mimo_x, 2 * lane () + 1, scan.P));
  }

  /* SUMS are a ColumnSums' of the warp's rank.  */
  SMX_INLINE void
  write_terms (const View &to, float2 sums, int columns, int first = 0) const
  {
    int column = 2 * lane ();
    int64_t at = to.at (sequence.index, head, own_warp (), first + column);
    if (own_warp () < scan.M && column < columns)
      to.set (at, sums.x);
    if (own_warp () < scan.M && column + 1 < columns)
      to.set (at + to.strides[3], sums.y);
  }
};

/* A thread's terms of the sums of a warp's columns.  */
struct ColumnSums
{
  float terms[2][8];

  /* In the order of each_pair.  */
  SMX_INLINE void
  add (int j, int h, float even, float odd)
  {
    terms[0][j] = h ? terms[0][j] + even : even;
    terms[1][j] = h ? terms[1][j] + odd : odd;
  }

  /* Lane l has the totals of columns 2l and 2l + 1.  */
  SMX_INLINE void
  add_to (float2 &totals)
  {
    totals.x += column_sums (terms[0]);
    totals.y += column_sums (terms[1]);
  }
};

#endif

}

#endif
