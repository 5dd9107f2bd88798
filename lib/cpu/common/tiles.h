/* Between the caller's tensors, of any type and stride, and vectors or tiles
   of `real'.  */

#ifndef SMX_CPU_COMMON_TILES_H
#define SMX_CPU_COMMON_TILES_H

#include "cpu/common/simd.h"

/* A matrix in scratch.  Its rows hold whole vectors.  */
struct tile
{
  real *data;
  int64_t pitch;
};

/* A matrix anywhere: its first row, and the elements from one to the next.  */
struct grid
{
  struct smx_row row;
  int64_t pitch;
};

INLINE real *
at (struct tile tile, int64_t row)
{
  return tile.data + row * tile.pitch;
}

INLINE struct tile
tile_from (struct tile tile, int64_t row)
{
  return (struct tile){ at (tile, row), tile.pitch };
}

static struct tile
take_tile (struct smx_scratch *scratch, int64_t rows, int64_t columns)
{
  int64_t shape[] = { rows, padded (columns) };
  seqmix_tensor tensor = smx_take (scratch, REAL_DTYPE, 2, shape);
  return (struct tile){ smx_data (&tensor), shape[1] };
}

static real *
take_reals (struct smx_scratch *scratch, int64_t count)
{
  return take_tile (scratch, 1, count).data;
}

static void
clear_tile (struct tile tile, int64_t rows)
{
  memset (tile.data, 0, (size_t)(rows * tile.pitch) * sizeof (real));
}

INLINE struct smx_row
moved (struct smx_row row, int64_t elements)
{
  if (row.data)
    row.data += elements * smx_dtype_size (row.dtype);
  return row;
}

INLINE struct smx_row
row_from (struct smx_row row, int64_t index)
{
  return moved (row, index * row.stride);
}

/* Along AXIS, from the element whose first indices are I, J and K.  */
INLINE struct smx_row
row_of (const seqmix_tensor *tensor, int axis, int64_t i, int64_t j, int64_t k)
{
  const int64_t *strides = tensor->strides;
  struct smx_row origin = { smx_data (tensor), strides[axis], tensor->dtype };
  return moved (origin, i * strides[0] + j * strides[1] + k * strides[2]);
}

/* Likewise, with rows down one axis and columns along another.  */
INLINE struct grid
grid_of (const seqmix_tensor *tensor, int down, int along, int64_t i,
         int64_t j, int64_t k)
{
  return (struct grid){ row_of (tensor, along, i, j, k),
                        tensor->strides[down] };
}

/* Where sequence S has its states.  Negative if nowhere.  */
INLINE int64_t
slot_of (const struct smx_call *call, int64_t s)
{
  const seqmix_tensor *indices = &call->indices;
  return smx_present (indices) ? smx_index_at (indices, s, 0) : s;
}

/* As row_of and grid_of, for the states of such a SLOT.  */

INLINE struct smx_row
state_row (const seqmix_tensor *states, int axis, int64_t slot, int64_t j,
           int64_t k)
{
  return slot < 0 ? (struct smx_row){ 0 } : row_of (states, axis, slot, j, k);
}

INLINE struct grid
state_grid (const seqmix_tensor *states, int down, int along, int64_t slot,
            int64_t j, int64_t k)
{
  return (struct grid){ state_row (states, along, slot, j, k),
                        states->strides[down] };
}

INLINE struct smx_row
row_in (struct grid grid, int64_t index)
{
  return moved (grid.row, index * grid.pitch);
}

INLINE struct smx_row
as_row (const real *data)
{
  return (struct smx_row){ (char *)data, 1, REAL_DTYPE };
}

INLINE struct grid
as_grid (struct tile tile)
{
  return (struct grid){ as_row (tile.data), tile.pitch };
}

INLINE struct grid
flipped (struct grid grid)
{
  return (struct grid){ { grid.row.data, grid.pitch, grid.row.dtype },
                        grid.row.stride };
}

INLINE bool
is_plain (struct smx_row row)
{
  return row.data && row.dtype == REAL_DTYPE && row.stride == 1;
}

OUTLINE vec
gather (const char *data, int64_t stride, int dtype, int64_t start,
        int64_t count)
{
  real values[LANE_COUNT] = { 0 };
  if (!data)
    return splat (0);
#ifndef SMX_DOUBLE
  if (smx_is_16_bit (dtype))
    {
      const uint16_t *from = (const uint16_t *)data + start * stride;
      vec_16 bits = { 0 };
      if (stride == 1 && count == LANES)
        memcpy (&bits, from, sizeof bits);
      else
        for (int64_t i = 0; i < count; i++)
          bits[i] = from[i * stride];
      return widen (bits, dtype);
    }
#endif
  if (dtype == REAL_DTYPE && (stride == 0 || count == 1))
    return only (first_lanes (count),
                 splat (((const real *)data)[start * stride]));
  for (int64_t i = 0; i < count; i++)
    values[i] = dtype == REAL_DTYPE
                    ? ((const real *)data)[(start + i) * stride]
                    : (real)smx_load (data, dtype, (start + i) * stride);
  return load (values);
}

OUTLINE void
scatter (char *data, int64_t stride, int dtype, int64_t start, int64_t count,
         vec value)
{
  if (!data)
    return;
#ifndef SMX_DOUBLE
  if (smx_is_16_bit (dtype))
    {
      uint16_t *to = (uint16_t *)data + start * stride;
      vec_16 bits = narrow (value, dtype);
      if (stride == 1 && count == LANES)
        memcpy (to, &bits, sizeof bits);
      else
        for (int64_t i = 0; i < count; i++)
          to[i * stride] = bits[i];
      return;
    }
#endif
  for (int64_t i = 0; i < count; i++)
    if (dtype == REAL_DTYPE)
      ((real *)data)[(start + i) * stride] = value[i];
    else
      smx_store (data, dtype, (start + i) * stride, value[i]);
}

/* The vector at START of a row of LENGTH, with zeros past its end.  */
INLINE vec
fetch (struct smx_row row, int64_t start, int64_t length)
{
  int64_t count = length - start;
  if (__builtin_expect (!is_plain (row), 0))
    return gather (row.data, row.stride, row.dtype, start,
                   smx_min (count, LANES));
  const real *from = (const real *)row.data + start;
  return count >= LANES ? load (from) : load_first (from, count);
}

INLINE void
deposit (struct smx_row row, int64_t start, int64_t length, vec value)
{
  int64_t count = length - start;
  if (__builtin_expect (!is_plain (row), 0))
    scatter (row.data, row.stride, row.dtype, start, smx_min (count, LANES),
             value);
  else if (count >= LANES)
    store ((real *)row.data + start, value);
  else
    store_first ((real *)row.data + start, count, value);
}

static real
first_of (struct smx_row row)
{
  return row.data ? (real)smx_load (row.data, row.dtype, 0) : 0;
}

static void
copy_row (struct smx_row to, struct smx_row from, int64_t count, bool add)
{
  for (int64_t i = 0; i < count; i += LANES)
    {
      vec value = fetch (from, i, count);
      deposit (to, i, count, add ? value + fetch (to, i, count) : value);
    }
}

INLINE void
load_row (real *to, struct smx_row from, int64_t count)
{
  for (int64_t i = 0; i < count; i += LANES)
    store (to + i, fetch (from, i, count));
}

INLINE void
store_row (struct smx_row to, const real *from, int64_t count)
{
  for (int64_t i = 0; i < count; i += LANES)
    deposit (to, i, count, load (from + i));
}

/* TO, of ROWS by COLUMNS, gets the transpose of FROM.  With PAD, zeros fill
   up the last vector of each row.  */
OUTLINE void
transpose (struct grid to, struct grid from, int64_t rows, int64_t columns,
           bool pad)
{
  int64_t written = pad ? padded (columns) : columns;
  bool plain = is_plain (to.row) && is_plain (from.row);
  for (int64_t j = 0; j < columns; j += LANES)
    for (int64_t i = 0; i < rows; i += LANES)
      if (plain && i + LANES <= rows && j + LANES <= columns)
        {
          const real *source = (real *)from.row.data + j * from.pitch + i;
          real *target = (real *)to.row.data + i * to.pitch + j;
          vec square[LANE_COUNT];
          UNROLL
          for (int k = 0; k < LANES; k++)
            square[k] = load (source + k * from.pitch);
          transpose_square (square);
          UNROLL
          for (int k = 0; k < LANES; k++)
            store (target + k * to.pitch, square[k]);
        }
      else
        {
          vec square[LANE_COUNT];
          for (int k = 0; k < LANES; k++)
            square[k] = j + k < columns ? fetch (row_in (from, j + k), i, rows)
                                        : splat (0);
          transpose_square (square);
          for (int k = 0; k < LANES && i + k < rows; k++)
            deposit (row_in (to, i + k), j, written, square[k]);
        }
}

INLINE bool
lies_by_columns (struct grid grid)
{
  return grid.pitch == 1 && grid.row.stride != 1;
}

INLINE void
copy_vectors (real *to, int64_t to_pitch, const real *from, int64_t from_pitch,
              int64_t rows, int64_t columns)
{
  for (int64_t i = 0; i < rows; i++)
    for (int64_t j = 0; j < columns; j += LANES)
      store (to + i * to_pitch + j, load (from + i * from_pitch + j));
}

/* Zeros fill up the last vector of each row.  */
OUTLINE void
load_tile (struct tile to, struct grid from, int64_t rows, int64_t columns)
{
  if (is_plain (from.row) && columns % LANES == 0)
    copy_vectors (to.data, to.pitch, (real *)from.row.data, from.pitch, rows,
                  columns);
  else if (lies_by_columns (from))
    transpose (as_grid (to), flipped (from), rows, columns, true);
  else
    for (int64_t i = 0; i < rows; i++)
      load_row (at (to, i), row_in (from, i), columns);
}

OUTLINE void
store_tile (struct grid to, struct tile from, int64_t rows, int64_t columns)
{
  if (!to.row.data)
    return;
  if (is_plain (to.row) && columns % LANES == 0)
    copy_vectors ((real *)to.row.data, to.pitch, from.data, from.pitch, rows,
                  columns);
  else if (lies_by_columns (to))
    transpose (flipped (to), as_grid (from), columns, rows, false);
  else
    for (int64_t i = 0; i < rows; i++)
      store_row (row_in (to, i), at (from, i), columns);
}

/* TO, of ROWS by COLUMNS, gets the transpose of FROM.  */
static void
flip_tile (struct tile to, struct tile from, int64_t rows, int64_t columns)
{
  transpose (as_grid (to), as_grid (from), rows, columns, true);
}

#endif
