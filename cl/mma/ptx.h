/* NVIDIA's instructions, which its OpenCL and nvcc both take.  Code for GPUs
   before sm_80 is compiled without them, and never launched.  The emulator of
   CUDA replaces this file.  */

#ifndef SMX_CL_MMA_PTX_H
#define SMX_CL_MMA_PTX_H

#if MMA_F16
#define MMA_TYPES "f16.f16"
#else
#define MMA_TYPES "bf16.bf16"
#endif

FUNCTION uint32_t
ptx_address (LOCAL const void *address)
{
#ifdef __CUDACC__
  return (uint32_t)__cvta_generic_to_shared (address);
#else
  return (uint32_t)(size_t)address;
#endif
}

#define FORGET(x) asm volatile("" : "+r"(x))

/* ADDRESS + COUNT BYTES.  In C, the compiler would take the sum apart, and
   keep its terms in registers of 64 bits.  */
FUNCTION GLOBAL char *
address_after (GLOBAL char *address, int count, int bytes)
{
  uint64_t sum;
  asm("mad.wide.s32 %0, %1, %2, %3;"
      : "=l"(sum)
      : "r"(count), "r"(bytes), "l"((uint64_t)address));
#ifdef __CUDACC__
  return (char *)__cvta_global_to_generic (sum);
#else
  return (GLOBAL char *)sum;
#endif
}

FUNCTION uint32_t
ptx_bf16_pair (float low, float high)
{
  uint32_t pair = 0;
#if HAS_SM_80
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#endif
  return pair;
}

FUNCTION uint32_t
ptx_upper_halves (uint32_t low, uint32_t high)
{
  uint32_t pair;
  asm("prmt.b32 %0, %1, %2, 0x7632;" : "=r"(pair) : "r"(low), "r"(high));
  return pair;
}

FUNCTION void
ptx_ldmatrix (uint32_t *to, LOCAL const void *row, bool transposed)
{
  to[0] = to[1] = to[2] = to[3] = 0;
#if HAS_SM_80
  if (transposed)
    asm volatile(
        "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
        : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
        : "r"(ptx_address (row))
        : "memory");
  else
    asm volatile(
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
        : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
        : "r"(ptx_address (row))
        : "memory");
#endif
}

/* The accumulator is C[0], C[1], C[4] and C[5].  */
FUNCTION void
ptx_mma (float *c, const uint32_t *a, const uint32_t *b)
{
#if HAS_SM_80
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." MMA_TYPES ".f32 "
               "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[4]), "+f"(c[5])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]),
                 "r"(b[1]));
#endif
}

FUNCTION void
prefetch_line (GLOBAL const void *address, bool wanted)
{
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0;"
               "@p prefetch.global.L2 [%0]; }"
               :
               : "l"((uint64_t)address), "r"((int)wanted));
}

/* Only gemm.cl and check.cl copy, and CUDA has neither.  */
#ifndef __CUDACC__

/* Through NVIDIA's OpenCL, bypassing the L1 cache halves the speed.  */
FUNCTION void
copy_octet (LOCAL uint4 *to, GLOBAL const void *from)
{
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16;"
               :
               : "r"(ptx_address (to)), "l"((uint64_t)from)
               : "memory");
}

FUNCTION void
commit_copies (void)
{
  asm volatile("cp.async.commit_group;" : : : "memory");
}

#define AWAIT_COPIES(pending)                                                 \
  asm volatile("cp.async.wait_group %0;" : : "n"(pending) : "memory")

#endif

#endif
