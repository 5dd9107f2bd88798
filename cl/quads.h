/* Four neighbouring entries of a row, for the kernels that memory bounds.  In
   variant 1 of a file, the planner has found every row whole, contiguous and
   aligned, and they move at once.  Variant 0 takes any stride, and only the
   first LEFT entries, reading the rest as zero.  Both compute alike.  */

#ifndef SMX_CL_QUADS_H
#define SMX_CL_QUADS_H

#include "kernel.h"

#define ALIGNED (VARIANT > 0)

struct quad
{
  real at[4];
};

FUNCTION struct quad
quad_of (real value)
{
  struct quad quad = { { value, value, value, value } };
  return quad;
}

FUNCTION struct quad
load_quad (GLOBAL const element *data, int64_t index, int64_t stride,
           int64_t left)
{
  struct quad quad;
  if (ALIGNED)
    load4 (data, index, quad.at);
  else
    {
      UNROLL
      for (int i = 0; i < 4; i++)
        quad.at[i] = i < left ? load (data, index + i * stride) : 0;
    }
  return quad;
}

FUNCTION void
store_quad (GLOBAL element *data, int64_t index, int64_t stride, int64_t left,
            struct quad quad)
{
  if (ALIGNED)
    store4 (data, index, quad.at);
  else
    {
      UNROLL
      for (int i = 0; i < 4; i++)
        if (i < left)
          store (data, index + i * stride, quad.at[i]);
    }
}

/* The same in the wide type.  These two never need alignment.  */

FUNCTION struct quad
gather_quad (GLOBAL const real *data, int64_t index, int64_t stride,
             int64_t left)
{
  struct quad quad;
  UNROLL
  for (int i = 0; i < 4; i++)
    quad.at[i] = i < left ? data[index + i * stride] : 0;
  return quad;
}

FUNCTION void
scatter_quad (GLOBAL real *data, int64_t index, int64_t stride, int64_t left,
              struct quad quad)
{
  UNROLL
  for (int i = 0; i < 4; i++)
    if (i < left)
      data[index + i * stride] = quad.at[i];
}

FUNCTION struct quad
load_wide_quad (GLOBAL const real *data, int64_t index, int64_t stride,
                int64_t left)
{
  if (!ALIGNED)
    return gather_quad (data, index, stride, left);
  struct quad quad;
  unpack4 (*(GLOBAL const real4 *)(data + index), quad.at);
  return quad;
}

FUNCTION void
store_wide_quad (GLOBAL real *data, int64_t index, int64_t stride,
                 int64_t left, struct quad quad)
{
  if (ALIGNED)
    store_reals4 (data + index, quad.at);
  else
    scatter_quad (data, index, stride, left, quad);
}

/* SUM + A B.  */
FUNCTION struct quad
add_product (struct quad sum, struct quad a, struct quad b)
{
  UNROLL
  for (int i = 0; i < 4; i++)
    sum.at[i] += a.at[i] * b.at[i];
  return sum;
}

#endif
