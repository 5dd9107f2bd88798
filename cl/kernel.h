/* What every kernel file starts with: types, loads and stores, and shared
   mathematics.  `element' is the call's type as it lies in memory, and `real'
   the wide type, in which all arithmetic is done.  Tensors of the wide type
   are plain `GLOBAL real *'.  */

#ifndef SMX_CL_KERNEL_H
#define SMX_CL_KERNEL_H

#include "dialect.h"
#include "shared.h"

#define IS_16_BIT (TYPE == SMX_BF16 || TYPE == SMX_F16)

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
  uint32_t bits = AS_UINT (value);
  uint32_t rounded = bits + 0x7fff + ((bits >> 16) & 1);
  return (uint16_t)((isnan (value) ? bits | 0x400000 : rounded) >> 16);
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

/* Four at once, from an address that is a multiple of their size.  */

struct __attribute__ ((aligned (4 * sizeof (element)))) four_elements
{
  element at[4];
};

FUNCTION void
load4 (GLOBAL const element *data, int64_t index, real *values)
{
  struct four_elements four
      = *(GLOBAL const struct four_elements *)(data + index);
  UNROLL
  for (int i = 0; i < 4; i++)
    values[i] = widen (four.at[i]);
}

FUNCTION void
store4 (GLOBAL element *data, int64_t index, const real *values)
{
  struct four_elements four;
  UNROLL
  for (int i = 0; i < 4; i++)
    four.at[i] = narrow (values[i]);
  *(GLOBAL struct four_elements *)(data + index) = four;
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
   fixed order.  Every work-item calls this and gets the sum.  SPACE has an
   entry for each, and is free again on return.  */
FUNCTION real
group_sum (real value, LOCAL real *space)
{
  space[LOCAL_ID] = value;
  BARRIER ();
  for (int reach = LOCAL_SIZE / 2; reach > 0; reach /= 2)
    {
      if (LOCAL_ID < reach)
        space[LOCAL_ID] += space[LOCAL_ID + reach];
      BARRIER ();
    }
  real sum = space[0];
  BARRIER ();
  return sum;
}

/* The same, of COUNT numbers in global memory.  */
FUNCTION real
group_sum_of (GLOBAL const real *values, int64_t count, LOCAL real *space)
{
  real sum = 0;
  for (int64_t i = LOCAL_ID; i < count; i += LOCAL_SIZE)
    sum += values[i];
  return group_sum (sum, space);
}

#endif
