/* The host's side of a tensor-core scan: scratch, views and launches.  */

#ifndef SMX_COMMON_PLANNER_CUH
#define SMX_COMMON_PLANNER_CUH

#include "cuda/common/copies.cuh"
#include "cuda/device.h"
#include "cuda/kernels.h"

namespace smx
{

template <int value> using Constant = std::integral_constant<int, value>;

/* Calls USE with a value of the call's type.  */
template <typename Use>
auto
with_type (seqmix_dtype dtype, Use use)
{
  return dtype == SEQMIX_BF16 ? use (bf16 ()) : use (f16 ());
}

/* Calls USE with PANELS, from 1 to 4, as a Constant.  */
template <typename Use>
void
with_panels (int panels, Use use)
{
  if (panels == 1)
    use (Constant<1> ());
  else if (panels == 2)
    use (Constant<2> ());
  else if (panels == 3)
    use (Constant<3> ());
  else
    use (Constant<4> ());
}

/* Whether the device's code, the type and the number of blocks allow tensor
   cores.  Each family adds its limits on a head's size.  */
bool suits_tiles (const smx_cuda &cuda, const smx_call &call,
                  int64_t value_size);

/* A smaller state is mostly padding in a tile, and the portable kernels are
   faster for it.  */
constexpr int least_state_size = 256;

/* Of the longest sequence, and of all together.  With device offsets, the most
   that each could be.  */
struct ChunkCounts
{
  int64_t longest, all;
};

struct Grid
{
  int64_t blocks;
  int threads;
  int64_t shared_bytes;
  /* For overlap.cuh.  Each worker has THREADS.  */
  int workers = 1;
  bool overlaps_previous = false;
  /* It waits for earlier kernels itself, as cl/common/dialect.h describes. */
  bool starts_early = false;
};

View view_of (const seqmix_tensor &tensor);
/* Mamba-3's angles, as [B,T,H,R].  */
View angle_view (const seqmix_tensor &angle);

/* Absent tensors are null, and so is scratch while a call is measuring.  */
template <typename Item>
Item *
advanced (Item *items, int64_t count)
{
  return items ? items + count : nullptr;
}

/* Nothing is queued while the call is measuring, or once a step has failed,
   so an operator reads as a straight list of steps that ends in finish.  What
   it takes must not depend on an address, which may be null while measuring.
 */
class Planner
{
public:
  Planner (smx_cuda *cuda, smx_call *call) : cuda (cuda), call (call)
  {
    call->path = "tensor-core";
  }

  /* Into segments that let WALKERS blocks to a sequence fill the GPU; with
     none, a sequence is one segment.  */
  Timeline cut_time (int64_t walkers);
  Timeline cut_segments (int64_t segment_chunks);
  ChunkCounts count_chunks () const;
  seqmix_status finish ();

  const smx_cuda &
  device () const
  {
    return *cuda;
  }

  bool
  is_packed () const
  {
    return call->offsets || smx_present (&call->device_offsets);
  }

  const smx_sizes &
  sizes () const
  {
    return call->sizes;
  }

  /* A tensor whose rows are not whole, aligned vectors goes through the
     scratch, where zeros pad them.  */
  Rows read_rows (const seqmix_tensor &tensor);
  Rows write_rows (const seqmix_tensor &tensor);
  /* Scratch of the same type and shape, to be written.  */
  Rows take_rows (const seqmix_tensor &like);
  /* WRITTEN, mapped as for reading, in whole tiles.  */
  Rows in_tiles (const Rows &written);

  template <typename Item>
  Item *
  take (int64_t count)
  {
    return static_cast<Item *> (take_bytes (count * int64_t (sizeof (Item))));
  }

  template <typename... Parameters>
  void
  launch (void (*kernel) (Parameters...), int64_t blocks, int threads,
          int64_t shared_bytes, std::common_type_t<Parameters>... arguments)
  {
    launch_grid (kernel, { blocks, threads, shared_bytes }, arguments...);
  }

  /* For a kernel that begins with await_earlier_kernel.  */
  template <typename... Parameters>
  void
  launch_early (void (*kernel) (Parameters...), int64_t blocks, int threads,
                int64_t shared_bytes,
                std::common_type_t<Parameters>... arguments)
  {
    launch_grid (kernel, { blocks, threads, shared_bytes, 1, false, true },
                 arguments...);
  }

  template <typename... Parameters>
  void
  launch_grid (void (*kernel) (Parameters...), const Grid &grid,
               std::common_type_t<Parameters>... arguments)
  {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): some are pointers
    static_assert ((sizeof (Parameters) + ... + 256) <= 4096,
                   "before CUDA 12.1, arguments and their padding have 4 KiB");
    void *addresses[] = { &arguments... };
    launch_untyped (SMX_KERNEL_HANDLE (kernel), grid, addresses);
  }

protected:
  smx_cuda *cuda;
  smx_call *call;
  int64_t most_segments = 1; /* of one sequence */

  /* COUNT entries in the scratch, which FILL writes in host memory.  */
  template <typename Entry, typename Fill>
  const Entry *
  make_table (int64_t count, Fill fill)
  {
    constexpr int64_t entry_words = sizeof (Entry) / sizeof (uint64_t);
    seqmix_tensor table;
    int64_t *words;
    if (status == SEQMIX_OK)
      status = smx_gpu_begin_table (&cuda->gpu, call, count * entry_words,
                                    &table, &words);
    if (status != SEQMIX_OK)
      return nullptr;
    fill (reinterpret_cast<Entry *> (words));
    status = smx_gpu_send_table (&cuda->gpu, call, &table);
    return static_cast<const Entry *> (smx_data (&table));
  }

private:
  struct StandIn
  {
    const seqmix_tensor *tensor;
    seqmix_tensor scratch;
  };

  seqmix_status status = SEQMIX_OK;
  StandIn written[6] = {};
  int written_count = 0;
  /* A kernel may overlap nothing else, such as a copy that it reads.  */
  bool follows_own_kernel = false;

  int64_t chunks_of (int64_t sequence) const;
  void cut_on_device (Timeline &time);
  void clear (void *data, int64_t bytes);
  seqmix_tensor take_padded (const seqmix_tensor &like);
  Rows mapped (Rows rows, int box_rows);
  void *take_bytes (int64_t bytes);
  void assign (const seqmix_tensor &to, const seqmix_tensor &from);
  void launch_untyped (const void *kernel, const Grid &grid, void **arguments);
};

}

#endif
