/* The gradients of the heads' parameters: sums over all chunks, in a fixed
   order.  A block owns 32 elements of one result, and its warps share out the
   chunks.  */

#include "cuda/ssd/plan.cuh"

namespace smx
{
namespace
{

constexpr int warps = 32;
constexpr int batch = 8; /* reads that are under way at once */
constexpr int most_sums = 4;

struct Job
{
  ChunkSum sums[most_sums];
  int first_block[most_sums + 1];
  Timeline time;
  int H;
};

__global__ void
__launch_bounds__ (warps * 32) add_chunks (const __grid_constant__ Job job)
{
  await_earlier_kernel ();
  auto &partial = shared_memory<float[warps][33]> ();
  int which = 0;
  while (int (blockIdx.x) >= job.first_block[which + 1])
    which++;
  const ChunkSum &sum = job.sums[which];
  int warp = threadIdx.x / 32;
  int first = (blockIdx.x - job.first_block[which]) * 32;

  int head = (first + lane ()) / sum.columns;
  int chunks = job.time.used_chunks ();
  int64_t stride = int64_t (job.H) * sum.slices * sum.record;
  float total = 0;
#pragma unroll 1
  for (int slice = 0; slice < sum.slices && head < job.H; slice++)
    {
      auto *from = reinterpret_cast<const uint32_t *> (sum.from)
                   + (first + lane ()) % sum.columns
                   + int64_t (head * sum.slices + slice) * sum.record
                   + warp * stride;
#pragma unroll 1
      for (int chunk = warp; chunk < chunks; chunk += batch * warps)
        {
          uint32_t terms[batch];
          SMX_UNROLL
          for (int i = 0; i < batch; i++, from += warps * stride)
            terms[i] = read_if (chunk + i * warps < chunks, from);
          SMX_UNROLL
          for (uint32_t term : terms)
            total += __uint_as_float (term);
        }
    }
  partial[warp][lane ()] = total;
  __syncthreads ();

  total = warp_sum (partial[lane ()][warp]);
  head = (first + warp) / sum.columns;
  if (lane () == 0 && head < job.H)
    sum.to.set (sum.to.at (head, (first + warp) % sum.columns), total);
}

}

void
Plan::sum_chunks (std::initializer_list<ChunkSum> sums)
{
  Job job = { {}, {}, scan.time, scan.H };
  int count = 0;
  for (const ChunkSum &sum : sums)
    if (sum.to.data)
      {
        job.sums[count] = sum;
        job.first_block[count + 1]
            = job.first_block[count]
              + int (smx_ceil_div (int64_t (scan.H) * sum.columns, 32));
        count++;
      }
  if (count > 0)
    launch_early (add_chunks, job.first_block[count], warps * 32,
                  sizeof (float[warps][33]), job);
}

}
