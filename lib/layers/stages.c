/* Lists a module's parameters and states: a lone layer's, or a model's stem's
   and then each stage's.  */

#include "layers/stages.h"

#include <stdio.h>

#include "layers/ends.h"

enum
{
  NORM_ENTRIES = 1
};

/* The names of a model's parts: mamba_ssm's, or flash-linear-attention's.  */
static const struct naming
{
  const char *embedding, *blocks, *mixer_norm, *mixer, *mlp_norm, *last_norm;
} namings[] = {
  { "backbone.embedding", "backbone.layers", "norm.weight", "mixer.",
    "norm2.weight", "backbone.norm_f.weight" },
  { "model.embeddings", "model.layers", "attn_norm.weight", "attn.",
    "mlp_norm.weight", "model.norm.weight" },
};

struct counts
{
  int64_t parameters, states;
};

/* The entries of the mixers of the first BLOCKS.  */
static struct counts
mixer_entries (const struct smx_plan *plan, int64_t blocks)
{
  int64_t period = smx_max (plan->model.mixers, 1), cycles = blocks / period;
  const struct smx_plan *last = smx_block_plan (plan, period - 1);
  const struct smx_plan *next = smx_block_plan (plan, blocks);
  return (struct counts){
    cycles * (last->parameters_before + last->mixer->parameter_count)
        + next->parameters_before,
    cycles * (last->states_before + last->mixer->state_count)
        + next->states_before
  };
}

/* The parameters that come before the stage with that INDEX.  */
static int64_t
entries_before (const struct smx_plan *plan, int64_t index)
{
  int64_t mlps = plan->model.mlp_width > 0 ? index / 2 : 0;
  return SMX_LINEAR_ENTRIES + index * NORM_ENTRIES
         + mixer_entries (plan, index - mlps).parameters
         + mlps * smx_mlp.parameter_count;
}

struct smx_stage
smx_stage_of (const struct smx_plan *plan, int64_t index)
{
  int per_block = smx_stages_per_block (plan);
  int64_t block = index / per_block;
  const struct smx_plan *own = smx_block_plan (plan, block);
  struct smx_stage stage
      = { .branch = index % per_block ? &smx_mlp : own->mixer,
          .plan = own,
          .norm = plan->parameters.entries + entries_before (plan, index),
          .states
          = plan->states.entries + mixer_entries (plan, block).states };
  stage.parameters = stage.norm + NORM_ENTRIES;
  if (index < smx_head_stage (plan))
    return stage;
  stage.branch = NULL;
  if (plan->model.tied_head)
    stage.parameters = smx_stem_of (plan);
  return stage;
}

void
smx_count_entries (struct smx_plan *plan)
{
  for (int64_t i = 1; i < plan->model.mixers; i++)
    {
      struct smx_plan *block = &plan->block_plans[i], *before = block - 1;
      block->parameters_before
          = before->parameters_before + before->mixer->parameter_count;
      block->states_before
          = before->states_before + before->mixer->state_count;
    }
  plan->states.count
      = mixer_entries (plan, smx_max (plan->model.blocks, 1)).states;
  plan->parameters.count = plan->mixer->parameter_count;
  if (plan->model.blocks > 0)
    plan->parameters.count = entries_before (plan, smx_head_stage (plan))
                             + NORM_ENTRIES
                             + (plan->model.tied_head ? 0 : SMX_LINEAR_ENTRIES)
                             + smx_count_series_entries (plan);
}

static struct smx_entry
norm_entry (const struct smx_plan *plan, const char *name)
{
  return smx_vector_entry (name, plan->layer.width, SMX_ONES);
}

static void
name_in_block (struct smx_entry *entries, int count, const char *block,
               const char *part)
{
  for (int i = 0; i < count; i++)
    {
      struct smx_entry bare = entries[i];
      snprintf (entries[i].name, sizeof bare.name, "%.31s%.6s%.40s", block,
                part, bare.name);
    }
}

static void
declare_block (struct smx_plan *plan, int64_t index)
{
  const struct naming *names = &namings[plan->model.fla_names];
  char block[32];
  snprintf (block, sizeof block, "%s.%d.", names->blocks, (int)index);
  int64_t first = index * smx_stages_per_block (plan);
  struct smx_stage stage = smx_stage_of (plan, first);
  const struct smx_mixer *mixer = stage.plan->mixer;
  *stage.norm = norm_entry (plan, names->mixer_norm);
  mixer->declare (&stage.plan->layer, stage.parameters, stage.states);
  name_in_block (stage.norm, NORM_ENTRIES, block, "");
  name_in_block (stage.parameters, mixer->parameter_count, block,
                 names->mixer);
  name_in_block (stage.states, mixer->state_count, block, names->mixer);
  if (plan->model.mlp_width == 0)
    return;
  stage = smx_stage_of (plan, first + 1);
  *stage.norm = norm_entry (plan, names->mlp_norm);
  smx_declare_mlp (plan, stage.parameters);
  name_in_block (stage.norm, NORM_ENTRIES, block, "");
  name_in_block (stage.parameters, smx_mlp.parameter_count, block, "mlp.");
}

static void
declare_ends (struct smx_plan *plan)
{
  const seqmix_model_config *model = &plan->model;
  int64_t D = plan->layer.width;
  struct smx_entry *stem = smx_stem_of (plan);
  struct smx_stage head = smx_stage_of (plan, smx_head_stage (plan));
  const struct naming *names = &namings[model->fla_names];
  *head.norm = norm_entry (plan, names->last_norm);
  if (!smx_takes_tokens (plan))
    {
      smx_declare_linear (stem, "input_proj", D, model->inputs, true);
      smx_declare_linear (head.parameters, "output_proj", model->outputs, D,
                          true);
      smx_declare_series_entries (plan);
      return;
    }
  smx_declare_linear (stem, names->embedding, model->vocabulary, D, false);
  stem->initial = SMX_SMALL_NORMAL;
  if (model->tied_head)
    return;
  stem->kind = SMX_LOOKUP;
  smx_declare_linear (head.parameters, "lm_head", model->vocabulary, D, false);
}

void
smx_declare_entries (struct smx_plan *plan)
{
  if (plan->model.blocks == 0)
    plan->mixer->declare (&plan->layer, plan->parameters.entries,
                          plan->states.entries);
  else
    declare_ends (plan);
  for (int64_t block = 0; block < plan->model.blocks; block++)
    declare_block (plan, block);
}
