/* Mamba-3 as an SSD scan.  With m = (1 - lambda) Delta,

       e_t = lambda_t Delta_t        w_t = e_t + m_(t+1)

   where a sequence's last token has no second term, and m_0 last_x last_k^T
   joins the state before its first.  Inside, the state is rotated back by the
   phase so far; mamba3_ends.cu converts at both ends of a sequence.  */

#ifndef SMX_SSD_MAMBA3_CUH
#define SMX_SSD_MAMBA3_CUH

#include "cuda/ssd/prepare.cuh"

namespace smx
{

struct Mamba3
{
  Scan scan;
  View dt, dt_bias, a, trap, b_bias;
  View angle;          /* as [B,T,H,R] */
  int R, angle_panels; /* that hold those R pairs; at least one */
  float a_floor;
  bool heavy_tail, activated;
  /* The phase that a chunk adds, in revolutions; [chunks,H,phase_panels,32].
   */
  float *gains;

  struct Token
  {
    float raw, delta, lambda, rest; /* rest is 1 - lambda */

    SMX_INLINE float
    m () const
    {
      return rest * delta;
    }
  };

  /* From a token's dt and trap.  */
  SMX_INLINE Token
  token (int head, float step, float gate) const
  {
    float raw = step + dt_bias.get (dt_bias.at (head));
    return { raw, activated ? raw : softplus (raw), fast_sigmoid (gate),
             fast_sigmoid (-gate) };
  }

  template <typename T>
  SMX_INLINE Token
  token (int batch, int t, int head) const
  {
    return token (head, dt.get<T> (dt.at (batch, t, head)),
                  trap.get<T> (trap.at (batch, t, head)));
  }
};

/* Of dt, trap and a.  */
using Mamba3Table = TokenTable<3>;

/* What only backward keeps.  */
struct Steps
{
  float (*delta)[tile_size]; /* [chunks,H] */
  /* Delta's gradient through one panel's phases, divided by pi;
     [chunks,H,angle_panels].  */
  float (*d_delta)[tile_size];
};

/* What w and e are multiplied by.  */
template <typename T> constexpr float weight_scale = key_unit<T> *key_unit<T>;

template <typename T>
SMX_INLINE Two
times_weight_scale (Two values)
{
  return { { weight_scale<T> * values.at[0],
             weight_scale<T> * values.at[1] } };
}

/* A token's log decay, and its derivatives.  */
struct LogDecay
{
  float value, by_a, by_delta;
};

/* Unless A is that already, it is -max (f (a), a_floor) Delta.  */
SMX_INLINE LogDecay
log_decay_of (const Mamba3 &in, float a, float delta)
{
  if (in.activated)
    return { a, 1, 0 };
  float tail = fast_reciprocal (1 - a);
  auto [rate, slope] = !in.heavy_tail
                           ? float2{ fast_softplus (a), softplus_slope (a) }
                       : a >= 0 ? float2{ 1 + a, 1 }
                                : float2{ tail, tail * tail };
  if (rate < in.a_floor)
    rate = in.a_floor, slope = 0;
  return { -rate * delta, -slope * delta, -rate };
}

inline Biases
take_biases (Plan &plan, int64_t count)
{
  int width = int (smx_round_up (plan.scan.N, tile_size));
  return { plan.take<float> (2 * count * width), width };
}

/* The states of the API at both ends of each sequence, or their
   gradients.  */
struct States
{
  View state, phase, last_k, last_x;
};

/* Each step does nothing where the call has no use for it.  Inner states are
   f32 [S,H,P,N].  */
class Ends
{
public:
  Ends (Plan &plan, const Mamba3 &inputs, const seqmix_mamba3_scan_args &args,
        const seqmix_mamba3_scan_args *grads);

  /* The walks start from FIRST and leave LAST; in reverse, they start from
     LAST_GRADIENT and leave FIRST_GRADIENT.  */
  struct Data
  {
    Mamba3 inputs;
    States in, out, in_gradient, out_gradient;
    View first, last, first_gradient, last_gradient;
    float *phase_gradient; /* of the final phase; [S,H,most_pairs] */
    float *key_gradient;   /* of the last b; [S,H,2 most_pairs] */
    float *m_gradient;     /* of the first token's m; [S,H] */
  } data;

  void enter ();
  void leave ();
  void leave_backward ();
  /* Adds the last state's term to the final phase's gradient.  */
  void cross_last ();
  void enter_backward ();
  /* Adds what last_k and last_x give the last token's b and x.  */
  void add_to_last_token (const Gradients &out);

private:
  Plan &plan;
  int64_t sequence_heads;

  View take_state ();
  /* Launches the kernel that PICK gives for a type, if INNER is in use.  */
  template <typename Pick, typename... More>
  void run_for (const View &inner, Pick pick, More... more);
};

/* mamba3_backward.cu: all that follows Ends::enter.  */
void mamba3_backward (Plan &plan, const Mamba3 &in, Ends &ends, Steps steps,
                      const seqmix_mamba3_scan_args &args,
                      const seqmix_mamba3_scan_args &grads);

}

#endif
