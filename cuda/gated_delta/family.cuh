/* Gated DeltaNet's chunked delta rule, with one decay a head.  With gamma the
   running sum of log decays inside a chunk, D[t,u] = exp (gamma_t - gamma_u),
   and S the state before the chunk:

       M[t,u] = D[t,u] (k_t . k_u) beta_u       for u < t
       A[t,u] = D[t,u] (q_t . k_u) beta_u       for u <= t
       T = (I + M)^-1       P = A T             the UT transform

       R = V - exp (gamma) K S          W = T R
       Y = exp (gamma) Q S + P R
       S <- exp (gamma_last) S + K^T beta exp (gamma_last - gamma) W

   ut_transform.cu finds T and P for all chunks at once, and states.cu does the
   rest.  Q and K enter the products as the caller gave them, so they are exact
   and the heads of a group share them.  Their norms, the scale, beta and the
   decays are factors of the f32 results.

   Where a chunk's keys repeat, the rows of W cancel in the state, and their
   rounding errors would not.  Such a chunk is marked ill-conditioned, and each
   of its computed operands is then the sum of a high and a low part.  No bit
   of an output may depend on later tokens, so the outputs before the token
   that makes it so are still computed plainly.

   K is up to four panels, padded with zeros, and V is cut into slices of
   64.  */

#ifndef SMX_GATED_DELTA_FAMILY_CUH
#define SMX_GATED_DELTA_FAMILY_CUH

#include "cuda/common/overlap.cuh"
#include "cuda/common/transitions.cuh"
#include "cuda/tiles/packed.cuh"
#include "gpu/delta_rule/delta_rule.h"

namespace smx::gated_delta
{

constexpr int most_panels = 4;

/* Of ut_transform.cu, where a warp works out each one's gates.  */
constexpr int heads_per_task = 4;

/* T and P, transposed.  */
struct Transform
{
  PackedTriangle t, p;
};

/* What multiplies each token's products with the state.  All include the
   token's norm.  */
struct alignas (16) Factors
{
  float key[tile_size];   /* -exp gamma */
  float query[tile_size]; /* scale exp gamma */
  float write[tile_size]; /* beta exp (gamma_last - gamma) */
  float decay;            /* exp gamma_last */
  int ill_conditioned;
  int plain_outputs;
};

/* One chunk of one head.  */
struct Prepared
{
  Transform high;
  Factors factors;
};

/* kappa . dkappa is divided by beta, so beta counts as at least this.  */
SMX_INLINE float
nonzero (float beta)
{
  constexpr float least = 0x1p-60F;
  return choose (fabsf (beta) < least, least, beta);
}

/* What the gradients need apart.  Past the sequence's end gamma stays level,
   and beta is zero.  */
struct alignas (16) Gates
{
  float gamma[tile_size]; /* to base 2 */
  float beta[tile_size];
  float source[tile_size];                        /* nonzero (beta) / |k| */
  float q_factor[tile_size], k_factor[tile_size]; /* 1 / norm */
  uint32_t ill_conditioned;
};

/* What one direction of the recurrence leaves for the gradients, beside the
   high part of W or of the gradient of R.  */
struct Saved
{
  /* S, or the gradient of the state after the chunk, as [V][K];
     [chunks,H,slices,panels].  */
  Tile *states, *low_states;
  /* Of W or the gradient of R, as [token][V]; [chunks,H,slices].  */
  Tile *low_rows;
};

struct Scan
{
  Timeline time;
  int H, K, V, heads_per_group, panels, slices;
  Divisor groups;
  Divisor tasks_per_group; /* of ut_transform.cu, in a chunk */
  Rows q, k;
  View beta, log_decay;
  float scale, eps;
  bool normalised;

  /* [chunks,H].  Low parts exist only for ill-conditioned chunks.  */
  Prepared *prepared;
  Transform *low;
  Gates *gates; /* backward only */

  SMX_INLINE int64_t
  chunk_head (const Chunk &chunk, int head) const
  {
    return int64_t (chunk.index) * H + head;
  }

  __host__ __device__ int
  tasks_per_chunk () const
  {
    return groups * tasks_per_group;
  }
};

/* The recurrence of the state, or in reverse that of its gradient.  */
struct Direction
{
  View first, last; /* as [S,H,V,K], in the order of the pass */
  Rows from, to;    /* v, and y or W; or the gradients of y and v */
  Saved saved;
};

struct Recurrence
{
  bool runs[2]; /* forward, and in reverse */
  Direction directions[2];
  Transitions transitions; /* if a sequence has several segments */
};

struct Gradients
{
  Rows y, v, w; /* read; W is no gradient */
  Rows q, k;
  View beta, log_decay;
};

class Plan : public Planner
{
public:
  Scan scan = {};

  /* plan.cu */
  Plan (smx_cuda *cuda, smx_call *call, const smx_delta &given);
  void forward (const smx_delta &given);
  void backward (const smx_delta &given, const smx_delta_grads &grads);

private:
  int64_t
  chunk_heads () const
  {
    return int64_t (scan.time.chunks) * scan.H;
  }

  int64_t choose_segment_chunks () const;

  /* Whether a block of the recurrence may have two slices.  They need
     registers that only sm_90 lets a producer give up.  */
  bool
  can_pair () const
  {
    return cuda->capability == 90 && scan.panels <= 2;
  }

  /* ut_transform.cu */
  void prepare (const Overlap &overlap);
  /* plan.cu.  Returns that of the reverse direction, for each chunk and head.
   */
  Progress run_chunks (Recurrence &recurrence);
  /* states.cu.  A summary fills only the Transitions.  */
  void run_recurrence (const Recurrence &recurrence, bool summary,
                       const Overlap &overlap = {},
                       const Progress &saved = {});
  /* backward.cu */
  void find_gradients (const Recurrence &recurrence, const Gradients &out,
                       const Progress &saved);
};

}

#endif
