/* The parameters of the kernels that mimo_scan adds to Mamba-3's.  */

#ifndef SMX_CL_SSD_MIMO_PARAMS_H
#define SMX_CL_SSD_MIMO_PARAMS_H

#include "cl/ssd/params.h"

#define SMX_MIMO_MOST_RANK 16

struct smx_mimo_shape
{
  int64_t B, T, H, P, M, row_bits;
};

struct smx_mimo_input_params
{
  struct smx_mimo_shape shape;
  struct smx_view x, mimo_x, rows;
  struct smx_view x_grad, terms; /* only backward */
};

struct smx_mimo_last_params
{
  struct smx_mimo_shape shape;
  struct smx_chunks chunks;
  struct smx_view x, entering, leaving;
  int64_t backward;
};

struct smx_mimo_output
{
  struct smx_view z, mimo_z, mimo_o, norm_weight, y;
  smx_real_bits eps;
};

struct smx_mimo_output_params
{
  struct smx_mimo_shape shape;
  struct smx_mimo_output output;
  struct smx_view rows, norms;
  int64_t backward;
  struct smx_view z_grad, z_terms, o_terms, weight_terms;
};

#endif
