/* A segment is a Moebius map f of each variance.  With x = variance - LOW,

     f (variance) = f (LOW) + A x / (1 + J x)

   where A is the slope at LOW, and J follows from f (HIGH).  A comes from a
   backward run, as a product of positive terms.  So f is as accurate as the
   operator for every variance, which it would not be from three values.

   A variance of 0 may stand for a new one, and gets the state from zero.  */

#include <float.h>

#include "segments/segment.h"

static const double low = 0x1p-100, high = 0x1p40;

/* The transition has each of these for all the variances.  */
enum coefficient
{
  AT_LOW,
  AT_HIGH,
  SLOPE,
  COEFFICIENTS
};

static int64_t
transition_size (const struct smx_segment *segment)
{
  const struct smx_sizes *sizes = &segment->sizes;
  return smx_product (COEFFICIENTS * sizes->H,
                      segment->op->id == SMX_ISOTROPIC_GAIN ? 1 : sizes->K);
}

static seqmix_tensor
coefficients (const struct smx_summary *summary, enum coefficient which)
{
  int64_t count = summary->from_zero.all.shape[0];
  return smx_run_of (&summary->transition, which * count, count);
}

/* Runs PROBE with all of VARIANCES at VALUE, and copies its result.  */
static seqmix_status
run_with (const struct smx_probe *probe, const seqmix_tensor *variances,
          double value, seqmix_tensor result)
{
  for (int64_t i = 0; i < variances->shape[0]; i++)
    smx_put (variances, i, value);
  SMX_TRY (smx_run_probe (probe));
  return smx_copy (probe->segment.context, &result, &probe->out.all);
}

static seqmix_status
summarize (const struct smx_segment *segment, const struct smx_round *round,
           const struct smx_summary *summary)
{
  struct smx_probe probe = { .segment = *segment };
  struct smx_segment *own = &probe.segment;
  SMX_TRY (smx_prepare_probe (&probe, round, NULL));
  const seqmix_tensor *first = &probe.in.all;
  SMX_TRY (run_with (&probe, first, 0, summary->from_zero.all));
  SMX_TRY (run_with (&probe, first, high, coefficients (summary, AT_HIGH)));
  SMX_TRY (run_with (&probe, first, low, coefficients (summary, AT_LOW)));

  struct smx_host_states ones = smx_states_at (
      own, round, &summary->transition, SLOPE * first->shape[0]);
  own->backward = true;
  smx_bind_states (own, round, &own->grads, SMX_STATE_OUT, &ones);
  smx_bind_states (own, round, &own->grads, SMX_STATE_IN, &probe.out);
  return run_with (&probe, &ones.all, 1, ones.all);
}

static void
drop_marks (const struct smx_segment *segment,
            const struct smx_host_states *in,
            const struct smx_host_states *d_in)
{
  const seqmix_kdn_scan_args *kdn = (const void *)&segment->args;
  bool zero_is_new = segment->op->id == SMX_KDN_SCAN
                         ? kdn->zero_is_new != 0
                         : segment->op->id == SMX_ISOTROPIC_GAIN;
  for (int64_t i = 0; zero_is_new && i < in->all.shape[0]; i++)
    if (smx_get (&in->all, i) == 0)
      smx_put (&d_in->all, i, 0);
}

struct image
{
  double value, slope;
};

static struct image
image_of (const struct smx_summary *summary, int64_t i, double variance)
{
  int64_t count = summary->from_zero.all.shape[0];
  double at_low = smx_get (&summary->transition, AT_LOW * count + i);
  double rise = smx_get (&summary->transition, AT_HIGH * count + i) - at_low;
  double A = smx_get (&summary->transition, SLOPE * count + i);
  double x = variance < low ? 0 : variance - low;
  /* Where the segment forgets, rounding may leave no rise at all.  */
  double J = rise <= 0 ? FLT_MAX : A / rise - 1 / high;
  double shrink = 1 / (1 + (J < 0 ? 0 : J) * x);
  return (struct image){ at_low + A * x * shrink, A * shrink * shrink };
}

static seqmix_status
apply (const struct smx_segment *segment, const struct smx_summary *summary,
       const struct smx_host_states *in, const struct smx_host_states *out)
{
  (void)segment;
  for (int64_t i = 0; i < in->all.shape[0]; i++)
    if (smx_get (&in->all, i) != 0)
      smx_put (&out->all, i,
               image_of (summary, i, smx_get (&in->all, i)).value);
  return SEQMIX_OK;
}

static seqmix_status
apply_backward (const struct smx_segment *segment,
                const struct smx_summary *summary,
                const struct smx_host_states *in,
                const struct smx_host_states *d_out,
                const struct smx_host_states *d_in)
{
  for (int64_t i = 0; i < in->all.shape[0]; i++)
    smx_add_to (&d_in->all, i,
                smx_get (&d_out->all, i)
                    * image_of (summary, i, smx_get (&in->all, i)).slope);
  drop_marks (segment, in, d_in);
  return SEQMIX_OK;
}

static seqmix_status
compose (const struct smx_segment *segment, const struct smx_summary *summary,
         const struct smx_summary *later)
{
  (void)segment;
  seqmix_tensor at_low = coefficients (summary, AT_LOW);
  seqmix_tensor at_high = coefficients (summary, AT_HIGH);
  seqmix_tensor slopes = coefficients (summary, SLOPE);
  for (int64_t i = 0; i < slopes.shape[0]; i++)
    {
      struct image of_low = image_of (later, i, smx_get (&at_low, i));
      smx_put (&at_low, i, of_low.value);
      smx_put (&slopes, i, smx_get (&slopes, i) * of_low.slope);
      smx_put (&at_high, i, image_of (later, i, smx_get (&at_high, i)).value);
    }
  return SEQMIX_OK;
}

const struct smx_round smx_gain_round
    = { 0,       1,         transition_size, summarize, apply, apply_backward,
        compose, drop_marks };
const struct smx_round smx_kdn_gain_round
    = { 1,       1,         transition_size, summarize, apply, apply_backward,
        compose, drop_marks };
