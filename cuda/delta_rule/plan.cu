/* The order of the delta rule's tensor-core kernels.  */

#include "cuda/delta_rule/chunk.cuh"
#include "cuda/delta_rule/delta_rule.h"

using namespace smx;
using namespace smx::delta;

bool
smx_delta_tiles_take (const smx_cuda *cuda, const smx_call *call)
{
  const smx_sizes &sizes = call->sizes;
  return suits_tiles (*cuda, *call, sizes.V)
         && sizes.K <= 4 * int64_t (tile_size)
         && sizes.K * sizes.V >= least_state_size
         && wy_shared_bytes (*call) <= cuda->most_shared_bytes;
}

static void
describe (Plan &plan, const smx_sizes &sizes, const smx_delta &given)
{
  Scan &scan = plan.scan;
  scan.time = plan.cut_time (0);
  scan.H = Divisor::of (sizes.H);
  scan.K = int (sizes.K);
  scan.padded_k = int (smx_round_up (sizes.K, vector_size));
  scan.V = int (sizes.V);
  scan.heads_per_group = Divisor::of (sizes.H / sizes.G);
  scan.slices = int (smx_ceil_div (sizes.V, tile_size));
  scan.q = plan.read_rows (given.q);
  scan.k = plan.read_rows (given.k);
  scan.v = plan.read_rows (given.v);
  scan.kappa = plan.read_rows (given.kappa);
  scan.beta = view_of (given.beta);
  if (given.one_decay)
    scan.head_decay = view_of (given.log_decay);
  else
    scan.log_decay = plan.read_rows (given.log_decay);
  scan.a_log = view_of (given.a_log);
  scan.dt_bias = view_of (given.dt_bias);
  scan.scale = float (given.scale);
  scan.eps = float (given.eps);
  scan.decay_bound = float (given.decay_bound);
  scan.has_gain = given.has_gain;
  scan.normalised = given.normalised;
}

static void
go_forward (Plan &plan, const smx_delta &given)
{
  Operands operands = { view_of (given.state_in).transposed (),
                        view_of (given.state_out).transposed (), plan.scan.v,
                        plan.in_tiles (plan.write_rows (given.y)) };
  Overlap overlap = plan.overlap_wy (smx_present (&given.a_log));
  plan.find_wy (overlap);
  plan.find_outputs (operands, overlap);
}

static void
go_backward (Plan &plan, const smx_delta &given, const smx_delta_grads &grads)
{
  Gradients gradients = {};
  gradients.y = plan.read_rows (grads.y);
  Operands forward
      = { view_of (given.state_in).transposed (), {}, plan.scan.v, {} };
  Operands reverse = { view_of (grads.state_out).transposed (),
                       view_of (grads.state_in).transposed (), gradients.y,
                       plan.in_tiles (plan.write_rows (grads.v)) };
  gradients.q = plan.for_each_head (grads.q);
  gradients.k = plan.for_each_head (grads.k);
  gradients.kappa = plan.write_rows (grads.kappa);
  gradients.beta = view_of (grads.beta);
  if (given.one_decay)
    gradients.head_decay = view_of (grads.log_decay);
  else
    gradients.log_decay = plan.write_rows (grads.log_decay);
  Overlap overlap = plan.overlap_wy (smx_present (&given.a_log));
  plan.find_wy (overlap);
  plan.save_states (forward, overlap);
  plan.find_gradients (gradients, plan.save_state_gradients (
                                      reverse, plan.gradients_can_overlap ()));
  plan.replace_marked_gradients (gradients);
  plan.sum_groups (grads.q, gradients.q);
  plan.sum_groups (grads.k, gradients.k);
}

seqmix_status
smx_delta_tiles (smx_gpu *gpu, smx_call *call, const smx_delta *given,
                 const smx_delta_grads *grads)
{
  Plan plan (reinterpret_cast<smx_cuda *> (gpu), call);
  describe (plan, call->sizes, *given);
  if (grads)
    go_backward (plan, *given, *grads);
  else
    go_forward (plan, *given);
  return plan.finish ();
}
