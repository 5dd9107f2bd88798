/* The tile product on a GPU's matrix units.  A subgroup holds a 16 x 16
   `fragment' of f32 in its registers, and adds to it

     fragment[r][c] += sum over k < 16 of left[r][k] * right[c][k]

   The operands are bf16, or f16 if the file defines MMA_F16 as 1.  They come
   from a `plane' of local memory, as it is or transposed, or from a fragment.

   Only this file and those that it includes know a vendor.  Kernels may assume
   that a lane holds runs of four neighbouring columns, and ask fragment_row
   and fragment_column for the rest.  All lanes of a subgroup must call these
   functions together, and the whole work-group must call mma_operand_of.  */

#ifndef SMX_CL_MMA_MMA_H
#define SMX_CL_MMA_MMA_H

#include "cl/common/kernel.h"
#include "cl/mma/params.h"

/* CUDA has NVIDIA's instructions.  Any other compiler that is told of none
   gets their emulation.  */
#if !SMX_MMA
#undef SMX_MMA
#undef SMX_MMA_EMULATED
#define SMX_MMA SMX_MMA_SYNC
#ifndef __CUDACC__
#define SMX_MMA_EMULATED 1
#endif
#endif
#ifndef SMX_MMA_EMULATED
#define SMX_MMA_EMULATED 0
#endif
#ifndef MMA_F16
#define MMA_F16 0
#endif

#define SUBGROUP SMX_MMA_WIDTH (SMX_MMA)
#define SUBGROUPS SMX_MMA_SUBGROUPS
#define ITEMS SMX_MMA_ITEMS (SMX_MMA)
/* What a lane has of a fragment.  */
#define ENTRIES (256 / SUBGROUP)

/* RDNA has no more registers than the scans need, so its compiler must spend
   none on work done early.  A file that has enough defines this as 0.  */
#ifndef SAVES_REGISTERS
#define SAVES_REGISTERS                                                       \
  (!SMX_MMA_EMULATED && (SMX_MMA == SMX_WMMA_11 || SMX_MMA == SMX_WMMA_12))
#endif

#if SAVES_REGISTERS
/* What follows from it cannot be found ahead of a loop.  */
FUNCTION int
local_id_now (void)
{
  int id = LOCAL_ID;
  FORGET_ON_AMD (id);
  return id & (ITEMS - 1);
}

/* In a scalar register.  */
FUNCTION int
uniform_subgroup_id (void)
{
  return __builtin_amdgcn_readfirstlane (LOCAL_ID / SUBGROUP)
         & (SUBGROUPS - 1);
}

#undef LOCAL_ID
#define LOCAL_ID local_id_now ()
#define SUBGROUP_ID uniform_subgroup_id ()
#else
#define SUBGROUP_ID (LOCAL_ID / SUBGROUP)
#endif
#define LANE (LOCAL_ID % SUBGROUP)

/* Unrolling an emulation only slows its compiler.  */
#if SMX_MMA_EMULATED
#define UNROLL_IF_REAL NO_UNROLL
#else
#define UNROLL_IF_REAL UNROLL
#endif

/* A loop over registers.  */
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares I
#define EACH(i, count) UNROLL_IF_REAL for (int i = 0; i < (count); i++)

struct fragment
{
  float at[ENTRIES];
};

/* The same in 16 bits.  An even entry is the low half of its word.  */
struct packed
{
  uint32_t at[ENTRIES / 2];
};

/* An octet is half a row.  */
union plane
{
  uint4 octets[32];
  uint32_t pairs[128];
  uint16_t at[256];
};

#if SMX_MMA == SMX_MMA_SYNC

/* The hardware gives a lane the columns 2t, 2t + 1, 2t + 8 and 2t + 9 of the
   rows g and g + 8.  Rows, columns and k are all renumbered so that those
   columns are 4t to 4t + 3, which changes no product.  */

#define FIRST_ROW (LANE / 8 * 4 + LANE / 4 % 2)
#define FIRST_COLUMN (LANE % 4 * 4)
#define ROW_DISTANCE(i) ((i) / 4 * 2)
#define COLUMN_DISTANCE(i) ((i) % 4)

#else

/* On AMD and Intel a lane holds a part of one column of the result.  So the
   hardware is given the transposed product, with RIGHT as its A.  */

#define FIRST_ROW (LANE % 16)
#define FIRST_COLUMN (LANE / 16 * ENTRIES)
#define ROW_DISTANCE(i) ((i) / 16 * 8)
#define COLUMN_DISTANCE(i) ((i) % 16)

#endif

/* Where a lane's entry I lies.  */

FUNCTION int
fragment_row (int i)
{
  return FIRST_ROW + ROW_DISTANCE (i);
}

FUNCTION int
fragment_column (int i)
{
  return FIRST_COLUMN + COLUMN_DISTANCE (i);
}

/* Each of these defines

   struct mma_operand
   MMA_KEEPS (right)   whether that operand can stay in a fragment's registers
   mma_keep            which then makes it
   SUBGROUP_BARRIER    which otherwise orders its way through local memory
   mma_put, mma_get    a plane from a fragment, and an operand from a plane
   mma_put_run         four neighbours of a plane's row, from any lane
   mma_take            a fragment from a plane
   mma                 the product
   prefetch_line       asks the cache for 128 bytes
   address_after       an address, plus a product of two ints
   FORGET (x)          keeps the compiler from finding ahead of a loop, and
                       holding in registers, all that follows from an int

   and for a `panel' of WIDTH octets to a row, filled straight from global
   memory,

   panel_slot          where an octet lies
   mma_get_staged      an operand from one of its blocks
   stored_index        the row or column there of a fragment's row or column
   copy_octet          which may finish later
   commit_copies, AWAIT_COPIES (pending)   as for cp.async  */

#if SMX_MMA == SMX_MMA_SYNC && !SMX_MMA_EMULATED
#include "cl/mma/nvidia.h"
#else
#include "cl/mma/planes.h"
#if SMX_MMA_EMULATED
#include "cl/mma/emulated.h"
#elif SMX_MMA == SMX_DPAS_16 || SMX_MMA == SMX_DPAS_8
#include "cl/mma/intel.h"
#else
#include "cl/mma/amd.h"
#endif
#endif

/* For mma_operand_of.  Compilers drop it where it is not used.  */
struct mma_scratch
{
  union plane at[SUBGROUPS];
};

FUNCTION struct mma_operand
mma_operand_of (struct packed words, bool right,
                LOCAL struct mma_scratch *scratch)
{
  if (MMA_KEEPS (right))
    return mma_keep (words, right);
  SUBGROUP_BARRIER ();
  mma_put (&scratch->at[SUBGROUP_ID], words);
  SUBGROUP_BARRIER ();
  return mma_get (&scratch->at[SUBGROUP_ID], right, false);
}

FUNCTION struct fragment
fragment_of (float value)
{
  struct fragment f;
  EACH (i, ENTRIES)
    f.at[i] = value;
  return f;
}

/* Moves COUNT fragments along by one.  So a loop over them need not be
   unrolled, which keeps rare code from costing a kernel registers.  */
FUNCTION void
shift_in (struct fragment *fragments, int count, struct fragment last)
{
  EACH (j, count - 1)
    EACH (i, ENTRIES)
      fragments[j].at[i] = fragments[j + 1].at[i];
  fragments[count - 1] = last;
}

FUNCTION uint32_t
upper_halves (uint32_t low, uint32_t high)
{
#if HAS_PTX
  return ptx_upper_halves (low, high);
#else
  return low >> 16 | (high & 0xffff0000);
#endif
}

/* Two numbers, rounded to bf16.  */
FUNCTION uint32_t
bf16_pair (float low, float high)
{
#if SMX_MMA == SMX_MMA_SYNC && !SMX_MMA_EMULATED
  return ptx_bf16_pair (low, high);
#else
  return to_bf16 (low) | (uint32_t)to_bf16 (high) << 16;
#endif
}

#endif
