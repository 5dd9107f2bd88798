/* From the gradients of the recurrence's q, k, kappa and log decay to those of
   the inputs: through beta and the norms.  */

#ifndef SMX_DELTA_TOKEN_GRADIENTS_CUH
#define SMX_DELTA_TOKEN_GRADIENTS_CUH

#include "cuda/delta_rule/token_vector.cuh"
#include "cuda/tiles/half.cuh"

namespace smx::delta
{

/* By permuted token.  */
struct TokenScalars
{
  alignas (16) float q_factor[tile_size], k_factor[tile_size], beta[tile_size],
      head_decay[tile_size];

  template <typename T>
  SMX_INLINE void
  read (const Task &task)
  {
    const Scan &scan = task.scan;
    int token = threadIdx.x;
    if (token >= tile_size)
      return;
    const UtTransform &ut = scan.ut[task.index];
    float4 own
        = { ut.q_factor[token], ut.k_factor[token], task.beta<T> (token),
            task.scalar<T> (scan.head_decay, token) };
    int row = permuted_row (token);
    q_factor[row] = own.x, k_factor[row] = own.y;
    beta[row] = own.z, head_decay[row] = own.w;
  }
};

/* A gradient as [permuted token][channel].  */
template <int panels> struct Staged
{
  float at[tile_size][panels * tile_size + 4]; /* against bank conflicts */

  SMX_INLINE void
  write (int panel, int half, HalfAccumulator &transposed)
  {
    SMX_UNROLL
    for (int block = 0; block < 2; block++)
      each_in_block ([&] (int h, int i) {
        at[half_size * half + own_column (2 * block + i / 2) + i % 2]
          [panel * tile_size + own_row (h)]
            = transposed[block].at (h, i);
      });
  }
};

template <int panels> struct StagedGradients
{
  Staged<panels> q, negated_k, kappa, log_decay;
};

/* Where shared memory has no room for them, a block stages its gradients in
   the chunks' WY representations, which are no longer needed by then.  */
template <int panels>
SMX_INLINE StagedGradients<panels> &
own_staging (const Scan &scan)
{
  static_assert (sizeof (StagedGradients<panels>)
                 <= least_wy_chunks * sizeof (WyChunk<panels>));
  return static_cast<StagedGradients<panels> *> (scan.wy)[blockIdx.x];
}

template <typename T, int panels> struct TokenGradients
{
  using Vector = TokenVector<panels>;
  const Task &task;
  const Gradients &to;
  int token;
  RawTokenVector<T, panels> raw_q, raw_k, raw_kappa;

  SMX_INLINE void
  read_inputs ()
  {
    const Scan &scan = task.scan;
    raw_q.read (scan.q.window (task.chunk, task.group), token, false);
    raw_k.read (scan.k.window (task.chunk, task.group), token, false);
    if (scan.kappa.width > 0)
      raw_kappa.read (scan.kappa.window (task.chunk, task.head), token,
                      scan.is_wide (scan.kappa));
  }

  SMX_INLINE void
  write (const Rows &rows, const Vector &gradient) const
  {
    Window window = rows.window (task.chunk, task.head);
    int first = Vector::channel (0);
    int room = token < window.rows && rows.width > 0 ? task.scan.K - first : 0;
    auto write_as = [&] (int size, auto bits_of) {
      auto *row = reinterpret_cast<decltype (bits_of (gradient.v[0])) *> (
          window.at (token, size * first));
      SMX_UNROLL
      for (int quad = 0; quad < Vector::quads; quad++)
        write_if (4 * token_lanes * quad < room, row + token_lanes * quad,
                  bits_of (gradient.v[quad]));
    };
    if (task.scan.is_wide (rows))
      write_as (2, [] (const float (&v)[4]) {
        return reinterpret_cast<const uint4 &> (v);
      });
    else
      write_as (1, [] (const float (&v)[4]) {
        return uint2{ pack<T> (v[0], v[1]), pack<T> (v[2], v[3]) };
      });
  }

  SMX_INLINE void
  write (const View &scalars, float gradient) const
  {
    if (token < task.chunk.rows && lane () % token_lanes == 0)
      scalars.set<T> (task.offset (scalars, token), gradient);
  }

  /* From SCALE times GRADIENT, that of UNIT.  */
  SMX_INLINE Vector
  before_norm (const Vector &gradient, float scale, const Vector &unit,
               float factor) const
  {
    const Scan &scan = task.scan;
    bool depends_on_norm
        = scan.normalised && !(scan.eps == 0 && factor == largest_norm_factor);
    float along = choose (depends_on_norm, gradient.dot (unit), 0);
    return gradient.mixed (1, -along, unit).times (scale * factor);
  }

  /* For correlated keys, the part of dkappa along k is a small difference of
     large, rounded terms.  But scaling kappa is scaling its row of U = T R, so
     kappa . dkappa = U . dR, which has no such terms.  This gives the multiple
     of k that closes that GAP, unless kappa . k is too small for them to
     arise.  */
  SMX_INLINE static float
  correction (float gap, float k_dot_kappa)
  {
    return gap * k_dot_kappa
           * fast_reciprocal (k_dot_kappa * k_dot_kappa + 0.01F);
  }

  SMX_INLINE void
  finish (const StagedGradients<panels> &staged, const TokenScalars &scalars,
          float u_dot_dr) const
  {
    const Scan &scan = task.scan;
    int row = permuted_row (token);
    float q_factor = scalars.q_factor[row], k_factor = scalars.k_factor[row],
          beta = scalars.beta[row];
    Vector dlog_decay = Vector::load (staged.log_decay.at[row]);
    if (to.head_decay.data)
      write (to.head_decay, dlog_decay.sum ());
    else
      write (to.log_decay, dlog_decay);

    write (to.q, before_norm (Vector::load (staged.q.at[row]), scan.scale,
                              raw_q.value (false).times (q_factor), q_factor));

    Vector k = raw_k.value (false).times (k_factor);
    Vector dkappa = Vector::load (staged.kappa.at[row]);
    Vector negated_dk = Vector::load (staged.negated_k.at[row]);
    if (scan.kappa.width > 0)
      {
        Vector kappa = raw_kappa.value (scan.is_wide (scan.kappa));
        write (to.kappa,
               dkappa.mixed (1,
                             correction (u_dot_dr - beta * kappa.dot (dkappa),
                                         beta * kappa.dot (k)),
                             k));
      }
    else
      {
        float square = k.dot (k), dbeta = k.dot (dkappa);
        float more = correction (u_dot_dr - beta * dbeta, beta * square);
        write (to.beta, dbeta + more * square);
        negated_dk
            = negated_dk.mixed (1, -beta, dkappa).mixed (1, -beta * more, k);
      }
    write (to.k, scan.has_gain ? negated_dk.times (-1)
                               : before_norm (negated_dk, -1, k, k_factor));
  }
};

/* For a chunk, by a block of THREADS, which first meets at a barrier. U_DOT_DR
   takes a token.  */
template <typename T, int threads, int panels, typename Dot>
SMX_INLINE void
write_token_gradients (const Task &task, const Gradients &to,
                       const StagedGradients<panels> &staged,
                       const TokenScalars &scalars, Dot u_dot_dr)
{
#pragma unroll 1
  for (int first = 0; first < tile_size; first += threads / token_lanes)
    {
      int token = first + int (threadIdx.x / token_lanes);
      TokenGradients<T, panels> own = { task, to, token, {}, {}, {} };
      own.read_inputs ();
      if (first == 0)
        __syncthreads ();
      own.finish (staged, scalars, u_dot_dr (token));
    }
}

}

#endif
