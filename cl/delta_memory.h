/* The parameters of the delta rule's chunked kernels: delta_prepare.cl,
   delta_solve.cl, delta_pass.cl, delta_memory.cl and delta_memory_grads.cl.
   Chunks, tiles and states are those of the scalar-decay scan, so the kernels
   see states as [S,H,V,K].  */

#ifndef SMX_CL_DELTA_MEMORY_H
#define SMX_CL_DELTA_MEMORY_H

#include "scan.h"

/* The blocks of tokens in a full chunk.  */
#define SMX_DELTA_BLOCKS 8
/* The channels of V that a work-group of delta_pass owns.  */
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

/* M and Q, or their gradients: dense [B,T,H,u], with u counted from the
   chunk's start, in whole blocks.  */
struct smx_delta_pairs
{
  struct smx_view m, q;
};

struct smx_delta_prepare_params
{
  struct smx_delta_shape shape;
  struct smx_delta_vectors vectors;
  struct smx_view log_decay, a_log, dt_bias;
  struct smx_delta_pairs pairs;
  struct smx_view q_hat, w, k_check, decays;
  int64_t chunk_decays_offset; /* of a dense [chunks,H,K] */
};

struct smx_delta_solve_params
{
  struct smx_delta_shape shape;
  struct smx_view m, from, to;
  int64_t columns, reverse;
};

struct smx_delta_pass_params
{
  struct smx_delta_shape shape;
  struct smx_scan_states states;
  struct smx_view final, readers, writers, values;
  int64_t chunk_decays_offset, reverse;
};

struct smx_delta_output_params
{
  struct smx_delta_shape shape;
  struct smx_scan_states states;
  struct smx_view q_hat, q_pairs, u, y;
};

struct smx_delta_pair_product_params
{
  struct smx_delta_shape shape;
  struct smx_view values, u, out;
};

struct smx_delta_state_product_params
{
  struct smx_delta_shape shape;
  struct smx_scan_states states;
  struct smx_view values, out;
  int64_t after;
};

struct smx_delta_vector_grads_params
{
  struct smx_delta_shape shape;
  struct smx_delta_vectors vectors;
  struct smx_delta_pairs pairs;
  struct smx_view decays, dq, dk, dkappa, arriving, leaving;
  int64_t blocks; /* in the longest chunk */
};

struct smx_delta_decay_grads_params
{
  struct smx_delta_shape shape;
  struct smx_scan_states states, state_grads;
  struct smx_view leaving, out;
  int64_t chunk_decays_offset;
};

#endif
