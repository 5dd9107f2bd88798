/* The parameters of sum.cl.  */

#ifndef SMX_CL_SUM_H
#define SMX_CL_SUM_H

#include "shared.h"

struct smx_sum_params
{
  struct smx_view to;
  int64_t shape[4], count; /* of TO */
  int64_t from_offset, terms, inner;
  int64_t lanes;
};

#endif
