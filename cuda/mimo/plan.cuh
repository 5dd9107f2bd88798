/* mimo_scan on tensor cores.  A block walks one head of one sequence in runs
   of 16 tokens.  A run's tiles have a row for each token and rank: warp m
   holds those of rank m.  The two halves of q, k and the state are a panel
   each, so that one thread holds both entries of a rotated pair.

   A token enters the state with the share that the next token gives it as
   well as its own, so nothing but the state passes from run to run.  */

#ifndef SMX_MIMO_PLAN_CUH
#define SMX_MIMO_PLAN_CUH

#include "cuda/common/overlap.cuh"

namespace smx::mimo
{

using T = bf16;

constexpr int ranks = 4, run_size = tile_size / ranks, most_pairs = 32;
constexpr int chunk_runs = tile_size / run_size;

/* Each kernel stays within what lets two blocks share an H100's SM.  */
constexpr int shared_room = 113 * 1024;

/* As Rows, but small enough for a kernel to take a dozen.  */
struct Matrix
{
  uint16_t *data;
  int64_t batch_stride, token_stride, head_stride;
  int width;
};

/* A value for each token and pair, permuted so that a fragment's lanes do not
   meet in a bank.  */
template <typename Value> struct alignas (16) PairTable
{
  Value values[run_size][most_pairs];

  SMX_INLINE Value &
  at (int token, int pair)
  {
    return values[token][pair ^ 8 * (token & 3)];
  }
};

using Rotations = PairTable<uint32_t>; /* cosine and sine, in f16 */

/* One run of one head.  Past the sequence's end, the weights are zero.  */
struct RunScalars
{
  Rotations rotations;
  float gamma[run_size]; /* log2 of the decay up to a token */
  /* The weights with which it reaches itself and later tokens, and what it
     adds to the later weight of the token before.  */
  float own[run_size], later[run_size], rest[run_size];
  /* The decays from the run's start to the token, and from it to the end.  */
  float from_start[run_size], to_end[run_size];
};

/* Their gradients.  */
struct RunGradients
{
  PairTable<float> phase;
  /* Of rotating all that follows the run's start.  */
  float state_phase[most_pairs];
  float own[run_size], later[run_size];
  /* What a token's output took from earlier ones in the run, and from the
     state, each times its gradient.  */
  float from_run[run_size], from_state[run_size];
  float decay; /* of the run's, in its log */
};

struct Scan
{
  Timeline time;
  int H, P, N, R, M;
  Divisor heads_per_group;
  Matrix x, z, b[ranks], c[ranks];
  View dt, dt_bias, a, trap, angle;
  View b_bias, c_bias, mimo_x, mimo_z, mimo_o, norm_weight, d;
  float a_floor, eps;
  bool heavy_tail, activated;
  RunScalars *scalars;
};

struct States
{
  View state, last_k, last_x;
};

/* What the backward pass keeps of a run of a head.  */
struct Saved
{
  Tile state[2]; /* that enters it */
  Tile d_o;
};

/* The gradients of a run's c and b, as one head's threads hold them.  */
struct KeyTerms
{
  uint4 operands[2][2][4][warpgroup_size]; /* [c or b][panel][step] */
};

/* Each block writes its own terms of the parameters' gradients, as
   [S,H,M,columns], or for dt_bias [runs,H].  */
struct Backward
{
  Saved *saved;
  RunGradients *run_gradients;
  KeyTerms *key_terms;
  Progress progress; /* of the KeyTerms of each chunk and group */
  Matrix dy, dx, dz;
  View dt, a, trap, angle;
  View dt_bias, b_bias, c_bias, mimo_x, mimo_z, mimo_o, d;
};

class Plan : public Planner
{
public:
  Plan (smx_cuda *cuda, smx_call *call);
  seqmix_status forward ();
  seqmix_status backward ();

private:
  struct Sum
  {
    const seqmix_tensor *gradient;
    seqmix_tensor terms;
    int64_t count, stride;
  };

  const seqmix_mimo_scan_args &args;
  Scan scan = {};
  Sum sums[7] = {};
  int sum_count = 0;

  View take_terms (const seqmix_tensor &gradient);
  View take_run_terms (const seqmix_tensor &gradient);
  int64_t run_heads () const;

  /* In prepare.cu.  */
  void prepare (const View &phase_in, const View &phase_out);

  /* In outputs.cu.  */
  void find_outputs (const Matrix &y, const States &in, const States &out);
  void find_output_gradients (const Backward &backward);

  /* In backward.cu, key_gradients.cu and token_gradients.cu.  */
  void find_gradients (const Backward &backward);
  void sum_key_terms (const Backward &backward, const seqmix_tensor &db,
                      const seqmix_tensor &dc);
  void find_token_gradients (const Backward &backward);
};

/* [B,T,G,N] of [B,T,M,G,N].  */
seqmix_tensor of_rank (const seqmix_tensor &keys, int m);

}

#endif
