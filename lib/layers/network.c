/* A pass through a whole module: one layer, or the stages of a model.  The
   stream h and its norms are in the wide type.  */

#include "layers/stages.h"
#include "layers/staging.h"

/* The tensors of one stage in one pass.  */
struct visit
{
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

/* Takes the stage's tensors from the kept region, from START on.  */
static void
find_visit (struct smx_pass *pass, int64_t start, int64_t index,
            struct visit *visit)
{
  const struct smx_plan *plan = pass->plan;
  struct smx_stage stage = smx_stage_of (plan, index);
  pass->kept.scratch.used = start;
  visit->layer.mixer = stage.branch;
  visit->plan = stage.plan;
  visit->norm = stage.norm;
  visit->stream = take_stream (pass, &pass->kept, plan->wide);
  visit->normed = take_stream (pass, &pass->kept, plan->dtype);
  visit->layer.parameters = stage.parameters;
  visit->layer.states = stage.states;
  pass->plan = stage.plan;
  if (stage.branch)
    stage.branch->take_activations (pass, &pass->kept, visit->layer.kept);
  pass->plan = plan;
}

/* Lists where each stage starts in the kept region, for backward to go through
   them in reverse.  Gaps at the ends of buffers make the distances uneven.  */
static seqmix_status
find_starts (struct smx_pass *pass, int64_t **starts)
{
  struct smx_host_buffer *list = &pass->context->stage_starts;
  int64_t count = smx_head_stage (pass->plan) + 1;
  SMX_TRY (smx_host_reserve (pass->context, list,
                             count * (int64_t)sizeof **starts));
  *starts = list->data;
  for (int64_t i = 0; i < count; i++)
    {
      struct visit visit;
      (*starts)[i] = pass->kept.scratch.used;
      find_visit (pass, (*starts)[i], i, &visit);
    }
  return SEQMIX_OK;
}

/* A temporary of DTYPE to convert ROWS to or from, unless that is their
   type.  */
static seqmix_tensor
twin_of (struct smx_pass *pass, seqmix_tensor rows, int dtype)
{
  return rows.dtype == dtype ? rows
                             : take_stream (pass, &pass->temporary, dtype);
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

/* Between the rows of h, or of its gradient, and those of the embedding's
   TABLE.  */
static seqmix_status
look_up (struct smx_pass *pass, const struct smx_operator *op,
         seqmix_tensor table, seqmix_tensor tokens, seqmix_tensor rows)
{
  smx_rows_args args = { .size = sizeof args,
                         .table = table,
                         .index = tokens,
                         .rows = smx_tokens (pass, rows),
                         .accumulate = op == &smx_scatter_rows_operator };
  return smx_pass_run (pass, op, &args, NULL);
}

static seqmix_status
stem_forward (struct smx_pass *pass, seqmix_tensor x, seqmix_tensor stream)
{
  const struct smx_entry *stem = smx_stem_of (pass->plan);
  if (smx_takes_tokens (pass->plan))
    return look_up (pass, &smx_gather_rows_operator, smx_value_of (pass, stem),
                    x, stream);
  return smx_linear (
      pass, &(struct smx_linear){ smx_map_at (stem), .x = x, .y = stream });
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
  return smx_linear (pass, &head);
}

static seqmix_status
stem_backward (struct smx_pass *pass, seqmix_tensor x, seqmix_tensor d_stream,
               seqmix_tensor dx)
{
  const struct smx_entry *stem = smx_stem_of (pass->plan);
  if (smx_takes_tokens (pass->plan))
    return smx_has_trainable (pass->module, stem)
               ? look_up (pass, &smx_scatter_rows_operator,
                          smx_gradient_of (pass, stem), x, d_stream)
               : SEQMIX_OK;
  seqmix_tensor dy = twin_of (pass, d_stream, pass->plan->dtype);
  SMX_TRY (smx_pass_copy (pass, dy, d_stream));
  return smx_linear_backward (pass, smx_map_at (stem), x, dy, dx, false);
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
  int64_t start = pass->kept.scratch.used;
  int64_t mark = pass->temporary.scratch.used;
  struct visit visit, next;
  find_visit (pass, start, 0, &visit);
  SMX_TRY (stem_forward (pass, x, visit.stream));
  for (int64_t i = 1; visit.layer.mixer; i++)
    {
      /* Without a tape, the stages coincide.  */
      find_visit (pass, pass->taped ? pass->kept.scratch.used : start, i,
                  &next);
      struct smx_norm norm = norm_of (pass, &visit);
      SMX_TRY (smx_pass_copy (pass, next.stream, visit.stream));
      pass->plan = visit.plan;
      SMX_TRY (smx_layer_forward (pass, &visit.layer, &norm, visit.normed,
                                  next.stream));
      pass->plan = pass->module->held.plan;
      pass->temporary.scratch.used = mark;
      visit = next;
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
  seqmix_tensor dy = twin_of (pass, d_stream, pass->plan->dtype);
  SMX_TRY (smx_pass_copy (pass, dy, d_stream));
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

static seqmix_status
model_backward (struct smx_pass *pass, seqmix_tensor x, seqmix_tensor dy,
                seqmix_tensor dx)
{
  const struct smx_plan *plan = pass->plan;
  int64_t head = smx_head_stage (plan), *starts;
  SMX_TRY (find_starts (pass, &starts));
  seqmix_tensor d_stream = take_stream (pass, &pass->temporary, plan->wide);
  seqmix_tensor d_normed = take_stream (pass, &pass->temporary, plan->wide);
  struct visit visit;
  find_visit (pass, starts[head], head, &visit);
  SMX_TRY (smx_linear_backward (pass, smx_map_at (visit.layer.parameters),
                                visit.normed, dy, d_normed, false));
  SMX_TRY (normalize_backward (pass, &visit, d_normed, d_stream));
  for (int64_t i = head - 1; i >= 0; i--)
    {
      find_visit (pass, starts[i], i, &visit);
      SMX_TRY (stage_backward (pass, &visit, d_stream, d_normed));
    }
  return stem_backward (pass, x, d_stream, dx);
}

static void
find_lone_layer (struct smx_pass *pass, struct smx_layer *layer)
{
  layer->mixer = pass->plan->mixer;
  layer->parameters = pass->plan->parameters.entries;
  layer->states = pass->plan->states.entries;
  layer->mixer->take_activations (pass, &pass->kept, layer->kept);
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
  return smx_layer_backward (pass, &layer, x, dy, dx);
}
