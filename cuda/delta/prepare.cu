/* Fills Prepared, and for backward T.

   A block owns one chunk of one head, with a team for each panel.  For each
   level the teams scale their keys, and then a warp finds the level's entries
   in 16 rows of M or of Q.  Last, each thread solves x (I + M) = row for one
   row of Q, of kappa exp (gamma_last - gamma) transposed, or of I.  */

#include "cuda/delta/keys.cuh"

namespace smx::delta
{
namespace
{

/* Padded, so that threads can read a row each without bank conflicts.  */
struct alignas (16) Row
{
  float at[tile_size + 4];
};

template <int panels> struct Work
{
  Tile operands[2][panels];   /* a and b; then the solutions */
  Row products[2][tile_size]; /* M and Q */
  Row leaving[panels * tile_size];
};

template <int panels> union Layout
{
  Arrival<panels> arrival;
  Work<panels> work;
};

#if SMX_HAS_TILES

/* SIGN KEY exp gamma.  */
template <typename T>
SMX_INLINE Fragment
decayed (const Fragment &key, const Accumulator &gamma, float sign)
{
  Accumulator values = widen<T> (key);
  each_element ([&] (int j, int i) {
    values.v[j][i] *= sign * fast_exp2 (gamma.v[j][i]);
  });
  return narrow<T> (values);
}

template <typename T, int panels>
SMX_INLINE void
multiply_level (int level, Row (&product)[tile_size], Tile (&left)[panels],
                Tile (&right)[panels])
{
#pragma unroll 1
  for (int sources = 0; sources < 4; sources++)
    {
      if (!reaches_block (level, team_warp (), sources))
        continue;
      float block[2][4] = {};
      SMX_UNROLL
      for (int panel = 0; panel < panels; panel++)
        block_product<T> (block, load_transposed (left[panel]),
                          load_transposed (right[panel], sources));
      SMX_UNROLL
      for (int own = 0; own < 8; own++)
        {
          int t = team_row (own % 4 / 2);
          int u = team_column (2 * sources + own / 4) + own % 2;
          if (in_level (level, t, u))
            product[t].at[u] = block[own / 4][own % 4];
        }
    }
}

template <typename T, int panels>
SMX_INLINE void
find_products (Work<panels> &shared, const Keys<T> &keys, int panel)
{
#pragma unroll 1
  for (int level = 0; level < tile_size; level = next_level (level))
    {
      __syncthreads ();
      SMX_UNROLL
      for (int block = 0; block < 4; block++)
        {
          ScaledBlock scaled = keys.scaled (
              level, block, keys.q.operand (block), keys.k.operand (block),
              keys.kappa.operand (block));
          store_operand (shared.operands[0][panel], block,
                         as_operand (scaled.a));
          store_operand (shared.operands[1][panel], block,
                         as_operand (scaled.b));
        }
      __syncthreads ();
#pragma unroll 1
      for (int which = panel; which < 2; which += panels)
        multiply_level<T> (level, shared.products[which],
                           shared.operands[which], shared.operands[0]);
    }
  __syncthreads ();
}

/* Row INDEX of TO <- FROM (I + M)^-1, where FROM is zero from COUNT on.  If it
   is null, it is that row of I.  */
template <typename T>
SMX_INLINE void
solve (Tile &to, int index, const Row *from, int count,
       const Row (&m)[tile_size])
{
  float x[tile_size];
  SMX_UNROLL
  for (int u = 0; u < tile_size; u += 4)
    {
      float4 four
          = from ? reinterpret_cast<const float4 &> (from->at[u]) : float4{};
      float values[4] = { four.x, four.y, four.z, four.w };
      SMX_UNROLL
      for (int i = 0; i < 4; i++)
        x[u + i] = !from ? u + i == index : u + i < count ? values[i] : 0;
    }
  SMX_UNROLL
  for (int t = tile_size - 1; t > 0; t--)
    {
      SMX_UNROLL
      for (int u = 0; u < t; u += 4)
        {
          float4 four = reinterpret_cast<const float4 &> (m[t].at[u]);
          float values[4] = { four.x, four.y, four.z, four.w };
          SMX_UNROLL
          for (int i = 0; i < 4; i++)
            if (u + i < t)
              x[u + i] -= x[t] * values[i];
        }
    }
  SMX_UNROLL
  for (int u = 0; u < tile_size; u += 8)
    to.cell (index, u / 8)
        = { pack<T> (x[u], x[u + 1]), pack<T> (x[u + 2], x[u + 3]),
            pack<T> (x[u + 4], x[u + 5]), pack<T> (x[u + 6], x[u + 7]) };
}

#endif

template <typename T, int panels>
__global__ void
__launch_bounds__ (panels *team_size, 2)
    prepare_chunks (const __grid_constant__ Memory memory)
{
#if SMX_HAS_TILES
  auto &layout = shared_memory<Layout<panels>> ();
  Work<panels> &shared = layout.work;
  auto &out = static_cast<Prepared<panels> *> (memory.prepared)[blockIdx.x];
  Part part (memory);
  layout.arrival.template receive<T> (part);
  /* Z holds differences of kappa's rows, so it gets them unrounded.  */
  Accumulator kappa;
  Keys<T> keys (part, layout.arrival, kappa);
  float last[2] = { keys.last (0), keys.last (1) };
  __syncthreads ();
  each_element ([&] (int j, int i) {
    shared.leaving[part.channel (i / 2)].at[team_column (j) + i % 2]
        = kappa.v[j][i] * fast_exp2 (last[i / 2] - keys.gamma.v[j][i]);
  });
  if ((lane () & 3) == 0)
    {
      out.decay[part.channel (0)] = fast_exp2 (last[0]);
      out.decay[part.channel (1)] = fast_exp2 (last[1]);
    }
  Tile &spare = shared.operands[0][part.panel];
  save_tile (out.k[part.panel], spare, decayed<T> (keys.k, keys.gamma, -1));
  save_tile (out.q[part.panel], spare, decayed<T> (keys.q, keys.gamma, 1));
  find_products (shared, keys, part.panel);

  int index = threadIdx.x % tile_size, first = threadIdx.x / tile_size;
  Tile &solved = shared.operands[first % 2][first / 2];
#pragma unroll 1
  for (int tile = first; tile < panels + (memory.inverses ? 2 : 1);
       tile += 2 * panels)
    {
      solve<T> (solved, index,
                tile < panels    ? &shared.leaving[tile * tile_size + index]
                : tile == panels ? &shared.products[1][index]
                                 : nullptr,
                tile < panels ? tile_size : index + 1, shared.products[0]);
      Tile &to = tile < panels    ? out.z[tile]
                 : tile == panels ? out.p
                                  : memory.inverses[blockIdx.x];
      copy_warp_cells<8> (to, solved, index / 32);
    }
#endif
}

}

void
Plan::prepare ()
{
  with_shape (*call, [&] (auto type, auto panels) {
    memory.prepared = take<Prepared<panels ()>> (chunk_heads ());
    if (call->grads)
      {
        memory.inverses = take<Tile> (chunk_heads ());
        memory.saved = take<Saved<panels ()>> (chunk_heads () * memory.slices);
      }
    launch (prepare_chunks<decltype (type), panels ()>, chunk_heads (),
            panels () * team_size, sizeof (Layout<panels ()>), memory);
  });
}

}
