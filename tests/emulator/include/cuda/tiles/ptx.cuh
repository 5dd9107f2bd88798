/* Stands in for cuda/tiles/ptx.cuh, whose parts say what each function does.
 */

#ifndef SMX_TILES_PTX_CUH
#define SMX_TILES_PTX_CUH

#define SMX_HAS_TILES 1
#define SMX_HAS_WGMMA (SMX_CAPABILITY == 90)
#define SMX_INLINE inline

namespace smx
{

using bf16 = __nv_bfloat16;
using f16 = __half;

template <typename Layout>
Layout &
shared_memory ()
{
  return *reinterpret_cast<Layout *> (emulator::shared_base ());
}

inline uint32_t
shared_address (const void *pointer)
{
  return static_cast<const char *> (pointer) - emulator::shared_base ();
}

inline float
fast_exp2 (float x)
{
  return emulator::ptx::ex2_approx_ftz_f32 (x);
}

inline float
fast_reciprocal (float x)
{
  return emulator::ptx::rcp_approx_ftz_f32 (x);
}

inline float
choose (bool condition, float yes, float no)
{
  return condition ? yes : no;
}

inline void
multiply_if (bool condition, float &value, float factor)
{
  if (condition)
    value *= factor;
}

template <typename T>
uint32_t
pack (float low, float high)
{
  return T (low).bits | uint32_t (T (high).bits) << 16;
}

template <typename Bits>
Bits
read_if (bool wanted, const Bits *address)
{
  return wanted ? *address : Bits{};
}

template <typename Bits>
void
write_if (bool wanted, Bits *address, Bits bits)
{
  if (wanted)
    *address = bits;
}

inline uint32_t
fma_pairs (uint32_t a, uint32_t b, uint32_t c)
{
  auto half = [&] (int shift) -> uint32_t {
    auto of = [&] (uint32_t pair) {
      return emulator::widen (bf16::format, uint16_t (pair >> shift));
    };
    return bf16 (fmaf (of (a), of (b), of (c))).bits;
  };
  return half (0) | half (16) << 16;
}

inline void
copy_async (void *shared, const void *global, bool valid = true)
{
  emulator::copy_async (shared_address (shared), global, 16, valid ? 16 : 0);
}

inline void
await_copies ()
{
  emulator::await_copies (-1);
}

using emulator::commit_copies;

template <int pending>
void
await_copy_groups ()
{
  emulator::await_copies (pending);
}

inline void
role_barrier (int threads)
{
  if (threads != int (blockDim.x))
    emulator::fault ("only barriers of a whole block are emulated");
  emulator::barrier ();
}

inline void
signal_barrier (int number, int threads, bool wanted = true)
{
  if (wanted)
    emulator::named_barrier (number, threads, false);
}

inline void
await_barrier (int number, int threads, bool wanted = true)
{
  if (wanted)
    emulator::named_barrier (number, threads, true);
}

inline void
prefetch_line (const void * /* global */, bool /* wanted */ = true)
{
}

inline void
prefetch_bulk (const void * /* global */, uint32_t /* bytes */)
{
}

/* Whoever read the line afterwards would find NaN.  */
inline void
discard_line (const void *global)
{
  memset (const_cast<void *> (global), 0xff, 128);
}

/* Kernels run in turn, and so do blocks.  */

inline void
allow_next_kernel ()
{
}

inline void
await_earlier_kernel ()
{
}

inline void
increment_releasing (uint32_t *count)
{
  ++*count;
}

inline uint32_t
read_acquiring (const uint32_t *count)
{
  return *count;
}

inline void
idle (uint32_t /* cycles */)
{
}

inline void
pause ()
{
  emulator::fault ("a kernel waits for a task that none has posted");
}

inline void
global_proxy_fence ()
{
}

template <int count>
void
release_registers ()
{
}

template <int count>
void
claim_registers ()
{
}

/* The emulator has only one proxy.  */
inline void
proxy_fence ()
{
}

using emulator::transpose_matrix;

template <bool transposed>
uint4
load_matrices (const uint4 *row)
{
  uint4 m;
  emulator::move_matrices (&m.x, 4, shared_address (row), false, transposed);
  return m;
}

template <typename T>
void
mma (float (&c)[4], uint4 a, uint32_t b0, uint32_t b1)
{
  emulator::mma (T::format, c, &a.x, b0, b1);
}

#if SMX_HAS_WGMMA

inline void
store_matrices (uint4 *row, uint4 m)
{
  emulator::move_matrices (&m.x, 4, shared_address (row), true, false);
}

inline void
store_transposed_matrices (uint4 *row, uint4 m)
{
  emulator::move_matrices (&m.x, 4, shared_address (row), true, true);
}

inline void
init_mbarrier (uint64_t *mbarrier)
{
  emulator::init_mbarrier (shared_address (mbarrier));
}

inline void
expect_bytes (uint64_t *mbarrier, uint32_t bytes)
{
  emulator::expect_bytes (shared_address (mbarrier), bytes);
}

inline void
copy_bulk (void *shared, const void *global, uint32_t bytes,
           uint64_t *mbarrier)
{
  emulator::copy_bulk (shared_address (shared), global, bytes,
                       shared_address (mbarrier));
}

inline bool
elect_lane ()
{
  __syncwarp ();
  return emulator::lane () == 0;
}

inline void
load_box (void *shared, const void *map, const int (&at)[5],
          uint64_t *mbarrier)
{
  emulator::load_box (shared_address (shared), map, at,
                      shared_address (mbarrier));
}

inline void
prefetch_box (const void * /* map */, const int (&/* at */)[5])
{
}

inline void
store_box (const void *map, const int (&at)[5], const void *shared)
{
  emulator::store_box (map, at, shared_address (shared));
}

inline void
store_bulk (void *global, const void *shared, uint32_t bytes)
{
  emulator::store_bulk (global, shared_address (shared), bytes);
}

using emulator::commit_stores;

inline void
await_store_reads ()
{
  emulator::await_stores ();
}

template <int pending>
void
await_store_writes ()
{
  if (pending == 0)
    emulator::await_stores ();
}

inline void
await_mbarrier (uint64_t *mbarrier, uint32_t parity)
{
  emulator::await_mbarrier (shared_address (mbarrier), parity);
}

template <typename T, bool a_transposed = false, bool b_transposed = true>
void
wgmma (float (&c)[8][4], uint64_t a, uint64_t b, bool add)
{
  emulator::wgmma ({ T::format, c[0], 64, nullptr, a, b, a_transposed,
                     !b_transposed, add });
}

template <typename T, bool transposed>
void
wgmma (float (&c)[8][4], uint4 a, uint64_t b, bool add)
{
  emulator::wgmma (
      { T::format, c[0], 64, &a.x, 0, b, false, !transposed, add });
}

template <typename T, bool transposed>
void
wgmma (float (&c)[4][4], uint4 a, uint64_t b)
{
  emulator::wgmma (
      { T::format, c[0], 32, &a.x, 0, b, false, !transposed, true });
}

inline void
wgmma_commit ()
{
  emulator::commit_products ();
}

template <int pending>
void
wgmma_wait ()
{
  emulator::await_products (pending);
}

/* These order what the emulator never reorders.  */

inline void
wgmma_fence ()
{
}

inline void
pin (float &)
{
}

inline void
pin (uint32_t &)
{
}

#endif

}

#endif
