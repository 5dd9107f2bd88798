/* The gradients of the heads' parameters: sums over all chunks, in a fixed
   order.  A block owns 32 elements of one result, and its warps share out the
   chunks.  */

#include "cuda/ssd/plan.cuh"

namespace smx
{
namespace
{

constexpr int warps = 32;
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
  auto &partial = shared_memory<float[warps][33]> ();
  int which = 0;
  while (int (blockIdx.x) >= job.first_block[which + 1])
    which++;
  const ChunkSum &sum = job.sums[which];
  int warp = threadIdx.x / 32;
  int first = (blockIdx.x - job.first_block[which]) * 32;

  int head = (first + lane ()) / sum.columns;
  const float *from = sum.from + (first + lane ()) % sum.columns;
  int chunks = job.time.used_chunks ();
  float total = 0;
  for (int slice = 0; slice < sum.slices && head < job.H; slice++)
    {
#pragma unroll 8
      for (int64_t chunk = warp; chunk < chunks; chunk += warps)
        total += from[((chunk * job.H + head) * sum.slices + slice)
                      * sum.record];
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
    launch (add_chunks, job.first_block[count], warps * 32,
            sizeof (float[warps][33]), job);
}

}
