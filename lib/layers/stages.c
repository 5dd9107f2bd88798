/* Lists a module's parameters and states: a lone layer's, or a model's stem's
   and then each stage's.  */

#include "layers/stages.h"

#include <stdio.h>

enum
{
  NORM_ENTRIES = 1
};

/* The parameters that come before the stage with that INDEX.  */
static int64_t
entries_before (const struct smx_plan *plan, int64_t index)
{
  int64_t mlps = plan->model.mlp_width > 0 ? index / 2 : 0;
  return SMX_LINEAR_ENTRIES + index * NORM_ENTRIES
         + (index - mlps) * plan->mixer->parameter_count
         + mlps * smx_mlp.parameter_count;
}

struct smx_stage
smx_stage_of (const struct smx_plan *plan, int64_t index)
{
  int per_block = smx_stages_per_block (plan);
  struct smx_stage stage
      = { .branch = index % per_block ? &smx_mlp : plan->mixer,
          .norm = plan->parameters.entries + entries_before (plan, index),
          .states = plan->states.entries
                    + index / per_block * plan->mixer->state_count };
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
  plan->states.count
      = smx_max (plan->model.blocks, 1) * plan->mixer->state_count;
  plan->parameters.count = plan->mixer->parameter_count;
  if (plan->model.blocks > 0)
    plan->parameters.count
        = entries_before (plan, smx_head_stage (plan)) + NORM_ENTRIES
          + (plan->model.tied_head ? 0 : SMX_LINEAR_ENTRIES);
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

static void
declare_block (struct smx_plan *plan, int64_t block)
{
  int64_t D = plan->layer.width, first = block * smx_stages_per_block (plan);
  struct smx_stage stage = smx_stage_of (plan, first);
  *stage.norm = SMX_VECTOR_ENTRY ("norm.weight", D, SMX_ONES);
  plan->mixer->declare (&plan->layer, stage.parameters, stage.states);
  name_in_block (stage.norm, NORM_ENTRIES, block, "");
  name_in_block (stage.parameters, plan->mixer->parameter_count, block,
                 "mixer.");
  name_in_block (stage.states, plan->mixer->state_count, block, "mixer.");
  if (plan->model.mlp_width == 0)
    return;
  stage = smx_stage_of (plan, first + 1);
  *stage.norm = SMX_VECTOR_ENTRY ("norm2.weight", D, SMX_ONES);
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
  *head.norm = SMX_VECTOR_ENTRY ("backbone.norm_f.weight", D, SMX_ONES);
  if (!smx_takes_tokens (plan))
    {
      smx_declare_linear (stem, "input_proj", D, model->inputs, true);
      smx_declare_linear (head.parameters, "output_proj", model->outputs, D,
                          true);
      return;
    }
  smx_declare_linear (stem, "backbone.embedding", model->vocabulary, D, false);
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
