/* The gradients of q, k, kappa and the log decay, from what the walks saved.
   With U = T R, and dS the gradient of the state after the chunk:

       d (q exp gamma) = dY S^T        d (k exp gamma) = -dR S^T
       d (kappa exp (gamma_last - gamma)) = U dS^T
       dQ = dY U^T                     dM = -dR U^T

   dQ and dM then go back through keys.cuh's levels.  A log decay's gradient is
   the sum of the terms whose source lies before its token and whose sink does
   not.  It is summed from the rounded operands, so that a term that is added
   at its sink is taken away exactly at its source.

   A block owns one chunk of one head, with a team for each panel.  */

#include "cuda/delta/keys.cuh"

namespace smx::delta
{
namespace
{

template <int panels> struct Work
{
  Tile q[panels], k[panels], kappa[panels]; /* to spare registers */
  Tile products[2];                         /* the gradients of M and Q */
  /* For each token: U . dR; and by warp, kappa . dkappa and kappa . k.  */
  float through_v[tile_size], dots[4 * panels][2][tile_size];
};

template <int panels> struct Layout
{
  Saved<panels> saved;
  Tile y;
  union
  {
    Arrival<panels> arrival;
    Work<panels> work;
  };
};

#if SMX_HAS_TILES

/* Element I of a block of a fragment, as an accumulator numbers them.  */
template <typename T>
SMX_INLINE float
element_of (const uint32_t (&block)[2], int i)
{
  float2 pair = unpack<T> (block[i / 2]);
  return i % 2 ? pair.y : pair.x;
}

/* A 16 x 16 block of a level's entries as a right operand, summed over its
   sources if TO_SINKS, and else over its sinks.  */
template <bool to_sinks>
SMX_INLINE uint4
level_operand (int level, Tile &tile, int sinks, int sources)
{
  uint4 m = load_matrices<!to_sinks> (block_cell<!to_sinks> (
      tile, block_tokens * sinks, block_tokens * sources));
  auto mask = [&] (int matrix) {
    int kept = 8 * (matrix / 2) + (lane () >> 2),
        summed = team_column (matrix % 2);
    auto has = [&] (int i) {
      return (level >= block_tokens)
             | (to_sinks ? in_level (level, kept, summed + i)
                         : in_level (level, summed + i, kept));
    };
    return pair_mask (has (0), has (1));
  };
  return { m.x & mask (0), m.y & mask (1), m.z & mask (2), m.w & mask (3) };
}

template <typename T>
SMX_INLINE void
add_block (float (&sums)[2][4], const uint32_t (&left)[2][2], uint4 right)
{
  mma<T> (sums[0], as_operand (left), right.x, right.y);
  mma<T> (sums[1], as_operand (left), right.z, right.w);
}

template <typename T, int panels> struct Team
{
  const Part &part;
  Layout<panels> &shared;
  Accumulator q, k, kappa;
  Accumulator net; /* each token's terms as a sink, less those as a source */
  float whole[2];  /* the terms that every token of the chunk would count */

  SMX_INLINE void
  fetch (int slice)
  {
    const Memory &memory = part.memory;
    fetch_object<panels * team_size> (
        shared.saved, static_cast<Saved<panels> *> (memory.saved)
                          + int64_t (blockIdx.x) * memory.slices + slice);
    fetch_tile<panels * team_size> (
        shared.y, memory.y.window (part.chunk, part.head).panel (slice));
  }

  /* The sums over V.  Those of k and of M are left with the wrong sign.  */
  SMX_INLINE void
  sum_slices ()
  {
    Saved<panels> &saved = shared.saved;
    Accumulator products[2 / panels] = {};
    for (int slice = 0; slice < part.memory.slices; slice++)
      {
        if (slice > 0)
          {
            __syncthreads ();
            fetch (slice);
          }
        await_copies ();
        publish_tiles ();
        Fragment state = load_transposed (saved.states[0][part.panel]);
        Fragment gradient = load_transposed (saved.states[1][part.panel]);
        Fragment left[2 / panels];
        SMX_UNROLL
        for (int own = 0; own < 2 / panels; own++)
          left[own] = own + part.panel == 0 ? load_transposed (saved.rows[1])
                                            : load_fragment (shared.y);
        each_pair ([&] (int j, int h) {
          float2 s = unpack<T> (state.v[j][h]),
                 d = unpack<T> (gradient.v[j][h]);
          whole[h] += s.x * d.x + s.y * d.y;
        });
        begin_products (state, gradient, left, q, k, kappa, products);
        multiply<T, true> (q, state, shared.y);
        multiply<T> (k, state, saved.rows[1]);
        multiply<T> (kappa, gradient, saved.rows[0]);
        SMX_UNROLL
        for (int own = 0; own < 2 / panels; own++)
          multiply<T> (products[own], left[own], saved.rows[0]);
        end_products ();
        await_products<0> (q, k, kappa, products);
      }
    SMX_UNROLL
    for (int own = 0; own < 2 / panels; own++)
      {
        float sign = own + part.panel == 0 ? -1 : 1;
        each_element ([&] (int j, int i) {
          if (sign < 0 && team_column (j) + i % 2 == team_row (i / 2))
            shared.work.through_v[team_row (i / 2)] = products[own].v[j][i];
          products[own].v[j][i] *= sign;
        });
        store_fragment (shared.work.products[own + part.panel],
                        narrow<T> (products[own]));
      }
    __syncthreads ();
  }

  SMX_INLINE void
  undo_state_decays (const Keys<T> &keys)
  {
    float last[2] = { keys.last (0), keys.last (1) };
    Fragment queries = load_fragment (shared.work.q[part.panel]);
    Fragment raw_keys = load_fragment (shared.work.k[part.panel]);
    Fragment gains = load_fragment (shared.work.kappa[part.panel]);
    whole[0] *= fast_exp2 (last[0]);
    whole[1] *= fast_exp2 (last[1]);
    each_element ([&] (int j, int i) {
      auto value = [&] (const Fragment &fragment) {
        return element_of<T> (fragment.v[j], i);
      };
      float entering = fast_exp2 (keys.gamma.v[j][i]);
      q.v[j][i] *= entering;
      k.v[j][i] *= -entering;
      kappa.v[j][i] *= fast_exp2 (last[i / 2] - keys.gamma.v[j][i]);
      float leaving = value (gains) * kappa.v[j][i];
      net.v[j][i] = value (queries) * q.v[j][i] + value (raw_keys) * k.v[j][i]
                    - leaving;
      whole[i / 2] += leaving;
    });
  }

  /* Adds what the tokens of BLOCK get from those of OTHER.  */
  SMX_INLINE void
  meet (int level, int block, int other, const ScaledBlock &theirs,
        float (&a)[2][4], float (&b)[2][4])
  {
    Tile &m = shared.work.products[0], &scores = shared.work.products[1];
    if (reaches_block (level, block, other))
      {
        if (level > 0)
          add_block<T> (a, theirs.a,
                        level_operand<true> (level, m, block, other));
        add_block<T> (b, theirs.a,
                      level_operand<true> (level, scores, block, other));
      }
    if (reaches_block (level, other, block))
      {
        if (level > 0)
          add_block<T> (a, theirs.a,
                        level_operand<false> (level, m, other, block));
        add_block<T> (a, theirs.b,
                      level_operand<false> (level, scores, other, block));
      }
  }

  /* A and B are the gradients of the block's scaled operands.  */
  SMX_INLINE void
  unscale (int level, int block, const ScaledBlock &own,
           const float (&a)[2][4], const float (&b)[2][4])
  {
    SMX_UNROLL
    for (int element = 0; element < 8; element++)
      {
        int half = element / 4, j = 2 * block + half, i = element % 4;
        bool sink = Keys<T>::is_sink (level, j, i);
        float to_a = a[half][i], to_b = b[half][i],
              factor = own.factor[half][i];
        float a_term = element_of<T> (own.a[half], i) * to_a;
        k.v[j][i] += sink ? to_a * factor : 0;
        kappa.v[j][i] += sink ? 0 : to_a * factor;
        q.v[j][i] += to_b * factor;
        float b_term = element_of<T> (own.b[half], i) * to_b;
        net.v[j][i]
            += choose (level == 0, 0, choose (sink, a_term + b_term, -a_term));
      }
  }

  /* The level ties together TIED blocks of 16 tokens.  */
  template <int tied>
  SMX_INLINE void
  add_level (int level, const Keys<T> &keys)
  {
    SMX_UNROLL
    for (int first = 0; first < 4; first += tied)
      {
        ScaledBlock scaled[tied];
        SMX_UNROLL
        for (int own = 0; own < tied; own++)
          scaled[own] = keys.scaled (
              level, first + own,
              load_operand (shared.work.q[part.panel], first + own),
              load_operand (shared.work.k[part.panel], first + own),
              load_operand (shared.work.kappa[part.panel], first + own));
        SMX_UNROLL
        for (int own = 0; own < tied; own++)
          {
            float a[2][4] = {}, b[2][4] = {};
            SMX_UNROLL
            for (int other = 0; other < tied; other++)
              meet (level, first + own, first + other, scaled[other], a, b);
            unscale (level, first + own, scaled[own], a, b);
          }
      }
  }

  /* For correlated keys, the part of dkappa along k is a small difference of
     large, rounded terms.  But scaling kappa_u is scaling U_u, so
     kappa . dkappa = U . dR, which has no such terms: this moves dkappa along
     k to agree, unless kappa . k is too small for them to arise.  */
  SMX_INLINE void
  correct_kappa ()
  {
    Fragment keys = load_fragment (shared.work.k[part.panel]);
    Fragment gains = load_fragment (shared.work.kappa[part.panel]);
    SMX_UNROLL
    for (int element = 0; element < 2; element++)
      {
        float sums[2][8] = {};
        each_pair ([&] (int j, int h) {
          int i = 2 * h + element;
          float gain = element_of<T> (gains.v[j], i);
          sums[0][j] += gain * kappa.v[j][i];
          sums[1][j] += gain * element_of<T> (keys.v[j], i);
        });
        auto &dots = shared.work.dots[threadIdx.x / 32];
        dots[0][2 * lane () + element] = column_sums (sums[0]);
        dots[1][2 * lane () + element] = column_sums (sums[1]);
      }
    __syncthreads ();
    if (int t = threadIdx.x; t < tile_size)
      {
        float gap = shared.work.through_v[t], strength = 0;
        for (auto &dots : shared.work.dots)
          gap -= dots[0][t], strength += dots[1][t];
        shared.work.through_v[t]
            = gap * strength / (strength * strength + 0.01F);
      }
    __syncthreads ();
    each_element ([&] (int j, int i) {
      kappa.v[j][i] += shared.work.through_v[team_column (j) + i % 2]
                       * element_of<T> (keys.v[j], i);
    });
  }

  SMX_INLINE void
  write ()
  {
    const Memory &memory = part.memory;
    accumulate_rows<true> (net);
    float common[2] = { row_sum (whole[0]), row_sum (whole[1]) };
    int64_t row = int64_t (memory.H) * memory.K;
    int64_t first = (part.chunk.batch * memory.time.tokens + part.chunk.start
                     + team_column (0))
                        * row
                    + int64_t (part.head) * memory.K + part.channel (0);
    SMX_UNROLL
    for (int token = 0; token < 16; token++)
      {
        int j = token / 2;
        int64_t at = first + (8 * j + token % 2) * row;
        SMX_UNROLL
        for (int h = 0; h < 2 && part.exists (j, token); h++)
          {
            int i = 2 * h + token % 2, down = 8 * h;
            (memory.q_gradient + at)[down] = q.v[j][i];
            (memory.k_gradient + at)[down] = k.v[j][i];
            (memory.kappa_gradient + at)[down] = kappa.v[j][i];
            (memory.log_decay_gradient + at)[down] = net.v[j][i] + common[h];
          }
      }
  }
};

#endif

template <typename T, int panels>
__global__ void
__launch_bounds__ (panels *team_size, 1)
    key_gradients (const __grid_constant__ Memory memory)
{
#if SMX_HAS_TILES
  Part part (memory);
  Team<T, panels> team{ part, shared_memory<Layout<panels>> (), {}, {}, {}, {},
                        {} };
  team.fetch (0);
  team.shared.arrival.template receive<T> (part);
  Accumulator unrounded;
  Keys<T> keys (part, team.shared.arrival, unrounded);
  __syncthreads ();
  store_fragment (team.shared.work.q[part.panel], keys.q);
  store_fragment (team.shared.work.k[part.panel], keys.k);
  store_fragment (team.shared.work.kappa[part.panel], keys.kappa);
  team.sum_slices ();
  team.undo_state_decays (keys);
#pragma unroll 1
  for (int level = 0; level < block_tokens; level = next_level (level))
    team.template add_level<1> (level % block_tokens, keys);
  team.template add_level<2> (block_tokens, keys);
  team.template add_level<4> (2 * block_tokens, keys);
  team.correct_kappa ();
  team.write ();
#endif
}

}

void
Plan::find_gradients ()
{
  with_shape (*call, [&] (auto type, auto panels) {
    launch (key_gradients<decltype (type), panels ()>, chunk_heads (),
            panels () * team_size, sizeof (Layout<panels ()>), memory);
  });
}

}
