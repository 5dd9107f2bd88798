/* A segment of Mamba-3, in either form.  Its states from zero have primes:

     state  = decay state + sum_m (weight[m] last_x) (outer) last_k[m]
              + rotate (state', phase)
     last_k = rotate (last_k', phase)
     phase  = phase + phase'
     last_x = last_x'

   For each head, the transition is the decay and then the weights, which are
   decay (1 - lambda) delta mimo_x[m], with the first token's lambda and
   delta.  */

#include "operators/mimo.h"
#include "segments/segment.h"

enum state
{
  STATE,
  PHASE,
  LAST_K,
  LAST_X,
  STATES
};

static bool
is_mimo (const struct smx_segment *segment)
{
  return segment->op->id == SMX_MIMO_SCAN;
}

static int64_t
inputs_of (const struct smx_segment *segment)
{
  return is_mimo (segment) ? segment->sizes.M : 1;
}

static int64_t
head_transition_size (const struct smx_segment *segment)
{
  return 1 + inputs_of (segment) * segment->sizes.P;
}

static int64_t
transition_size (const struct smx_segment *segment)
{
  return smx_product (segment->sizes.H, head_transition_size (segment));
}

/* A small head of mamba3_scan with zeros for x, and no rotation.  Row 0 of its
   state starts at 1, and so ends at the decay.  Row 1 gets only the term of
   the last token.  */
static seqmix_status
run_small_head (const struct smx_segment *segment,
                const struct smx_round *round, struct smx_probe *probe)
{
  const int64_t size = SMX_PROBED_SIZE;
  const void *given = &segment->args;
  seqmix_mamba3_scan_args all = is_mimo (segment)
                                    ? smx_mamba3_of_mimo (given)
                                    : *(const seqmix_mamba3_scan_args *)given;
  seqmix_mamba3_scan_args *args = (void *)&probe->segment.args;
  probe->segment = *segment;
  probe->segment.op = &smx_mamba3_scan_operator;
  probe->segment.sizes.P = probe->segment.sizes.N = size;
  probe->segment.sizes.R = 0;
  *args = (seqmix_mamba3_scan_args){
    .size = sizeof *args,
    .dt = all.dt,
    .dt_bias = all.dt_bias,
    .a = all.a,
    .trap = all.trap,
    .angle = smx_slice (all.angle, all.angle.rank - 1, 0, 0),
    .a_activation = all.a_activation,
    .a_floor = all.a_floor,
    .activated = all.activated,
  };
  SMX_TRY (smx_prepare_probe (probe, round, &args->x));
  args->b = args->c = smx_slice (args->x, 2, 0, 1);
  for (int64_t head = 0; head < segment->sizes.S * segment->sizes.H; head++)
    {
      smx_put (&probe->in.of[STATE], head * size * size, 1);
      smx_put (&probe->in.of[LAST_K], head * size, 1);
      smx_put (&probe->in.of[LAST_X], head * size + 1, 1);
    }
  return smx_run_probe (probe);
}

/* Puts mimo_x in the place of each sequence's weights.  */
static seqmix_status
copy_mimo_x (const struct smx_segment *segment,
             const seqmix_tensor *transition)
{
  const seqmix_mimo_scan_args *args = (const void *)&segment->args;
  for (int64_t s = 0; s < segment->sizes.S; s++)
    {
      seqmix_tensor weights
          = smx_dense (transition->handle, SEQMIX_HOST, transition->dtype, 3,
                       args->mimo_x.shape);
      weights.strides[0] = head_transition_size (segment);
      weights.offset
          = smx_run_of (transition, s * transition_size (segment) + 1, 0)
                .offset;
      SMX_TRY (smx_copy (segment->context, &weights, &args->mimo_x));
    }
  return SEQMIX_OK;
}

/* Ones, and mimo_x: the factors that do not come from the tokens.  */
static seqmix_status
start_transition (const struct smx_segment *segment,
                  const seqmix_tensor *transition)
{
  for (int64_t i = 0; i < transition->shape[0]; i++)
    smx_put (transition, i, 1);
  return is_mimo (segment) ? copy_mimo_x (segment, transition) : SEQMIX_OK;
}

static seqmix_status
extend (const struct smx_segment *segment, const struct smx_round *round,
        const struct smx_summary *summary)
{
  const int64_t size = SMX_PROBED_SIZE, each = head_transition_size (segment);
  const seqmix_tensor *transition = &summary->transition;
  bool is_first = !smx_has_tokens (summary);
  struct smx_probe probe;
  SMX_TRY (run_small_head (segment, round, &probe));
  if (is_first)
    SMX_TRY (start_transition (segment, transition));
  for (int64_t i = 0; i < transition->shape[0]; i++)
    {
      /* Later tokens only decay the weights.  */
      int64_t row = is_first && i % each > 0;
      double factor
          = smx_get (&probe.out.of[STATE], (i / each * size + row) * size);
      smx_put (transition, i, factor * smx_get (transition, i));
    }
  return smx_run_from_zero (segment, round, summary);
}

/* One head of one sequence.  */
struct head
{
  const struct smx_segment *segment;
  const struct smx_summary *summary;
  int64_t index, M, P, N, R;
};

static struct head
head_at (const struct smx_segment *segment, const struct smx_summary *summary,
         int64_t index)
{
  const struct smx_sizes *sizes = &segment->sizes;
  return (struct head){ segment,  summary,  index,   inputs_of (segment),
                        sizes->P, sizes->N, sizes->R };
}

/* The decay is number 0.  */
static double
coefficient (const struct head *head, int64_t i)
{
  return smx_get (&head->summary->transition,
                  head->index * head_transition_size (head->segment) + i);
}

/* Where a row of N starts: the state's P rows come first, and then the M rows
   of last_k.  It counts from the first of all the states.  */
static int64_t
row_start (const struct head *head, int64_t row)
{
  const struct smx_sizes *sizes = &head->segment->sizes;
  if (row < head->P)
    return (head->index * head->P + row) * head->N;
  int64_t H = sizes->H, s = head->index / H, h = head->index % H;
  return sizes->S * H * (head->P * head->N + head->R)
         + ((s * head->M + row - head->P) * H + h) * head->N;
}

/* Rotates pair R of each row from zero by ANGLE.  Stores the pairs in OUT,
   unless that is null.  Returns the angle's gradient for D_OUT, likewise.  */
static double
rotate_pair (const struct head *head, int64_t r, double angle,
             const seqmix_tensor *out, const seqmix_tensor *d_out)
{
  const seqmix_tensor *from = &head->summary->from_zero.all;
  bool halves = is_mimo (head->segment);
  double cosine = cos (angle), sine = sin (angle), d_angle = 0;
  for (int64_t row = 0; row < head->P + head->M; row++)
    {
      int64_t i = row_start (head, row) + (halves ? r : 2 * r);
      int64_t j = i + (halves ? head->N / 2 : 1);
      double u = smx_get (from, i) * cosine - smx_get (from, j) * sine;
      double v = smx_get (from, i) * sine + smx_get (from, j) * cosine;
      if (out)
        {
          smx_put (out, i, u);
          smx_put (out, j, v);
        }
      if (d_out)
        d_angle += u * smx_get (d_out, j) - v * smx_get (d_out, i);
    }
  return d_angle;
}

/* In [0, 2 pi), also once it is stored.  */
static void
put_phase (const seqmix_tensor *phases, int64_t i, double phase)
{
  smx_put (phases, i, phase - 2 * M_PI * floor (phase / (2 * M_PI)));
  if (smx_get (phases, i) >= 2 * M_PI)
    smx_put (phases, i, 0);
}

static void
apply_to_head (const struct head *head, const struct smx_host_states *in,
               const struct smx_host_states *out)
{
  for (int64_t r = 0, i = head->index * head->R; r < head->R; r++, i++)
    {
      double phase = smx_get (&in->of[PHASE], i);
      rotate_pair (head, r, phase, &out->all, NULL);
      put_phase (&out->of[PHASE], i, phase + smx_get (&out->of[PHASE], i));
    }
  double decay = coefficient (head, 0);
  for (int64_t p = 0; p < head->P; p++)
    {
      int64_t row = row_start (head, p);
      double x = smx_get (&in->of[LAST_X], head->index * head->P + p);
      smx_add_multiple (&out->all, row, decay, &in->all, row, head->N);
      for (int64_t m = 0; m < head->M; m++)
        {
          int64_t key = row_start (head, head->P + m);
          double value = coefficient (head, 1 + m * head->P + p) * x;
          smx_add_multiple (&out->all, row, value, &in->all, key, head->N);
        }
    }
}

static seqmix_status
apply (const struct smx_segment *segment, const struct smx_summary *summary,
       const struct smx_host_states *in, const struct smx_host_states *out)
{
  for (int64_t i = 0; i < segment->sizes.S * segment->sizes.H; i++)
    {
      struct head head = head_at (segment, summary, i);
      apply_to_head (&head, in, out);
    }
  return SEQMIX_OK;
}

static void
head_backward (const struct head *head, const struct smx_host_states *in,
               const struct smx_host_states *d_out,
               const struct smx_host_states *d_in)
{
  for (int64_t r = 0, i = head->index * head->R; r < head->R; r++, i++)
    smx_add_to (&d_in->of[PHASE], i,
                smx_get (&d_out->of[PHASE], i)
                    + rotate_pair (head, r, smx_get (&in->of[PHASE], i), NULL,
                                   &d_out->all));
  double decay = coefficient (head, 0);
  for (int64_t p = 0; p < head->P; p++)
    {
      int64_t row = row_start (head, p), channel = head->index * head->P + p;
      double x = smx_get (&in->of[LAST_X], channel), d_x = 0;
      smx_add_multiple (&d_in->all, row, decay, &d_out->all, row, head->N);
      for (int64_t m = 0; m < head->M; m++)
        {
          int64_t key = row_start (head, head->P + m);
          double weight = coefficient (head, 1 + m * head->P + p);
          d_x += weight * smx_dot (&d_out->all, row, &in->all, key, head->N);
          smx_add_multiple (&d_in->all, key, weight * x, &d_out->all, row,
                            head->N);
        }
      smx_add_to (&d_in->of[LAST_X], channel, d_x);
    }
}

static seqmix_status
apply_backward (const struct smx_segment *segment,
                const struct smx_summary *summary,
                const struct smx_host_states *in,
                const struct smx_host_states *d_out,
                const struct smx_host_states *d_in)
{
  for (int64_t i = 0; i < segment->sizes.S * segment->sizes.H; i++)
    {
      struct head head = head_at (segment, summary, i);
      head_backward (&head, in, d_out, d_in);
    }
  return SEQMIX_OK;
}

const struct smx_round smx_mamba3_round
    = { 0, STATES, transition_size, extend, apply, apply_backward, NULL };
