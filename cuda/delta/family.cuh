/* The delta rule on tensor cores.  With gamma the running sum of log decays
   inside a chunk, for each channel, and S the state before it:

       M[t,u] = k_t . (kappa_u exp (gamma_t - gamma_u))     for u < t
       Q[t,u] = the same with q_t                           for u <= t
       T = (I + M)^-1     P = Q T     Z = T^T (kappa exp (gamma_last - gamma))

       R = V - (k exp gamma) S
       Y = (q exp gamma) S + P R        S <- exp (gamma_last) S + Z^T R

   The first three lines are prepared for all chunks at once, and the last two
   walk the sequence.  P and Z are solved for in f32 and rounded afterwards:
   for correlated keys, the rows of T R cancel, and their rounding errors would
   not.

   K is one or two panels, padded with zeros, and V is cut into slices of 64.
   What has a channel of K lies as [channel][token], and the state as [V][K].
 */

#ifndef SMX_DELTA_FAMILY_CUH
#define SMX_DELTA_FAMILY_CUH

#include "cuda/scan/planner.cuh"
#include "cuda/tiles/product.cuh"

namespace smx::delta
{

/* One chunk of one head.  */
template <int panels> struct alignas (1024) Prepared
{
  Tile k[panels]; /* -k exp gamma */
  Tile q[panels]; /* q exp gamma */
  Tile z[panels];
  Tile p;
  float decay[panels * tile_size]; /* exp gamma_last */
};

/* What the two walks of backward leave for one slice of that.  The first index
   is 0 for the forward walk, and 1 for the reverse.  */
template <int panels> struct Saved
{
  Tile rows[2];           /* T R, and the gradient of R; as [V][token] */
  Tile states[2][panels]; /* S, and the gradient of the state after */
};

/* As struct smx_delta and struct smx_delta_grads.  */
struct Memory
{
  Timeline time;
  int H, K, V, heads_per_group, slices;
  Rows q, k, kappa, log_decay;
  View head_decay; /* in place of log_decay, where a head has only one */
  View q_factor, k_factor, beta, a_log, dt_bias;
  float scale;
  Rows v, y; /* backward, y is the gradient */
  Rows v_gradient;
  float *q_gradient, *k_gradient, *kappa_gradient, *log_decay_gradient;

  void *prepared; /* [chunks,H] */
  Tile *inverses; /* backward: T; [chunks,H] */
  void *saved;    /* backward: [chunks,H,slices] */
};

enum class Pass
{
  outputs, /* y */
  states,  /* the first halves of Saved */
  reverse  /* the second halves, and the gradient of v */
};

class Plan : public Planner
{
public:
  using Planner::Planner;
  Memory memory = {};

  void prepare ();
  /* FIRST and LAST are [S,H,K,V], in the order of the walk.  */
  void walk (Pass pass, const seqmix_tensor &first, const seqmix_tensor &last);
  void find_gradients ();

  int64_t
  chunk_heads () const
  {
    return int64_t (memory.time.chunks) * memory.H;
  }
};

/* Calls USE (type, panels), with the number as a Constant.  */
template <typename Use>
auto
with_shape (const smx_call &call, Use use)
{
  return with_type (call.dtype, [&] (auto type) {
    return call.sizes.K > tile_size ? use (type, Constant<2> ())
                                    : use (type, Constant<1> ());
  });
}

/* The walks need the most.  */
int64_t walk_shared_bytes (const smx_call &call);

}

#endif
