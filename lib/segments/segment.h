/* A sequence cut into segments that run in parallel.  A segment's summary is
   its last states from zero, and its transition: what it does to any other
   first states.  Both come from runs of the operator itself, so every backend
   has them.  Summaries are applied on the host.  */

#ifndef SMX_SEGMENT_H
#define SMX_SEGMENT_H

#include "core/calls/routes.h"

/* A checked call of an operator that has states.  */
struct smx_segment
{
  seqmix_context *context;
  const struct smx_operator *op;
  seqmix_dtype dtype;
  struct smx_sizes sizes;
  bool backward;
  struct smx_args args, grads;
};

/* Dense, of the wide type, in host memory, and each right after the one
   before.  ALL is their elements as one axis.  */
struct smx_host_states
{
  seqmix_tensor all, of[SMX_MOST_STATES];
};

/* One round's part of a summary.  */
struct smx_summary
{
  seqmix_tensor tokens; /* one number, which stops at SMX_MOST_COUNTED */
  struct smx_host_states from_zero;
  seqmix_tensor transition; /* transition_size numbers for each sequence */
};

#define SMX_MOST_COUNTED (1 << 24)

/* States that cross a boundary together.  A round's transition may depend on
   the first states of earlier rounds, which come later in the operator's
   table.  */
struct smx_round
{
  int first, count; /* among the operator's states */
  int64_t (*transition_size) (const struct smx_segment *segment);
  /* None of these three gets an empty segment.  This one appends its tokens to
     SUMMARY, which is all zeros if it has none yet.  */
  seqmix_status (*extend) (const struct smx_segment *segment,
                           const struct smx_round *round,
                           const struct smx_summary *summary);
  /* OUT holds the states from zero, and becomes the states from IN.  */
  seqmix_status (*apply) (const struct smx_segment *segment,
                          const struct smx_summary *summary,
                          const struct smx_host_states *in,
                          const struct smx_host_states *out);
  /* Adds to D_IN.  */
  seqmix_status (*apply_backward) (const struct smx_segment *segment,
                                   const struct smx_summary *summary,
                                   const struct smx_host_states *in,
                                   const struct smx_host_states *d_out,
                                   const struct smx_host_states *d_in);
  /* Optional.  Zeroes the gradients of first states that only mark a sequence
     as new, as the operator has given those to its parameters.  */
  void (*drop_marks) (const struct smx_segment *segment,
                      const struct smx_host_states *in,
                      const struct smx_host_states *d_in);
};

extern const struct smx_round smx_conv_round, smx_decay_round,
    smx_mamba3_round, smx_delta_rule_round, smx_gain_round, smx_kdn_gain_round;

/* Element I of a dense tensor in host memory.  */

static inline double
smx_get (const seqmix_tensor *tensor, int64_t i)
{
  return smx_load (smx_data (tensor), tensor->dtype, i);
}

static inline void
smx_put (const seqmix_tensor *tensor, int64_t i, double value)
{
  smx_store (smx_data (tensor), tensor->dtype, i, value);
}

static inline void
smx_add_to (const seqmix_tensor *tensor, int64_t i, double value)
{
  smx_put (tensor, i, smx_get (tensor, i) + value);
}

static inline bool
smx_has_tokens (const struct smx_summary *summary)
{
  return smx_get (&summary->tokens, 0) != 0;
}

/* segment.c */

/* These two take COUNT elements of such tensors, from I and from J.  */
void smx_add_multiple (const seqmix_tensor *to, int64_t i, double factor,
                       const seqmix_tensor *from, int64_t j, int64_t count);
double smx_dot (const seqmix_tensor *a, int64_t i, const seqmix_tensor *b,
                int64_t j, int64_t count);

/* GRADS may be null.  */
seqmix_status smx_open_segment (seqmix_context *context,
                                const struct smx_operator *op,
                                const void *args, const void *grads,
                                bool for_layer, struct smx_segment *segment);
seqmix_tensor *smx_offsets_of (const struct smx_segment *segment);
/* OFFSETS have been through smx_check_offsets, and may be absent.  */
seqmix_status smx_check_segment_offsets (seqmix_context *context,
                                         const seqmix_tensor *offsets);
/* Leaves COUNT tokens, from START.  The segment is not packed.  */
void smx_narrow_segment (struct smx_segment *segment, int64_t start,
                         int64_t count);
/* State INDEX of ARGS, on the side ROLE.  */
seqmix_tensor *smx_state_of (const struct smx_operator *op, const void *args,
                             int index, enum smx_role role);
/* The elements of ROUND's states.  */
int64_t smx_round_elements (const struct smx_segment *segment,
                            const struct smx_round *round);
/* ROUND's states, from element START of the dense ARRAY.  */
struct smx_host_states smx_states_at (const struct smx_segment *segment,
                                      const struct smx_round *round,
                                      const seqmix_tensor *array,
                                      int64_t start);
/* COUNT sets of them in BUFFER, all zeros.  */
seqmix_status smx_take_host_states (const struct smx_segment *segment,
                                    const struct smx_round *round,
                                    struct smx_host_buffer *buffer,
                                    struct smx_host_states *sets, int count);
/* These three concern the side ROLE of ROUND's states in ARGS.  Absent ones
   are read as zeros, and not written.  Null STATES make them absent.  */
void smx_bind_states (const struct smx_segment *segment,
                      const struct smx_round *round, void *args,
                      enum smx_role role,
                      const struct smx_host_states *states);
seqmix_status smx_read_states (const struct smx_segment *segment,
                               const struct smx_round *round, const void *args,
                               enum smx_role role,
                               const struct smx_host_states *states);
seqmix_status smx_write_states (const struct smx_segment *segment,
                                const struct smx_round *round,
                                const void *args, enum smx_role role,
                                const struct smx_host_states *states);

/* probe.c: runs of the operator that are only for its states.  */

/* Of an axis that does not matter: the least that tensor cores take.  */
#define SMX_PROBED_SIZE 16

/* Each is a copy of a segment, perhaps with other sizes and inputs.  */
struct smx_probe
{
  struct smx_segment segment;
  struct smx_host_states in, out;
};

/* Gives PROBE, which has its sizes, zeros for ROUND's first states, and room
   for its last ones.  Unless ZEROS is null, it gets zeros in the shape of the
   output.  */
seqmix_status smx_prepare_probe (struct smx_probe *probe,
                                 const struct smx_round *round,
                                 seqmix_tensor *zeros);
seqmix_status smx_run_probe (const struct smx_probe *probe);
/* Takes SUMMARY's states from zero through SEGMENT.  */
seqmix_status smx_run_from_zero (const struct smx_segment *segment,
                                 const struct smx_round *round,
                                 const struct smx_summary *summary);
/* Finds the last states of SEGMENT from its own first ones, or backward, the
   first ones' gradients.  */
seqmix_status smx_find_far_states (const struct smx_segment *segment,
                                   const struct smx_round *round,
                                   const struct smx_host_states *states);
/* Writes the last states of the rounds before ROUND where SEGMENT has them. */
seqmix_status smx_run_earlier_rounds (const struct smx_segment *segment,
                                      const struct smx_round *round);

/* summary.c */

/* Null past the last.  */
const struct smx_round *smx_round_of (const struct smx_operator *op,
                                      int64_t index);
/* The elements of the array that holds the summaries of all the rounds.  */
int64_t smx_summary_size (const struct smx_segment *segment);
/* These four take that ARRAY.  */
seqmix_status smx_summarize (const struct smx_segment *segment,
                             const struct smx_round *round,
                             const seqmix_tensor *array);
/* Appends the tokens of SEGMENT.  */
seqmix_status smx_extend_summary (const struct smx_segment *segment,
                                  const struct smx_round *round,
                                  const seqmix_tensor *array);
seqmix_status smx_apply_summary (const struct smx_segment *segment,
                                 const struct smx_round *round,
                                 const seqmix_tensor *array,
                                 const struct smx_host_states *in,
                                 const struct smx_host_states *out);
/* Adds to D_IN.  */
seqmix_status smx_apply_summary_backward (const struct smx_segment *segment,
                                          const struct smx_round *round,
                                          const seqmix_tensor *array,
                                          const struct smx_host_states *in,
                                          const struct smx_host_states *d_out,
                                          const struct smx_host_states *d_in);

/* exchange.c */

seqmix_status smx_import_neighbors (seqmix_context *context,
                                    const seqmix_neighbors *callers,
                                    seqmix_neighbors *ours);
/* Whether a sequence both enters and leaves.  Only then is there a summary. */
bool smx_is_crossed (const struct smx_segment *segment,
                     const seqmix_neighbors *neighbors);

/* Tokens that follow a segment's own, but are not at hand all at once.  Null
   stands for none.  */
struct smx_token_source
{
  /* Calls smx_extend_summary on them.  */
  seqmix_status (*extend) (void *data, const struct smx_segment *segment,
                           const struct smx_round *round,
                           const seqmix_tensor *summary);
  void *data;
};

/* As seqmix_exchange_states.  MORE is only for a segment that is crossed.  */
seqmix_status smx_exchange_states (const struct smx_segment *segment,
                                   const seqmix_neighbors *neighbors,
                                   const seqmix_tensor *summary,
                                   struct smx_token_source more);

#endif
