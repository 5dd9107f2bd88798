/* How a module is put together.  It is one layer, or a model:

     h = input_proj (x)
     for each block:  h += mixer (rms (h) norm.weight)
     y = output_proj (rms (h) norm_f.weight)

   The stream h and its norms are in the wide type.  The last line has the
   form of a block, so here it is one, with a linear map for its mixer.  */

#include <stdio.h>

#include "layers/mixer.h"

/* The parameters are input_proj, then each block's norm and the rest.  */
enum
{
  NORM_ENTRIES = 1
};

static struct smx_entry *
block_parameters (const struct smx_plan *plan, int64_t block)
{
  return plan->parameters.entries + SMX_LINEAR_ENTRIES
         + block * (NORM_ENTRIES + plan->mixer->parameter_count);
}

static struct smx_entry *
block_states (const struct smx_plan *plan, int64_t block)
{
  return plan->states.entries + block * plan->mixer->state_count;
}

void
smx_count_entries (struct smx_plan *plan)
{
  int64_t blocks = plan->model.blocks;
  int64_t layers = smx_max (blocks, 1);
  plan->states.count = layers * plan->mixer->state_count;
  plan->parameters.count = layers * plan->mixer->parameter_count;
  if (blocks > 0)
    plan->parameters.count += SMX_LINEAR_ENTRIES + (blocks + 1) * NORM_ENTRIES
                              + SMX_LINEAR_ENTRIES;
}

static void
name_in_block (struct smx_entry *entries, int count, int64_t block,
               const char *part)
{
  for (int i = 0; i < count; i++)
    {
      struct smx_entry bare = entries[i];
      snprintf (entries[i].name, sizeof bare.name,
                "backbone.layers.%d.%.6s%.40s", (int)block, part, bare.name);
    }
}

void
smx_declare_entries (struct smx_plan *plan)
{
  const struct smx_mixer *mixer = plan->mixer;
  const seqmix_model_config *model = &plan->model;
  int64_t D = plan->layer.width;
  if (model->blocks == 0)
    {
      mixer->declare (&plan->layer, plan->parameters.entries,
                      plan->states.entries);
      return;
    }
  smx_declare_linear (plan->parameters.entries, "input_proj", D, model->inputs,
                      true);
  for (int64_t i = 0; i < model->blocks; i++)
    {
      struct smx_entry *norm = block_parameters (plan, i);
      struct smx_entry *states = block_states (plan, i);
      *norm = SMX_VECTOR_ENTRY ("norm.weight", D, SMX_ONES);
      mixer->declare (&plan->layer, norm + NORM_ENTRIES, states);
      name_in_block (norm, NORM_ENTRIES, i, "");
      name_in_block (norm + NORM_ENTRIES, mixer->parameter_count, i, "mixer.");
      name_in_block (states, mixer->state_count, i, "mixer.");
    }
  struct smx_entry *norm = block_parameters (plan, model->blocks);
  *norm = SMX_VECTOR_ENTRY ("backbone.norm_f.weight", D, SMX_ONES);
  smx_declare_linear (norm + NORM_ENTRIES, "output_proj", model->outputs, D,
                      true);
}

struct block
{
  const struct smx_entry *norm;
  seqmix_tensor stream; /* h as it enters */
  seqmix_tensor normed; /* in the module's type */
  struct smx_layer layer;
};

/* Where the blocks lie in the kept region.  Without a tape they coincide.  */
struct stack
{
  int64_t start, pitch;
};

static seqmix_tensor
take_stream (struct smx_pass *pass, struct smx_region *region, int dtype)
{
  return smx_take_rows (pass, region, dtype, pass->plan->layer.width);
}

static void
find_block (struct smx_pass *pass, struct stack stack, int64_t index,
            struct block *block)
{
  const struct smx_plan *plan = pass->plan;
  /* A sum that is too large for any memory must still not overflow.  */
  pass->kept.scratch.used
      = stack.start
        + smx_min (smx_product (index, stack.pitch), INT64_MAX / 4);
  block->norm = block_parameters (plan, index);
  block->stream = take_stream (pass, &pass->kept, plan->wide);
  block->normed = take_stream (pass, &pass->kept, plan->dtype);
  block->layer.parameters = block->norm + NORM_ENTRIES;
  block->layer.states = block_states (plan, index);
  if (index < plan->model.blocks)
    plan->mixer->keep (pass, block->layer.kept);
}

static struct stack
find_stack (struct smx_pass *pass)
{
  struct stack stack = { pass->kept.scratch.used, 0 };
  struct block first;
  find_block (pass, stack, 0, &first);
  if (pass->taped)
    stack.pitch = pass->kept.scratch.used - stack.start;
  return stack;
}

/* A temporary of DTYPE to convert ROWS to or from, unless that is their
   type.  */
static seqmix_tensor
twin_of (struct smx_pass *pass, seqmix_tensor rows, int dtype)
{
  return rows.dtype == dtype ? rows
                             : take_stream (pass, &pass->temporary, dtype);
}

static seqmix_status
normalize (struct smx_pass *pass, const struct block *block)
{
  seqmix_tensor wide = twin_of (pass, block->normed, pass->plan->wide);
  seqmix_gated_norm_args args = smx_norm_args (
      pass, block->stream, smx_value_of (pass, block->norm), wide, 1);
  SMX_TRY (smx_pass_run (pass, &smx_gated_norm_operator, &args, NULL));
  return smx_pass_copy (pass, block->normed, wide);
}

static seqmix_status
normalize_backward (struct smx_pass *pass, const struct block *block,
                    seqmix_tensor d_normed, seqmix_tensor d_stream)
{
  seqmix_gated_norm_args args = smx_norm_args (
      pass, block->stream, smx_value_of (pass, block->norm), block->normed, 1);
  seqmix_gated_norm_args grads = smx_norm_args (
      pass, d_stream, smx_take_gradient (pass, block->norm), d_normed, 1);
  SMX_TRY (smx_pass_run (pass, &smx_gated_norm_operator, &args, &grads));
  return smx_add_gradient (pass, block->norm, grads.weight);
}

static seqmix_status
model_forward (struct smx_pass *pass, seqmix_tensor x, seqmix_tensor y)
{
  const struct smx_plan *plan = pass->plan;
  struct stack stack = find_stack (pass);
  int64_t mark = pass->temporary.scratch.used;
  struct block block, next;
  find_block (pass, stack, 0, &block);
  SMX_TRY (
      smx_linear (pass, plan->parameters.entries, 0, x, block.stream, false));
  for (int64_t i = 1; i <= plan->model.blocks; i++)
    {
      find_block (pass, stack, i, &next);
      SMX_TRY (normalize (pass, &block));
      SMX_TRY (smx_pass_copy (pass, next.stream, block.stream));
      SMX_TRY (plan->mixer->forward (pass, &block.layer, block.normed,
                                     next.stream, true));
      pass->temporary.scratch.used = mark;
      block = next;
    }
  SMX_TRY (normalize (pass, &block));
  return smx_linear (pass, block.layer.parameters, 0, block.normed, y, false);
}

/* D_STREAM is the gradient of h after the block, and becomes that of h before
   it.  D_NORMED is room.  */
static seqmix_status
block_backward (struct smx_pass *pass, const struct block *block,
                seqmix_tensor d_stream, seqmix_tensor d_normed)
{
  int64_t mark = pass->temporary.scratch.used;
  seqmix_tensor dy = twin_of (pass, d_stream, pass->plan->dtype);
  SMX_TRY (smx_pass_copy (pass, dy, d_stream));
  SMX_TRY (pass->plan->mixer->backward (pass, &block->layer, block->normed, dy,
                                        d_normed));
  pass->temporary.scratch.used = mark;

  seqmix_tensor d_branch
      = take_stream (pass, &pass->temporary, pass->plan->wide);
  SMX_TRY (normalize_backward (pass, block, d_normed, d_branch));
  pass->temporary.scratch.used = mark;
  return smx_pass_add (pass, d_stream, d_branch);
}

static seqmix_status
model_backward (struct smx_pass *pass, seqmix_tensor x, seqmix_tensor dy,
                seqmix_tensor dx)
{
  const struct smx_plan *plan = pass->plan;
  struct stack stack = find_stack (pass);
  seqmix_tensor d_stream = take_stream (pass, &pass->temporary, plan->wide);
  seqmix_tensor d_normed = take_stream (pass, &pass->temporary, plan->wide);
  struct block block;
  find_block (pass, stack, plan->model.blocks, &block);
  SMX_TRY (smx_linear_backward (pass, block.layer.parameters, block.normed, dy,
                                d_normed));
  SMX_TRY (normalize_backward (pass, &block, d_normed, d_stream));
  for (int64_t i = plan->model.blocks - 1; i >= 0; i--)
    {
      find_block (pass, stack, i, &block);
      SMX_TRY (block_backward (pass, &block, d_stream, d_normed));
    }
  seqmix_tensor d_projected = twin_of (pass, d_stream, plan->dtype);
  SMX_TRY (smx_pass_copy (pass, d_projected, d_stream));
  return smx_linear_backward (pass, plan->parameters.entries, x, d_projected,
                              dx);
}

static void
find_lone_layer (struct smx_pass *pass, struct smx_layer *layer)
{
  layer->parameters = pass->plan->parameters.entries;
  layer->states = pass->plan->states.entries;
  pass->plan->mixer->keep (pass, layer->kept);
}

seqmix_status
smx_network_forward (struct smx_pass *pass, seqmix_tensor x, seqmix_tensor y)
{
  if (pass->plan->model.blocks > 0)
    return model_forward (pass, x, y);
  struct smx_layer layer;
  find_lone_layer (pass, &layer);
  return pass->plan->mixer->forward (pass, &layer, x, y, false);
}

seqmix_status
smx_network_backward (struct smx_pass *pass, seqmix_tensor x, seqmix_tensor dy,
                      seqmix_tensor dx)
{
  if (pass->plan->model.blocks > 0)
    return model_backward (pass, x, dy, dx);
  struct smx_layer layer;
  find_lone_layer (pass, &layer);
  return pass->plan->mixer->backward (pass, &layer, x, dy, dx);
}
