/* The chunkwise delta rule with a decay for each channel (KDA, KDN), on tensor
   cores.  With gamma the running sum of log decays inside a chunk, and S the
   state before it:

       M[t,u] = k_t . (kappa_u exp (gamma_t - gamma_u))     for u < t
       Q[t,u] = the same with q_t                           for u <= t
       T = (I + M)^-1     P = Q T     Z = T^T (kappa exp (gamma_last - gamma))

       R = V - (k exp gamma) S
       Y = (q exp gamma) S + P R        S <- exp (gamma_last) S + Z^T R

   T is the UT transform, and exp (gamma_last) - Z^T (k exp gamma) is the WY
   representation of the chunk's transition.  wy.cu finds the first three lines
   for all chunks at once, and states.cu runs the last two along the sequence.
   The papers apply T to R, giving the pseudo-values U = T R.  Here it goes
   into P and Z, at twice the type's precision: for correlated keys, the terms
   of T R cancel, and their rounding errors would not.

   No exponential of a difference is taken.  A chunk is a binary tree over its
   tokens.  A node has its total decay, its k and q decayed from its start, and
   its kappa decayed to its end.  Where two nodes join, the later one's k and q
   times the earlier one's kappa are the entries of M and Q between them; then
   each is multiplied by the other's total.  The root has k exp gamma and the
   rest.  All factors are products of decays, so nothing cancels or overflows.

   A chunk that 16-bit operands cannot serve goes token by token in f32 instead
   (conditioning.cuh, recurrent.cuh).

   k is negated on the way in, which spares every later sign.  K is cut into
   panels and V into slices, both of 64 and padded with zeros.  */

#ifndef SMX_DELTA_CHUNK_CUH
#define SMX_DELTA_CHUNK_CUH

#include "cuda/common/overlap.cuh"
#include "cuda/tiles/product.cuh"
#include "gpu/delta_rule/delta_rule.h"

namespace smx::delta
{

/* How a chunk is computed.  */
struct alignas (128) Form
{
  int recurrent;         /* whether token by token */
  int chunkwise_outputs; /* so many outputs are chunkwise even then */
  int padding[30];       /* keeps the next tiles on cache lines */
};

/* What advances a state over one chunk of one head, as [token][channel].  */
template <int panels> struct Transition
{
  Tile k[panels]; /* -k exp gamma */
  Tile z[panels];
  float decay[panels * tile_size]; /* exp gamma_last */
  Form form;
};

/* What gives its outputs.  */
template <int panels> struct Readout
{
  Tile q[panels]; /* q exp gamma */
  Tile p;         /* transposed */
};

template <int panels> struct WyChunk
{
  Readout<panels> readout;
  Transition<panels> transition;
};

/* Kept for backward only.  T is in two parts because, for correlated keys, its
   rounding errors would repeat along its diagonals and add up.  */
struct UtTransform
{
  Tile t[2]; /* transposed; the high part and the low */
  float q_factor[tile_size], k_factor[tile_size]; /* of the norms */
};

/* Backward permutes the tokens of a tile, so that a thread's 8 columns of
   either half of an accumulator are consecutive tokens.  */
SMX_INLINE int
permuted_row (int token)
{
  return (token & 33) + 4 * (token & 6) + (token >> 2 & 6);
}

/* A fragment as 8 x 8 matrices, which need no shared memory on their way out,
   and come back transposed.  */
struct alignas (16) SpilledFragment
{
  /* By warp, step, h, half of the step's columns, and lane.  */
  uint32_t pairs[4][4][2][2][32];

  SMX_INLINE void
  write (const Fragment &fragment)
  {
    each_pair ([&] (int j, int h) {
      pairs[own_warp ()][j / 2][h][j % 2][lane ()] = fragment.v[j][h];
    });
  }

  SMX_INLINE uint16_t
  element (int row, int column) const
  {
    return reinterpret_cast<const uint16_t *> (
        pairs[row / 16][column / 16][row / 8 % 2]
             [column / 8 % 2])[row % 8 * 8 + column % 8];
  }

  /* These two are for shared memory.  */

  SMX_INLINE uint4
  transposed_operand (int step) const
  {
    return load_matrices<true> (
        reinterpret_cast<const uint4 *> (pairs[step][own_warp ()]) + lane ());
  }

  SMX_INLINE Fragment
  transposed () const
  {
    Fragment result;
    SMX_UNROLL
    for (int step = 0; step < 4; step++)
      result.set_operand (step, transposed_operand (step));
    return result;
  }
};

/* What backward's two passes along the sequence leave for one slice of V.  The
   first index is 0 for the forward pass, and 1 for the reverse.  */
template <int panels> struct Saved
{
  Tile rows[2]; /* U and dR, as [V][permuted token] */
  /* S, and the gradient of the state after; as [V][K].  */
  SpilledFragment states[2][panels];
};

/* As struct smx_delta.  */
struct Scan
{
  Timeline time;
  Divisor H, heads_per_group;
  int K, V, slices;
  int padded_k; /* K, in whole vectors */
  Rows q, k, v, kappa, log_decay;
  View head_decay; /* in place of log_decay, where a head has only one */
  View beta, a_log, dt_bias;
  float scale, eps, decay_bound;
  bool normalised, has_gain;

  void *wy;        /* [chunks,H] */
  UtTransform *ut; /* backward: [chunks,H] */
  void *saved;     /* backward: [chunks,H,slices] */
  /* Backward: [chunks,H,slices,2], the form of each state in `saved'.  */
  bool *saved_wide;
  /* Backward: [chunks,H], the marks for recurrent_backward.cu.  */
  bool *recurrent_gradients;

  __host__ __device__ bool
  is_wide (const Rows &channels) const
  {
    return channels.width > padded_k;
  }
};

/* As struct smx_delta_grads, but those of q and k are for each head.  */
struct Gradients
{
  Rows y, q, k, kappa, log_decay;
  View beta, head_decay;
};

enum class Pass
{
  outputs, /* y */
  states,  /* the first halves of Saved */
  reverse  /* the second halves, and the gradient of v */
};

/* One direction of the recurrence.  */
struct Operands
{
  View first, last; /* as [S,H,V,K] */
  Rows from, to;
};

/* How the reverse direction posts each chunk of each head, if it does.  One
   more count follows those, which is cleared with them.  */
struct Reverse
{
  Progress progress;
  Waves waves; /* in which each head counts as a sequence */
};

class Plan : public Planner
{
public:
  using Planner::Planner;
  Scan scan = {};

  Overlap overlap_wy (bool activates_decay);
  void find_wy (const Overlap &overlap);
  void find_outputs (const Operands &operands, const Overlap &overlap);
  /* These fill Saved.  */
  void save_states (const Operands &operands, const Overlap &overlap);
  Reverse save_state_gradients (const Operands &operands, bool posting);
  /* Whether find_gradients may run beside the reverse direction.  */
  bool gradients_can_overlap () const;
  void find_gradients (const Gradients &gradients, const Reverse &reverse);
  void replace_marked_gradients (const Gradients &gradients);

  /* Where the heads write the gradient of q or k; and what then completes
     it.  */
  Rows for_each_head (const seqmix_tensor &gradient);
  void sum_groups (const seqmix_tensor &gradient, const Rows &heads);

  int64_t
  chunk_heads () const
  {
    return int64_t (scan.time.chunks) * scan.H;
  }

private:
  int64_t wy_bytes = 0;

  /* How many blocks may stage that many BYTES each in scan.wy.  */
  int
  staging_blocks (size_t bytes) const
  {
    return int (smx_min (wy_bytes / int64_t (bytes),
                         2 * int64_t (cuda->multiprocessors)));
  }

  int64_t
  sequence_heads () const
  {
    return int64_t (scan.time.sequences) * scan.H;
  }

  int64_t heads_in_reverse (int warpgroups) const;
  int block_slices (const Overlap &overlap) const;
  template <Pass pass>
  void launch_pass (const Operands &operands, int warpgroups, int64_t together,
                    const Progress &progress);
};

/* Calls USE (type, panels), with the number as a Constant.  */
template <typename Use>
auto
with_shape (const smx_call &call, Use use)
{
  return with_type (call.dtype, [&] (auto type) {
    if (call.sizes.K > 2 * int64_t (tile_size))
      return use (type, Constant<4> ());
    return call.sizes.K > tile_size ? use (type, Constant<2> ())
                                    : use (type, Constant<1> ());
  });
}

/* What a block gets on the smallest GPUs with tensor cores.  Two panels fit.
 */
constexpr int least_shared_bytes = 99 << 10;

/* Backward takes room for at least this many, for own_staging.  */
constexpr int least_wy_chunks = 3;

/* What wy.cu needs.  The other kernels make do with as much.  */
int64_t wy_shared_bytes (const smx_call &call);

}

#endif
