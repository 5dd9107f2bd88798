/* The order of the delta rule's tensor-core kernels.  */

#include "cuda/delta/delta.h"
#include "cuda/delta/family.cuh"

using namespace smx;
using namespace smx::delta;

bool
smx_delta_tiles_take (const smx_cuda *cuda, const smx_call *call)
{
  return suits_tiles (*call, call->sizes.K, call->sizes.V)
         && walk_shared_bytes (*call) <= cuda->most_shared_bytes;
}

static void
describe (Plan &plan, const smx_sizes &sizes, const smx_delta &given)
{
  Memory &memory = plan.memory;
  memory.time = plan.cut_time (0);
  memory.H = int (sizes.H);
  memory.K = int (sizes.K);
  memory.V = int (sizes.V);
  memory.heads_per_group = int (sizes.H / sizes.G);
  memory.slices = int (smx_ceil_div (sizes.V, tile_size));
  memory.q = plan.read_rows (given.q);
  memory.k = plan.read_rows (given.k);
  memory.q_factor = view_of (given.q_factor);
  memory.k_factor = view_of (given.k_factor);
  memory.kappa = plan.read_rows (given.kappa);
  memory.beta = view_of (given.beta);
  if (given.log_decay.strides[3] == 0)
    memory.head_decay = view_of (given.log_decay);
  else
    memory.log_decay = plan.read_rows (given.log_decay);
  memory.a_log = view_of (given.a_log);
  memory.dt_bias = view_of (given.dt_bias);
  memory.scale = float (given.scale);
  memory.v = plan.read_rows (given.v);
}

seqmix_status
smx_delta_tiles (smx_gpu *gpu, smx_call *call, const smx_delta *given,
                 const smx_delta_grads *grads)
{
  Plan plan (reinterpret_cast<smx_cuda *> (gpu), call);
  Memory &memory = plan.memory;
  describe (plan, call->sizes, *given);
  plan.prepare ();
  if (!grads)
    {
      memory.y = plan.write_rows (given->y);
      plan.walk (Pass::outputs, given->state_in, given->state_out);
      return plan.finish ();
    }
  memory.y = plan.read_rows (grads->y);
  memory.v_gradient = plan.write_rows (grads->v);
  memory.q_gradient = static_cast<float *> (smx_data (&grads->q));
  memory.k_gradient = static_cast<float *> (smx_data (&grads->k));
  memory.kappa_gradient = static_cast<float *> (smx_data (&grads->kappa));
  memory.log_decay_gradient
      = static_cast<float *> (smx_data (&grads->log_decay));
  plan.walk (Pass::states, given->state_in, {});
  plan.walk (Pass::reverse, grads->state_out, grads->state_in);
  plan.find_gradients ();
  return plan.finish ();
}
