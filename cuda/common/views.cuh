/* How the tensor-core scans see a call's tensors.  */

#ifndef SMX_COMMON_VIEWS_CUH
#define SMX_COMMON_VIEWS_CUH

#include "cuda/common/timeline.cuh"
#include "cuda/tensor_map.h"
#include "cuda/tiles/global.cuh"

namespace smx
{

constexpr float log2_e = 1.4426950408889634F;

/* A decay this strong is zero in f32.  Counting it as no stronger keeps gamma
   finite, and small enough for its differences to hold the other tokens.  */
constexpr float least_log2_decay = -128;

SMX_INLINE bool
forgets_all (float log_decay)
{
  return log_decay * log2_e < least_log2_decay;
}

/* -exp (a_log), kept finite so that a step of zero gives no decay.  */
SMX_INLINE float
rate_of (float a_log)
{
  return -expf (a_log > 88 ? 88 : a_log);
}

SMX_INLINE float
floored_log2 (float log_decay)
{
  return forgets_all (log_decay) ? least_log2_decay : log_decay * log2_e;
}

/* A tensor [B,T,heads or groups,width] with rows that start on vectors,
   counted in 16 bits, of which an f32 is two.  If it is absent, its width is
   zero.  */
struct Rows
{
  uint16_t *data;
  int64_t batch_stride, token_stride, head_stride;
  int width;
  int heads = 0;
  /* For copies.cuh.  DATA lies FIRST_COLUMN columns into the map.  */
  int first_column = 0;
  bool packed = false;
  smx_tensor_map map = {};

  SMX_INLINE Window
  window (const Chunk &chunk, int head) const
  {
    /* Unsigned, as in View::at.  */
    uint32_t batch = chunk.batch, start = chunk.start, own = head;
    return {
      data + (batch * batch_stride + start * token_stride + own * head_stride),
      token_stride, chunk.rows, width
    };
  }
};

/* A tensor with any strides.  If it is absent, it reads as zero and ignores
   writes.  */
struct View
{
  void *data;
  int64_t strides[4];
  bool narrow; /* of the call's type, not f32 */

  /* Extending the indices' signs would double the instructions.  */
  SMX_INLINE int64_t
  at (uint32_t i, uint32_t j = 0, uint32_t k = 0, uint32_t l = 0) const
  {
    return i * strides[0] + j * strides[1] + k * strides[2] + l * strides[3];
  }

  SMX_INLINE const void *
  address (int64_t index) const
  {
    return static_cast<const char *> (data) + index * (narrow ? 2 : 4);
  }

  /* With the last two axes exchanged.  */
  __host__ __device__ View
  transposed () const
  {
    return { data,
             { strides[0], strides[1], strides[3], strides[2] },
             narrow };
  }

  template <typename T = float>
  SMX_INLINE float
  get (int64_t index) const
  {
    if (!data)
      return 0;
    return narrow ? float (static_cast<const T *> (data)[index])
                  : static_cast<const float *> (data)[index];
  }

  /* As get, where the kernel has not written, or zero unless the element
     EXISTS.  Many of these can be under way at once.  */
  template <typename T>
  SMX_INLINE float
  read (int64_t index, bool exists = true) const
  {
    exists &= data != nullptr;
    uint32_t half
        = read_if (exists && narrow, static_cast<uint16_t *> (data) + index);
    uint32_t whole
        = read_if (exists && !narrow, static_cast<uint32_t *> (data) + index);
    return __uint_as_float (whole | __float_as_uint (unpack<T> (half).x));
  }

  /* The same for COUNT elements along axis 1, of which the first ROWS exist.
   */
  template <typename T, int count>
  SMX_INLINE void
  read_column (float (&values)[count], int64_t first, int rows) const
  {
    uint32_t bits[count];
    auto read_as = [&] (auto type) {
      const auto *next = static_cast<decltype (type) *> (data) + first;
      SMX_UNROLL
      for (int i = 0; i < count; i++, next += strides[1])
        bits[i] = read_if (i < rows, next);
    };
    narrow ? read_as (uint16_t ()) : read_as (uint32_t ());
    SMX_UNROLL
    for (int i = 0; i < count; i++)
      values[i] = narrow ? unpack<T> (bits[i]).x : __uint_as_float (bits[i]);
  }

  template <typename T = float>
  SMX_INLINE void
  set (int64_t index, float value) const
  {
    if (data && narrow)
      static_cast<T *> (data)[index] = T (value);
    else if (data)
      static_cast<float *> (data)[index] = value;
  }
};

/* The 64 rows of a state [S,H,rows,columns] that a warpgroup holds.  */
struct StatePart
{
  const View &view;
  int sequence, head, slice, rows, columns;

  /* Calls VISIT (element, its address) for those that exist.  */
  template <int panels, typename Visit>
  SMX_INLINE void
  each_element (Accumulator (&state)[panels], Visit visit) const
  {
    if (!view.data)
      return;
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      each_pair ([&] (int j, int h) {
        int row = slice * tile_size + own_row (h);
        int column = panel * tile_size + own_column (j);
        float *address = static_cast<float *> (view.data)
                         + view.at (sequence, head, row, column);
        if (row < rows && column < columns)
          visit (state[panel].v[j][2 * h], address);
        if (row < rows && column + 1 < columns)
          visit (state[panel].v[j][2 * h + 1], address + view.strides[3]);
      });
  }
};

template <int panels>
SMX_INLINE void
read_state (Accumulator (&state)[panels], const StatePart &from)
{
  from.each_element (state,
                     [] (float &element, const float *at) { element = *at; });
}

template <int panels>
SMX_INLINE void
write_state (const StatePart &to, Accumulator (&state)[panels])
{
  to.each_element (state, [] (float element, float *at) { *at = element; });
}

}

#endif
