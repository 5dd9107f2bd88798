/* The tile product in plain arithmetic, with any vendor's fragments, so that
   the kernels can be tested on any device.  A lane's operand is the row that
   each of its entries needs.  */

#ifndef SMX_CL_MMA_EMULATED_H
#define SMX_CL_MMA_EMULATED_H

#define MMA_KEEPS(right) false
#define FORGET(x) ((void)0)
#define SUBGROUP_BARRIER() BARRIER ()

struct mma_operand
{
  ushort16 at[ENTRIES];
};

#define mma_keep(words, right) ((struct mma_operand){ 0 })

FUNCTION struct mma_operand
mma_get (LOCAL const union plane *plane, bool right, bool transposed)
{
  struct mma_operand operand;
  EACH (i, ENTRIES)
    {
      int row = right ? fragment_column (i) : fragment_row (i);
      uint16_t entries[16];
      EACH (k, 16)
        entries[k] = plane->at[transposed ? 16 * k + row : 16 * row + k];
      operand.at[i] = vload16 (0, entries);
    }
  return operand;
}

FUNCTION float16
widen_row (ushort16 row)
{
  if (MMA_F16)
    return vload_half16 (0, (const half *)&row);
  return as_float16 (convert_uint16 (row) << 16);
}

FUNCTION void
mma (struct fragment *sum, const struct mma_operand *left,
     const struct mma_operand *right)
{
  EACH (i, ENTRIES)
    {
      float16 terms = widen_row (left->at[i]) * widen_row (right->at[i]);
      float8 eight = terms.lo + terms.hi;
      float4 four = eight.lo + eight.hi;
      sum->at[i] += (four.x + four.y) + (four.z + four.w);
    }
}

#endif
