/* The tile product as Intel's dpas, with the layouts of the extension
   cl_intel_subgroup_matrix_multiply_accumulate, revision 1.1.0 ("Subgroup
   Matrix Multiply Accumulate Instructions", and its coding sample).  One call
   is D = A B, for 8 rows of A and a column of B for each lane.  A lane has
   that column of B and of D, and of each row of A its own k: one of them in a
   subgroup of 16, and two neighbours in one of 8.  */

#ifndef SMX_CL_MMA_INTEL_H
#define SMX_CL_MMA_INTEL_H

/* Four threads to a unit, in place of eight, have twice the registers.  */
#if SMX_MMA == SMX_DPAS_16
#define REGISTERS __attribute__ ((annotate ("num-thread-per-eu 4")))
#else
#define REGISTERS
#endif

#undef KERNEL_OF_SIZE
#define KERNEL_OF_SIZE(name, size)                                            \
  __kernel REGISTERS                                                          \
      __attribute__ ((reqd_work_group_size (size, 1, 1),                      \
                      intel_reqd_sub_group_size (SUBGROUP))) void name

#define MMA_KEEPS(right) (!(right))
#define FORGET(x) ((void)0)
#define SUBGROUP_BARRIER() sub_group_barrier (CLK_LOCAL_MEM_FENCE)

#if MMA_F16
#define INSTRUCTION intel_sub_group_f16_f16_matrix_mad_k16
#else
#define INSTRUCTION intel_sub_group_bf16_bf16_matrix_mad_k16
#endif

/* Not every version of the compiler declares these.  */
void __attribute__ ((overloadable, convergent))
sub_group_barrier (cl_mem_fence_flags);
#if SMX_MMA == SMX_DPAS_16
float8 __attribute__ ((overloadable)) INSTRUCTION (short8, int8, float8);
typedef uint4 row_words;
#define AS_ROWS as_short8
#else
float8 __attribute__ ((overloadable)) INSTRUCTION (int8, int8, float8);
typedef uint8 row_words;
#define AS_ROWS as_int8
#endif

/* What a lane has of eight rows of A.  */
#define ROW_WORDS (ENTRIES / 4)

struct mma_operand
{
  uint32_t at[ENTRIES / 2];
};

FUNCTION struct mma_operand
mma_keep (struct packed words, bool right)
{
  struct mma_operand operand;
  EACH (i, ENTRIES / 2)
    operand.at[i] = words.at[i];
  return operand;
}

FUNCTION struct mma_operand
mma_get (LOCAL const union plane *plane, bool right, bool transposed)
{
  struct mma_operand operand;
  EACH (i, ENTRIES / 2)
    if (right && SMX_MMA == SMX_DPAS_8)
      operand.at[i] = pair_along (plane, i, 2 * LANE, transposed);
    else
      operand.at[i]
          = pair_along (plane, fragment_row (2 * i), fragment_column (2 * i),
                        transposed != right);
  return operand;
}

FUNCTION void
mma (struct fragment *sum, const struct mma_operand *left,
     const struct mma_operand *right)
{
  EACH (i, ENTRIES / 8)
    {
      row_words rows;
      int8 column;
      float8 d;
      EACH (j, ROW_WORDS)
        rows[j] = right->at[ROW_WORDS * (i % 2) + j];
      EACH (j, 8)
        {
          column[j] = left->at[i / 2 * 8 + j];
          d[j] = sum->at[8 * i + j];
        }
      d = INSTRUCTION (AS_ROWS (rows), column, d);
      EACH (j, 8)
        sum->at[8 * i + j] = d[j];
    }
}

#endif
