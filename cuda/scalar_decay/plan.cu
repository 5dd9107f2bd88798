/* Which scalar-decay scans the tensor-core kernels take, and their layout.  */

#include "cuda/scalar_decay/plan.cuh"

namespace smx
{

Shape::Shape (const smx_call &call)
    : dtype (call.dtype),
      panels (int (smx_ceil_div (call.sizes.N, tile_size))),
      turned (
          call.sizes.R < 0
              ? 0
              : int (smx_max (smx_ceil_div (call.sizes.R, panel_pairs), 1)))
{
}

Plan::Plan (smx_cuda *cuda, smx_call *call)
    : Planner (cuda, call), shape (*call)
{
  const smx_sizes &sizes = call->sizes;
  scan.H = int (sizes.H);
  scan.P = int (sizes.P);
  scan.N = int (sizes.N);
  scan.heads_per_group = int (sizes.H / sizes.G);
  scan.slices = int (smx_ceil_div (sizes.P, tile_size));
  scan.time = cut_time (sizes.H * scan.slices);
  scan.weights = take<Weights> (chunk_heads ());
  scan.skips = take<Skip> (sizes.H * scan.slices);
}

}

bool
smx_scalar_decay_takes (const smx_cuda *cuda, const smx_call *call)
{
  using namespace smx;
  if (!suits_tiles (*call, call->sizes.N, call->sizes.P))
    return false;
  Shape shape (*call);
  return (call->grads ? gradients_shared_bytes (shape, 1)
                      : outputs_shared_bytes (shape))
         <= cuda->most_shared_bytes;
}
