/* gemv in bf16, as lib/operators/primitives.h defines it.  On tensor cores,
   further rows of x cost little.

   A block owns a few tiles of 8 rows of the weight, for up to 8 tokens.  It
   puts their inputs u in shared memory, in bf16 and without the norm's factor,
   which multiplies the finished sums.  The columns are cut into slices of 256.
   A warp takes a slice of a tile at a time, from global memory straight into
   the right operand.  The order of additions follows from K alone.  */

#include "cuda/gemv/gemv.h"

#include "cuda/common/activations.cuh"
#include "cuda/common/planner.cuh"
#include "cuda/tiles/block.cuh"

namespace smx
{

namespace
{

constexpr int warps = 12, threads = 32 * warps;
constexpr int tile_rows = 8, most_tiles = 8, most_tokens = 8;
/* A vector is 16 bytes, and a row of a slice has one for each lane.  */
constexpr int vector_size = 8, slice_vectors = 32;
/* Each of a warp's loads takes four vectors of every row of a tile.  */
constexpr int loads = slice_vectors / 4;
/* With no more, the next kernel's block fits beside this one on sm_90.  */
constexpr int most_shared_bytes = 112 << 10;
/* With fewer elements, the portable kernel is quicker for one row of x.  */
constexpr int64_t large_weight = 4 << 20;

/* Strides are in elements.  A matrix that is absent has null data.  */
struct Matrix
{
  void *data;
  int64_t row_stride, column_stride;
  bool is_f32;

  template <typename Element>
  SMX_INLINE Element *
  row (int64_t m) const
  {
    return static_cast<Element *> (data) + m * row_stride;
  }

  SMX_INLINE float
  load (int64_t m, int64_t n) const
  {
    return is_f32 ? row<float> (m)[n * column_stride]
                  : unpack<bf16> (row<uint16_t> (m)[n * column_stride]).x;
  }

  SMX_INLINE void
  store (int64_t m, int64_t n, float value) const
  {
    if (is_f32)
      row<float> (m)[n * column_stride] = value;
    else
      row<uint16_t> (m)[n * column_stride] = uint16_t (pack<bf16> (value, 0));
  }
};

struct Gemv
{
  Matrix weight, x, z, norm_weight, bias, y, tail;
  int M, N, V, vectors;      /* the last are those of a row */
  int slices, tiles, tokens; /* the last two are the most of a block */
  int token_blocks, prefetching_blocks;
  bool accumulate, gate_first, weight_is_settled;
  float eps, inverse_width;

  /* The vectors from one token's u to the next, which is in other banks.  */
  __host__ __device__ int
  pitch () const
  {
    return slices * slice_vectors + 4;
  }

  /* The bytes of a Shared.  */
  int64_t
  token_bytes () const
  {
    return 16 * pitch () + 4 * (tiles * tile_rows * (slices + 1) + slices);
  }
};

struct Shared
{
  uint4 *u;       /* [tokens,pitch] */
  float *parts;   /* [slices,tokens,rows]: the slices' terms of the sums */
  float *added;   /* [tokens,rows]: the bias and the old y */
  float *squares; /* [tokens,slices] */
  int rows;

  SMX_INLINE explicit Shared (const Gemv &p) : rows (p.tiles * tile_rows)
  {
    u = &shared_memory<uint4> ();
    parts = reinterpret_cast<float *> (u + p.tokens * p.pitch ());
    added = parts + p.slices * p.tokens * rows;
    squares = added + p.tokens * rows;
  }
};

/* What a block owns.  */
struct Share
{
  int top, rows, first, tokens;
};

/* Counts through [OUTER,slices], a step for each warp.  */
struct Cursor
{
  int outer = 0, slice;

  SMX_INLINE explicit Cursor (const Gemv &p) : slice (int (threadIdx.x) / 32)
  {
    carry (p);
  }

  SMX_INLINE void
  advance (const Gemv &p)
  {
    slice += warps;
    carry (p);
  }

  SMX_INLINE void
  carry (const Gemv &p)
  {
#pragma unroll 1
    for (; slice >= p.slices; slice -= p.slices)
      outer++;
  }
};

/* A lane's vector of a token's inputs, as it lay in memory.  */
struct Inputs
{
  uint4 x[2] = {}, z = {};

  SMX_INLINE void
  fetch (const Gemv &p, const Share &share, const Cursor &at)
  {
    int vector = at.slice * slice_vectors + lane (),
        m = share.first + at.outer;
    if (at.outer >= share.tokens || vector >= p.vectors)
      return;
    if (p.x.is_f32)
      fetch_wide (x, p.x.row<float> (m), vector);
    else
      x[0] = reinterpret_cast<uint4 *> (p.x.row<bf16> (m))[vector];
    if (p.z.data)
      z = reinterpret_cast<uint4 *> (p.z.row<bf16> (m))[vector];
  }

  static SMX_INLINE void
  fetch_wide (uint4 (&to)[2], const float *row, int vector)
  {
    to[0] = reinterpret_cast<const uint4 *> (row)[2 * vector];
    to[1] = reinterpret_cast<const uint4 *> (row)[2 * vector + 1];
  }
};

SMX_INLINE void
widen (float (&to)[vector_size], const uint4 (&wide)[2])
{
  const uint32_t words[] = { wide[0].x, wide[0].y, wide[0].z, wide[0].w,
                             wide[1].x, wide[1].y, wide[1].z, wide[1].w };
  SMX_UNROLL
  for (int i = 0; i < vector_size; i++)
    to[i] = __uint_as_float (words[i]);
}

SMX_INLINE void
widen (float (&to)[vector_size], uint4 narrow)
{
  const uint32_t words[] = { narrow.x, narrow.y, narrow.z, narrow.w };
  SMX_UNROLL
  for (int i = 0; i < vector_size; i += 2)
    {
      float2 pair = unpack<bf16> (words[i / 2]);
      to[i] = pair.x;
      to[i + 1] = pair.y;
    }
}

SMX_INLINE float
sum_of_squares (const float (&values)[vector_size])
{
  float sum = 0;
  SMX_UNROLL
  for (float value : values)
    sum += value * value;
  return sum;
}

/* Stores a slice of a token's u, and the sum of its squares.  Meanwhile it
   moves NEXT and GIVEN on to the warp's next.  */
SMX_INLINE void
stage_inputs (const Gemv &p, const Share &share, const Shared &shared,
              Cursor &next, Inputs &given)
{
  const Cursor at = next;
  int vector = at.slice * slice_vectors + lane ();
  uint4 norm_weight[2] = {};
  if (p.norm_weight.data && vector < p.vectors)
    Inputs::fetch_wide (norm_weight, p.norm_weight.row<float> (0), vector);
  float u[vector_size], factors[vector_size];
  if (p.x.is_f32)
    widen (u, given.x);
  else
    widen (u, given.x[0]);
  uint4 z = given.z;
  next.advance (p);
  given = {};
  given.fetch (p, share, next);
  float squares = sum_of_squares (u);
  if (p.z.data)
    {
      widen (factors, z);
      SMX_UNROLL
      for (int i = 0; i < vector_size; i++)
        u[i] *= factors[i] * fast_reciprocal (1 + fast_exp (-factors[i]));
      if (p.gate_first)
        squares = sum_of_squares (u);
    }
  if (p.norm_weight.data)
    {
      widen (factors, norm_weight);
      SMX_UNROLL
      for (int i = 0; i < vector_size; i++)
        u[i] *= factors[i];
      SMX_UNROLL
      for (int reach = 16; reach > 0; reach /= 2)
        squares += __shfl_xor_sync (all_lanes, squares, reach);
      if (lane () == 0)
        shared.squares[at.outer * p.slices + at.slice] = squares;
    }
  shared.u[at.outer * p.pitch () + vector]
      = { pack<bf16> (u[0], u[1]), pack<bf16> (u[4], u[5]),
          pack<bf16> (u[2], u[3]), pack<bf16> (u[6], u[7]) };
}

/* A lane's part of a slice of a tile.  What is past the edges is zero.  */
struct Weights
{
  const uint4 *first;
  int vectors; /* that its row has from there on */

  SMX_INLINE
  Weights (const Gemv &p, const Share &share, const Cursor &at)
  {
    int row = at.outer * tile_rows + lane () / 4;
    int vector = at.slice * slice_vectors + lane () % 4;
    first = reinterpret_cast<uint4 *> (p.weight.row<bf16> (share.top + row))
            + vector;
    vectors = row < share.rows ? p.vectors - vector : 0;
  }

  SMX_INLINE uint4
  load (int i) const
  {
    return 4 * i < vectors ? first[4 * i] : uint4{};
  }

  SMX_INLINE void
  load_all (uint4 (&held)[loads]) const
  {
    SMX_UNROLL
    for (int i = 0; i < loads; i++)
      held[i] = load (i);
  }
};

/* HELD is the warp's first slice.  A vector of u is a whole left operand, with
   its first half in the upper eight rows and its second in the lower.  So of
   the product with each half of the weights' vector, eight rows are wanted. */
SMX_INLINE void
multiply (const Gemv &p, const Share &share, const Shared &shared,
          uint4 (&held)[loads])
{
  int token = lane () / 4;
  const uint4 *u
      = shared.u + min (token, share.tokens - 1) * p.pitch () + lane () % 4;
  for (Cursor at (p); at.outer * tile_rows < share.rows;)
    {
      const uint4 *slice = u + at.slice * slice_vectors;
      float *parts = shared.parts + (at.slice * p.tokens + token) * shared.rows
                     + at.outer * tile_rows + lane () % 4 * 2;
      at.advance (p);
      Weights next (p, share, at);
      float sums[2][4] = {};
      SMX_UNROLL
      for (int i = 0; i < loads; i++)
        {
          mma<bf16> (sums[0], slice[4 * i], held[i].x, held[i].y);
          mma<bf16> (sums[1], slice[4 * i], held[i].z, held[i].w);
          held[i] = next.load (i);
        }
      if (token < share.tokens)
        *reinterpret_cast<float2 *> (parts)
            = { sums[0][0] + sums[1][2], sums[0][1] + sums[1][3] };
    }
}

/* Calls VISIT (token, row) for the thread's share of the block's outputs.  */
template <typename Visit>
SMX_INLINE void
each_output (const Share &share, Visit visit)
{
  constexpr int most_rows = most_tiles * tile_rows;
  static_assert (threads % most_rows == 0);
  int row = int (threads - 1 - threadIdx.x) % most_rows;
#pragma unroll 1
  for (int token = int (threads - 1 - threadIdx.x) / most_rows;
       token < share.tokens && row < share.rows; token += threads / most_rows)
    visit (token, row);
}

SMX_INLINE float
sum_of (const float *terms, int count, int stride)
{
  float sum = 0;
#pragma unroll 4
  for (int i = 0; i < count; i++)
    sum += terms[i * stride];
  return sum;
}

/* While earlier kernels run, if the block is among the first to start.  */
SMX_INLINE void
prefetch_weights (const Gemv &p, const Share &share)
{
  if (blockIdx.x >= unsigned (p.prefetching_blocks))
    return;
  if (blockIdx.x == 0 && p.norm_weight.data && threadIdx.x == 0)
    prefetch_bulk (p.norm_weight.data, 32 * p.vectors);
  if (int (threadIdx.x) < share.rows)
    prefetch_bulk (p.weight.row<bf16> (share.top + int (threadIdx.x)),
                   16 * p.vectors);
}

__global__ void
__launch_bounds__ (threads, 2) gemv (Gemv p)
{
  Shared shared (p);
  Share share;
  int band = int (blockIdx.x / unsigned (p.token_blocks));
  share.first = (int (blockIdx.x) - band * p.token_blocks) * p.tokens;
  share.tokens = min (p.M - share.first, p.tokens);
  share.top = band * shared.rows;
  share.rows = min (p.V - share.top, shared.rows);
  Cursor at (p);
  Weights first (p, share, at);
  uint4 held[loads];
  if (p.weight_is_settled)
    first.load_all (held);
  prefetch_weights (p, share);
  await_earlier_kernel ();
  allow_next_kernel ();

  Inputs given;
  given.fetch (p, share, at);
  if (!p.weight_is_settled)
    first.load_all (held);
  each_output (share, [&] (int token, int row) {
    int v = share.top + row;
    shared.added[token * shared.rows + row]
        = (p.bias.data ? p.bias.load (0, v) : 0)
          + (p.accumulate && v < p.N ? p.y.load (share.first + token, v) : 0);
  });
  while (at.outer < share.tokens)
    stage_inputs (p, share, shared, at, given);
  __syncthreads ();
  multiply (p, share, shared, held);
  __syncthreads ();

  each_output (share, [&] (int token, int row) {
    int own = token * shared.rows + row, v = share.top + row;
    float sum = sum_of (shared.parts + own, p.slices, p.tokens * shared.rows);
    if (p.norm_weight.data)
      sum *= rsqrtf (sum_of (shared.squares + token * p.slices, p.slices, 1)
                         * p.inverse_width
                     + p.eps);
    sum += shared.added[own];
    if (v < p.N)
      p.y.store (share.first + token, v, sum);
    else if (p.tail.data)
      p.tail.store (share.first + token, v - p.N, sum);
  });
}

int64_t
shared_room (const smx_cuda &cuda)
{
  return smx_min (cuda.most_shared_bytes, most_shared_bytes);
}

Matrix
matrix_of (const seqmix_tensor &tensor)
{
  if (!smx_present (&tensor))
    return {};
  return { smx_data (&tensor), tensor.rank == 2 ? tensor.strides[0] : 0,
           tensor.strides[tensor.rank - 1], tensor.dtype == SEQMIX_F32 };
}

/* All but the number of tokens.  One block to a multiprocessor finds u least
   often, and leaves room for the next kernel to start.  */
Gemv
plan_of (const smx_cuda &cuda, const smx_call &call)
{
  const auto &args = *static_cast<const smx_gemv_args *> (call.args);
  const smx_sizes &sizes = call.sizes;
  Gemv p = {};
  p.weight = matrix_of (args.weight);
  p.x = matrix_of (args.x);
  p.z = matrix_of (args.z);
  p.norm_weight = matrix_of (args.norm_weight);
  p.bias = matrix_of (args.bias);
  p.y = matrix_of (args.y);
  p.tail = matrix_of (args.tail);
  p.N = int (sizes.N);
  p.V = int (sizes.V);
  p.vectors = int (sizes.K / vector_size);
  p.slices = int (smx_ceil_div (p.vectors, slice_vectors));
  p.tiles = int (smx_min (
      smx_ceil_div (smx_ceil_div (p.V, tile_rows), cuda.multiprocessors),
      most_tiles));
  p.prefetching_blocks = cuda.multiprocessors;
  p.accumulate = args.accumulate;
  p.gate_first = args.gate_first;
  p.weight_is_settled = args.weight_is_settled;
  p.eps = float (args.eps);
  p.inverse_width = float (1 / double (sizes.K));
  return p;
}

}

}

bool
smx_gemv_tiles_take (const smx_cuda *cuda, const smx_call *call)
{
  const auto &args = *static_cast<const smx_gemv_args *> (call->args);
  const smx_sizes &sizes = call->sizes;
  if (sizes.M == 1 && smx_product (sizes.V, sizes.K) < smx::large_weight
      && !cuda->gpu.device.options.batch_invariant)
    return false;
  if (call->dtype != SEQMIX_BF16 || !cuda->has_tile_code
      || smx_min (sizes.M, smx_min (sizes.V, sizes.K)) == 0
      || sizes.K > smx::most_shared_bytes
      || smx_max (sizes.M, sizes.V) > INT32_MAX / 2)
    return false;
  for (const seqmix_tensor *each :
       { &args.weight, &args.x, &args.z, &args.norm_weight })
    if (!smx_gpu_rows_aligned (each, each->dtype == SEQMIX_F32 ? 4 : 8))
      return false;
  return smx::plan_of (*cuda, *call).token_bytes ()
         <= smx::shared_room (*cuda);
}

seqmix_status
smx_gemv_tiles (smx_cuda *cuda, smx_call *call)
{
  using namespace smx;
  Gemv p = plan_of (*cuda, *call);
  p.M = int (call->sizes.M);
  p.tokens = int (smx_min (smx_min (p.M, most_tokens),
                           shared_room (*cuda) / p.token_bytes ()));
  p.token_blocks = int (smx_ceil_div (p.M, p.tokens));
  Grid grid
      = { smx_ceil_div (p.V, int64_t (p.tiles) * tile_rows) * p.token_blocks,
          threads, p.tokens * p.token_bytes () };
  grid.starts_early = true;
  Planner planner (cuda, call);
  planner.launch_grid (gemv, grid, p);
  return planner.finish ();
}
