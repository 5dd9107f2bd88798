/* Mamba-3 MIMO's outputs, by a walk from the sequence's start.  With E the
   decay from a run's start,

     o = E q state^T + mask (q k^T) v + d v.

   A forward pass gates o and adds up its ranks.  A backward pass takes the
   gradient of y through those steps instead, and keeps that of o and each
   run's state.  */

#include "cuda/mimo/run.cuh"

namespace smx::mimo
{
namespace
{

struct Shared
{
  Tile c[2], b[2], k[2], v, state[2];
  Tile terms;
  TokenRows x;
  /* By the parity of the run.  */
  TokenRows z[2], dy[2];
  RunScalars scalars[2];
  Inputs inputs;
  float mimo_z[ranks][tile_size];
  float down[ranks][tile_size]; /* mimo_o norm_weight */
};

static_assert (sizeof (Shared) <= shared_room);

#if SMX_HAS_TILES

struct Walker : Place
{
  Shared &shared = shared_memory<Shared> ();
  /* An absent z reads as zero.  Shifted to 64 it gives a gate of exactly that,
     which `down' takes out again, so that no element needs a choice.  */
  float z_shift = scan.z.width > 0 ? 0 : 64;
  float gate_unit = scan.z.width > 0 ? 1 : 0x1p-6F;
  Accumulator state[2] = {};

  SMX_INLINE explicit Walker (const Scan &scan) : Place (scan)
  {
    int m = own_warp ();
    read_inputs (shared.inputs);
    for (int p = lane (); p < tile_size; p += 32)
      {
        shared.mimo_z[m][p]
            = scan.mimo_z.data ? parameter (scan.mimo_z, p, scan.P) : 1;
        shared.down[m][p]
            = parameter (scan.mimo_o, p, scan.P) * weight (p) * gate_unit;
      }
  }

  SMX_INLINE float
  weight (int p) const
  {
    return scan.norm_weight.data ? channel (scan.norm_weight, p) : 1;
  }

  SMX_INLINE void
  fetch (int run, const Matrix *dy)
  {
    fetch_keys (shared.c, scan.c[own_warp ()], run);
    fetch_keys (shared.b, scan.b[own_warp ()], run);
    fetch_rows (shared.x, scan.x, run);
    fetch_rows (shared.z[run & 1], scan.z, run);
    fetch_object<warpgroup_size> (shared.scalars[run & 1],
                                  scan.scalars + index_of (run));
    if (dy)
      fetch_rows (shared.dy[run & 1], *dy, run);
  }

  SMX_INLINE Accumulator
  read_out (Fragment (&q)[2], const RunScalars &scalars)
  {
    Accumulator scores, o;
    begin_products (q);
    SMX_UNROLL
    for (int panel = 0; panel < 2; panel++)
      {
        multiply<T, true> (scores, q[panel], shared.k[panel], panel > 0);
        multiply<T, true> (o, q[panel], shared.state[panel], panel > 0);
      }
    end_products ();
    Mask<false> mask (scalars);
    await_products<0> (q, scores, o);
    Fragment masked = mask (scores);
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      scale_row (o, h, scalars.from_start[row_token (h)]);
    add_skip (o, load_fragment (shared.v), shared.inputs.d);
    begin_products (masked, o);
    multiply<T> (o, masked, shared.v);
    end_products ();
    advance_state<true> (state, shared.v, shared.k, scalars);
    await_products<0> (masked, o);
    return o;
  }

  /* Applies the norm, if there is one.  */
  SMX_INLINE void
  normalise (Accumulator &o, int run) const
  {
    if (!scan.norm_weight.data)
      return;
    float squares[2] = {};
    each_pair ([&] (int j, int h) {
      squares[h] += o.v[j][2 * h] * o.v[j][2 * h]
                    + o.v[j][2 * h + 1] * o.v[j][2 * h + 1];
    });
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        float mean = row_sum (squares[h]) / float (scan.P);
        float factor
            = choose (own_warp () < scan.M && has (run, row_token (h)),
                      rsqrtf (mean + scan.eps), 0);
        scale_row (o, h, factor);
      }
  }

  /* Calls USE (run, o after any norm), which fills the tile of
     terms, whose sums go TO a tensor.  */
  template <typename Use>
  SMX_INLINE void
  walk (const Matrix &to, const Matrix *dy, Use use)
  {
    int m = own_warp ();
    if (runs > 0)
      fetch (0, dy);
    await_copies ();
    __syncthreads ();
    for (int run = 0; run < runs; run++)
      {
        RunScalars &scalars = shared.scalars[run & 1];
        Fragment q[2];
        store_fragment (shared.state[0], narrow<T> (state[0]));
        store_fragment (shared.state[1], narrow<T> (state[1]));
        store_values (shared.v, shared.x, shared.inputs);
        store_keys (shared.k, shared.b, shared.inputs.b_bias[m],
                    scalars.rotations);
        find_keys (q, shared.c, shared.inputs.c_bias[m], scalars.rotations);
        publish_tiles ();

        if (run + 1 < runs)
          fetch (run + 1, dy);
        Accumulator o = read_out (q, scalars);
        normalise (o, run);
        use (run, o);
        await_copies ();
        __syncthreads ();
        write_sums (to, shared.terms, run);
      }
  }

  /* Calls VISIT (element, p, n) for the state's.  */
  template <typename Visit>
  SMX_INLINE void
  each_element (Visit visit)
  {
    int half = scan.N / 2;
    SMX_UNROLL
    for (int panel = 0; panel < 2; panel++)
      each_pair ([&] (int j, int h) {
        int p = own_row (h), n = panel * half + own_column (j);
        if (p >= scan.P || own_column (j) >= half)
          return;
        visit (state[panel].v[j][2 * h], p, n);
        visit (state[panel].v[j][2 * h + 1], p, n + 1);
      });
  }

  SMX_INLINE void
  enter (const States &in)
  {
    int s = sequence.index;
    if (in.state.data)
      each_element ([&] (float &element, int p, int n) {
        element = in.state.get (in.state.at (s, head, p, n));
      });
    if (runs == 0 || !in.last_k.data || !in.last_x.data)
      return;
    float share = scan.scalars[index_of (0)].rest[0];
    for (int m = 0; m < scan.M; m++)
      each_element ([&] (float &element, int p, int n) {
        element += share * scan.mimo_x.get (scan.mimo_x.at (head, m, p))
                   * in.last_x.get<T> (in.last_x.at (s, head, p))
                   * in.last_k.get<T> (in.last_k.at (s, m, head, n));
      });
  }

  /* From the last run's TILE of rows.  */
  template <typename Rows>
  SMX_INLINE float
  last_token (Rows &tile, int m, int column) const
  {
    int row = run_size * m + int ((sequence.length - 1) % run_size);
    float2 pair = unpack<T> (reinterpret_cast<uint32_t *> (
        &tile.vector (row, column / 8))[column % 8 / 2]);
    return column % 2 ? pair.y : pair.x;
  }

  /* An empty sequence hands its states on.  */
  SMX_INLINE void
  leave (const States &in, const States &out)
  {
    int s = sequence.index, i = int (threadIdx.x), half = scan.N / 2;
    if (out.state.data)
      each_element ([&] (float element, int p, int n) {
        out.state.set (out.state.at (s, head, p, n), element);
      });
    __syncthreads ();
    if (i < scan.P)
      out.last_x.set<T> (out.last_x.at (s, head, i),
                         runs ? last_token (shared.x, 0, i)
                              : in.last_x.get<T> (in.last_x.at (s, head, i)));
    for (int m = 0; i < scan.N && m < scan.M; m++)
      out.last_k.set<T> (
          out.last_k.at (s, m, head, i),
          runs ? last_token (shared.k[i / half], m, i % half)
               : in.last_k.get<T> (in.last_k.at (s, m, head, i)));
  }
};

struct Gate
{
  float value, slope;

  SMX_INLINE explicit Gate (float z)
  {
    float share = fast_sigmoid (z);
    value = z * share;
    slope = fmaf (value, 1 - share, share);
  }
};

#endif

__global__ void
__launch_bounds__ (warpgroup_size, 2)
    mimo_outputs (const __grid_constant__ Scan scan, Matrix y, States in,
                  States out)
{
#if SMX_HAS_TILES
  Walker walker (scan);
  Shared &shared = walker.shared;
  walker.enter (in);
  walker.walk (y, nullptr, [&] (int run, const Accumulator &o) {
    Fragment terms = load_rows (shared.z[run & 1]);
    each_pair ([&] (int j, int h) {
      float2 z = unpack<T> (terms.v[j][h]);
      float2 up = column_values (shared.mimo_z[own_warp ()], j);
      float2 down = column_values (shared.down[own_warp ()], j);
      terms.v[j][h]
          = pack<T> (o.v[j][2 * h] * down.x
                         * Gate (fmaf (up.x, z.x, walker.z_shift)).value,
                     o.v[j][2 * h + 1] * down.y
                         * Gate (fmaf (up.y, z.y, walker.z_shift)).value);
    });
    store_fragment (shared.terms, terms);
  });
  walker.leave (in, out);
#endif
}

#if SMX_HAS_TILES

struct GateGradients
{
  Walker &walker;
  float2 d_down = {}, d_mimo_z = {};

  /* Returns the gradient of O, and sets the terms of z's.  */
  SMX_INLINE Accumulator
  through_gate (const Accumulator &o, Fragment &terms, int run)
  {
    Shared &shared = walker.shared;
    Fragment d_y = load_rows (shared.dy[run & 1]);
    terms = load_rows (shared.z[run & 1]);
    Accumulator d_o;
    ColumnSums down_sums, z_sums;
    each_pair ([&] (int j, int h) {
      float2 z = unpack<T> (terms.v[j][h]), dy = unpack<T> (d_y.v[j][h]);
      float2 up = column_values (shared.mimo_z[own_warp ()], j);
      float2 down = column_values (shared.down[own_warp ()], j);
      Gate even (fmaf (up.x, z.x, walker.z_shift)),
          odd (fmaf (up.y, z.y, walker.z_shift));
      float2 both = { dy.x * o.v[j][2 * h], dy.y * o.v[j][2 * h + 1] };
      float2 d_gate
          = { both.x * down.x * even.slope, both.y * down.y * odd.slope };
      down_sums.add (j, h, both.x * even.value, both.y * odd.value);
      z_sums.add (j, h, d_gate.x * z.x, d_gate.y * z.y);
      terms.v[j][h] = pack<T> (d_gate.x * up.x, d_gate.y * up.y);
      d_o.v[j][2 * h] = dy.x * down.x * even.value;
      d_o.v[j][2 * h + 1] = dy.y * down.y * odd.value;
    });
    down_sums.add_to (d_down);
    z_sums.add_to (d_mimo_z);
    return d_o;
  }

  SMX_INLINE void
  write (const Backward &backward) const
  {
    walker.write_terms (backward.mimo_z, d_mimo_z, walker.scan.P);
    walker.write_terms (
        backward.mimo_o,
        { d_down.x * walker.gate_unit, d_down.y * walker.gate_unit },
        walker.scan.P);
  }
};

#endif

__global__ void
__launch_bounds__ (warpgroup_size, 2)
    mimo_output_gradients (const __grid_constant__ Scan scan,
                           const __grid_constant__ Backward backward)
{
#if SMX_HAS_TILES
  Walker walker (scan);
  Shared &shared = walker.shared;
  GateGradients gate = { walker };
  walker.walk (backward.dz, &backward.dy, [&] (int run, const Accumulator &o) {
    Saved &saved = backward.saved[walker.index_of (run)];
    copy_warp_vectors<4> (saved.state[0], shared.state[0], own_warp ());
    copy_warp_vectors<4> (saved.state[1], shared.state[1], own_warp ());
    Fragment terms;
    Accumulator d_o = gate.through_gate (o, terms, run);
    save_tile (saved.d_o, shared.terms, narrow<T> (d_o));
    store_fragment (shared.terms, terms);
  });
  gate.write (backward);
#endif
}

}

void
Plan::find_outputs (const Matrix &y, const States &in, const States &out)
{
  launch (mimo_outputs, call->sizes.S * scan.H, warpgroup_size,
          sizeof (Shared), scan, y, in, out);
}

void
Plan::find_output_gradients (const Backward &backward)
{
  launch (mimo_output_gradients, call->sizes.S * scan.H, warpgroup_size,
          sizeof (Shared), scan, backward);
}

}
