/* Arithmetic on tensor views that are known to be valid.  Inline, since
   plugins cannot reach the core's symbols.  */

#ifndef SMX_VIEWS_H
#define SMX_VIEWS_H

#include "tensors/elements.h"

#define SMX_COUNT_OF(array) (sizeof (array) / sizeof (array)[0])

static inline int64_t
smx_min (int64_t a, int64_t b)
{
  return a < b ? a : b;
}

static inline int64_t
smx_max (int64_t a, int64_t b)
{
  return a > b ? a : b;
}

static inline int64_t
smx_ceil_div (int64_t count, int64_t divisor)
{
  return count / divisor + (count % divisor > 0);
}

static inline int64_t
smx_round_up (int64_t count, int64_t multiple)
{
  return smx_ceil_div (count, multiple) * multiple;
}

/* For sizes, which are not negative.  Saturates at INT64_MAX, which no
   allocation can meet.  */
static inline int64_t
smx_product (int64_t a, int64_t b)
{
  int64_t product;
  return __builtin_mul_overflow (a, b, &product) ? INT64_MAX : product;
}

static inline bool
smx_present (const seqmix_tensor *tensor)
{
  return tensor->memory != SEQMIX_ABSENT;
}

static inline int64_t
smx_elements (const seqmix_tensor *tensor)
{
  int64_t count = 1;
  for (int axis = 0; axis < tensor->rank; axis++)
    count = smx_product (count, tensor->shape[axis]);
  return count;
}

/* The bytes of a dense copy.  */
static inline int64_t
smx_bytes (const seqmix_tensor *tensor)
{
  return smx_product (smx_elements (tensor), smx_dtype_size (tensor->dtype));
}

/* Element (0, ..., 0) in host or CUDA memory; null if absent.  */
static inline void *
smx_data (const seqmix_tensor *tensor)
{
  if (!smx_present (tensor) || !tensor->handle)
    return NULL;
  return (char *)tensor->handle + tensor->offset;
}

/* Element (B, T) of a matrix of i64 or i32 in host memory.  */
static inline int64_t
smx_index_at (const seqmix_tensor *indices, int64_t b, int64_t t)
{
  const char *data = (const char *)indices->handle + indices->offset;
  int64_t position = b * indices->strides[0] + t * indices->strides[1];
  return indices->dtype == SEQMIX_I32 ? ((const int32_t *)data)[position]
                                      : ((const int64_t *)data)[position];
}

/* INDICES of one axis, as a matrix of one row.  */
static inline seqmix_tensor
smx_as_index_matrix (seqmix_tensor indices)
{
  if (indices.rank == 1)
    {
      indices.rank = 2;
      indices.shape[1] = indices.shape[0];
      indices.strides[1] = indices.strides[0];
      indices.shape[0] = 1;
    }
  return indices;
}

static inline seqmix_tensor
smx_dense (const void *handle, int memory, int dtype, int rank,
           const int64_t *shape)
{
  seqmix_tensor tensor;
  memset (&tensor, 0, sizeof tensor);
  tensor.handle = (void *)handle;
  tensor.memory = memory;
  tensor.dtype = dtype;
  tensor.rank = rank;
  int64_t stride = 1;
  for (int axis = rank - 1; axis >= 0; axis--)
    {
      tensor.shape[axis] = shape[axis];
      tensor.strides[axis] = stride;
      stride = smx_product (stride, smx_max (shape[axis], 1));
    }
  return tensor;
}

/* In the shape of LIKE.  */
static inline seqmix_tensor
smx_host_nans (const seqmix_tensor *like)
{
  static const float missing = NAN;
  seqmix_tensor nans
      = smx_dense (&missing, SEQMIX_HOST, SEQMIX_F32, like->rank, like->shape);
  memset (nans.strides, 0, sizeof nans.strides);
  return nans;
}

static inline bool
smx_is_dense (const seqmix_tensor *tensor)
{
  int64_t stride = 1;
  for (int axis = tensor->rank - 1; axis >= 0; axis--)
    {
      if (tensor->shape[axis] > 1 && tensor->strides[axis] != stride)
        return false;
      stride = smx_product (stride, tensor->shape[axis]);
    }
  return true;
}

static inline bool
smx_same_shape (const seqmix_tensor *a, const seqmix_tensor *b)
{
  for (int axis = 0; axis < a->rank && axis < b->rank; axis++)
    if (a->shape[axis] != b->shape[axis])
      return false;
  return a->rank == b->rank;
}

/* Where element (0, ..., 0) lies, comparable among views of one buffer.  */
static inline uint64_t
smx_address (const seqmix_tensor *tensor)
{
  uint64_t base
      = tensor->memory == SEQMIX_OPENCL ? 0 : (uintptr_t)tensor->handle;
  return base + (uint64_t)tensor->offset;
}

static inline bool
smx_same_address_space (const seqmix_tensor *a, const seqmix_tensor *b)
{
  return smx_present (a) && a->memory == b->memory
         && (a->memory != SEQMIX_OPENCL || a->handle == b->handle);
}

static inline bool
smx_same_view (const seqmix_tensor *a, const seqmix_tensor *b)
{
  if (!smx_same_address_space (a, b) || smx_address (a) != smx_address (b)
      || a->dtype != b->dtype || !smx_same_shape (a, b))
    return false;
  for (int axis = 0; axis < a->rank; axis++)
    if (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis])
      return false;
  return true;
}

/* The bytes [first, end) that a view touches, counted from element
   (0, ..., 0).  */
struct smx_span
{
  int64_t first, end;
};

static inline struct smx_span
smx_span_of (const seqmix_tensor *tensor)
{
  int64_t element = smx_dtype_size (tensor->dtype);
  struct smx_span span = { 0, element };
  for (int axis = 0; axis < tensor->rank; axis++)
    {
      int64_t reach = (tensor->shape[axis] - 1) * tensor->strides[axis];
      *(reach < 0 ? &span.first : &span.end) += reach * element;
    }
  return span;
}

static inline seqmix_tensor
smx_slice (seqmix_tensor tensor, int axis, int64_t start, int64_t count)
{
  tensor.offset
      += start * tensor.strides[axis] * smx_dtype_size (tensor.dtype);
  tensor.shape[axis] = count;
  return tensor;
}

/* COUNT elements of a DENSE tensor, from START, as one axis.  */
static inline seqmix_tensor
smx_run_of (const seqmix_tensor *dense, int64_t start, int64_t count)
{
  seqmix_tensor run
      = smx_dense (dense->handle, dense->memory, dense->dtype, 1, &count);
  run.offset = dense->offset + start * smx_dtype_size (dense->dtype);
  return run;
}

#endif
