/* The gradients of Mamba-3 MIMO's b and c: the sums of the KeyTerms of a
   group's heads.

   A block owns one run of one group.  Blocks begin wherever backward.cu leaves
   room, in the order in which it walks.  Few find room, so each keeps much on
   its way.  */

#include "cuda/mimo/place.cuh"

namespace smx::mimo
{
namespace
{

struct KeyGradients
{
  const KeyTerms *terms;
  Progress progress;
  View of_rank[2][ranks]; /* [c or b] */
};

constexpr int stages = 3;

struct Shared
{
  KeyTerms terms[stages];
  Arrival arrivals[stages];
};

constexpr int operand_count = 2 * 2 * 4;

#if SMX_HAS_TILES

SMX_INLINE void
add_heads (Block (&sums)[operand_count], const KeyTerms *terms, int heads)
{
  Shared &shared = shared_memory<Shared> ();
  auto refill = [&] (int head, int stage) {
    fetch<warpgroup_size> (
        shared.arrivals[stage], head < heads,
        [&] (auto &copy) { copy.object (shared.terms[stage], terms + head); });
  };
  open_arrivals (shared.arrivals);
  SMX_UNROLL
  for (int stage = 0; stage < stages - 1; stage++)
    refill (stage, stage);
  /* A product with the identity adds in an eighth of the instructions.  An
     infinite term then spoils 16 of its token's channels.  */
  int diagonal = (lane () >> 2) - own_column (0);
  uint32_t ones = pack<T> (float (diagonal == 0), float (diagonal == 1));
  Slot slot;
#pragma unroll 1
  for (int head = 0; head < heads; head++, slot = slot.next (stages))
    {
      __syncthreads ();
      refill (head + stages - 1, slot.previous_stage (stages));
      shared.arrivals[slot.stage].await (slot.parity, true);
      SMX_UNROLL
      for (int own = 0; own < operand_count; own++)
        add_product<T> (
            sums[own].v,
            shared.terms[slot.stage]
                .operands[own / 8][own / 4 % 2][own % 4][threadIdx.x],
            { ones, 0, 0, ones });
    }
}

#endif

__global__ void
__launch_bounds__ (warpgroup_size, 2)
    mimo_key_sums (const __grid_constant__ Scan scan,
                   const __grid_constant__ KeyGradients gradients)
{
#if SMX_HAS_TILES
  int groups = scan.heads_per_group.quotient (scan.H);
  int group = int (blockIdx.x) % groups;
  int run = int (blockIdx.x) / groups, chunk = run / chunk_runs;
  const Timeline &time = scan.time;
  gradients.progress.outlast_producer ();
  Sequence sequence = time.table ? time.sequence_of_chunk (chunk)
                                 : time.sequence (chunk % time.sequences);
  int later
      = time.table ? chunk - sequence.first_chunk : chunk / time.sequences;
  if (later >= sequence.chunks)
    return;
  chunk = sequence.chunks - 1 - later;
  run = chunk * chunk_runs + run % chunk_runs;
  int64_t before = int64_t (run) * run_size;
  int half = scan.N / 2;
  if (before >= sequence.length)
    return;
  gradients.progress.await (int64_t (sequence.first_chunk + chunk) * groups
                            + group);
  const KeyTerms *terms = gradients.terms
                          + (first_run (scan.time, sequence) + run) * scan.H
                          + int64_t (group) * scan.heads_per_group;
  Block sums[operand_count] = {};
  add_heads (sums, terms, scan.heads_per_group);
  if (own_warp () >= scan.M)
    return;
  SMX_UNROLL
  for (int own = 0; own < 4; own++)
    {
      int of_k = own / 2, h = own % 2;
      const View &to = gradients.of_rank[of_k][own_warp ()];
      int64_t token = before + row_token (h);
      if (!to.data || token >= sequence.length)
        continue;
      T *row = static_cast<T *> (to.data)
               + to.at (sequence.batch, sequence.start + token, group);
      SMX_UNROLL
      for (int block = 0; block < 16; block++)
        if (int panel = block / 8, j = block % 8; 8 * j < half)
          {
            const float *pair = sums[8 * of_k + block / 2].v[j % 2] + 2 * h;
            T *first = row + (panel * half + own_column (j)) * to.strides[3];
            first[0] = T (pair[0]), first[to.strides[3]] = T (pair[1]);
          }
    }
#endif
}

}

void
Plan::sum_key_terms (const Backward &backward, const seqmix_tensor &db,
                     const seqmix_tensor &dc)
{
  KeyGradients gradients = { backward.key_terms, backward.progress, {} };
  for (int m = 0; m < scan.M; m++)
    {
      gradients.of_rank[0][m] = view_of (of_rank (dc, m));
      gradients.of_rank[1][m] = view_of (of_rank (db, m));
    }
  launch_grid (mimo_key_sums,
               { call->sizes.G * scan.time.chunks * chunk_runs, warpgroup_size,
                 sizeof (Shared), 1, backward.progress.counts != nullptr },
               scan, gradients);
}

}
