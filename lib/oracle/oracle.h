/* The oracle: each operator as the manual states it, token by token, in
   double precision.  It is never tuned.  */

#ifndef SMX_ORACLE_H
#define SMX_ORACLE_H

#include "backend/backend.h"

/* Each takes its scratch, and computes unless the call is measuring.
   Backward, the gradients of the inputs, but not of the states, start as zeros
   in f64, so that it can add to them.  */
#define SMX_DECLARE_ORACLE(name, NAME)                                        \
  void smx_oracle_##name (struct smx_call *call);
SMX_OPERATORS (SMX_DECLARE_ORACLE)

/* Indices past a tensor's rank are ignored, as its strides there are zero.  */
struct index
{
  int64_t on[5];
};

#define AT(...) ((struct index){ { __VA_ARGS__ } })

/* Called out of line, these would take most of the tests' time.  */
#define ACCESSOR static inline __attribute__ ((always_inline))

ACCESSOR int64_t
position_of (const seqmix_tensor *tensor, struct index index)
{
  const int64_t *on = index.on, *strides = tensor->strides;
  return on[0] * strides[0] + on[1] * strides[1] + on[2] * strides[2]
         + on[3] * strides[3] + on[4] * strides[4];
}

/* An absent tensor reads as zero, and ignores what is put in it.  */
ACCESSOR double
get (const seqmix_tensor *tensor, struct index index)
{
  const void *data = smx_data (tensor);
  return data ? smx_load (data, tensor->dtype, position_of (tensor, index))
              : 0;
}

ACCESSOR void
put (const seqmix_tensor *tensor, struct index index, double value)
{
  void *data = smx_data (tensor);
  if (data)
    smx_store (data, tensor->dtype, position_of (tensor, index), value);
}

ACCESSOR void
add (const seqmix_tensor *gradient, struct index index, double term)
{
  put (gradient, index, get (gradient, index) + term);
}

/* INDEX, but I along AXIS.  */
static inline struct index
with (struct index index, int axis, int64_t i)
{
  index.on[axis] = i;
  return index;
}

/* These take the COUNT elements along AXIS, from AT.  */

static inline void
get_along (double *to, const seqmix_tensor *from, struct index at, int axis,
           int64_t count)
{
  for (int64_t i = 0; i < count; i++)
    to[i] = get (from, with (at, axis, i));
}

static inline void
put_along (const seqmix_tensor *to, struct index at, int axis,
           const double *from, int64_t count)
{
  for (int64_t i = 0; i < count; i++)
    put (to, with (at, axis, i), from[i]);
}

/* And these the matrix of one HEAD, in a state [S,H,ROWS,COLUMNS].  */

static inline void
get_matrix (double *to, const seqmix_tensor *from, struct index head,
            int64_t rows, int64_t columns)
{
  for (int64_t i = 0; i < rows; i++)
    get_along (to + i * columns, from, with (head, 2, i), 3, columns);
}

static inline void
put_matrix (const seqmix_tensor *to, struct index head, const double *from,
            int64_t rows, int64_t columns)
{
  for (int64_t i = 0; i < rows; i++)
    put_along (to, with (head, 2, i), 3, from + i * columns, columns);
}

static inline double
dot (const double *a, const double *b, int64_t count)
{
  double sum = 0;
  for (int64_t i = 0; i < count; i++)
    sum += a[i] * b[i];
  return sum;
}

/* ROWS by COLUMNS zeros; null while measuring.  */
static inline double *
take_zeros (struct smx_call *call, int64_t rows, int64_t columns)
{
  seqmix_tensor tensor
      = smx_take (&call->scratch, SEQMIX_F64, 2, (int64_t[]){ rows, columns });
  if (call->measuring)
    return NULL;
  /* Only a call that is measuring lacks buffers.
     NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker) */
  return memset ((char *)tensor.handle + tensor.offset, 0,
                 (size_t)smx_bytes (&tensor));
}

static inline double
sigmoid (double x)
{
  return x >= 0 ? 1 / (1 + exp (-x)) : exp (x) / (1 + exp (x));
}

static inline double
softplus (double x)
{
  return x > 0 ? x + log1p (exp (-x)) : log1p (exp (x));
}

/* kdn_scan's variance where none is passed in.  */
static inline double
first_variance (double precision)
{
  return 1 / (0.1 + softplus (precision));
}

static inline double
first_variance_slope (double precision)
{
  double variance = first_variance (precision);
  return -variance * variance * sigmoid (precision);
}

static inline double
activate (int64_t activation, double x)
{
  if (activation == SEQMIX_ACTIVATION_NONE)
    return x;
  return activation == SEQMIX_ACTIVATION_SILU ? x * sigmoid (x) : sigmoid (x);
}

static inline double
activation_slope (int64_t activation, double x)
{
  if (activation == SEQMIX_ACTIVATION_NONE)
    return 1;
  double slope = sigmoid (x) * sigmoid (-x);
  return activation == SEQMIX_ACTIVATION_SILU ? sigmoid (x) + x * slope
                                              : slope;
}

/* An absent gate is no gate.  */
static inline double
gate (const seqmix_tensor *z, struct index index, int64_t activation)
{
  return smx_present (z) ? activate (activation, get (z, index)) : 1;
}

static inline void
rotate (double *pair, double angle)
{
  double first = pair[0], cosine = cos (angle), sine = sin (angle);
  pair[0] = first * cosine - pair[1] * sine;
  pair[1] = first * sine + pair[1] * cosine;
}

/* Takes D_PAIR back through the rotation that gave ROTATED, and returns the
   gradient of ANGLE.  */
static inline double
rotate_backward (double *d_pair, const double *rotated, double angle)
{
  double d_angle = d_pair[1] * rotated[0] - d_pair[0] * rotated[1];
  rotate (d_pair, -angle);
  return d_angle;
}

#endif
