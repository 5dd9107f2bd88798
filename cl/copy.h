/* The parameters of copy.cl.  */

#ifndef SMX_CL_COPY_H
#define SMX_CL_COPY_H

#include "shared.h"

#define SMX_COPY_RANK 6
/* The elements that one work-item moves.  */
#define SMX_COPY_RUN 4

/* Axis 0 varies fastest.  */
struct smx_copy_side
{
  int64_t dtype, offset;
  int64_t stride[SMX_COPY_RANK];
};

struct smx_copy_params
{
  struct smx_copy_side to, from;
  int64_t shape[SMX_COPY_RANK];
  int64_t rank;
  int64_t lanes; /* work-items that share a row, which is axis 0 */
  int64_t items; /* lanes times rows */
  int64_t width; /* the bytes in an element of copy_bits */
  int64_t add;
};

#define SMX_TABLE_PIECE 120

struct smx_table_params
{
  int64_t offset, count;
  int64_t entries[SMX_TABLE_PIECE];
};

#endif
