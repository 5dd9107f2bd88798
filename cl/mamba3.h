/* The parameters of mamba3.cl and mamba3_step.cl.  */

#ifndef SMX_CL_MAMBA3_H
#define SMX_CL_MAMBA3_H

#include "scan.h"
#include "step.h"

/* The last axis of `steps', [B,T,H,2].  */
enum smx_mamba3_step_field
{
  SMX_DELTA,
  SMX_EARLIER_WEIGHT, /* m = (1 - lambda) Delta */
  SMX_STEP_FIELDS
};

#define SMX_PAIR_LANES 8

struct smx_mamba3_activation
{
  int64_t heavy_tail;
  smx_real_bits floor;
};

/* What sets the weights, or its gradients.  */
struct smx_mamba3_rates
{
  struct smx_view dt, a, trap;
};

struct smx_mamba3_weight_params
{
  struct smx_scan_shape shape;
  struct smx_mamba3_activation activation;
  struct smx_mamba3_rates rates;
  struct smx_view dt_bias, steps;
  int64_t longest; /* the most tokens in a chunk */

  /* Only backward.  */
  struct smx_mamba3_rates rate_grads;
  struct smx_view angle, weight_grads, phase_grads;
  struct smx_view final_phase_grads, first_weight_grads; /* [S,H,R]?, [S,H]? */
};

struct smx_mamba3_phase_params
{
  struct smx_scan_shape shape;
  struct smx_view angle, steps, phase_in;
  struct smx_view gains, starts; /* [chunks,H,R] */
};

/* The states of the API at one end of the sequences, or their gradients.  */
struct smx_mamba3_states
{
  struct smx_view state, phase, last_k, last_x;
};

struct smx_mamba3_enter_params
{
  struct smx_scan_shape shape;
  struct smx_mamba3_states in;
  struct smx_view steps, first; /* backward, the second is its gradient */

  /* Only backward.  */
  struct smx_mamba3_states in_grads, out_grads;
  struct smx_view first_weight_grads;
};

struct smx_mamba3_leave_params
{
  struct smx_scan_shape shape;
  struct smx_scan_keys k;
  struct smx_mamba3_states in, out; /* backward, their gradients */
  struct smx_view x;

  /* Only backward.  */
  struct smx_view final, phase_grads, final_phase_grads;
};

/* A view without the time axis, or a type: a step has too many tensors for
   whole views.  Its buffer is null if it is absent.  */
struct smx_slim_view
{
  int64_t offset;
  int64_t stride[3];
};

/* The most work-items in a step's group.  */
#define SMX_MAMBA3_STEP_THREADS(dtype) ((dtype) == SMX_F64 ? 64 : 256)

struct smx_mamba3_step_params
{
  struct smx_step_shape shape;
  struct smx_mamba3_activation activation;
  struct smx_slim_view b, c, x, z, y, dt, a, trap, angle;
  struct smx_slim_view dt_bias, b_bias, c_bias, d;
  struct smx_slim_view phase_in, last_k_in, last_x_in;
  struct smx_slim_view phase_out, last_k_out, last_x_out;
  int64_t dt_type, a_type, trap_type, angle_type;
  int64_t R;
};

#endif
