/* The rounds of each operator, and the array that holds their summaries.  */

#include "segments/segment.h"

enum
{
  MOST_ROUNDS = 2
};

static const struct smx_round *const rounds[SMX_OPERATOR_COUNT][MOST_ROUNDS]
    = { [SMX_CONV] = { &smx_conv_round },
        [SMX_MAMBA1_SCAN] = { &smx_decay_round },
        [SMX_MAMBA2_SCAN] = { &smx_decay_round },
        [SMX_MAMBA3_SCAN] = { &smx_mamba3_round },
        [SMX_MIMO_SCAN] = { &smx_mamba3_round },
        [SMX_KALMAN_GAIN] = { &smx_gain_round },
        [SMX_ISOTROPIC_GAIN] = { &smx_gain_round },
        [SMX_DELTA_SCAN] = { &smx_delta_rule_round },
        [SMX_KDN_SCAN] = { &smx_kdn_gain_round, &smx_delta_rule_round } };

const struct smx_round *
smx_round_of (const struct smx_operator *op, int64_t index)
{
  return index >= 0 && index < MOST_ROUNDS ? rounds[op->id][index] : NULL;
}

/* The array has the count of tokens, and then for each round the states from
   zero and the transition.  This is where ROUND starts, or if that is null,
   where the last ends.  */
static int64_t
start_of (const struct smx_segment *segment, const struct smx_round *round)
{
  const struct smx_round *each;
  int64_t start = 1;
  for (int i = 0; (each = smx_round_of (segment->op, i)) != round; i++)
    start += smx_round_elements (segment, each)
             + smx_min (smx_product (segment->sizes.S,
                                     each->transition_size (segment)),
                        SMX_TOO_MUCH);
  return start;
}

int64_t
smx_summary_size (const struct smx_segment *segment)
{
  return start_of (segment, NULL);
}

static struct smx_summary
summary_in (const struct smx_segment *segment, const struct smx_round *round,
            const seqmix_tensor *array)
{
  int64_t start = start_of (segment, round);
  return (struct smx_summary){
    smx_run_of (array, 0, 1), smx_states_at (segment, round, array, start),
    smx_run_of (array, start + smx_round_elements (segment, round),
                segment->sizes.S * round->transition_size (segment))
  };
}

static bool
changes_nothing (const struct smx_summary *summary)
{
  return !smx_has_tokens (summary)
         || smx_elements (&summary->from_zero.all) == 0;
}

seqmix_status
smx_summarize (const struct smx_segment *segment,
               const struct smx_round *round, const seqmix_tensor *array)
{
  static const seqmix_tensor zero;
  struct smx_summary summary = summary_in (segment, round, array);
  smx_put (&summary.tokens, 0, 0);
  SMX_TRY (smx_copy (segment->context, &summary.from_zero.all, &zero));
  SMX_TRY (smx_copy (segment->context, &summary.transition, &zero));
  return smx_extend_summary (segment, round, array);
}

seqmix_status
smx_extend_summary (const struct smx_segment *segment,
                    const struct smx_round *round, const seqmix_tensor *array)
{
  struct smx_summary summary = summary_in (segment, round, array);
  double tokens = smx_get (&summary.tokens, 0) + (double)segment->sizes.T;
  if (segment->sizes.T > 0 && smx_elements (&summary.from_zero.all) > 0)
    SMX_TRY (round->extend (segment, round, &summary));
  smx_put (&summary.tokens, 0, fmin (tokens, SMX_MOST_COUNTED));
  return SEQMIX_OK;
}

seqmix_status
smx_apply_summary (const struct smx_segment *segment,
                   const struct smx_round *round, const seqmix_tensor *array,
                   const struct smx_host_states *in,
                   const struct smx_host_states *out)
{
  struct smx_summary summary = summary_in (segment, round, array);
  if (changes_nothing (&summary))
    return smx_copy (segment->context, &out->all, &in->all);
  SMX_TRY (smx_copy (segment->context, &out->all, &summary.from_zero.all));
  return round->apply (segment, &summary, in, out);
}

seqmix_status
smx_apply_summary_backward (const struct smx_segment *segment,
                            const struct smx_round *round,
                            const seqmix_tensor *array,
                            const struct smx_host_states *in,
                            const struct smx_host_states *d_out,
                            const struct smx_host_states *d_in)
{
  struct smx_summary summary = summary_in (segment, round, array);
  if (!changes_nothing (&summary))
    return round->apply_backward (segment, &summary, in, d_out, d_in);
  for (int64_t i = 0; i < d_in->all.shape[0]; i++)
    smx_add_to (&d_in->all, i, smx_get (&d_out->all, i));
  return SEQMIX_OK;
}
