/* The words that differ between OpenCL C 1.2 and CUDA.  Kernels that use
   these, and keep to the rules below, compile as both.

   - Local arrays are declared at kernel scope only.
   - Vector types only for loads and stores, by .x to .w: a literal such as
     `(float4)(a, b, c, d)' compiles in CUDA, and is wrong.
   - No variadic macros: NVIDIA's OpenCL refuses them.
   - No a[i] = b[i] of structs in a loop that uses them otherwise, nor in a
     chain of assignments: NVIDIA's OpenCL 580 moves the copy out of the loop.
   - No bare double literals: write REAL (0.5), or an integer.
   - No `clamp', `sincos', `mad', `select' or `native_' functions.
   - No x / n beside x % n for a variable n, and no RESTRICT outside a kernel's
     arguments: Oclgrind cannot check the code that they give.
   - At most 1024 bytes of arguments, counting 8 for each buffer.
   - At most 16 KiB of local memory, or on a large GPU (tiling.h) 32.

   A file is compiled once for each TYPE (SMX_F64 to SMX_F16) and VARIANT.  It
   has one variant, 0, unless it has a line `#define VARIANTS n'.  A kernel
   starts at the margin, with KERNEL, KERNEL_OF_SIZE or KERNEL_PREFETCHING, and
   its name is unique in the library; it ends at the next brace at the margin.
   `#if' may leave it out for some types or variants.

   From sm_90 on, a kernel is launched while the one before still runs
   (programmatic dependent launch).  So the build starts each with
   AWAIT_AT_START, except a KERNEL_PREFETCHING.  There every work-item must
   call AWAIT_EARLIER_KERNELS itself, and until then may only PREFETCH global
   memory, or read what it is told that the kernel before does not write.  Such
   a kernel must not use RESTRICT.  If its file defines RESIDENT_GROUPS, ptxas
   leaves registers for that many of the largest groups.
 */

#ifndef SMX_CL_COMMON_DIALECT_H
#define SMX_CL_COMMON_DIALECT_H

#define SMX_IN_KERNEL 1

#ifdef __CUDACC__

#define KERNEL(name)                                                          \
  __global__ void __launch_bounds__ (SMX_MAX_GROUP_SIZE) name
#define KERNEL_OF_SIZE(name, size)                                            \
  __global__ void __launch_bounds__ (size) name
#define FUNCTION __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define LOCAL_ARRAY __shared__ __align__ (16)
#define RESTRICT __restrict__
#define BARRIER() __syncthreads ()
#define GLOBAL_BARRIER() __syncthreads ()
#define GROUP_ID ((int64_t)blockIdx.x)
#define GROUP_COUNT ((int64_t)gridDim.x)
/* The masks show the compiler that it is not negative, so that dividing it is
   a shift.  */
#define LOCAL_ID ((int)(threadIdx.x & 1023))
#define LOCAL_SIZE ((int)blockDim.x)
#define AS_FLOAT(bits) __uint_as_float (bits)
#define AS_UINT(value) __float_as_uint (value)
#define AS_DOUBLE(bits) __longlong_as_double ((long long)(bits))

#else

#if TYPE == 1
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

typedef ushort uint16_t;
typedef int int32_t;
typedef uint uint32_t;
typedef long int64_t;
typedef ulong uint64_t;

#define asm __asm__
/* The plugin defines this if the kernel does not otherwise take that many.  */
#ifdef SMX_GROUP_SIZE
#define KERNEL(name) KERNEL_OF_SIZE (name, SMX_GROUP_SIZE)
#else
#define KERNEL(name) __kernel SUBGROUP_SIZE void name
#endif
/* Left to choose, Intel's compiler takes 32, and has half the registers.  */
#ifdef SMX_SUBGROUP_SIZE
#define SUBGROUP_SIZE                                                         \
  __attribute__ ((intel_reqd_sub_group_size (SMX_SUBGROUP_SIZE)))
#else
#define SUBGROUP_SIZE
#endif
#define KERNEL_OF_SIZE(name, size)                                            \
  __kernel __attribute__ ((reqd_work_group_size (size, 1, 1)))                \
  SUBGROUP_SIZE void name
#define FUNCTION static inline __attribute__ ((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define LOCAL_ARRAY __local __attribute__ ((aligned (16)))
#define RESTRICT restrict
#define BARRIER() barrier (CLK_LOCAL_MEM_FENCE)
/* Also orders what the group wrote to global memory.  */
#define GLOBAL_BARRIER() barrier (CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define GROUP_ID ((int64_t)get_group_id (0))
#define GROUP_COUNT ((int64_t)get_num_groups (0))
#define LOCAL_ID ((int)(get_local_id (0) & 1023))
#define LOCAL_SIZE ((int)get_local_size (0))
#define AS_FLOAT(bits) as_float (bits)
#define AS_UINT(value) as_uint (value)
#define AS_DOUBLE(bits) as_double (bits)

#endif

#if defined __CUDA_ARCH__ && __CUDA_ARCH__ >= 900

/* Waits for earlier kernels, and only then lets the next one start.  Letting
   it start sooner is slower, and a caller's kernel could then overlap those
   before this one.  */
#define AWAIT_EARLIER_KERNELS()                                               \
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;"       \
               :                                                              \
               :                                                              \
               : "memory")
/* Into the L2 cache, which all writes pass through: it cannot go stale.  */
#define PREFETCH(address)                                                     \
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address))
/* The compiler may move a load through a RESTRICT pointer above the wait, but
   not above a return.  Grids have one dimension, so this one is not taken.  */
#define AWAIT_AT_START()                                                      \
  AWAIT_EARLIER_KERNELS ();                                                   \
  if (blockIdx.y != 0)                                                        \
  return

#else

#define AWAIT_EARLIER_KERNELS() ((void)0)
#define PREFETCH(address) ((void)(address))
#define AWAIT_AT_START() ((void)0)

#endif

#if defined __CUDACC__ && defined RESIDENT_GROUPS && TYPE != 1
#define KERNEL_PREFETCHING(name)                                              \
  __global__ void __launch_bounds__ (SMX_MAX_GROUP_SIZE, RESIDENT_GROUPS) name
#else
#define KERNEL_PREFETCHING KERNEL
#endif

/* Keeps AMD's compiler from finding ahead of a loop all that follows from X,
   or putting X off and holding all that it follows from.  */
#ifdef __AMDGCN__
#define FORGET_ON_AMD(x) asm volatile("" : "+v"(x))
#else
#define FORGET_ON_AMD(x) ((void)0)
#endif

#define GLOBAL_ID (GROUP_ID * LOCAL_SIZE + LOCAL_ID)
#define GLOBAL_SIZE (GROUP_COUNT * LOCAL_SIZE)
#define UNROLL _Pragma ("unroll")
#define NO_UNROLL _Pragma ("unroll 1")

#endif
