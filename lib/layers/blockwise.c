/* A forward call of a segment that is too large to be one part.

   The next segment cannot start a block before it has that block's states.  So
   all the parts go through one block and then the next, and only the stream h
   is kept for every token.  The neighbours see the same messages as from a
   whole call.  They are exchanged by a pass without tokens, which gets each
   summary from a sweep: the parts, run as far as that operator.  */

#include "layers/parts.h"
#include "layers/segments.h"
#include "layers/stages.h"
#include "layers/staging.h"

struct blockwise
{
  struct smx_pass *pass;
  struct smx_request request;
  struct smx_chain *chain;
  /* The sequences that meet the previous segment, those that meet the next,
     and the rest.  The first two are the same, unless several are packed.  */
  struct smx_range entry, exit, interior;
  struct smx_states ends;  /* of ENTRY, and then of EXIT if it is another */
  struct smx_states spare; /* what a sweep carries from part to part */
  struct smx_pass idle;    /* PASS between the parts of this block */
};

static bool
has_two_ends (const struct blockwise *job)
{
  return job->entry.start != job->exit.start;
}

static struct smx_states
states_of (struct smx_states states, struct smx_range sequences)
{
  states.first = sequences.start;
  states.count = sequences.end - sequences.start;
  return states;
}

static struct smx_states
entry_states (const struct blockwise *job)
{
  return states_of (job->ends, job->entry);
}

static struct smx_states
exit_states (const struct blockwise *job)
{
  return has_two_ends (job) ? states_of (job->ends, (struct smx_range){ 1, 2 })
                            : job->ends;
}

/* Runs the parts of SEQUENCES, from token START.  Unless IN is null, the first
   part takes it, and all hand on OUT, in place of the caller's states.  */
static seqmix_status
run_parts (const struct blockwise *job, struct smx_pass *pass,
           struct smx_range sequences, int64_t start,
           const struct smx_states *in, const struct smx_states *out)
{
  struct smx_request request = job->request;
  enum smx_phase phase = pass->phase;
  request.batch.S = sequences.end;
  for (struct smx_part part
       = { .first = sequences.start, .next_token = start };
       smx_next_part (pass->context, &request, &part); in = out)
    {
      if (in)
        {
          part.in = *in;
          part.out = *out;
          part.starts = true;
        }
      SMX_TRY (smx_forward_part (pass, part));
      pass->phase = phase;
    }
  return SEQMIX_OK;
}

static seqmix_status
run_end (const struct blockwise *job, struct smx_range sequences,
         struct smx_states states)
{
  return run_parts (job, job->pass, sequences, 0, &states, &states);
}

static seqmix_status
sweep (void *data, const struct smx_segment *segment,
       const struct smx_round *round, const seqmix_tensor *summary)
{
  const struct blockwise *job = data;
  struct smx_pass pass = job->idle;
  pass.sweep = &(struct smx_sweep){ .target = job->chain->exchanges,
                                    .round = round,
                                    .summary = summary };
  /* In every layer, the convolutions come before any other state.  */
  int64_t start = segment->op->id == SMX_CONV
                      ? smx_max (job->request.batch.T - segment->sizes.M, 0)
                      : 0;
  return run_parts (job, &pass, job->exit, start, &job->ends, &job->spare);
}

/* Sends the block's states in ENDS, and puts there those that arrive.  */
static seqmix_status
exchange (struct blockwise *job)
{
  static int64_t two_empty[3];
  struct smx_pass *pass = job->pass;
  pass->batch
      = (struct smx_batch){ .B = job->request.batch.B, .S = job->ends.count };
  if (has_two_ends (job))
    pass->batch.offsets
        = smx_dense (two_empty, SEQMIX_HOST, SEQMIX_I64, 1, (int64_t[]){ 3 });
  pass->state_in = job->ends;
  pass->state_out = (struct smx_states){ 0 };
  pass->stream = (seqmix_tensor){ 0 };
  pass->chain = job->chain;
  pass->chain->exchanges = 0;
  pass->chain->tokens = (struct smx_token_source){ sweep, job };
  seqmix_status status = smx_relay_states (pass);
  pass->chain = NULL;
  pass->kept.scratch.used = job->idle.kept.scratch.used;
  pass->temporary.scratch.used = job->idle.temporary.scratch.used;
  return status;
}

static seqmix_status
run_block (struct blockwise *job)
{
  job->idle = *job->pass;
  bool exit_starts_here
      = has_two_ends (job) || !job->chain->neighbors.has_previous;
  if (exit_starts_here)
    SMX_TRY (run_end (job, job->exit, exit_states (job)));
  SMX_TRY (exchange (job));
  if (has_two_ends (job) || !exit_starts_here)
    SMX_TRY (run_end (job, job->entry, entry_states (job)));
  return run_parts (job, job->pass, job->interior, 0, NULL, NULL);
}

/* Copies the states of the ends from the caller's, or BACK to them.  */
static seqmix_status
copy_ends (const struct blockwise *job, const seqmix_state *state, bool back)
{
  if (job->pass->phase != SMX_RUNNING || (back && !state))
    return SEQMIX_OK;
  for (int i = 0; i <= has_two_ends (job); i++)
    {
      struct smx_states own = i ? exit_states (job) : entry_states (job);
      struct smx_states callers
          = states_of (smx_states_of (state), i ? job->exit : job->entry);
      SMX_TRY (smx_copy_states (job->pass->context, job->pass->plan,
                                back ? &callers : &own,
                                back ? &own : &callers));
    }
  return SEQMIX_OK;
}

static void
prepare (struct blockwise *job)
{
  struct smx_pass *pass = job->pass;
  const struct smx_batch *batch = &job->request.batch;
  const seqmix_neighbors *neighbors = &job->chain->neighbors;
  int64_t S = batch->S, each = smx_present (&batch->offsets) ? 1 : S;
  job->entry = (struct smx_range){ 0, each };
  job->exit = (struct smx_range){ S - each, S };
  job->interior = (struct smx_range){ each, S - each };
  job->ends
      = smx_take_states (pass, &pass->temporary, each + has_two_ends (job));
  if (neighbors->has_previous && neighbors->has_next && !has_two_ends (job))
    job->spare = smx_take_states (pass, &pass->temporary, each);
  if (pass->plan->model.blocks > 1)
    job->request.stream = smx_take_dense (
        &pass->temporary, pass->plan->wide, 3,
        (int64_t[]){ batch->B, batch->T, pass->plan->layer.width });
}

seqmix_status
smx_forward_blockwise (struct smx_pass *pass,
                       const struct smx_request *request)
{
  struct blockwise job
      = { .pass = pass, .request = *request, .chain = request->chain };
  const seqmix_module_args *args = &request->args;
  const seqmix_tensor absent = { 0 };
  int64_t blocks = smx_max (pass->plan->model.blocks, 1);
  int64_t stages = smx_stages_per_block (pass->plan);
  prepare (&job);
  SMX_TRY (copy_ends (&job, args->state_in, false));
  pass->chain = NULL;
  for (int64_t block = 0; block < blocks; block++)
    {
      bool is_last = block == blocks - 1;
      job.request.args.x = block == 0 ? args->x : absent;
      job.request.args.y = is_last ? args->y : absent;
      pass->first_stage = block * stages;
      pass->end_stage = is_last ? 0 : (block + 1) * stages;
      SMX_TRY (run_block (&job));
    }
  return copy_ends (&job, args->state_out, true);
}
