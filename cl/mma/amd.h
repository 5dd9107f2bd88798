/* The tile product as one instruction of AMD's.  The layouts are those that
   the AMD Matrix Instruction Calculator 1.3.2 prints with --matrix-layout, in
   bf16 and f16 alike.  For D = A B, lane l has column l % 16 of B and of D,
   and row l % 16 of A.  With h = l / 16, its entry e is

     CDNA 2 and 3, v_mfma_f32_16x16x16   k = 4h + e       D's row 4h + e
     RDNA 3, v_wmma_f32_16x16x16         k = e            D's row 2e + h
     RDNA 4, the same     k = 8 (e / 4) + 4h + e % 4      D's row 8h + e

   The order of k does not matter, as A and B agree.  On RDNA 3, A's rows are
   dealt out so that a lane gets neighbours.  */

#ifndef SMX_CL_MMA_AMD_H
#define SMX_CL_MMA_AMD_H

#define MMA_KEEPS(right) (SMX_MMA != SMX_WMMA_11)
#define SUBGROUP_BARRIER()                                                    \
  (__builtin_amdgcn_fence (__ATOMIC_ACQ_REL, "wavefront"),                    \
   __builtin_amdgcn_wave_barrier ())
#define FORGET FORGET_ON_AMD
#define OPERAND_WORDS (SMX_MMA == SMX_WMMA_11 ? 8 : ENTRIES / 2)

#if MMA_F16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half operand_entry;
#else
typedef short operand_entry;
#endif

#if SMX_MMA == SMX_MFMA && MMA_F16
#define INSTRUCTION(a, b, c)                                                  \
  __builtin_amdgcn_mfma_f32_16x16x16f16 (a, b, c, 0, 0, 0)
#elif SMX_MMA == SMX_MFMA
#define INSTRUCTION(a, b, c)                                                  \
  __builtin_amdgcn_mfma_f32_16x16x16bf16_1k (a, b, c, 0, 0, 0)
#elif SMX_MMA == SMX_WMMA_11 && MMA_F16
#define INSTRUCTION __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
#elif SMX_MMA == SMX_WMMA_11
#define INSTRUCTION __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32
#elif MMA_F16
#define INSTRUCTION __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12
#else
#define INSTRUCTION __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12
#endif

typedef uint32_t word_vector __attribute__ ((ext_vector_type (OPERAND_WORDS)));
typedef operand_entry entry_vector
    __attribute__ ((ext_vector_type (2 * OPERAND_WORDS)));
typedef float sum_vector __attribute__ ((ext_vector_type (ENTRIES)));

struct mma_operand
{
  word_vector at;
};

FUNCTION struct mma_operand
mma_keep (struct packed words, bool right)
{
  struct mma_operand operand = { 0 };
  EACH (i, ENTRIES / 2)
    operand.at[i] = words.at[i];
  return operand;
}

FUNCTION struct mma_operand
mma_get (LOCAL const union plane *plane, bool right, bool transposed)
{
  int row = LANE % 16, first = fragment_column (0);
  if (SMX_MMA == SMX_WMMA_11)
    {
      row = right ? row % 2 * 8 + row / 2 : row;
      first = 0;
    }
  struct mma_operand operand;
  EACH (i, OPERAND_WORDS)
    operand.at[i] = pair_along (plane, row, first + 2 * i, transposed);
  return operand;
}

FUNCTION void
mma (struct fragment *sum, const struct mma_operand *left,
     const struct mma_operand *right)
{
  sum_vector d;
  EACH (i, ENTRIES)
    d[i] = sum->at[i];
  d = INSTRUCTION (__builtin_astype (right->at, entry_vector),
                   __builtin_astype (left->at, entry_vector), d);
#if SAVES_REGISTERS
  /* Neither the product nor the next one's loads may move.  */
  asm volatile("" : "+v"(d) : : "memory");
  __builtin_amdgcn_sched_barrier (0);
#endif
  EACH (i, ENTRIES)
    sum->at[i] = d[i];
}

#endif
