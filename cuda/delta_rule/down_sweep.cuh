/* The backward pass of chunk.cuh's tree: from the gradients of the root's q, k
   and kappa down to those of single tokens.  Where a node splits, the later
   half's dq and dk, and the earlier half's dkappa, are each multiplied by the
   sibling's total decay.  Their dot products with the half's own vectors give
   the gradient of the log of that total.  Then they gain the terms of dM and
   dQ that lie between the halves.  A token's log decay collects the gradients
   of the log totals of all nodes above it, so none is a difference of large
   sums.

   Rows are channels, and columns are permuted tokens.  A warpgroup has one
   panel of one half of the chunk.  A thread has 8 consecutive tokens of two
   channels, in two groups of four.  */

#ifndef SMX_DELTA_DOWN_SWEEP_CUH
#define SMX_DELTA_DOWN_SWEEP_CUH

#include "cuda/delta_rule/inputs.cuh"
#include "cuda/tiles/half.cuh"

namespace smx::delta
{

template <int panels> struct Inputs
{
  Tile q[panels], k[panels];
  Channels<panels> log_decay, kappa;
};

/* A thread's q, -k, kappa and decays, kept in its warp's columns of the tiles
   that they came from.  */
template <typename T, int panels> struct Leaves
{
  Inputs<panels> &in;
  int panel, half;

  SMX_INLINE uint4 &
  slot (Tile (&tiles)[panels], int group) const
  {
    return tiles[panel].vector (half_size * half + 16 * group + lane () % 16,
                                2 * own_warp () + lane () / 16);
  }

  SMX_INLINE void
  keep (int group, const Block &q, const Block &k, const Block &kappa,
        Block decays) const
  {
    slot (in.q, group) = narrow<T> (q);
    slot (in.k, group) = narrow<T> (k);
    slot (in.kappa.halves[0], group) = narrow<T> (kappa);
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      reinterpret_cast<float4 &> (slot (in.log_decay.halves[h], group))
          = { decays.at (h, 0), decays.at (h, 1), decays.at (h, 2),
              decays.at (h, 3) };
  }

  SMX_INLINE Block
  q (int group) const
  {
    return widen<T> (slot (in.q, group));
  }

  SMX_INLINE Block
  k (int group) const
  {
    return widen<T> (slot (in.k, group));
  }

  SMX_INLINE Block
  kappa (int group) const
  {
    return widen<T> (slot (in.kappa.halves[0], group));
  }

  SMX_INLINE Block
  decays (int group) const
  {
    auto row = [&] (int h) {
      return reinterpret_cast<float4 &> (slot (in.log_decay.halves[h], group));
    };
    float4 a = row (0), b = row (1);
    return { { { a.x, a.y, b.x, b.y }, { a.z, a.w, b.z, b.w } } };
  }
};

/* The gradients of -M and of Q, by permuted token, with only the entries that
   one level of the tree needs.  */
struct MaskedPair
{
  Tile m, q;
};

/* In blocks of 32 x 32, whose rows are those of their half.  */
struct MaskedEntries
{
  MaskedPair across_lanes; /* where nodes of 8 join; beside it, of 16 */
  /* On the diagonal, those inside a lane; below, those between the halves.  */
  MaskedPair others;
};

/* Those inside each group, in f32: [-M or Q][half][token of the lane][lane].
 */
struct GroupEntries
{
  float4 rows[2][2][8][4];

  SMX_INLINE float
  m_diagonal (unsigned token) const
  {
    return reinterpret_cast<const float *> (
        &rows[0][token / 32][token % 8][token / 8 % 4])[token % 4];
  }
};

/* A value for each of a thread's two channels.  */
struct alignas (8) ChannelPair
{
  float at[2];

  SMX_INLINE ChannelPair
  operator* (ChannelPair other) const
  {
    return { { at[0] * other.at[0], at[1] * other.at[1] } };
  }

  SMX_INLINE void
  operator+= (ChannelPair other)
  {
    at[0] += other.at[0], at[1] += other.at[1];
  }

  SMX_INLINE ChannelPair
  from_lane (int flipped_bits) const
  {
    return { { __shfl_xor_sync (all_lanes, at[0], flipped_bits),
               __shfl_xor_sync (all_lanes, at[1], flipped_bits) } };
  }

  SMX_INLINE ChannelPair
  or_one (bool kept) const
  {
    return { { choose (kept, at[0], 1), choose (kept, at[1], 1) } };
  }
};

SMX_INLINE ChannelPair
no_decay ()
{
  return { { 1, 1 } };
}

/* What the two warpgroups of a panel hand to each other, thread to thread.  */
struct Handover
{
  /* The earlier half's kappa; the later half's k and q.  */
  uint4 operands[3][2][warpgroup_size];
};

/* The same from row to row: a half's total decay, the root's gradients times
   its vectors, and its share of the gradient of the root's total.  */
struct HalfSums
{
  struct Row
  {
    ChannelPair total, products, state_term;
  } rows[2][tile_size / 2];

  SMX_INLINE Row &
  of (int half)
  {
    return rows[half][threadIdx.x % warpgroup_size / 4];
  }
};

SMX_INLINE float &
element (HalfAccumulator &values, int group, int h, int i)
{
  return values[group].at (h, i);
}

template <typename T, int panels> struct DownSweep
{
  Leaves<T, panels> leaves;
  /* Gradients; k's is that of -k.  */
  HalfAccumulator q = {}, k = {}, kappa = {}, log_decay = {};
  ChannelPair totals[2] = {};       /* each group's decay */
  ChannelPair d_log_totals[2] = {}; /* of the nodes above each group */
  /* The later k or earlier kappa; the later q.  */
  HalfFragment operands[2] = {};

  /* For COUNT groups from FIRST on, which a decay of BEFORE precedes in their
     half.  Returns the gradient of the log of SIBLING_DECAY.  */
  SMX_INLINE ChannelPair
  split_later (int first, int count, ChannelPair before,
               ChannelPair sibling_decay)
  {
    ChannelPair sum = {};
    SMX_UNROLL
    for (int group = first; group < first + count; group++)
      {
        Block queries = leaves.q (group), keys = leaves.k (group),
              decays = leaves.decays (group);
        each_in_block ([&] (int h, int i) {
          before.at[h] *= decays.at (h, i);
          sum.at[h] += (queries.at (h, i) *= before.at[h])
                       * (element (q, group, h, i) *= sibling_decay.at[h]);
          sum.at[h] += (keys.at (h, i) *= before.at[h])
                       * (element (k, group, h, i) *= sibling_decay.at[h]);
        });
        operands[0].operands[group] = narrow<T> (keys);
        operands[1].operands[group] = narrow<T> (queries);
      }
    return sum;
  }

  /* Likewise, with a decay of AFTER to follow them.  */
  SMX_INLINE ChannelPair
  split_earlier (int first, int count, ChannelPair after,
                 ChannelPair sibling_decay)
  {
    ChannelPair sum = {};
    SMX_UNROLL
    for (int group = first + count - 1; group >= first; group--)
      {
        Block kappas = leaves.kappa (group), decays = leaves.decays (group);
        each_in_block ([&] (int h, int from_end) {
          int i = 3 - from_end;
          sum.at[h] += (kappas.at (h, i) *= after.at[h])
                       * (element (kappa, group, h, i) *= sibling_decay.at[h]);
          after.at[h] *= decays.at (h, i);
        });
        operands[0].operands[group] = narrow<T> (kappas);
      }
    return sum;
  }

  SMX_INLINE void
  add_to_totals (ChannelPair gradient)
  {
    d_log_totals[0] += gradient;
    d_log_totals[1] += gradient;
  }

  /* Splits the root, as far as a warpgroup can by itself.  Q, K and KAPPA are
     its gradients, and STATE_TERM is this half's share of its total's.  */
  SMX_INLINE void
  split_root (ChannelPair state_term, Handover &handover, HalfSums &sums)
  {
    int later = leaves.half, thread = threadIdx.x % warpgroup_size;
    ChannelPair own = totals[0] * totals[1], next = own.from_lane (1);
    ChannelPair others = (own * next).from_lane (2);
    int outside = later ? lane () : ~lane ();
    ChannelPair decay
        = next.or_one (outside & 1) * others.or_one (outside & 2);
    auto hand_over = [&] (int which, const HalfFragment &fragment) {
      handover.operands[which][0][thread] = fragment.operands[0];
      handover.operands[which][1][thread] = fragment.operands[1];
    };
    ChannelPair sum;
    if (later)
      {
        sum = split_later (0, 2, decay, no_decay ());
        hand_over (1, operands[0]);
        hand_over (2, operands[1]);
      }
    else
      {
        sum = split_earlier (0, 2, decay, no_decay ());
        hand_over (0, operands[0]);
      }
    sum += sum.from_lane (1);
    sum += sum.from_lane (2);
    if ((lane () & 3) == 0)
      sums.of (later) = { own * next * others, sum, state_term };
  }

  /* The rest of that, once the other has done its part.  */
  SMX_INLINE void
  cross_halves (Handover &handover, HalfSums &sums, MaskedPair &entries)
  {
    int later = leaves.half, thread = threadIdx.x % warpgroup_size;
    auto handed = [&] (int which) -> HalfFragment {
      return { { handover.operands[which][0][thread],
                 handover.operands[which][1][thread] } };
    };
    HalfSums::Row own = sums.of (later), sibling = sums.of (1 - later);
    own.state_term += sibling.state_term;
    add_to_totals (own.total * sibling.products);
    add_to_totals (own.total * sibling.total * own.state_term);
    auto decay = [&] (HalfAccumulator &gradient) {
      each_in_block ([&] (int h, int i) {
        gradient[0].at (h, i) *= sibling.total.at[h];
        gradient[1].at (h, i) *= sibling.total.at[h];
      });
    };
    operands[0] = handed (1 - later);
    if (later)
      {
        decay (q);
        decay (k);
        begin_products (operands[0], q, k);
        multiply<T, true> (k, operands[0], entries.m, half_size, 0);
        multiply<T, true> (q, operands[0], entries.q, half_size, 0);
        end_products ();
        await_products<0> (operands[0], q, k);
        return;
      }
    operands[1] = handed (2);
    decay (kappa);
    begin_products (operands, kappa);
    multiply<T, false> (kappa, operands[0], entries.m, half_size, 0);
    multiply<T, false> (kappa, operands[1], entries.q, half_size, 0);
    end_products ();
    await_products<0> (operands, kappa);
  }

  /* Splits nodes into halves of LANES lanes.  */
  SMX_INLINE void
  split_lanes (int lanes, MaskedPair &entries)
  {
    ChannelPair own = totals[0] * totals[1];
    ChannelPair neighbour = own.from_lane (1).or_one (lanes == 2);
    ChannelPair sibling_decay = (own * neighbour).from_lane (lanes), sum;
    operands[1] = {};
    if (lane () & lanes)
      sum = split_later (0, 2, neighbour.or_one (lane () & 1), sibling_decay);
    else
      sum = split_earlier (0, 2, neighbour.or_one (!(lane () & 1)),
                           sibling_decay);
    __syncwarp ();
    int row = half_size * leaves.half, column = half_size * (lanes - 1);
    begin_products (operands, q, k, kappa);
    multiply<T, true> (k, operands[0], entries.m, row, column);
    multiply<T, true> (q, operands[0], entries.q, row, column);
    multiply<T, false> (kappa, operands[0], entries.m, row, column);
    multiply<T, false> (kappa, operands[1], entries.q, row, column);
    end_products ();
    add_to_totals (sum.from_lane (lanes));
    if (lanes == 2)
      add_to_totals (sum.from_lane (3));
    await_products<0> (operands, q, k, kappa);
  }

  /* Splits a lane's node into its two groups.  */
  SMX_INLINE void
  split_groups (MaskedPair &entries)
  {
    d_log_totals[0] += split_later (1, 1, no_decay (), totals[0]);
    d_log_totals[1] += split_earlier (0, 1, no_decay (), totals[1]);
    int column = half_size * leaves.half, row = column + block_size;
    uint4 kappas = operands[0].operand (0);
    add_product<T> (k[1].v, kappas, load_right<true> (entries.m, row, column));
    add_product<T> (q[1].v, kappas, load_right<true> (entries.q, row, column));
    add_product<T> (kappa[0].v, operands[0].operand (1),
                    load_right<false> (entries.m, row, column));
    add_product<T> (kappa[0].v, operands[1].operand (1),
                    load_right<false> (entries.q, row, column));
  }

  /* One group, for which tensor cores would do more work than they save.  */
  struct Group
  {
    DownSweep &sweep;
    int group;
    Block q, k, kappa, decays;
    alignas (16) float m[4][4], scores[4][4];

    /* Splits the node that starts at token FIRST into halves of COUNT.  */
    SMX_INLINE void
    split (int h, int first, int count)
    {
      float kappas[2], queries[2], keys[2], earlier = 1, later = 1;
      int middle = first + count;
      SMX_UNROLL
      for (int i = 0; i < count; i++)
        {
          int t = middle + i, u = middle - 1 - i;
          later *= decays.at (h, t);
          queries[i] = q.at (h, t) * later, keys[i] = k.at (h, t) * later;
          kappas[i] = kappa.at (h, u) * earlier;
          earlier *= decays.at (h, u);
        }
      float d_earlier_total = 0, d_later_total = 0;
      SMX_UNROLL
      for (int i = 0; i < count; i++)
        {
          int t = middle + i, u = middle - 1 - i;
          d_earlier_total
              += queries[i] * (element (sweep.q, group, h, t) *= earlier);
          d_earlier_total
              += keys[i] * (element (sweep.k, group, h, t) *= earlier);
          d_later_total
              += kappas[i] * (element (sweep.kappa, group, h, u) *= later);
        }
      SMX_UNROLL
      for (int pair = 0; pair < count * count; pair++)
        {
          int later_index = pair / count, earlier_index = pair % count;
          int t = middle + later_index, u = middle - 1 - earlier_index;
          element (sweep.k, group, h, t) += m[t][u] * kappas[earlier_index];
          element (sweep.q, group, h, t)
              += scores[t][u] * kappas[earlier_index];
          element (sweep.kappa, group, h, u) += m[t][u] * keys[later_index];
          element (sweep.kappa, group, h, u)
              += scores[t][u] * queries[later_index];
        }
      SMX_UNROLL
      for (int i = 0; i < count; i++)
        {
          element (sweep.log_decay, group, h, first + i) += d_earlier_total;
          element (sweep.log_decay, group, h, middle + i) += d_later_total;
        }
    }

    /* The terms of a token's own decay, and of Q's diagonal.  */
    SMX_INLINE void
    end (int h, int t)
    {
      float &dq = element (sweep.q, group, h, t) *= decays.at (h, t);
      float &dk = element (sweep.k, group, h, t) *= decays.at (h, t);
      float &dlog_decay = element (sweep.log_decay, group, h, t);
      dlog_decay += q.at (h, t) * dq;
      dlog_decay += k.at (h, t) * dk;
      dq += scores[t][t] * kappa.at (h, t);
      element (sweep.kappa, group, h, t) += scores[t][t] * q.at (h, t);
    }
  };

  SMX_INLINE void
  split_tokens (int index, const GroupEntries &entries)
  {
    Group group = { *this,
                    index,
                    leaves.q (index),
                    leaves.k (index),
                    leaves.kappa (index),
                    leaves.decays (index),
                    {},
                    {} };
    SMX_UNROLL
    for (int t = 0; t < 4; t++)
      {
        reinterpret_cast<float4 &> (group.m[t])
            = entries.rows[0][leaves.half][4 * index + t][lane () & 3];
        reinterpret_cast<float4 &> (group.scores[t])
            = entries.rows[1][leaves.half][4 * index + t][lane () & 3];
      }
    each_in_block ([&] (int h, int t) {
      element (log_decay, index, h, t) = d_log_totals[index].at[h];
    });
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        group.split (h, 0, 2);
        group.split (h, 0, 1);
        group.split (h, 2, 1);
      }
    each_in_block ([&] (int h, int t) { group.end (h, t); });
  }

  /* After split_root and a barrier.  */
  SMX_INLINE void
  finish (Handover &handover, HalfSums &sums, MaskedEntries &masked,
          const GroupEntries &in_groups)
  {
    cross_halves (handover, sums, masked.others);
#pragma unroll 1
    for (int lanes = 2; lanes > 0; lanes--)
      split_lanes (lanes, masked.across_lanes);
    split_groups (masked.others);
    /* These keep the compiler from reading ahead, for which it has no
       registers.  */
    __syncwarp ();
    split_tokens (0, in_groups);
    __syncwarp ();
    split_tokens (1, in_groups);
  }
};

}

#endif
