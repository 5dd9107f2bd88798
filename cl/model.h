/* The parameters of rows.cl and swiglu.cl.  */

#ifndef SMX_CL_MODEL_H
#define SMX_CL_MODEL_H

#include "shared.h"

struct smx_rows_params
{
  struct smx_view table, index, rows;
  int64_t B, T, C, V;
  int64_t scattering;
  int64_t classes; /* a power of two */
};

/* Backward, Y is its gradient.  */
struct smx_swiglu_params
{
  struct smx_view x, z, y, dx, dz;
  int64_t B, T, C;
  int64_t backward;
};

#endif
