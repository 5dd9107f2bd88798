/* The vendors' matrix instructions in plain OpenCL C, with each operand's
   layout from the sources that the vendor's header in cl/mma cites.  With this
   in front, cl/mma/check.cl compiles for the host, and threads.c runs it.  */

/* From threads.c.  The operands are 16 x 16, for each subgroup.  */
size_t thread_number (void);
void wait_for_group (void);
__global float *shared_operands (int subgroup, int which);

/* The host has no library of OpenCL's functions.  */
#define get_local_id(axis) thread_number ()
#define barrier(flags) wait_for_group ()
#define __builtin_amdgcn_fence(order, scope) ((void)0)
#define __builtin_amdgcn_wave_barrier wait_for_group
#define isnan __builtin_isnan
/* That only orders AMD's instructions, by means that the host lacks.  */
#define SAVES_REGISTERS 0

void __attribute__ ((overloadable, convergent))
sub_group_barrier (cl_mem_fence_flags flags)
{
  wait_for_group ();
}

/* D = A B + C, where A is [m][k] and B is [k][n].  A lane first publishes its
   entries of those, and then takes its own of D.  */

static void
publish (int width, int which, int row, int column, ushort bits)
{
  shared_operands (get_local_id (0) / width, which)[16 * row + column]
      = as_float ((uint)bits << 16);
}

static float
product (int width, int m, int n)
{
  __global const float *a = shared_operands (get_local_id (0) / width, 0);
  __global const float *b = shared_operands (get_local_id (0) / width, 1);
  float sum = 0;
  for (int k = 0; k < 16; k++)
    sum += a[16 * m + k] * b[16 * k + n];
  return sum;
}

/* The lane's entry e of A and B has that K, and its entry e of D that M.  Its
   row of A, and its column of B and D, is l % 16.  */
#define DEFINE_AMD(name, width, operands, sums, K, M)                         \
  static float##sums name (short##operands a, short##operands b,              \
                           float##sums c)                                     \
  {                                                                           \
    int l = get_local_id (0) % width;                                         \
    wait_for_group ();                                                        \
    for (int e = 0; e < operands; e++)                                        \
      {                                                                       \
        publish (width, 0, l % 16, K, a[e]);                                  \
        publish (width, 1, K, l % 16, b[e]);                                  \
      }                                                                       \
    wait_for_group ();                                                        \
    for (int e = 0; e < sums; e++)                                            \
      c[e] += product (width, M, l % 16);                                     \
    return c;                                                                 \
  }

DEFINE_AMD (cdna, 64, 4, 4, l / 16 * 4 + e, l / 16 * 4 + e)
/* Both halves of the wavefront must hold all of A and B.  */
#ifndef WRONG_ROWS
DEFINE_AMD (rdna3, 32, 16, 8, e, 2 * e + l / 16)
#else
DEFINE_AMD (rdna3, 32, 16, 8, e, l / 16 * 8 + e)
#endif
DEFINE_AMD (rdna4, 32, 8, 8, e / 4 * 8 + l / 16 * 4 + e % 4, l / 16 * 8 + e)

#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, ...) cdna (a, b, c)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 rdna3
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 rdna4

/* Lane l has column l of B, with the lower k in the lower half of a word, and
   of D.  Of each of A's eight rows it has 16 / WIDTH neighbours.  */
static float8
dpas (int width, ushort16 a, int8 b, float8 c)
{
  int l = get_local_id (0) % width, each = 16 / width;
  wait_for_group ();
  for (int k = 0; k < 16; k++)
    publish (width, 1, k, l, as_ushort16 (b)[k]);
  for (int e = 0; e < 8 * each; e++)
    publish (width, 0, e / each, each * l + e % each, a[e]);
  wait_for_group ();
  for (int m = 0; m < 8; m++)
    c[m] += product (width, m, l);
  return c;
}

float8 __attribute__ ((overloadable))
intel_sub_group_bf16_bf16_matrix_mad_k16 (short8 a, int8 b, float8 c)
{
  return dpas (16, (ushort16)(as_ushort8 (a), (ushort8)0), b, c);
}

float8 __attribute__ ((overloadable))
intel_sub_group_bf16_bf16_matrix_mad_k16 (int8 a, int8 b, float8 c)
{
  return dpas (8, as_ushort16 (a), b, c);
}

/* In place of cl/mma/ptx.h.  With g = l / 4 and t = l % 4, each register of
   lane l has the entries 2t and 2t + 1 of row g of an 8 x 8 matrix.  */
#if SMX_MMA == 1

#define SMX_CL_MMA_PTX_H
#define copy_octet(to, from) (*(to) = *(__global const uint4 *)(from))
#define commit_copies() ((void)0)
#define AWAIT_COPIES(pending) ((void)0)
#define ptx_upper_halves(low, high) ((low) >> 16 | ((high)&0xffff0000))
#define ptx_bf16_pair(low, high) (to_bf16 (low) | to_bf16 (high) << 16)
/* That of to_bf16, whose arguments are exact here.  */
#define __asm__(instruction) (bits = as_uint (value) >> 16)

/* Lanes 8i to 8i + 7 bring the rows of matrix i.  */
static void
ptx_ldmatrix (uint *to, __local const void *row, bool transposed)
{
  int l = get_local_id (0) % 32, g = l / 4, t = l % 4;
  __global ushort *rows
      = (__global ushort *)shared_operands (get_local_id (0) / 32, 0);
  wait_for_group ();
  for (int e = 0; e < 8; e++)
    rows[8 * l + e] = ((__local const ushort *)row)[e];
  wait_for_group ();
  for (int i = 0; i < 4; i++, rows += 64)
    to[i] = transposed
                ? rows[16 * t + g] | (uint)rows[16 * t + 8 + g] << 16
                : rows[8 * g + 2 * t] | (uint)rows[8 * g + 2 * t + 1] << 16;
}

/* mma.sync.m16n8k16.  The matrices of A go down and then along k, and those of
   B, which are transposed, along k.  */
static void
ptx_mma (float *c, const uint *a, const uint *b)
{
  int l = get_local_id (0) % 32, g = l / 4, t = l % 4;
  wait_for_group ();
  for (int e = 0; e < 8; e++)
    publish (32, 0, g + e / 2 % 2 * 8, e / 4 * 8 + 2 * t + e % 2,
             a[e / 2] >> e % 2 * 16);
  for (int e = 0; e < 4; e++)
    publish (32, 1, e / 2 * 8 + 2 * t + e % 2, g, b[e / 2] >> e % 2 * 16);
  wait_for_group ();
  for (int e = 0; e < 4; e++)
    c[e / 2 * 4 + e % 2] += product (32, g + e / 2 * 8, 2 * t + e % 2);
}

#endif
