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

/* The map that changes nothing.  */
static void
start_transition (const struct smx_summary *summary)
{
  const double values[] = { [AT_LOW] = low, [AT_HIGH] = high, [SLOPE] = 1 };
  int64_t count = summary->from_zero.all.shape[0];
  for (int64_t i = 0; i < COEFFICIENTS * count; i++)
    smx_put (&summary->transition, i, values[i / count]);
}

/* Takes the VARIANCES through PROBE, from LEAST at the least.  That keeps one
   that has underflowed from standing for a new one.  */
static seqmix_status
advance (const struct smx_probe *probe, seqmix_tensor variances, double least)
{
  for (int64_t i = 0; i < variances.shape[0]; i++)
    {
      double variance = smx_get (&variances, i);
      smx_put (&probe->in.all, i, variance < least ? least : variance);
    }
  SMX_TRY (smx_run_probe (probe));
  return smx_copy (probe->segment.context, &variances, &probe->out.all);
}

/* Multiplies SUMMARY's slopes by those of PROBE at its first variances.  */
static seqmix_status
extend_slopes (struct smx_probe probe, const struct smx_round *round,
               const struct smx_summary *summary)
{
  struct smx_segment *own = &probe.segment;
  struct smx_host_states slopes = smx_states_at (
      own, round, &summary->transition, SLOPE * probe.in.all.shape[0]);
  own->backward = true;
  smx_bind_states (own, round, &own->grads, SMX_STATE_OUT, &slopes);
  smx_bind_states (own, round, &own->grads, SMX_STATE_IN, &probe.out);
  SMX_TRY (smx_run_probe (&probe));
  return smx_copy (own->context, &slopes.all, &probe.out.all);
}

static seqmix_status
extend (const struct smx_segment *segment, const struct smx_round *round,
        const struct smx_summary *summary)
{
  struct smx_probe probe = { .segment = *segment };
  if (!smx_has_tokens (summary))
    start_transition (summary);
  SMX_TRY (smx_prepare_probe (&probe, round, NULL));
  SMX_TRY (advance (&probe, summary->from_zero.all, 0));
  SMX_TRY (advance (&probe, coefficients (summary, AT_HIGH), low));
  SMX_TRY (advance (&probe, coefficients (summary, AT_LOW), low));
  return extend_slopes (probe, round, summary);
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

const struct smx_round smx_gain_round
    = { 0, 1, transition_size, extend, apply, apply_backward, drop_marks };
const struct smx_round smx_kdn_gain_round
    = { 1, 1, transition_size, extend, apply, apply_backward, drop_marks };
