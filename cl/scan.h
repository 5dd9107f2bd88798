/* The parameters of the scalar-decay scan's kernels: scan.cl and
   scan_grads.cl.  */

#ifndef SMX_CL_SCAN_H
#define SMX_CL_SCAN_H

#include "chunks.h"
#include "tiling.h"

#define SMX_SCAN_THREADS 64
/* What one work-item owns: elements of a state in scan_pass, and tokens in
   scan_gate_grads.  */
#define SMX_SCAN_PASS_RUN 4
#define SMX_SCAN_GATE_RUN 32

/* The last axis of `weights', [B,T,H,5].  An operator's prologue writes the
   first three, and those have gradients.  Gamma, the sum of the log decays so
   far in the chunk, has two words, so that small terms survive a huge one.  */
enum smx_scan_weight
{
  SMX_LOG_DECAY,
  SMX_PAST_WEIGHT, /* w */
  SMX_OWN_WEIGHT,  /* e */
  SMX_GAMMA_HIGH,
  SMX_GAMMA_LOW,
  SMX_SCAN_WEIGHTS,
  SMX_SCAN_WEIGHT_GRADS = SMX_GAMMA_HIGH
};

struct smx_scan_shape
{
  struct smx_chunks chunks;
  struct smx_view weights;
  struct smx_view phases; /* [B,T,H,R]?, in turns; rows are contiguous */
  int64_t H, P, N, R;
  int64_t group_heads; /* H/G */
  int64_t score_heads; /* that have the same q.k */
};

/* q or k.  In variant 1 of the kernels, each head adds its bias to the rows,
   and turns their first R pairs by its phases.  */
struct smx_scan_keys
{
  struct smx_view rows, bias; /* [B,T,G,N], [H,N]? */
};

/* The states at the chunks' edges, or their gradients, which travel in
   reverse.  INITIAL is where the travel starts.  */
struct smx_scan_states
{
  struct smx_view initial, between; /* [S,H,P,N]?, [boundaries,H,P,N]? */
};

struct smx_scan_scores_params
{
  struct smx_scan_shape shape;
  struct smx_scan_keys left, right;
  struct smx_view scores;
  int64_t heads, depth;
};

struct smx_scan_states_params
{
  struct smx_scan_shape shape;
  struct smx_scan_states states;
  struct smx_scan_keys keys;
  struct smx_view values, final;
  int64_t reverse;
};

struct smx_scan_mix_params
{
  struct smx_scan_shape shape;
  struct smx_scan_states states;
  struct smx_scan_keys keys;
  struct smx_view values, scores, d, z, dy, out;
  struct smx_view partner, dots, last_grad;
};

struct smx_scan_gate_params
{
  struct smx_view x, z, dy, gated, d_terms;
  int64_t B, T, H, P;
};

struct smx_scan_weight_params
{
  struct smx_scan_shape shape;
  struct smx_scan_states states, state_grads;
  struct smx_view scores, pairs, sinks, sources, grads;
};

struct smx_scan_key_params
{
  struct smx_scan_shape shape;
  struct smx_scan_states states;
  struct smx_scan_keys keys; /* k for dq, and q for dk */
  struct smx_view values, score_grads, out;
  int64_t slice_heads;

  /* Only in variant 1.  */
  struct smx_scan_keys own;   /* q for dq, and k for dk */
  struct smx_view crosses;    /* [B,T,H,R]? */
  struct smx_view bias_terms; /* [chunks,H,N]? */
  struct smx_view last_grad;  /* [S,H,N]? */
};

struct smx_scan_phase_params
{
  struct smx_scan_shape shape;
  struct smx_scan_states states, state_grads;
  struct smx_scan_keys q, k;
  struct smx_view score_grads, grads, k_crosses;
};

#endif
