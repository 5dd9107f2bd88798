/* Which chunks must go token by token in f32 (recurrent.cuh), because operands
   rounded to 16 bits would not do.  With b = k . kappa, which is beta for a
   unit key, a token multiplies the state along its key by 1 - b.  The signs:

   - T is large.  Alike keys with b near 2 make terms that alternate and all
     but cancel.  The sum of squares below T's diagonal is at most 64 for b up
     to 1, however the keys are correlated, and 8,000 for one key with b = 2.
   - Errors outlive the chunk.  A token adds rounding errors of variance b^2 to
     the state, and removes the share b (2 - b) of those that it finds.  If
     little is removed, and some channel hardly decays, they add up.
   - Keys repeat (common/repeats.cuh).  Only gradients suffer.
   - In f16, an operand is so long that it might overflow, or that its partner
     in a product would be subnormal.

   M's own size is no sign: it is large for any correlated keys.  The limits
   leave the other chunks within about 0.7 of bf16's tolerance.

   No bit of an output may depend on later tokens, and these signs do.  So the
   chunkwise form still gives the outputs of such a chunk, up to the token at
   which T or an f16 operand is too large already.  The other two signs concern
   only the state and the gradients.  */

#ifndef SMX_DELTA_CONDITIONING_CUH
#define SMX_DELTA_CONDITIONING_CUH

#include "cuda/common/repeats.cuh"
#include "cuda/delta_rule/inputs.cuh"

namespace smx::delta
{

constexpr float most_t_squares = 128;
constexpr float most_added_per_removed = 3.5F; /* b = 1.56 throughout */
constexpr float reflecting_b = 1.95F, most_reflecting_share = 0.125F;
constexpr float lasting_decay = 0.1F;     /* of a whole chunk */
constexpr float most_f16_squares = 65536; /* of a token's operands */

/* The block's part, in shared memory.  */
struct ConditionSums
{
  /* Each warp's excess over four limits, in the order of Condition::post.  */
  float excess[4][4];

  /* Each token's part in the first limit, as far as it is known by then.  */
  float sizes[tile_size];
  /* Zero unless for backward: of each key with another, the largest, and with
     its query.  */
  float2 squared_cosines[tile_size];

  /* This and the rest need a barrier after Condition::post.  */
  SMX_INLINE bool
  exceeds (int limit) const
  {
    return !(excess[0][limit] + excess[1][limit] + excess[2][limit]
                 + excess[3][limit]
             <= 0);
  }

  /* For the whole warpgroup.  Thread 0 gets the number of outputs that the
     chunkwise form gives.  SPARE holds T^T meanwhile.  */
  template <typename T>
  SMX_INLINE int
  count_chunkwise_outputs (const Fragment &transposed_t, Tile &spare)
  {
    if (!exceeds (0))
      return tile_size;
    store_fragment (spare, transposed_t);
    sync_worker ();
    if (int t = threadIdx.x; t < tile_size)
      for (int u = 0; u < t; u++)
        {
          float entry = float (
              reinterpret_cast<T *> (&spare.vector (u, t / 8))[t % 8]);
          sizes[t] += entry * entry;
        }
    sync_worker ();
    /* The margin covers the other order of summing: any prefix that stops here
       makes the chunk exceed the limit, whatever follows.  */
    float left = most_t_squares + 1;
    int count = 0;
    while (count < tile_size && (left -= sizes[count]) >= 0)
      count++;
    return count;
  }

  /* DECAYS are the chunk's totals.  */
  SMX_INLINE bool
  needs_recurrence (const float *decays, int channels) const
  {
    if (exceeds (0) || exceeds (1))
      return true;
    bool lasts = false;
    if (exceeds (2) || exceeds (3))
      for (int channel = 0; channel < channels; channel++)
        lasts |= decays[channel] > lasting_decay;
    return lasts;
  }
};

/* A thread's part, for its two tokens.  */
template <typename T> struct Condition
{
  float b[2];
  float f16_squares[2];

  /* GRAM is the warp's rows of some operands times their transposes.  */
  SMX_INLINE void
  add_operands (const Block &gram)
  {
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      f16_squares[h] += diagonal_of (gram, h);
  }

  /* After the operands that no later token changes.  */
  SMX_INLINE void
  publish_lengths (ConditionSums &sums) const
  {
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      if ((lane () & 3) == 0)
        sums.sizes[own_row (h)]
            = f16_squares[h] <= most_f16_squares ? 0 : INFINITY;
  }

  /* Each of a row's four lanes sums one excess.  A barrier must follow.  */
  SMX_INLINE void
  post (const Fragment &t, int rows, ConditionSums &sums) const
  {
    Block gram = {};
    block_product<T> (gram.v, t, t);
    int limit = lane () & 3;
    float sum = 0;
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        float exists = own_row (h) < rows;
        float size = diagonal_of (gram, h) - (1 + most_t_squares / tile_size);
        if constexpr (std::is_same_v<T, f16>)
          size = choose (f16_squares[h] <= most_f16_squares, size, INFINITY);
        float2 cosines = sums.squared_cosines[own_row (h)];
        float repeats = exists
                        * (repeat_measure (cosines.x, cosines.y, b[h])
                           - most_squared_cosine);
        float added = b[h] * (b[h] - most_added_per_removed * (2 - b[h]));
        float reflects
            = float (b[h] > reflecting_b) - exists * most_reflecting_share;
        sum += choose (limit < 2, choose (limit == 0, size, repeats),
                       choose (limit == 2, added, reflects));
      }
    sum = lane_sum<4, 16> (sum);
    if (lane () < 4)
      sums.excess[own_warp ()][limit] = sum;
  }
};

}

#endif
