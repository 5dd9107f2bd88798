/* Compares the tile product with plain arithmetic, before the OpenCL plugin
   first uses it on a device.  Operands are small whole numbers, which differ
   from one subgroup to the next, so the sums are exact.  They reach the
   product in each of the ways that mma.h has.  */

#if !defined __CUDACC__ && (TYPE == 3 || TYPE == 4)

#define MMA_F16 (TYPE == SMX_F16)

#include "cl/mma/mma.h"

/* Of the left operand, or the right.  */
FUNCTION float
entry_of (uint32_t seed, bool right, int row, int k)
{
  uint32_t n = (seed + 2 * SUBGROUP_ID + right) * 256 + 16 * row + k;
  n *= 2654435761U;
  n = (n ^ n >> 15) * 2654435761U;
  return (float)(n >> 25) - 64;
}

FUNCTION struct packed
packed_entries (uint32_t seed, bool right, bool transposed)
{
  struct packed words = { { 0 } };
  EACH (i, ENTRIES)
    {
      int row = fragment_row (i), k = fragment_column (i);
      float entry
          = entry_of (seed, right, transposed ? k : row, transposed ? row : k);
      words.at[i / 2] |= (uint32_t)narrow (entry) << i % 2 * 16;
    }
  return words;
}

/* The entries of this lane that are wrong.  STORED operands were copied.  */
FUNCTION int
count_errors (uint32_t seed, struct mma_operand left, struct mma_operand right,
              bool stored)
{
  struct fragment sum;
  EACH (i, ENTRIES)
    sum.at[i] = LANE + 64 * i;
  mma (&sum, &left, &right);
  int errors = 0;
  EACH (i, ENTRIES)
    {
      int r = fragment_row (i), c = fragment_column (i);
      float want = LANE + 64 * i;
      for (int k = 0; k < 16; k++)
        want += entry_of (seed, false, stored ? stored_index (r) : r, k)
                * entry_of (seed, true, stored ? stored_index (c) : c, k);
      errors += sum.at[i] != want;
    }
  return errors;
}

/* SPACE has two planes for each subgroup.  A work-item writes the number of
   its checks that passed to PASSES.  */
KERNEL_OF_SIZE (mma_check, ITEMS)
(GLOBAL int32_t *passes, GLOBAL element *space, struct smx_mma_check_params p)
{
  LOCAL_ARRAY union plane all_planes[SUBGROUPS][2];
  LOCAL_ARRAY struct mma_scratch scratch;
  LOCAL union plane *planes = all_planes[SUBGROUP_ID];
  LOCAL uint4 *panel = (LOCAL uint4 *)planes;
  uint32_t seed = (uint32_t)p.seed;
  struct mma_operand left
      = mma_operand_of (packed_entries (seed, false, false), false, &scratch);
  struct mma_operand right
      = mma_operand_of (packed_entries (seed, true, false), true, &scratch);
  int passed = count_errors (seed, left, right, false) == 0;

  space += 512 * SUBGROUP_ID;
  EACH (transposed, 2)
    {
      BARRIER ();
      EACH (side, 2)
        mma_put (planes + side, packed_entries (seed, side, transposed));
      for (int i = LANE; i < 512; i += SUBGROUP)
        {
          int row = i / 16 % 16, k = i % 16;
          space[i] = narrow (entry_of (seed, i / 256, transposed ? k : row,
                                       transposed ? row : k));
        }
      GLOBAL_BARRIER ();
      passed += count_errors (seed, mma_get (planes, false, transposed), right,
                              false)
                == 0;
      passed += count_errors (seed, left,
                              mma_get (planes + 1, true, transposed), false)
                == 0;
      BARRIER ();
      /* The two operands lie side by side.  */
      for (int i = LANE; i < 64; i += SUBGROUP)
        copy_octet (panel + panel_slot (4, i / 2 % 16, i / 32 * 2 + i % 2),
                    space + 8 * i);
      commit_copies ();
      AWAIT_COPIES (0);
      GLOBAL_BARRIER ();
      passed += count_errors (
                    seed, mma_get_staged (panel, 4, 0, 0, false, transposed),
                    mma_get_staged (panel, 4, 0, 1, true, transposed), true)
                == 0;
    }
  passes[LOCAL_ID] = passed;
}

#endif
