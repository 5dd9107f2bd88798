/* The parameters of conv.cl and conv_grads.cl.  */

#ifndef SMX_CL_CONV_H
#define SMX_CL_CONV_H

#include "chunks.h"

/* The widest filter whose window slides through registers.  */
#define SMX_CONV_WINDOW 4

/* Backward, y and history_out are the gradients that come in.  */
struct smx_conv_params
{
  struct smx_chunks chunks;
  struct smx_view x, y, weight, bias, history_in, history_out;
  int64_t C, W;
  int64_t silu;

  /* Only backward.  */
  struct smx_view x_grad, history_grad;
  struct smx_view slopes;       /* [B,T,C] */
  struct smx_view weight_terms; /* [blocks,W,C] */
  struct smx_view bias_terms;   /* [blocks,C] */
  int64_t blocks;
};

#endif
