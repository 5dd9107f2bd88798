/* The parameters of the SSD kernels, and of what Mamba-2 and Mamba-3 add to
   them.  */

#ifndef SMX_CL_SSD_PARAMS_H
#define SMX_CL_SSD_PARAMS_H

#include "cl/common/chunks.h"
#include "cl/common/tiling.h"

/* What one work-item owns: elements of a state in ssd_state_passing, and
   tokens in ssd_gate_grads.  */
#define SMX_SSD_PASS_RUN 4
#define SMX_SSD_GATE_RUN 32

/* The last axis of `weights', [B,T,H,5].  An operator's prologue writes the
   first three, and those have gradients.  Gamma, the cumulative sum of the
   chunk's log decays, is kept as a sum and its rounding error, so that small
   terms survive a huge one.  */
enum smx_ssd_weight
{
  SMX_LOG_DECAY,
  SMX_PAST_WEIGHT, /* w */
  SMX_OWN_WEIGHT,  /* e */
  SMX_GAMMA_HIGH,
  SMX_GAMMA_LOW,
  SMX_SSD_WEIGHTS,
  SMX_SSD_WEIGHT_GRADS = SMX_GAMMA_HIGH
};

struct smx_ssd_shape
{
  struct smx_chunks chunks;
  struct smx_view weights;
  struct smx_view phases; /* [B,T,H,R]?, in turns; rows are contiguous */
  int64_t H, P, N, R;
  int64_t group_heads; /* H/G */
  int64_t score_heads; /* that have the same q.k */
  /* In mimo_scan a token is 2^row_bits rows, and T and the chunks count those.
     The rows share their token's weights and phases, only the first has its
     log decay, and each sees all of them with the weight e.  */
  int64_t row_bits;
};

/* q or k.  From variant 1 of the kernels on, each head adds its bias to the
   rows, and rotates their first R pairs by its phases.  Variant 2, which has
   only the wide types, takes row_bits, and a bias for each row of a token.  */
struct smx_ssd_keys
{
  struct smx_view rows, bias; /* [B,T,G,N], [H,N]? */
};

/* The states between chunks, or their gradients.  INITIAL is the one that
   state passing starts from: for gradients, that at a sequence's end.  */
struct smx_ssd_states
{
  struct smx_view initial, between; /* [S,H,P,N]?, [boundaries,H,P,N]? */
};

struct smx_ssd_scores_params
{
  struct smx_ssd_shape shape;
  struct smx_ssd_keys left, right;
  struct smx_view scores;
  int64_t heads, depth;
};

struct smx_ssd_states_params
{
  struct smx_ssd_shape shape;
  struct smx_ssd_states states;
  struct smx_ssd_keys keys;
  struct smx_view values, final;
  int64_t reverse;
};

struct smx_ssd_output_params
{
  struct smx_ssd_shape shape;
  struct smx_ssd_states states;
  struct smx_ssd_keys keys;
  struct smx_view values, scores, d, z, dy, out;
  struct smx_view partner, dots, last_grad;
};

struct smx_ssd_gate_params
{
  struct smx_view x, z, dy, gated, d_terms;
  int64_t B, T, H, P;
};

struct smx_ssd_weight_params
{
  struct smx_ssd_shape shape;
  struct smx_ssd_states states, state_grads;
  struct smx_view scores, dy_x, q_dots, k_dots, grads;
};

struct smx_ssd_key_params
{
  struct smx_ssd_shape shape;
  struct smx_ssd_states states;
  struct smx_ssd_keys keys; /* k for dq, and q for dk */
  struct smx_view values, score_grads, out;
  int64_t slice_heads;

  /* From variant 1 on.  */
  struct smx_ssd_keys own;    /* q for dq, and k for dk */
  struct smx_view crosses;    /* [B,T,H,R]? */
  struct smx_view bias_terms; /* [chunks,H,N]? */
  struct smx_view last_grad;  /* [S,H,N]? */
};

struct smx_ssd_phase_params
{
  struct smx_ssd_shape shape;
  struct smx_ssd_states states, state_grads;
  struct smx_ssd_keys q, k;
  struct smx_view score_grads, grads, k_crosses;
};

/* The rest of the chunked kernels are those on matrix units.  */

/* Where a product is several, Mamba-2's heads take the scores from
   ssd_scores.  */
#define SMX_SSD_SHARES_SCORES(dtype) ((dtype) != SMX_BF16)

/* Here and below, a tensor that has only an offset is dense.  If it is absent,
   its buffer is null.  */
struct smx_ssd_mma_scan_params
{
  struct smx_ssd_shape shape;
  struct smx_ssd_keys readers, writers;
  struct smx_view initial, final, values, d, z, dy, out, last_grad;
  int64_t between, gated, d_terms;
  int64_t scores, score_width, score_stride; /* ssd_scores' [B,T,G,width] */
  int64_t segment_chunks, segments_offset;
  int64_t reverse, first_pass;
};

/* A group's heads, in slices of HEADS but for the last.  */
#define SMX_SSD_MOST_SLICE_HEADS 16

struct smx_ssd_slices
{
  int64_t count, in_group, heads;
};

/* The columns of N that a work-group of ssd_chunk_grads owns.  */
#define SMX_SSD_KEY_COLUMNS 32

/* Each token's q_dot and k_dot, and the terms of S . dS.  */
enum smx_ssd_dot
{
  SMX_Q_DOT,
  SMX_K_DOT,
  SMX_STATE_DOT,
  SMX_SSD_DOTS
};

/* Offsets of dense tensors in one buffer.  */
struct smx_ssd_key_terms
{
  int64_t dots;           /* [chunks,H,panels of N,SMX_SSD_DOTS,64] */
  int64_t q_bias, k_bias; /* [chunks,H,N] */
};

struct smx_ssd_score_grad_params
{
  struct smx_ssd_shape shape;
  struct smx_ssd_slices slices;
  struct smx_ssd_keys q, k;
  struct smx_view x, dy, grads;
  int64_t score_grads;
};

struct smx_ssd_chunk_grad_params
{
  struct smx_ssd_shape shape;
  struct smx_ssd_slices slices;
  struct smx_ssd_keys q, k;
  struct smx_view x, dy, initial, final_grad, last_grad, dq, dk;
  int64_t score_grads, between, between_grads, phase_grads;
  struct smx_ssd_key_terms terms;
};

struct smx_ssd_term_params
{
  struct smx_ssd_shape shape;
  struct smx_view grads;
  int64_t dots;
};

/* What sets the step size and the decay.  */
struct smx_mamba2_rates
{
  struct smx_view dt, dt_bias, a_log;
  smx_real_bits dt_min, dt_max;
  int64_t dt_activated, a_activated;
};

struct smx_mamba2_weight_params
{
  struct smx_mamba2_rates rates;
  struct smx_view weights, dt_grad;
  int64_t B, T, H;
};

/* The last axis of `steps', [B,T,H,3].  */
enum smx_mamba3_step_field
{
  SMX_DELTA_HIGH,
  SMX_DELTA_LOW,
  SMX_EARLIER_WEIGHT, /* m = (1 - lambda) Delta */
  SMX_STEP_FIELDS
};

#define SMX_PAIR_LANES 8

struct smx_mamba3_activation
{
  int64_t heavy_tail, activated;
  smx_real_bits floor;
};

/* What sets the weights, or its gradients.  */
struct smx_mamba3_rates
{
  struct smx_view dt, a, trap;
};

struct smx_mamba3_weight_params
{
  struct smx_ssd_shape shape;
  struct smx_mamba3_activation activation;
  struct smx_mamba3_rates rates;
  struct smx_view dt_bias, steps;
  int64_t longest; /* the most tokens in a chunk */

  /* Only backward.  */
  struct smx_mamba3_rates rate_grads;
  struct smx_view angle, weight_grads, phase_grads, angle_terms;
  struct smx_view final_phase_grads, first_weight_grads; /* [S,H,R]?, [S,H]? */
};

struct smx_mamba3_tangent_params
{
  struct smx_view angle;
  int64_t tangents; /* an offset */
  int64_t count, T, heads, R;
};

struct smx_mamba3_phase_params
{
  struct smx_ssd_shape shape;
  struct smx_view tangents, steps, phase_in;
  struct smx_view chunk_phases, starts; /* [chunks,H,R,2], [chunks,H,R] */
};

/* The states of the API at one end of the sequences, or their gradients.  */
struct smx_mamba3_states
{
  struct smx_view state, phase, last_k, last_x;
};

struct smx_mamba3_initial_params
{
  struct smx_ssd_shape shape;
  struct smx_mamba3_states in;
  struct smx_view steps, first; /* backward, the second is its gradient */

  /* Only backward.  */
  struct smx_mamba3_states in_grads, out_grads;
  struct smx_view first_weight_grads;
};

struct smx_mamba3_final_params
{
  struct smx_ssd_shape shape;
  struct smx_ssd_keys k;
  struct smx_mamba3_states in, out; /* backward, their gradients */
  struct smx_view x;

  /* Only backward.  */
  struct smx_view final, phase_grads, final_phase_grads;
};

#endif
