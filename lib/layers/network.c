/* A pass through a whole module: one layer, or the stages of a model.  The
   stream h and its norms are in the wide type.

   A tape keeps each stage's h and activations.  If the pass recomputes, it
   keeps only each block's h, and backward runs the block forward again.  */

#include "layers/ends.h"
#include "layers/splitmix.h"
#include "layers/stages.h"
#include "layers/staging.h"

/* The tensors of one stage in one pass.  */
struct visit
{
  int64_t index;
  const struct smx_plan *plan; /* as the branch sees it */
  const struct smx_entry *norm;
  seqmix_tensor stream;   /* h as it enters */
  seqmix_tensor normed;   /* in the module's type */
  struct smx_layer layer; /* whose mixer is the branch */
};

static seqmix_tensor
take_stream (struct smx_pass *pass, struct smx_region *region, int dtype)
{
  return smx_take_rows (pass, region, dtype, pass->plan->layer.width);
}

/* Takes LAYER's activations, and before them *NORMED unless that is null.  If
   the pass recomputes they are temporary, though the mixer sees no
   difference.  */
static void
take_activations (struct smx_pass *pass, struct smx_layer *layer,
                  seqmix_tensor *normed)
{
  struct smx_region tape = pass->kept;
  if (pass->batch.recomputes)
    pass->kept = pass->temporary;
  if (normed)
    *normed = take_stream (pass, &pass->kept, pass->plan->dtype);
  if (layer->mixer)
    layer->mixer->take_activations (pass, &pass->kept, layer->kept);
  if (!pass->batch.recomputes)
    return;
  pass->temporary = pass->kept;
  pass->kept = tape;
}

static void
find_visit (struct smx_pass *pass, int64_t index, seqmix_tensor stream,
            struct visit *visit)
{
  const struct smx_plan *plan = pass->plan;
  struct smx_stage stage = smx_stage_of (plan, index);
  visit->index = index;
  visit->plan = pass->plan = stage.plan;
  visit->norm = stage.norm;
  visit->stream = stream;
  visit->layer.mixer = stage.branch;
  visit->layer.parameters = stage.parameters;
  visit->layer.states = stage.states;
  take_activations (pass, &visit->layer, &visit->normed);
  pass->plan = plan;
}

static seqmix_tensor
take_kept_stream (struct smx_pass *pass)
{
  return take_stream (pass, &pass->kept, pass->plan->wide);
}

/* A tape keeps the h of one stage in so many.  */
static int
stages_per_stream (const struct smx_pass *pass)
{
  return pass->batch.recomputes ? smx_stages_per_block (pass->plan) : 1;
}

/* Lists where each h starts in the kept region, for backward to go through
   them in reverse.  Gaps at the ends of buffers make the distances uneven.  */
static seqmix_status
find_starts (struct smx_pass *pass, int64_t **starts)
{
  struct smx_host_buffer *list = &pass->context->stage_starts;
  int64_t count = smx_head_stage (pass->plan) + 1;
  int64_t mark = pass->temporary.scratch.used;
  SMX_TRY (smx_host_reserve (pass->context, list,
                             count * (int64_t)sizeof **starts));
  *starts = list->data;
  for (int64_t i = 0; i < count; i += stages_per_stream (pass))
    {
      struct visit visit;
      (*starts)[i] = pass->kept.scratch.used;
      find_visit (pass, i, take_kept_stream (pass), &visit);
      pass->temporary.scratch.used = mark;
    }
  return SEQMIX_OK;
}

static struct smx_norm
norm_of (const struct smx_pass *pass, const struct visit *visit)
{
  return (struct smx_norm){ .x = visit->stream,
                            .weight = smx_value_of (pass, visit->norm),
                            .eps = pass->plan->layer.eps };
}

static seqmix_status
normalize_backward (struct smx_pass *pass, const struct visit *visit,
                    seqmix_tensor d_normed, seqmix_tensor d_stream)
{
  seqmix_gated_norm_args args = smx_norm_args (
      pass, visit->stream, smx_value_of (pass, visit->norm), visit->normed, 1);
  seqmix_gated_norm_args grads = smx_norm_args (
      pass, d_stream, smx_take_gradient (pass, visit->norm), d_normed, 1);
  SMX_TRY (smx_pass_run (pass, &smx_gated_norm_operator, &args, &grads));
  if (!smx_present (&grads.weight))
    return SEQMIX_OK;
  return smx_pass_add (pass, smx_gradient_of (pass, visit->norm),
                       grads.weight);
}

/* On ROWS, which are what the stage adds to h, or their gradient.  */
static seqmix_status
drop_out (struct smx_pass *pass, const struct visit *visit, seqmix_tensor rows)
{
  const struct smx_dropout *dropout = &pass->batch.dropout;
  uint64_t key
      = smx_mix_bits (smx_mix_bits ((uint64_t)dropout->seed)
                      + (uint64_t)(visit->index + 1) * SMX_STREAM_STEP);
  smx_dropout_args args = { .size = sizeof args,
                            .x = smx_tokens (pass, rows),
                            .counters = dropout->counters,
                            .rate = pass->plan->model.dropout,
                            .key = (int64_t)key,
                            .first = dropout->first };
  return smx_pass_run (pass, &smx_dropout_operator, &args, NULL);
}

/* AFTER gets h as it leaves.  It may be the visit's own, or absent.  */
static seqmix_status
stage_forward (struct smx_pass *pass, const struct visit *visit,
               seqmix_tensor after)
{
  int64_t mark = pass->temporary.scratch.used;
  struct smx_norm norm = norm_of (pass, visit);
  bool drops = pass->batch.dropout.seed && smx_present (&after);
  seqmix_tensor sum
      = drops ? take_stream (pass, &pass->temporary, after.dtype) : after;
  if (smx_present (&after))
    SMX_TRY (smx_pass_copy (pass, after, visit->stream));
  if (drops)
    SMX_TRY (smx_pass_copy (pass, sum, (seqmix_tensor){ 0 }));
  pass->plan = visit->plan;
  SMX_TRY (smx_layer_forward (pass, &visit->layer, &norm, visit->normed, sum));
  pass->plan = pass->module->held.plan;
  pass->temporary.scratch.used = mark;
  if (!drops)
    return SEQMIX_OK;
  SMX_TRY (drop_out (pass, visit, sum));
  return smx_pass_add (pass, after, sum);
}

static seqmix_status
head_forward (struct smx_pass *pass, const struct visit *visit,
              seqmix_tensor y)
{
  struct smx_norm norm = norm_of (pass, visit);
  struct smx_linear head
      = { smx_map_at (visit->layer.parameters), .x = visit->normed, .y = y };
  if (smx_fuses_norms (pass))
    head.norm = &norm;
  else
    SMX_TRY (smx_normalize (pass, &norm, visit->normed));
  return smx_head_forward (pass, head);
}

/* TO gets the row of each sequence's last token in FROM.  */
static seqmix_status
keep_last (struct smx_pass *pass, seqmix_tensor to, seqmix_tensor from)
{
  struct smx_move move = {
    .kind = SMX_LAST, .table = from, .rows = to, .offsets = pass->batch.offsets
  };
  if (!smx_present (&move.offsets))
    return smx_pass_copy (
        pass, to,
        smx_drop_middle (
            smx_slice (smx_tokens (pass, from), 1, pass->batch.T - 1, 1)));
  SMX_TRY (smx_stage_indices (pass, &move.offsets));
  return smx_pass_move (pass, &move);
}

static seqmix_status
head_of_last (struct smx_pass *pass, struct visit *visit, seqmix_tensor y)
{
  struct smx_batch whole = pass->batch;
  seqmix_tensor stream = visit->stream;
  int64_t D = stream.shape[1];
  visit->stream = smx_take_matrix (&pass->temporary, stream.dtype, whole.S, D);
  visit->normed
      = smx_take_matrix (&pass->temporary, visit->normed.dtype, whole.S, D);
  SMX_TRY (keep_last (pass, visit->stream, stream));
  pass->batch = (struct smx_batch){ .B = whole.S, .T = 1, .S = whole.S };
  seqmix_status status = head_forward (pass, visit, y);
  pass->batch = whole;
  return status;
}

static seqmix_status
model_forward (struct smx_pass *pass, seqmix_tensor x, seqmix_tensor y)
{
  seqmix_tensor stream = take_kept_stream (pass);
  int64_t start = pass->kept.scratch.used;
  int64_t mark = pass->temporary.scratch.used;
  struct visit visit;
  seqmix_tensor tokens = smx_tokens (pass, stream);
  SMX_TRY (pass->first_stage ? smx_pass_copy (pass, tokens, pass->stream)
                             : smx_stem_forward (pass, x, stream));
  for (int64_t i = pass->first_stage;; i++)
    {
      /* Without a tape, the stages coincide.  */
      if (!pass->taped)
        pass->kept.scratch.used = start;
      pass->temporary.scratch.used = mark;
      find_visit (pass, i, stream, &visit);
      if (!visit.layer.mixer)
        break;
      if (pass->taped && i % stages_per_stream (pass) == 0)
        stream = take_kept_stream (pass);
      SMX_TRY (stage_forward (pass, &visit, stream));
      if (i + 1 == pass->end_stage)
        return smx_pass_copy (pass, pass->stream, tokens);
    }
  if (!smx_present (&y))
    return SEQMIX_OK;
  return pass->last_only ? head_of_last (pass, &visit, y)
                         : head_forward (pass, &visit, y);
}

/* D_STREAM is the gradient of h after the stage, and becomes that of h before
   it.  D_NORMED is room.  */
static seqmix_status
stage_backward (struct smx_pass *pass, const struct visit *visit,
                seqmix_tensor d_stream, seqmix_tensor d_normed)
{
  int64_t mark = pass->temporary.scratch.used;
  seqmix_tensor dy = d_stream;
  if (pass->batch.dropout.seed)
    {
      dy = take_stream (pass, &pass->temporary, d_stream.dtype);
      SMX_TRY (smx_pass_copy (pass, dy, d_stream));
      SMX_TRY (drop_out (pass, visit, dy));
    }
  SMX_TRY (smx_narrow_rows (pass, &dy));
  pass->plan = visit->plan;
  SMX_TRY (
      smx_layer_backward (pass, &visit->layer, visit->normed, dy, d_normed));
  pass->plan = pass->module->held.plan;
  pass->temporary.scratch.used = mark;

  seqmix_tensor d_branch
      = take_stream (pass, &pass->temporary, pass->plan->wide);
  SMX_TRY (normalize_backward (pass, visit, d_normed, d_branch));
  pass->temporary.scratch.used = mark;
  return smx_pass_add (pass, d_stream, d_branch);
}

/* The same for the stages that follow from one kept h, the first of which has
   that INDEX.  */
static seqmix_status
stages_backward (struct smx_pass *pass, int64_t index, seqmix_tensor d_stream,
                 seqmix_tensor d_normed)
{
  struct visit visits[SMX_MOST_STAGES_PER_BLOCK];
  int count = stages_per_stream (pass);
  seqmix_tensor stream = take_kept_stream (pass);
  for (int i = 0; i < count; i++)
    {
      find_visit (pass, index + i, stream, &visits[i]);
      stream = i + 1 < count
                   ? take_stream (pass, &pass->temporary, stream.dtype)
                   : (seqmix_tensor){ 0 };
      if (pass->batch.recomputes)
        SMX_TRY (stage_forward (pass, &visits[i], stream));
    }
  for (int i = count - 1; i >= 0; i--)
    SMX_TRY (stage_backward (pass, &visits[i], d_stream, d_normed));
  return SEQMIX_OK;
}

static seqmix_status
head_backward (struct smx_pass *pass, seqmix_tensor dy, seqmix_tensor d_stream,
               seqmix_tensor d_normed)
{
  struct visit visit;
  find_visit (pass, smx_head_stage (pass->plan), take_kept_stream (pass),
              &visit);
  struct smx_norm norm = norm_of (pass, &visit);
  if (pass->batch.recomputes)
    SMX_TRY (smx_normalize (pass, &norm, visit.normed));
  SMX_TRY (smx_head_backward (pass, smx_map_at (visit.layer.parameters),
                              visit.normed, dy, d_normed));
  return normalize_backward (pass, &visit, d_normed, d_stream);
}

static seqmix_status
model_backward (struct smx_pass *pass, seqmix_tensor x, seqmix_tensor dy,
                seqmix_tensor dx)
{
  const struct smx_plan *plan = pass->plan;
  int64_t head = smx_head_stage (plan), *starts;
  SMX_TRY (find_starts (pass, &starts));
  seqmix_tensor d_stream = take_stream (pass, &pass->temporary, plan->wide);
  seqmix_tensor d_normed = take_stream (pass, &pass->temporary, plan->wide);
  int64_t mark = pass->temporary.scratch.used;
  for (int64_t i = head; i >= 0; i -= stages_per_stream (pass))
    {
      pass->kept.scratch.used = starts[i];
      SMX_TRY (i == head ? head_backward (pass, dy, d_stream, d_normed)
                         : stages_backward (pass, i, d_stream, d_normed));
      pass->temporary.scratch.used = mark;
    }
  return smx_stem_backward (pass, x, d_stream, dx);
}

static void
find_lone_layer (struct smx_pass *pass, struct smx_layer *layer)
{
  layer->mixer = pass->plan->mixer;
  layer->parameters = pass->plan->parameters.entries;
  layer->states = pass->plan->states.entries;
  take_activations (pass, layer, NULL);
}

seqmix_status
smx_network_forward (struct smx_pass *pass, seqmix_tensor x, seqmix_tensor y)
{
  if (pass->plan->model.blocks > 0)
    return model_forward (pass, x, y);
  struct smx_layer layer;
  find_lone_layer (pass, &layer);
  if (smx_present (&y) && !pass->last_only)
    return smx_layer_forward (pass, &layer, NULL, x, y);
  seqmix_tensor all = take_stream (pass, &pass->temporary,
                                   smx_present (&y) ? y.dtype : x.dtype);
  SMX_TRY (smx_layer_forward (pass, &layer, NULL, x, all));
  return smx_present (&y) ? keep_last (pass, y, all) : SEQMIX_OK;
}

seqmix_status
smx_network_backward (struct smx_pass *pass, seqmix_tensor x, seqmix_tensor dy,
                      seqmix_tensor dx)
{
  if (pass->plan->model.blocks > 0)
    return model_backward (pass, x, dy, dx);
  struct smx_layer layer;
  find_lone_layer (pass, &layer);
  if (pass->batch.recomputes)
    SMX_TRY (smx_layer_forward (pass, &layer, NULL, x, (seqmix_tensor){ 0 }));
  return smx_layer_backward (pass, &layer, x, dy, dx);
}
