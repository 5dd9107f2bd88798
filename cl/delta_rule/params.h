/* The parameters of the delta rule's kernels.  Chunks, tiles and states are
   those of SSD, so the chunked kernels see states as [S,H,V,K].  */

#ifndef SMX_CL_DELTA_RULE_PARAMS_H
#define SMX_CL_DELTA_RULE_PARAMS_H

#include "cl/common/tiling.h"
#include "cl/kalman/params.h"
#include "cl/ssd/params.h"

/* The blocks of tokens in a full chunk.  */
#define SMX_DELTA_BLOCKS 8
/* The channels of V that a work-group of delta_state_passing owns.  */
#define SMX_DELTA_PASS_WIDTH 32

struct smx_delta_shape
{
  struct smx_chunks chunks;
  int64_t H, K, V;
  int64_t group_heads; /* H/G */
};

/* What q, k and kappa are made of: see struct smx_delta.  */
struct smx_delta_vectors
{
  struct smx_view q, k, q_factor, k_factor, kappa, beta;
  smx_real_bits scale;
};

/* What the log decays are made of, likewise.  */
struct smx_delta_decays
{
  struct smx_view log_decay, a_log, dt_bias;
  smx_real_bits limit; /* minus the bound */
  int64_t has_gain;
};

/* M and Q, or their gradients: dense [B,T,H,u], with u counted from the
   chunk's start, in whole blocks.  */
struct smx_delta_matrices
{
  struct smx_view m, q;
};

struct smx_delta_wy_params
{
  struct smx_delta_shape shape;
  struct smx_delta_vectors vectors;
  struct smx_delta_decays log_decays;
  struct smx_delta_matrices matrices;
  struct smx_view q_hat, w, k_check, decays;
  int64_t chunk_decays_offset; /* of a dense [chunks,H,K] */
};

struct smx_delta_ut_params
{
  struct smx_delta_shape shape;
  struct smx_view m, from, to;
  int64_t columns, reverse;
};

struct smx_delta_pass_params
{
  struct smx_delta_shape shape;
  struct smx_ssd_states states;
  struct smx_view final, readers, writers, values;
  int64_t chunk_decays_offset, reverse;
};

struct smx_delta_output_params
{
  struct smx_delta_shape shape;
  struct smx_ssd_states states;
  struct smx_view q_hat, q_matrix, u, y;
};

struct smx_delta_u_product_params
{
  struct smx_delta_shape shape;
  struct smx_view values, u, out;
};

struct smx_delta_state_product_params
{
  struct smx_delta_shape shape;
  struct smx_ssd_states states;
  struct smx_view values, out;
  int64_t after;
};

struct smx_delta_vector_grads_params
{
  struct smx_delta_shape shape;
  struct smx_delta_vectors vectors;
  struct smx_delta_matrices matrices;
  struct smx_view decays, dq, dk, dkappa, dgamma, k_check_terms, leaving_terms;
  int64_t blocks; /* in the longest chunk */
};

struct smx_delta_decay_grads_params
{
  struct smx_delta_shape shape;
  struct smx_ssd_states states, state_grads;
  struct smx_view k_check_terms, leaving_terms, out;
  int64_t chunk_decays_offset;
};

/* The kernels on matrix units take a chunk as four sub-chunks.  */
#define SMX_DELTA_SUB_CHUNK 16

/* What mma_wy.cl defines, as offsets of dense, wide tensors.  */
struct smx_delta_sub_chunks
{
  int64_t q_hat, minus_k_hat, k_bar, k_check; /* [B,T,H,K] */
  int64_t p_and_t;                            /* [B,T,H,2,16] */
  int64_t decays;                             /* [4 chunks,H,K] */
};

struct smx_delta_mma_wy_params
{
  struct smx_delta_shape shape;
  struct smx_delta_vectors vectors;
  struct smx_delta_decays log_decays;
  struct smx_delta_sub_chunks out;
  int64_t backward;
};

/* One direction of the scan.  */
struct smx_delta_mma_pass
{
  struct smx_ssd_states states;
  struct smx_view final, values, out;
  int64_t kept; /* the offset of U or dR, dense and wide */
};

struct smx_delta_mma_scan_params
{
  struct smx_delta_shape shape;
  struct smx_delta_sub_chunks in;
  struct smx_delta_mma_pass forward, reverse;
  int64_t groups; /* of each */
};

struct smx_delta_mma_grad_params
{
  struct smx_delta_shape shape;
  struct smx_delta_sub_chunks in;
  struct smx_ssd_states states, state_grads;
  struct smx_view dy;
  /* Offsets of dense, wide tensors.  */
  int64_t u, dr, minus_dm, dq_matrix, dq, dk, dkappa, passing;
};

struct smx_delta_sub_chunk_grad_params
{
  struct smx_delta_shape shape;
  struct smx_delta_vectors vectors;
  struct smx_delta_decays log_decays;
  struct smx_view dq, dk, dkappa, dgamma;
  int64_t minus_dm, dq_matrix, passing; /* as above */
  int64_t lead; /* a work-group prefetches for that many later */
};

/* The tokens of one column that a work-item of delta_gates owns, and how many
   of them it loads at once.  */
#define SMX_DELTA_GATE_RUN 32
#define SMX_DELTA_GATE_BATCH 8

/* Tensors are [B,T,H,channels], of either type.  */
struct smx_delta_gate_params
{
  struct smx_view raw, a_log, bias;
  struct smx_view gates; /* forward: written; backward: their gradient */
  struct smx_view raw_grad;
  int64_t tokens; /* B T */
  int64_t T, H, channels;
  /* Backward with a_log: each run's terms, dense and wide.  */
  int64_t a_log_terms, bias_terms; /* [runs,H,channels] */
  smx_real_bits limit;
};

#define SMX_DELTA_ROW_THREADS 128 /* at most */

/* Tensors that have only an offset are dense and wide.  */
struct smx_delta_row_params
{
  struct smx_view q, k;
  int64_t rows; /* B T G */
  int64_t T, G, K;
  int64_t lane_bits; /* log2 of the work-items that share a row: 2 or more */
  int64_t normalised;
  int64_t q_factor, k_factor; /* [B,T,G] */
  smx_real_bits eps;          /* 0: the norms are kdn_scan's */
};

struct smx_delta_row_grad_params
{
  struct smx_delta_row_params rows;
  struct smx_view beta;
  /* Of the last two, one is for a decay a channel and one for a decay a
     head.  */
  struct smx_view q_grad, k_grad, kappa_grad, beta_grad, decay_grad,
      head_decay_grad;
  /* [B,T,H,K]: the gradients for each head.  */
  int64_t head_dq, head_dk, head_dkappa, head_ddecay;
  int64_t group_heads;
  smx_real_bits scale;
};

/* A step's work-item owns this many rows of a few columns.  Its group has the
   head's vectors in local memory, so a larger K takes another kernel.  */
#define SMX_DELTA_STEP_ROWS 16
#define SMX_DELTA_STEP_K 256
#define SMX_DELTA_STEP_THREADS(dtype, variant)                                \
  (((dtype) == SMX_F64 ? 256 : 1024) / SMX_STEP_WIDTH (variant))
/* The channels that it has room for, of all the tokens of a run.  */
#define SMX_DELTA_STEP_CHANNELS(class, dtype)                                 \
  (SMX_DELTA_STEP_K                                                           \
   * ((class) != SMX_LARGE_GPU ? 1                                            \
      : (dtype) == SMX_F64     ? 2                                            \
                               : 4))

struct smx_delta_step_params
{
  /* Without has_gain the call is delta_scan's, whose kappa takes the place
     of omega, and beta that of r.  */
  struct smx_kalman_inputs in;
  struct smx_view4 q, v, y, state_in, state_out;
  struct smx_view precision, variance_in, variance_out;
  struct smx_slots slots; /* none in delta_wide_step */
  int32_t H, K, V, group_heads;
  int32_t lane_bits;    /* log2 of the work-items that share a row */
  int32_t splits;       /* work-groups for one head */
  int32_t channel_bits; /* log2 of those that stage one token */
  int32_t run_tokens;
  int32_t has_gain, zero_is_new;
  smx_real_bits scale, eps, decay_limit, beta_max;
};

#endif
