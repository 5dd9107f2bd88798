/* Which calls of mimo_scan take tensor cores, and how those are laid out.  */

#include "cuda/mimo/mimo.h"
#include "cuda/mimo/plan.cuh"
#include "gpu/common/planning.h"

namespace smx::mimo
{
namespace
{

Matrix
matrix_of (const Rows &rows)
{
  return { rows.data, rows.batch_stride, rows.token_stride, rows.head_stride,
           rows.width };
}

bool
has_states (const seqmix_mimo_scan_args &of, bool leaving)
{
  return leaving ? smx_present (&of.state_out) || smx_present (&of.phase_out)
                       || smx_present (&of.last_k_out)
                       || smx_present (&of.last_x_out)
                 : smx_present (&of.state_in) || smx_present (&of.phase_in)
                       || smx_present (&of.last_k_in)
                       || smx_present (&of.last_x_in);
}

}

seqmix_tensor
of_rank (const seqmix_tensor &keys, int m)
{
  if (!smx_present (&keys))
    return keys;
  seqmix_tensor part = smx_slice (keys, 2, m, 1);
  part.rank = 4;
  for (int axis = 2; axis < part.rank; axis++)
    {
      part.shape[axis] = keys.shape[axis + 1];
      part.strides[axis] = keys.strides[axis + 1];
    }
  return part;
}

Plan::Plan (smx_cuda *cuda, smx_call *call)
    : Planner (cuda, call),
      args (*static_cast<const seqmix_mimo_scan_args *> (call->args))
{
  const smx_sizes &sizes = call->sizes;
  scan.time = cut_time (0);
  scan.H = int (sizes.H);
  scan.P = int (sizes.P);
  scan.N = int (sizes.N);
  scan.R = int (sizes.R);
  scan.M = int (sizes.M);
  scan.heads_per_group = Divisor::of (sizes.H / sizes.G);
  scan.x = matrix_of (read_rows (args.x));
  scan.z = matrix_of (read_rows (args.z));
  for (int m = 0; m < scan.M; m++)
    {
      scan.b[m] = matrix_of (read_rows (of_rank (args.b, m)));
      scan.c[m] = matrix_of (read_rows (of_rank (args.c, m)));
    }
  scan.dt = view_of (args.dt);
  scan.dt_bias = view_of (args.dt_bias);
  scan.a = view_of (args.a);
  scan.trap = view_of (args.trap);
  scan.angle = angle_view (args.angle);
  scan.b_bias = view_of (args.b_bias);
  scan.c_bias = view_of (args.c_bias);
  scan.mimo_x = view_of (args.mimo_x);
  scan.mimo_z = view_of (args.mimo_z);
  scan.mimo_o = view_of (args.mimo_o);
  scan.norm_weight = view_of (args.norm_weight);
  scan.d = view_of (args.d);
  if (args.d.rank == 1)
    scan.d.strides[1] = 0;
  scan.a_floor = float (args.a_floor);
  scan.eps = float (args.eps);
  scan.heavy_tail = args.a_activation == SEQMIX_ACTIVATION_HEAVY_TAIL;
  scan.activated = args.activated;
}

seqmix_status
Plan::forward ()
{
  prepare (view_of (args.phase_in), view_of (args.phase_out));
  find_outputs (matrix_of (write_rows (args.y)),
                { view_of (args.state_in), view_of (args.last_k_in),
                  view_of (args.last_x_in) },
                { view_of (args.state_out), view_of (args.last_k_out),
                  view_of (args.last_x_out) });
  return finish ();
}

/* For a GRADIENT [H,M,columns], [H,P] or [H].  The axes that it lacks come
   first in memory, where they are summed.  */
View
Plan::take_terms (const seqmix_tensor &gradient)
{
  if (!smx_present (&gradient))
    return {};
  int64_t size = smx_elements (&gradient), H = scan.H, M = scan.M, P = scan.P;
  int64_t columns = gradient.rank == 3 ? gradient.shape[2] : P;
  int64_t shape[] = { call->sizes.S, H * M * columns };
  Sum &sum = sums[sum_count++];
  sum = { &gradient, smx_take (&call->scratch, SEQMIX_F32, 2, shape),
          smx_product (shape[0], shape[1] / size), size };
  void *data = smx_data (&sum.terms);
  if (gradient.rank == 3)
    return { data, { shape[1], M * columns, columns, 1 }, false };
  if (gradient.rank == 2)
    return { data, { shape[1], P, H * P, 1 }, false };
  return { data, { shape[1], 1, P * H, H }, false };
}

/* For a GRADIENT [H].  */
View
Plan::take_run_terms (const seqmix_tensor &gradient)
{
  if (!smx_present (&gradient))
    return {};
  int64_t shape[] = { int64_t (scan.time.chunks) * chunk_runs, scan.H };
  Sum &sum = sums[sum_count++];
  sum = { &gradient, smx_take (&call->scratch, SEQMIX_F32, 2, shape), shape[0],
          scan.H };
  return view_of (sum.terms);
}

/* As many as first_run can number.  */
int64_t
Plan::run_heads () const
{
  const smx_sizes &sizes = call->sizes;
  return smx_product (sizes.B * sizes.T / run_size + sizes.S, sizes.H);
}

seqmix_status
Plan::backward ()
{
  const auto &grads
      = *static_cast<const seqmix_mimo_scan_args *> (call->grads);
  prepare ({}, {});
  Backward backward = { take<Saved> (run_heads ()),
                        take<RunGradients> (run_heads ()),
                        take<KeyTerms> (run_heads ()),
                        take_progress (*this, scan.time.chunks * call->sizes.G,
                                       scan.heads_per_group),
                        matrix_of (read_rows (grads.y)),
                        matrix_of (write_rows (grads.x)),
                        matrix_of (write_rows (grads.z)),
                        view_of (grads.dt),
                        view_of (grads.a),
                        view_of (grads.trap),
                        angle_view (grads.angle),
                        take_run_terms (grads.dt_bias),
                        take_terms (grads.b_bias),
                        take_terms (grads.c_bias),
                        take_terms (grads.mimo_x),
                        take_terms (grads.mimo_z),
                        take_terms (grads.mimo_o),
                        take_terms (grads.d) };
  find_output_gradients (backward);
  find_gradients (backward);
  sum_key_terms (backward, grads.b, grads.c);
  find_token_gradients (backward);
  SMX_TRY (finish ());
  for (const Sum *sum = sums; sum < sums + sum_count; sum++)
    SMX_TRY (smx_gpu_sum (&cuda->gpu, call, sum->gradient, &sum->terms,
                          sum->count, sum->stride));
  return SEQMIX_OK;
}

}

using namespace smx;

bool
smx_mimo_tiles_take (const smx_cuda *cuda, const smx_call *call)
{
  const auto *args = static_cast<const seqmix_mimo_scan_args *> (call->args);
  const auto *grads = static_cast<const seqmix_mimo_scan_args *> (call->grads);
  const smx_sizes &sizes = call->sizes;
  /* Where a head forgets all, the norm cancels the gradients of dt and trap to
     less than the rounding of bf16.  */
  if (grads && smx_present (&args->norm_weight))
    return false;
  if (grads
      && (mimo::has_states (*args, false) || mimo::has_states (*grads, false)
          || mimo::has_states (*grads, true)))
    return false;
  return call->dtype == SEQMIX_BF16 && suits_tiles (*cuda, *call, sizes.P)
         && cuda->most_shared_bytes >= mimo::shared_room
         && sizes.M <= mimo::ranks && sizes.R <= mimo::most_pairs
         && sizes.P <= tile_size && sizes.N <= 2 * int64_t (tile_size)
         && sizes.N % (2 * int64_t (vector_size)) == 0
         && sizes.P * sizes.N >= least_state_size;
}

seqmix_status
smx_mimo_tiles (smx_cuda *cuda, smx_call *call)
{
  mimo::Plan plan (cuda, call);
  return call->grads ? plan.backward () : plan.forward ();
}
