/* The parts of a model, and which parameters are whose:

     h = embedding[tokens], or input_proj (x)
     for each block:  h += mixer (rms (h) norm.weight)
                      h += mlp (rms (h) norm2.weight), if there is an MLP
     y = lm_head or output_proj (rms (h) norm_f.weight)

   Each line but the first is a stage: a norm, and then a branch.  Dropout
   applies to what a branch adds.  ends.h has more on the first and the last.
 */

#ifndef SMX_STAGES_H
#define SMX_STAGES_H

#include "layers/mixer.h"

struct smx_stage
{
  const struct smx_mixer *branch; /* null for the last, a linear map */
  const struct smx_plan *plan;    /* as the branch sees it */
  struct smx_entry *norm, *parameters, *states;
};

#define SMX_MOST_STAGES_PER_BLOCK 2

static inline int
smx_stages_per_block (const struct smx_plan *plan)
{
  return plan->model.mlp_width > 0 ? 2 : 1;
}

/* The index of the last.  */
static inline int64_t
smx_head_stage (const struct smx_plan *plan)
{
  return plan->model.blocks * smx_stages_per_block (plan);
}

/* The first line's linear map.  An embedding is declared as one.  */
static inline struct smx_entry *
smx_stem_of (const struct smx_plan *plan)
{
  return plan->parameters.entries;
}

struct smx_stage smx_stage_of (const struct smx_plan *plan, int64_t index);

/* mlp.c.  It has no states, and its own way to be declared.  */
extern const struct smx_mixer smx_mlp;
void smx_declare_mlp (const struct smx_plan *plan,
                      struct smx_entry *parameters);

#endif
