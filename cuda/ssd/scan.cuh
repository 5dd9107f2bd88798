/* The chunked SSD scan (state space duality) on tensor cores, which serves
   both Mambas.  q and k are the Mamba-2 paper's C and B.  With gamma the
   running sum of log decays inside a chunk, and S the state before it:

       y_t = exp (gamma_t) S q_t + (q_t . k_t) e_t x_t + d x_t
             + sum over u < t of exp (gamma_t - gamma_u) (q_t . k_u) w_u x_u
       S  <- exp (gamma_last) S
             + sum over u of exp (gamma_last - gamma_u) w_u x_u k_u^T

   An operator brings a kernel that prepares gamma, w and e, and one that maps
   their gradients to those of its inputs.

   P is cut into slices of 64, which share only sums, and N into panels of 64;
   zeros pad both.  All but the skip is linear in the panels, so a kernel takes
   one or two of them, a `part', and the parts' results are added.

   Where a part's first panels are `rotated' (Mamba-3), q and k get a bias and
   are rotated by the phase gained inside the chunk, and S is rotated back by
   the chunk's whole phase at its end.

   In f16, computed operands are scaled into its range (tiles/range.cuh).  A
   tile's `unit' is the power of two that its stored values count in.  */

#ifndef SMX_SSD_SCAN_CUH
#define SMX_SSD_SCAN_CUH

#include "cuda/common/activations.cuh"
#include "cuda/common/copies.cuh"
#include "cuda/tiles/block.cuh"
#include "cuda/tiles/range.cuh"

namespace smx
{

constexpr int most_panels = 4; /* of N */
constexpr int panel_pairs = tile_size / 2;
constexpr int most_pairs = most_panels * panel_pairs;

/* A bias and a rotation can carry an f16 past 65504, so Mamba-3's q and k
   count in this unit.  y stays the same since w and e are multiplied by its
   square, which multiplies S by it.  */
template <typename T> constexpr float key_unit = needs_scaling<T> ? 2 : 1;

/* What multiplies a chunk's x on its way into the state, w exp (gamma_last -
   gamma), or its dy into the state's gradient, exp gamma.  A pair of tokens
   has two f32 for f16, and a SplitPair for bf16.  */
struct alignas (16) StateWeights
{
  uint2 pairs[tile_size / 2];
  float decay; /* exp gamma_last */

  /* Two blocks' pairs lie together.  */
  SMX_INLINE static int
  index (int j, int lane_in_row)
  {
    return j / 2 * 8 + 2 * lane_in_row + j % 2;
  }

  /* By a warp, in which a lane has two adjacent tokens.  */
  template <typename T>
  SMX_INLINE void
  write (float first, float second, float chunk_decay)
  {
    auto [high, low] = split_pair (first, second);
    pairs[index (lane () / 4, lane () % 4)]
        = needs_scaling<T>
              ? uint2{ __float_as_uint (first), __float_as_uint (second) }
              : uint2{ high, low };
    if (lane () == 0)
      decay = chunk_decay;
  }

  /* For a thread's columns in block J.  */
  SMX_INLINE uint2
  read (int j) const
  {
    uint4 both
        = reinterpret_cast<const uint4 &> (pairs[index (j & ~1, lane () % 4)]);
    return j % 2 ? uint2{ both.z, both.w } : uint2{ both.x, both.y };
  }

  /* VALUES are bf16, with a column for each token.  */
  SMX_INLINE Fragment
  times (Fragment values) const
  {
    each_pair ([&] (int j, int h) {
      uint2 w = read (j);
      values.v[j][h] = SplitPair{ w.x, w.y }.times (values.v[j][h]);
    });
    return values;
  }
};

/* One chunk of one head.  Past the sequence's end gamma stays level, and w and
   e are zero.  */
struct alignas (16) TokenWeights
{
  float gamma[tile_size]; /* to base 2 */
  float w[tile_size], e[tile_size];

  /* Of a token's term from the state before the chunk, or if it is a SOURCE
     of that in the state after.  */
  SMX_INLINE float
  state_scale (bool source, int token) const
  {
    return source ? fast_exp2 (gamma[tile_size - 1] - gamma[token]) * w[token]
                  : fast_exp2 (gamma[token]);
  }
};

struct Weights : TokenWeights
{
  StateWeights to_state;
};

/* d, for one slice of one head.  */
struct alignas (16) Skip
{
  float d[tile_size];
};

/* Those of q, and then those of k, for each of many heads or items.  */
struct Biases
{
  float *data;
  int width; /* of each: N in whole panels */

  SMX_INLINE float *
  of (int64_t index, int side) const
  {
    return data + (2 * index + side) * width;
  }
};

/* Whether Scan::biases has SplitPairs in the panels that are not rotated.  */
template <typename T> constexpr bool splits_biases = !needs_scaling<T>;

/* Where Scan::biases keeps element N.  The first halves of a panel's vectors
   come before the second halves, which spares conflicts between banks.  */
SMX_INLINE int
bias_index (int n)
{
  return (n & ~60) + (n & 56) / 2 + 8 * (n & 4);
}

/* One panel of one chunk of one head: the phase since the chunk's start, in
   65536ths of a revolution.  */
struct alignas (16) Phases
{
  uint16_t at[tile_size][panel_pairs];
};

/* The cosine and sine of the last of those, without the rounding.  */
struct alignas (16) ChunkRotation
{
  float2 pair[panel_pairs];
};

/* The whole scan, or one part of it, where N and all that is indexed by N
   start at the part's first column.  */
struct Scan
{
  Timeline time;
  Divisor H;
  int P, N, heads_per_group, slices;
  int part, parts;
  int phase_panels;   /* up to the last that any part rotates */
  int rotated_panels; /* a bit for each */
  int64_t items;      /* chunks times H times slices */
  Rows q, k, x, z;
  Rows y;                   /* backward: its gradient */
  Weights *weights;         /* [chunks,H] */
  StateWeights *from_state; /* likewise, backward only */
  Skip *skips; /* [2,H,slices]: d, and zeros for the later parts */
  /* Otherwise d is one number, and joins the diagonal of L * q k^T.  */
  bool skips_by_column;
  Biases biases;            /* [H], in the key_unit */
  Phases *phases;           /* [chunks,H,phase_panels] */
  ChunkRotation *rotations; /* likewise */

  SMX_INLINE int64_t
  chunk_head (int chunk, int head) const
  {
    return int64_t (chunk) * H + head;
  }

  SMX_INLINE const StateWeights *
  state_weights (bool reverse, int64_t index) const
  {
    return reverse ? from_state + index : &weights[index].to_state;
  }
};

/* What backward leaves for one slice of one chunk of one head.  */
struct ChunkSums
{
  /* dy_t . y_t, without the terms of x_t.  */
  float dy_dot_y[tile_size];
  /* The gradient of w_u through the chunk's later outputs.  */
  float dw_chunk[tile_size];
  /* x_u^T dS k_u: that through the next state, before the decay.  */
  float dw_state[tile_size];
  float de[tile_size];
  float s_dot_ds[4]; /* partial sums, before the decay */
  float dy_dot_x[4]; /* partial sums over the tokens */
};

/* For one rotated panel of those: the gradient of each token's phase step, as
   bf16 in [token / 8][pair][token % 8].  */
struct PhaseGradients
{
  uint4 at[tile_size / 8][panel_pairs];
};

/* Where backward writes.  */
struct Gradients
{
  Rows q, k, x, z;
  ChunkSums *sums;        /* [parts,chunks,H,slices] */
  Skip *skips;            /* [chunks,H,slices], if d is [H,P] */
  Biases biases;          /* [chunks,H,slices] */
  PhaseGradients *phases; /* [chunks,H,slices,phase_panels] */
};

/* A vector as four pairs.  */
struct alignas (16) Pairs
{
  uint32_t at[4];
};

SMX_INLINE Pairs &
pairs_of (Tile &tile, int row, int column)
{
  return reinterpret_cast<Pairs &> (tile.vector (row, column));
}

/* (x, y) rotated by the angle whose cosine and sine are BY, or by its
   opposite.  */
SMX_INLINE float2
rotate (float x, float y, float2 by, bool back = false)
{
  float sine = back ? -by.y : by.y;
  return { x * by.x - y * sine, x * sine + y * by.x };
}

/* The gradient of a pair's angle, from the pair and its gradient.  */
SMX_INLINE float
cross (float2 pair, float gradient_x, float gradient_y)
{
  return pair.x * gradient_y - pair.y * gradient_x;
}

}

#endif
