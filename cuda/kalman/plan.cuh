/* KDN's Kalman gain in bf16, round the delta rule's tensor-core kernels.  The
   formulas and the stages are those of cl/kalman.  But here a lane has four
   channels, and a token's sums go by shuffles, so that memory is the limit.

   kappa is stored in two factors: prior k, rounded to bf16, and beta, which is
   1 / (r + k . that).  So k . kappa keeps its distance from 1, however small,
   and the gradients are those of a filter with a slightly different prior.  */

#ifndef SMX_KALMAN_PLAN_CUH
#define SMX_KALMAN_PLAN_CUH

#include "cuda/common/planner.cuh"
#include "gpu/delta_rule/delta_rule.h"
#include "gpu/kalman/kalman.h"

namespace smx::kalman
{

constexpr int lane_channels = 4, most_channels = 32 * lane_channels;
/* The tokens that a lane loads at once.  */
constexpr int batch_size = 4;
constexpr int threads = 128;

struct Scan
{
  Timeline time;
  Divisor H;
  int K, padded_k; /* the latter in whole lanes */
  Rows k, retention, omega;
  View r, a_log, dt_bias, log_info_scale;
  float omega_min, r_min, info_scale;

  float *k_factors; /* [chunks,H,64]: what normalises k */
  /* [chunks,H,padded_k].  A map is (x v + y) / (z v + w) of a variance v.  */
  float4 *maps;
  float *edges; /* the variance at each chunk's start */
};

struct Backward
{
  Rows kappa, delta_k,
      delta_log_decay; /* from the delta rule; the first in f32 */
  Rows k, retention, omega;
  View r;
  float *edges;         /* the variance's gradient at each chunk's end */
  float *variances;     /* [chunks,H,batches,padded_k], before each batch */
  float2 *denominators; /* [chunks,H,64]: beta, and the gradient of 1 / beta */
  View a_log, dt_bias, log_info_scale; /* each chunk's terms */
};

/* A sequence's variance, or its gradient, on its way through the maps.  */
struct Ends
{
  View first, last;
  View variance_in, precision;
  View precision_terms; /* backward: [S,K,H] */
  bool zero_is_new, reverse;
};

class Plan : public Planner
{
public:
  /* plan.cu */
  Plan (smx_cuda *cuda, smx_call *call, const smx_gpu_gain &gain);
  /* Gives DELTA its kappa and beta.  */
  seqmix_status forward (smx_delta &delta);
  seqmix_status backward (const smx_delta_grads &given,
                          const smx_gain_tensors &grads);

private:
  const smx_gpu_gain &gain;
  Scan scan = {};

  Ends ends_of (const seqmix_tensor &first, const seqmix_tensor &last) const;

  /* forward.cu */
  void find_maps ();
  void scan_maps (const Ends &ends, float *edges);
  void find_gains (const Rows &gains, const View &beta);
  /* backward.cu */
  void find_gradient_maps (const Backward &backward);
  void find_gradients (const Backward &backward);

  int64_t
  chunk_heads () const
  {
    return int64_t (scan.time.chunks) * scan.H;
  }

  /* Launches the kernel that CHOOSE gives for the lanes of a head, and for
     whether retention and omega are f32.  */
  template <typename Choose, typename... Arguments>
  void
  walk_chunks (Choose choose, const Arguments &...arguments)
  {
    auto start = [&] (auto lanes) {
      launch (gain.args.omega.dtype == SEQMIX_F32
                  ? choose (lanes, std::true_type ())
                  : choose (lanes, std::false_type ()),
              smx_ceil_div (chunk_heads () * lanes (), threads), threads,
              int64_t (sizeof (float4)) * tile_size * threads / lanes (), scan,
              arguments...);
    };
    scan.K > most_channels / 2 ? start (Constant<32> ())
                               : start (Constant<16> ());
  }
};

}

#endif
