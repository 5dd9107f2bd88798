/* Which calls the tensor-core kernels take, and how those are laid out.  */

#include "cuda/common/planner.cuh"

#include "gpu/common/offsets.h"

namespace smx
{
namespace
{

/* Our tensor maps take no stride that is negative, or of 2^34 bytes.  */
bool
has_plain_strides (const seqmix_tensor &tensor)
{
  for (int axis = 0; axis < 3; axis++)
    if (tensor.shape[axis] > 1 && uint64_t (tensor.strides[axis]) >> 32 != 0)
      return false;
  return true;
}

/* A tensor that is present has a type, and so a size.  */
// NOLINTBEGIN(clang-analyzer-core.DivideZero)
bool
is_usable_in_place (const seqmix_tensor &tensor)
{
  return !smx_present (&tensor)
         || (tensor.shape[3] % vector_size == 0 && has_plain_strides (tensor)
             && smx_gpu_rows_aligned (&tensor,
                                      int64_t (sizeof (uint4))
                                          / smx_dtype_size (tensor.dtype)));
}
// NOLINTEND(clang-analyzer-core.DivideZero)

Rows
rows_of (const seqmix_tensor &tensor)
{
  int64_t halves = smx_dtype_size (tensor.dtype) / 2;
  int64_t width = halves * tensor.shape[3];
  /* That of an axis of one may be anything.  */
  auto stride = [&] (int axis) {
    return tensor.shape[axis] > 1 ? halves * tensor.strides[axis] : width;
  };
  return { static_cast<uint16_t *> (smx_data (&tensor)),
           stride (0),
           stride (1),
           stride (2),
           int (width),
           int (tensor.shape[2]) };
}

/* Splitting costs a second walk, so it pays only where a sequence is at least
   twice the work that would fall to each resident block.  */
int64_t
choose_segment_chunks (int64_t longest, int64_t all_work, int64_t residents)
{
  constexpr int64_t shortest_segment = 8;
  int64_t fair
      = smx_max (smx_ceil_div (all_work, residents), shortest_segment);
  /* SSD's backward pass may take chunks in pairs.  */
  return smx_round_up (smx_ceil_div (longest, smx_max (longest / fair, 1)), 2);
}

}

View
view_of (const seqmix_tensor &tensor)
{
  return { smx_data (&tensor),
           { tensor.strides[0], tensor.strides[1], tensor.strides[2],
             tensor.strides[3] },
           smx_is_16_bit (tensor.dtype) };
}

View
angle_view (const seqmix_tensor &angle)
{
  View view = view_of (angle);
  if (angle.rank == 3)
    {
      view.strides[3] = view.strides[2];
      view.strides[2] = 0;
    }
  return view;
}

int64_t
Planner::chunks_of (int64_t sequence) const
{
  return smx_ceil_div (smx_sequence_of (call, sequence).length, tile_size);
}

ChunkCounts
Planner::count_chunks () const
{
  if (smx_present (&call->device_offsets))
    {
      int64_t T = call->sizes.T, filled = smx_min (call->sizes.S, T);
      return { smx_ceil_div (T, tile_size),
               filled + (T - filled) / tile_size };
    }
  ChunkCounts counts = { chunks_of (0), chunks_of (0) * call->sizes.B };
  for (int64_t sequence = 1; call->offsets && sequence < call->sizes.S;
       sequence++)
    {
      counts.longest = smx_max (counts.longest, chunks_of (sequence));
      counts.all += chunks_of (sequence);
    }
  return counts;
}

Timeline
Planner::cut_time (int64_t walkers)
{
  auto [longest, chunks] = count_chunks ();
  return cut_segments (walkers == 0 ? longest
                                    : choose_segment_chunks (
                                        longest, chunks * walkers,
                                        2 * int64_t (cuda->multiprocessors)));
}

void
Planner::cut_on_device (Timeline &time)
{
  int64_t segment_length = int64_t (time.segment_chunks) * tile_size;
  int64_t shape[] = { call->sizes.S + 1, 3 };
  seqmix_tensor table = smx_take (&call->scratch, SEQMIX_I64, 2, shape);
  time.table = static_cast<const Timeline::Entry *> (smx_data (&table));
  time.segments = int (smx_most_pieces (&call->sizes, segment_length));
  time.has_spares = true;
  if (status == SEQMIX_OK)
    status = smx_gpu_tabulate_timeline (&cuda->gpu, call, tile_size,
                                        segment_length, &table);
}

Timeline
Planner::cut_segments (int64_t segment_chunks)
{
  const smx_sizes &sizes = call->sizes;
  auto [longest, chunks] = count_chunks ();
  most_segments = smx_ceil_div (longest, segment_chunks);
  Timeline time = { nullptr,
                    int (sizes.T),
                    int (sizes.S),
                    int (chunks),
                    int (sizes.S * most_segments),
                    int (segment_chunks),
                    false,
                    Divisor::of (longest),
                    Divisor::of (most_segments) };
  if (smx_present (&call->device_offsets))
    cut_on_device (time);
  if (!call->offsets)
    return time;

  time.table = make_table<Timeline::Entry> (sizes.S + 1, [&] (auto *entries) {
    entries[0] = {};
    for (int64_t sequence = 0; sequence < sizes.S; sequence++)
      {
        int64_t own = chunks_of (sequence);
        entries[sequence + 1]
            = { call->offsets[sequence + 1], entries[sequence].chunk + own,
                entries[sequence].segment
                    + smx_max (smx_ceil_div (own, segment_chunks), 1) };
      }
    time.segments = int (entries[sizes.S].segment);
  });
  return time;
}

void *
Planner::take_bytes (int64_t bytes)
{
  int64_t words = smx_ceil_div (bytes, sizeof (int32_t));
  seqmix_tensor tensor = smx_take (&call->scratch, SEQMIX_I32, 1, &words);
  return smx_data (&tensor);
}

void
Planner::assign (const seqmix_tensor &to, const seqmix_tensor &from)
{
  follows_own_kernel = false;
  if (status == SEQMIX_OK)
    status = smx_gpu_assign (&cuda->gpu, call, &to, &from, false);
}

void
Planner::clear (void *data, int64_t bytes)
{
  follows_own_kernel = false;
  if (!call->measuring && status == SEQMIX_OK)
    status = smx_cuda_check (
        cuda, cudaMemsetAsync (data, 0, size_t (bytes), cuda->stream),
        "clearing scratch");
}

/* Dense, with each row lengthened to whole vectors.  */
seqmix_tensor
Planner::take_padded (const seqmix_tensor &like)
{
  int64_t shape[] = { like.shape[0], like.shape[1], like.shape[2],
                      smx_round_up (like.shape[3], vector_size) };
  return smx_take (&call->scratch, like.dtype, 4, shape);
}

/* copies.cuh explains the axes.  */
Rows
Planner::mapped (Rows rows, int box_rows)
{
  if (!smx_cuda_uses_maps (cuda))
    return rows;
  Rows own = rows;
  if (rows.width == 0)
    {
      /* An absent tensor's boxes all lie beyond one vector.  */
      own = { take<uint16_t> (vector_size), 0, 0, 0, vector_size, 1 };
      rows.first_column = tile_size;
    }
  if (call->measuring || status != SEQMIX_OK)
    return rows;
  uint64_t T = call->sizes.T, B = call->sizes.B, token = 2 * own.token_stride;
  rows.packed = is_packed ();
  smx_map_layout layout
      = { own.data,
          { uint64_t (own.width), uint64_t (own.heads), T, 1, B },
          { 2 * uint64_t (own.head_stride), token, token,
            2 * uint64_t (own.batch_stride) },
          { tile_size, 1, uint32_t (box_rows), 1, 1 } };
  if (rows.packed)
    {
      layout.sizes[2] = packed_rows;
      layout.sizes[3] = T + 1;
      layout.sizes[4] = packed_rows + 1;
      layout.stride_bytes[3] = (uint64_t (1) << 34) - token;
    }
  status = smx_cuda_encode_map (cuda, &layout, &rows.map);
  return rows;
}

Rows
Planner::in_tiles (const Rows &written)
{
  return mapped (written, tile_size);
}

Rows
Planner::read_rows (const seqmix_tensor &tensor)
{
  if (is_usable_in_place (tensor))
    return mapped (rows_of (tensor), tile_size);
  seqmix_tensor padded = take_padded (tensor), inside = padded;
  inside.shape[3] = tensor.shape[3];
  if (padded.shape[3] > tensor.shape[3])
    clear (smx_data (&padded),
           smx_elements (&padded) * smx_dtype_size (padded.dtype));
  assign (inside, tensor);
  return mapped (rows_of (padded), tile_size);
}

Rows
Planner::write_rows (const seqmix_tensor &tensor)
{
  if (is_usable_in_place (tensor))
    return mapped (rows_of (tensor), sent_rows);
  seqmix_tensor padded = take_padded (tensor), inside = padded;
  inside.shape[3] = tensor.shape[3];
  written[written_count++] = { &tensor, inside };
  return mapped (rows_of (padded), sent_rows);
}

Rows
Planner::take_rows (const seqmix_tensor &like)
{
  return mapped (rows_of (take_padded (like)), sent_rows);
}

seqmix_status
Planner::finish ()
{
  for (int i = 0; i < written_count; i++)
    assign (*written[i].tensor, written[i].scratch);
  written_count = 0;
  return status;
}

void
Planner::launch_untyped (const void *kernel, const Grid &grid,
                         void **arguments)
{
  if (call->measuring || status != SEQMIX_OK)
    return;
  cudaError_t error = cudaSuccess;
  /* A kernel's attribute is the process's, so every context sets the same.  */
  if (grid.shared_bytes > 0)
    error = cudaFuncSetAttribute (kernel,
                                  cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  cuda->most_shared_bytes);
  cudaLaunchAttribute early[2];
  cudaLaunchConfig_t config = {};
  config.gridDim = unsigned (grid.blocks);
  config.blockDim = dim3 (grid.threads, grid.workers);
  config.dynamicSmemBytes = size_t (grid.shared_bytes);
  config.stream = cuda->stream;
  config.attrs = early;
  if ((grid.overlaps_previous && follows_own_kernel)
      || (grid.starts_early && cuda->launches_early))
    config.numAttrs = smx_cuda_start_early (cuda, grid.blocks, early);
  follows_own_kernel = true;
  if (error == cudaSuccess)
    error = cudaLaunchKernelExC (&config, kernel, arguments);
  status = smx_cuda_check (cuda, error, "a tensor-core kernel");
}

bool
suits_tiles (const smx_cuda &cuda, const smx_call &call, int64_t value_size)
{
  const smx_sizes &sizes = call.sizes;
  if (call.step || !smx_is_16_bit (call.dtype))
    return false;
  /* Blocks are counted in an int, and some kernels have 16 to a slice.  */
  int64_t chunks = sizes.B * (sizes.T / tile_size) + sizes.S;
  int64_t slices = sizes.H * smx_ceil_div (value_size, tile_size);
  return smx_product (chunks, slices) <= INT32_MAX / tile_size
         && cuda.has_tile_code;
}

}
