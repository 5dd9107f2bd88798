/* Copies between views of any strides.  In both copy kernels a work-item owns
   up to SMX_COPY_RUN elements of one row, `lanes' apart, so that neighbours
   touch neighbouring addresses.  They take their types at run time: the f32
   build serves all but conversions from or to f64.  */

#include "cl/common/any_type.h"

#include "cl/common/params.h"

#if !IS_16_BIT

struct place
{
  int64_t lane, to, from; /* the last two are the row's starts */
};

FUNCTION struct place
find_place (struct smx_copy_params p)
{
  int64_t rest = GLOBAL_ID;
  struct place place = { peel (&rest, p.lanes), p.to.offset, p.from.offset };
  UNROLL
  for (int axis = 1; axis < SMX_COPY_RANK; axis++)
    if (axis < p.rank)
      {
        int64_t index = peel (&rest, p.shape[axis]);
        place.to += index * p.to.stride[axis];
        place.from += index * p.from.stride[axis];
      }
  return place;
}

/* to = from, or to += from, between floating-point types.  */
KERNEL (copy_values)
(GLOBAL void *RESTRICT to, GLOBAL const void *RESTRICT from,
 struct smx_copy_params p)
{
  if (GLOBAL_ID >= p.items)
    return;
  struct place place = find_place (p);
  UNROLL
  for (int k = 0; k < SMX_COPY_RUN; k++)
    {
      int64_t i = place.lane + k * p.lanes;
      if (i >= p.shape[0])
        break;
      int64_t target = place.to + i * p.to.stride[0];
      real value
          = load_any (from, p.from.dtype, place.from + i * p.from.stride[0]);
      if (p.add)
        value += load_any (to, p.to.dtype, target);
      store_any (to, p.to.dtype, target, value);
    }
}

#endif
#if TYPE == SMX_F32

struct __attribute__ ((aligned (16))) block
{
  uint64_t low, high;
};

/* to = from, bit for bit, or to = 0 if from is absent.  */
KERNEL (copy_bits)
(GLOBAL void *RESTRICT to, GLOBAL const void *RESTRICT from,
 struct smx_copy_params p)
{
  if (GLOBAL_ID >= p.items)
    return;
  struct place place = find_place (p);
  UNROLL
  for (int k = 0; k < SMX_COPY_RUN; k++)
    {
      int64_t i = place.lane + k * p.lanes;
      if (i >= p.shape[0])
        break;
      int64_t t = place.to + i * p.to.stride[0];
      int64_t f = place.from + i * p.from.stride[0];
      if (p.width == 2)
        ((GLOBAL uint16_t *)to)[t]
            = p.from.dtype ? ((GLOBAL const uint16_t *)from)[f] : 0;
      else if (p.width == 4)
        ((GLOBAL uint32_t *)to)[t]
            = p.from.dtype ? ((GLOBAL const uint32_t *)from)[f] : 0;
      else if (p.width == 8)
        ((GLOBAL uint64_t *)to)[t]
            = p.from.dtype ? ((GLOBAL const uint64_t *)from)[f] : 0;
      else
        {
          struct block block = { 0, 0 };
          if (p.from.dtype)
            block = ((GLOBAL const struct block *)from)[f];
          ((GLOBAL struct block *)to)[t] = block;
        }
    }
}

/* Stores the entries of a table that came as the kernel's argument.  One
   work-item does it all: constant indices keep the argument where it is.  */
KERNEL (write_table) (GLOBAL int64_t *table, struct smx_table_params p)
{
  UNROLL
  for (int i = 0; i < SMX_TABLE_ENTRIES; i++)
    if (i < p.count)
      table[p.offset + i] = p.entries[i];
}

#endif
