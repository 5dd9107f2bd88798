/* Stands in for cl/mma/ptx.h, in each instance of a portable kernel.  */

#define SMX_CL_MMA_PTX_H
#define ptx_upper_halves(low, high) __byte_perm (low, high, 0x7632)
#define FORGET(x) ((void)0)
#define prefetch_line(address, wanted) ((void)(address), (void)(wanted))

inline char *
address_after (char *address, int count, int bytes)
{
  return address + int64_t (count) * bytes;
}

inline uint32_t
ptx_bf16_pair (float low, float high)
{
  return to_bf16 (low) | uint32_t (to_bf16 (high)) << 16;
}

inline void
ptx_ldmatrix (uint32_t *to, const void *row, bool transposed)
{
  emulator::move_matrices (to, 4, emulator::static_shared_offset (row), false,
                           transposed);
}

inline void
ptx_mma (float *c, const uint32_t *a, const uint32_t *b)
{
  float sums[] = { c[0], c[1], c[4], c[5] };
  emulator::mma (emulator::Format::bf16, sums, a, b[0], b[1]);
  for (int i = 0; i < 4; i++)
    c[i / 2 * 4 + i % 2] = sums[i];
}
