/* The parameters of this folder's kernels.  */

#ifndef SMX_CL_COMMON_PARAMS_H
#define SMX_CL_COMMON_PARAMS_H

#include "cl/common/view.h"

#define SMX_COPY_RANK 6
/* The elements that one work-item moves.  */
#define SMX_COPY_RUN 4

/* Axis 0 varies fastest.  */
struct smx_copy_side
{
  int64_t dtype, offset;
  int64_t stride[SMX_COPY_RANK];
};

struct smx_copy_params
{
  struct smx_copy_side to, from;
  int64_t shape[SMX_COPY_RANK];
  int64_t rank;
  int64_t lanes; /* work-items that share a row, which is axis 0 */
  int64_t items; /* lanes times rows */
  int64_t width; /* the bytes in an element of copy_bits */
  int64_t add;
};

#define SMX_TABLE_ENTRIES 120

struct smx_table_params
{
  int64_t offset, count;
  int64_t entries[SMX_TABLE_ENTRIES];
};

/* A work-group of gemv has a multiple of GRAIN work-items, and at least one
   for each of its ROWS times TOKENS outputs.  */
#define SMX_GEMV_VECTOR 8
#define SMX_GEMV_ROWS 8
#define SMX_GEMV_TOKENS 8
#define SMX_GEMV_GRAIN 32
#define SMX_GEMV_THREADS(dtype) ((dtype) == SMX_F64 ? 128 : 256)

struct smx_gemv_params
{
  struct smx_view weight, bias, x, z, norm_weight, y, tail;
  int64_t M, N, V, K, token_blocks;
  int64_t accumulate, gate_first, weight_is_settled;
  smx_real_bits eps, inverse_width;
};

/* Values of enum smx_move_kind.  */
#define SMX_MOVE_SCATTER 1
#define SMX_MOVE_MASK 2
#define SMX_MOVE_LAST 3

struct smx_move_params
{
  struct smx_view table, rows, indices, guard, offsets;
  int64_t shape[4]; /* of the table; in a mask, of the rows */
  int64_t kind, slots;
  int64_t parts; /* the work-groups of a sequence */
};

struct smx_clip_params
{
  struct smx_view offsets, clipped, indices;
  int64_t sequences, tokens, start, count;
};

struct smx_offsets_params
{
  int64_t dtype, offset, stride;
  int64_t sequences, tokens;
};

struct smx_chunk_table_params
{
  struct smx_offsets_params offsets;
  int64_t table, count;
  int64_t length, row_bits; /* the first in tokens */
};

struct smx_timeline_params
{
  struct smx_offsets_params offsets;
  int64_t table, chunk_length, segment_length;
};

#define SMX_SPOILED_RANK 6
#define SMX_SPOILED_TENSORS 7

struct smx_spoiled
{
  int64_t halves; /* 16-bit words in an element */
  int64_t offset, count;
  int64_t shape[SMX_SPOILED_RANK], stride[SMX_SPOILED_RANK];
};

struct smx_spoil_params
{
  struct smx_offsets_params offsets;
  struct smx_spoiled tensors[SMX_SPOILED_TENSORS];
};

struct smx_sum_params
{
  struct smx_view to;
  int64_t shape[4], count; /* of TO */
  int64_t from_offset, terms, inner;
  int64_t lanes;
};

#endif
