/* Products of f32 fragments, for the scans.  An operand is the sum of PARTS
   numbers in bf16, which the file defines.  One is plain bf16; two have 16
   bits, and take three tile products; three hold any f32 exactly, and take
   six, which leave out less than f32 rounds away.  All have the range of f32.
 */

#ifndef SMX_CL_MMA_FRAGMENT_H
#define SMX_CL_MMA_FRAGMENT_H

#include "cl/mma/mma.h"

/* The runs of four that a lane holds.  */
#define RUNS (ENTRIES / 4)

/* A fragment in local memory.  */
struct block
{
  union plane part[PARTS];
#if PARTS == 1
  uint4 padding[2]; /* spreads a strip (strips.h) over the banks */
#endif
};

struct operand
{
  struct mma_operand part[PARTS];
};

/* Two numbers in bf16, for an operand.  Where no instruction rounds them, ties
   go away from zero, which takes less than half as long.  */
FUNCTION uint32_t
operand_pair (float low, float high)
{
  if (HAS_PTX)
    return bf16_pair (low, high);
  low += AS_FLOAT (AS_UINT (low) & 0xff800000) * 0x1p-8F;
  high += AS_FLOAT (AS_UINT (high) & 0xff800000) * 0x1p-8F;
  return upper_halves (AS_UINT (low), AS_UINT (high));
}

/* Takes the leading part out of REST.  Cutting off bits is cheaper than
   rounding, and cannot overflow, but is unbiased only if nothing is left.  */
FUNCTION struct packed
take_part (struct fragment *rest)
{
  struct packed words;
  EACH (i, ENTRIES / 2)
    {
      float *pair = rest->at + 2 * i;
      uint32_t low = AS_UINT (pair[0]), high = AS_UINT (pair[1]);
      if (PARTS == 3)
        words.at[i] = upper_halves (low, high);
      else
        {
          high = words.at[i] = operand_pair (pair[0], pair[1]);
          low = high << 16;
        }
      pair[0] -= AS_FLOAT (low & 0xffff0000);
      pair[1] -= AS_FLOAT (high & 0xffff0000);
    }
  return words;
}

/* F as a product sees it, if that is much coarser than f32.  */
FUNCTION struct fragment
as_multiplied (struct fragment f)
{
  if (PARTS == 1)
    EACH (i, ENTRIES / 2)
      {
        uint32_t pair = operand_pair (f.at[2 * i], f.at[2 * i + 1]);
        f.at[2 * i] = AS_FLOAT (pair << 16);
        f.at[2 * i + 1] = AS_FLOAT (pair & 0xffff0000);
      }
  return f;
}

FUNCTION void
put_block (LOCAL struct block *block, struct fragment f)
{
  EACH (i, PARTS)
    mma_put (&block->part[i], take_part (&f));
}

enum side
{
  LEFT,
  RIGHT
};

FUNCTION struct operand
get_block (LOCAL const struct block *block, enum side side, bool transposed)
{
  struct operand operand;
  EACH (i, PARTS)
    operand.part[i] = mma_get (&block->part[i], side == RIGHT, transposed);
  return operand;
}

/* What was put in a block of one part.  */
FUNCTION struct fragment
take_block (LOCAL const struct block *block, bool transposed)
{
  struct packed words = mma_take (block->part, transposed);
  struct fragment f;
  EACH (i, ENTRIES)
    f.at[i] = AS_FLOAT (i % 2 ? words.at[i / 2] & 0xffff0000
                              : words.at[i / 2] << 16);
  return f;
}

/* The whole work-group must call this.  */
FUNCTION struct operand
operand_of (struct fragment f, enum side side,
            LOCAL struct mma_scratch *scratch)
{
  struct operand operand;
  EACH (i, PARTS)
    operand.part[i] = mma_operand_of (take_part (&f), side == RIGHT, scratch);
  return operand;
}

/* SUM += LEFT RIGHT^T, smallest terms first.  */
FUNCTION void
multiply_add (struct fragment *sum, struct operand left, struct operand right)
{
  EACH (step, PARTS)
    EACH (i, PARTS)
      if (i < PARTS - step)
        mma (sum, &left.part[i], &right.part[PARTS - 1 - step - i]);
}

/* The same for two SUMS at once.  A product waits for the one before it in its
   own sum, and the unit meanwhile takes the other's.  That takes registers for
   both pairs of operands.  */
#if SAVES_REGISTERS
#define multiply_add_two(sums, left_0, right_0, left_1, right_1)              \
  (multiply_add (sums, left_0, right_0),                                      \
   multiply_add ((sums) + 1, left_1, right_1))
#else
FUNCTION void
multiply_add_two (struct fragment *sums, struct operand left_0,
                  struct operand right_0, struct operand left_1,
                  struct operand right_1)
{
  EACH (step, PARTS)
    EACH (i, PARTS)
      if (i < PARTS - step)
        {
          mma (sums, &left_0.part[i], &right_0.part[PARTS - 1 - step - i]);
          mma (sums + 1, &left_1.part[i], &right_1.part[PARTS - 1 - step - i]);
        }
}
#endif

/* Matrix units round their sums towards zero, which in a state would add up.
   So in f32 its update is summed apart from what is KEPT of it.  These give
   the sum to start from, and then the new state.  */

FUNCTION struct fragment
begin_update (struct fragment kept)
{
  return PARTS == 3 ? fragment_of (0) : kept;
}

FUNCTION struct fragment
end_update (struct fragment kept, struct fragment sum)
{
  if (PARTS == 3)
    EACH (i, ENTRIES)
      sum.at[i] += kept.at[i];
  return sum;
}

/* F with each row times its one of 16 FACTORS.  */
FUNCTION struct fragment
scaled_rows (struct fragment f, LOCAL const float *factors)
{
  EACH (i, ENTRIES)
    f.at[i] *= factors[fragment_row (i)];
  return f;
}

/* These three keep a fragment as it is, in rows PITCH apart.  */

FUNCTION void
put_entries (LOCAL float *to, int pitch, struct fragment f)
{
  EACH (run, RUNS)
    *(LOCAL real4 *)(to + pitch * fragment_row (4 * run)
                     + fragment_column (4 * run))
        = pack4 (f.at + 4 * run);
}

FUNCTION struct fragment
get_entries (LOCAL const float *from, int pitch)
{
  struct fragment f;
  EACH (run, RUNS)
    unpack4 (*(LOCAL const real4 *)(from + pitch * fragment_row (4 * run)
                                    + fragment_column (4 * run)),
             f.at + 4 * run);
  return f;
}

FUNCTION struct fragment
get_transposed (LOCAL const float *from, int pitch)
{
  struct fragment f;
  EACH (i, ENTRIES)
    f.at[i] = from[pitch * fragment_column (i) + fragment_row (i)];
  return f;
}

/* Each row is the 16 ENTRIES.  */
FUNCTION struct fragment
repeated_row (LOCAL const float *entries)
{
  return get_entries (entries, 0);
}

FUNCTION struct fragment
sum_of (struct fragment a, struct fragment b)
{
  EACH (i, ENTRIES)
    a.at[i] += b.at[i];
  return a;
}

FUNCTION struct fragment
product_of (struct fragment a, struct fragment b)
{
  EACH (i, ENTRIES)
    a.at[i] *= b.at[i];
  return a;
}

FUNCTION struct fragment
scaled_columns (struct fragment f, LOCAL const float *factors)
{
  return product_of (f, repeated_row (factors));
}

/* A B + C, entry by entry.  */
FUNCTION struct fragment
fused (struct fragment a, struct fragment b, struct fragment c)
{
  EACH (i, ENTRIES)
    c.at[i] += a.at[i] * b.at[i];
  return c;
}

/* A causal mask is zeros in a product, and zero times a later token's NaN
   would reach an earlier token.  So entries that are not finite are taken out
   of *F, and become ones in *FLAGS.  A product with ones then counts those
   that each result should have met.  */
FUNCTION void
flag_non_finite (struct fragment *f, struct packed *flags)
{
  EACH (i, ENTRIES)
    if (!(fabs (f->at[i]) < INFINITY))
      {
        f->at[i] = 0;
        flags->at[i / 2] |= 0x3f80U << i % 2 * 16;
      }
}

/* Ones: everywhere, or else up to the diagonal.  */
FUNCTION struct packed
packed_ones (bool everywhere)
{
  struct packed words = { { 0 } };
  EACH (i, ENTRIES)
    if (everywhere || fragment_column (i) <= fragment_row (i))
      words.at[i / 2] |= 0x3f80U << i % 2 * 16;
  return words;
}

FUNCTION struct fragment
nan_where (struct fragment f, struct fragment counts)
{
  EACH (i, ENTRIES)
    f.at[i] = counts.at[i] > 0 ? NAN : f.at[i];
  return f;
}

#endif
