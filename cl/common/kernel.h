/* What every kernel file starts with: types, loads and stores, and shared
   mathematics.  `element' is the call's type as it lies in memory, and `real'
   the wide type, in which all arithmetic is done.  Tensors of the wide type
   are plain `GLOBAL real *'.  */

#ifndef SMX_CL_COMMON_KERNEL_H
#define SMX_CL_COMMON_KERNEL_H

#include "cl/common/dialect.h"
#include "cl/common/view.h"
#include "cl/mma/params.h"

#define IS_16_BIT (TYPE == SMX_BF16 || TYPE == SMX_F16)

/* NVIDIA's OpenCL takes inline PTX too, which the check of its matrix
   instructions has shown.  */
#if defined __CUDACC__ || (SMX_MMA == SMX_MMA_SYNC && !SMX_MMA_EMULATED)
#define HAS_PTX 1
#else
#define HAS_PTX 0
#endif
#if HAS_PTX && (!defined __CUDACC__ || __CUDA_ARCH__ >= 800)
#define HAS_SM_80 1
#else
#define HAS_SM_80 0
#endif

#if TYPE == SMX_F64
typedef double real;
#define REAL(literal) (literal)
#else
typedef float real;
#define REAL(literal) (literal##f)
#endif

#if IS_16_BIT
typedef uint16_t element;
#else
typedef real element;
#endif

FUNCTION real
real_of (smx_real_bits bits)
{
#if TYPE == SMX_F64
  return AS_DOUBLE (bits);
#else
  return AS_FLOAT ((uint32_t)bits);
#endif
}

/* Conversions.  Narrowing rounds to nearest, ties to even.  */

FUNCTION float
from_bf16 (uint16_t bits)
{
  return AS_FLOAT ((uint32_t)bits << 16);
}

FUNCTION uint16_t
to_bf16 (float value)
{
#if HAS_SM_80
  uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  uint32_t bits = AS_UINT (value);
  uint32_t rounded = bits + 0x7fff + ((bits >> 16) & 1);
  return (uint16_t)((isnan (value) ? bits | 0x400000 : rounded) >> 16);
#endif
}

FUNCTION float
from_f16 (uint16_t bits)
{
#ifdef __CUDACC__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  return vload_half (0, (const half *)&bits);
#endif
}

FUNCTION uint16_t
to_f16 (float value)
{
  uint16_t bits;
#ifdef __CUDACC__
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
  vstore_half_rte (value, 0, (half *)&bits);
#endif
  return bits;
}

FUNCTION real
widen (element value)
{
#if TYPE == SMX_BF16
  return from_bf16 (value);
#elif TYPE == SMX_F16
  return from_f16 (value);
#else
  return value;
#endif
}

FUNCTION element
narrow (real value)
{
#if TYPE == SMX_BF16
  return to_bf16 (value);
#elif TYPE == SMX_F16
  return to_f16 (value);
#else
  return value;
#endif
}

/* Tensors of the call's type.  */

FUNCTION real
load (GLOBAL const element *data, int64_t index)
{
  return widen (data[index]);
}

FUNCTION void
store (GLOBAL element *data, int64_t index, real value)
{
  data[index] = narrow (value);
}

/* Four at once, from an address that is a multiple of their size.  Compilers
   may split the move of a struct, but not that of a vector or an integer.  */

#if TYPE == SMX_F64
typedef struct __attribute__ ((aligned (16)))
{
  real x, y, z, w;
} real4;
#else
typedef float4 real4;
#endif

FUNCTION void
unpack4 (real4 four, real *values)
{
  values[0] = four.x;
  values[1] = four.y;
  values[2] = four.z;
  values[3] = four.w;
}

FUNCTION real4
pack4 (const real *values)
{
  real4 four;
  four.x = values[0];
  four.y = values[1];
  four.z = values[2];
  four.w = values[3];
  return four;
}

FUNCTION void
store_reals4 (GLOBAL real *to, const real *values)
{
  real4 four = pack4 (values);
#if defined __CUDACC__ && TYPE != SMX_F64
  __stwb ((real4 *)to, four); /* CUDA's float4 is a struct */
#else
  *(GLOBAL real4 *)to = four;
#endif
}

/* Where the Ith of four 16-bit elements lies in 64 bits.  */
#if defined __CUDACC__ || defined __ENDIAN_LITTLE__
#define SHIFT_OF(i) (16 * (i))
#else
#define SHIFT_OF(i) (48 - 16 * (i))
#endif

FUNCTION void
load4 (GLOBAL const element *data, int64_t index, real *values)
{
#if IS_16_BIT
  uint64_t bits = *(GLOBAL const uint64_t *)(data + index);
  UNROLL
  for (int i = 0; i < 4; i++)
    values[i] = widen ((element)(bits >> SHIFT_OF (i)));
#else
  unpack4 (*(GLOBAL const real4 *)(data + index), values);
#endif
}

FUNCTION void
store4 (GLOBAL element *data, int64_t index, const real *values)
{
#if IS_16_BIT
  uint64_t bits = 0;
  UNROLL
  for (int i = 0; i < 4; i++)
    bits |= (uint64_t)narrow (values[i]) << SHIFT_OF (i);
  *(GLOBAL uint64_t *)(data + index) = bits;
#else
  store_reals4 (data + index, values);
#endif
}

/* Tensors of the call's type or the wide one, as DTYPE says.  */

FUNCTION real
load_either (GLOBAL const void *data, int64_t dtype, int64_t index)
{
  if (IS_16_BIT && dtype == SMX_F32)
    return ((GLOBAL const real *)data)[index];
  return load ((GLOBAL const element *)data, index);
}

FUNCTION void
store_either (GLOBAL void *data, int64_t dtype, int64_t index, real value)
{
  if (IS_16_BIT && dtype == SMX_F32)
    ((GLOBAL real *)data)[index] = value;
  else
    store ((GLOBAL element *)data, index, value);
}

/* Tensors of i64 or i32, as DTYPE says.  */
FUNCTION int64_t
load_index (GLOBAL const void *data, int64_t dtype, int64_t index)
{
  if (dtype == SMX_I32)
    return ((GLOBAL const int32_t *)data)[index];
  return ((GLOBAL const int64_t *)data)[index];
}

/* The index of an element of a struct smx_view.  Macros, since some compilers
   copy a kernel's whole argument if its address is taken.  */
#define AT1(view, i) ((view).offset + (i) * (view).stride[0])
#define AT2(view, i, j) (AT1 (view, i) + (j) * (view).stride[1])
#define AT3(view, i, j, k) (AT2 (view, i, j) + (k) * (view).stride[2])
#define AT4(view, i, j, k, l) (AT3 (view, i, j, k) + (l) * (view).stride[3])

/* Divides *INDEX by SIZE, and returns the remainder.  GPUs are far quicker at
   this in 32 bits.  */
FUNCTION int64_t
peel (int64_t *index, int64_t size)
{
  int64_t whole = *index;
  *index = (whole | size) >> 32 ? whole / size
                                : (int64_t)((uint32_t)whole / (uint32_t)size);
  return whole - *index * size;
}

FUNCTION int64_t
quotient (int64_t index, int64_t size)
{
  peel (&index, size);
  return index;
}

/* Mathematics.  Each passes NaN on.  */

FUNCTION real
sigmoid (real x)
{
  return 1 / (1 + exp (-x));
}

FUNCTION real
silu (real x)
{
  return x * sigmoid (x);
}

FUNCTION real
silu_slope (real x)
{
  real s = sigmoid (x);
  return s * (1 + x * (1 - s));
}

FUNCTION real
softplus (real x)
{
  return (x > 0 ? x : 0) + log1p (exp (-fabs (x)));
}

FUNCTION real
clamped (real x, real least, real most)
{
  return x < least ? least : x > most ? most : x;
}

/* The sum of VALUE over the work-group, whose size is a power of two, in a
   fixed order; or the LARGEST that is not NaN.  Every work-item calls this and
   gets the result.  SPACE has an entry for each, and is free again on return.
 */
FUNCTION real
group_reduce (real value, LOCAL real *space, bool largest)
{
  space[LOCAL_ID] = value;
  BARRIER ();
  for (int reach = LOCAL_SIZE / 2; reach > 0; reach /= 2)
    {
      if (LOCAL_ID < reach)
        {
          real own = space[LOCAL_ID], other = space[LOCAL_ID + reach];
          space[LOCAL_ID] = largest ? fmax (own, other) : own + other;
        }
      BARRIER ();
    }
  real result = space[0];
  BARRIER ();
  return result;
}

FUNCTION real
group_sum (real value, LOCAL real *space)
{
  return group_reduce (value, space, false);
}

/* The sum of COUNT numbers in global memory.  */
FUNCTION real
group_sum_of (GLOBAL const real *values, int64_t count, LOCAL real *space)
{
  real sum = 0;
  for (int64_t i = LOCAL_ID; i < count; i += LOCAL_SIZE)
    sum += values[i];
  return group_sum (sum, space);
}

#endif
