#include "layers/ends.h"

#include "layers/stages.h"

enum series_entry
{
  MISSING_PROJ = 0,
  INPUT_MEAN = MISSING_PROJ + SMX_LINEAR_ENTRIES,
  INPUT_SCALE,
  OUTPUT_MEAN,
  OUTPUT_SCALE,
  SERIES_ENTRIES
};

int
smx_count_series_entries (const struct smx_plan *plan)
{
  return smx_prepares_inputs (plan) ? SERIES_ENTRIES : 0;
}

static struct smx_entry *
series_entry (const struct smx_plan *plan, enum series_entry which)
{
  const struct smx_table *table = &plan->parameters;
  return &table->entries[table->count - SERIES_ENTRIES + which];
}

static void
declare_statistic (struct smx_plan *plan, enum series_entry which,
                   const char *name)
{
  bool is_mean = which == INPUT_MEAN || which == OUTPUT_MEAN;
  struct smx_entry *entry = series_entry (plan, which);
  *entry = smx_vector_entry (
      name, which < OUTPUT_MEAN ? plan->model.inputs : plan->model.outputs,
      is_mean ? SMX_ZEROS : SMX_ONES);
  entry->fixed = true;
}

void
smx_declare_series_entries (struct smx_plan *plan)
{
  if (plan->model.nan_is_missing)
    {
      struct smx_entry *missing = series_entry (plan, MISSING_PROJ);
      smx_declare_linear (missing, "missing_proj", plan->layer.width,
                          plan->model.inputs, false);
      /* So an input that had no gaps in training is taken as its mean.  */
      missing->initial = SMX_ZEROS;
    }
  if (!plan->model.standardize)
    return;
  declare_statistic (plan, INPUT_MEAN, "input_mean");
  declare_statistic (plan, INPUT_SCALE, "input_scale");
  declare_statistic (plan, OUTPUT_MEAN, "output_mean");
  declare_statistic (plan, OUTPUT_SCALE, "output_scale");
}

/* Absent without standardize.  */
static seqmix_tensor
statistic (const struct smx_pass *pass, enum series_entry which)
{
  return smx_value_of (pass, series_entry (pass->plan, which));
}

static struct smx_linear_map
missing_map (const struct smx_pass *pass)
{
  return smx_map_at (series_entry (pass->plan, MISSING_PROJ));
}

static seqmix_tensor
take_like (struct smx_pass *pass, seqmix_tensor rows)
{
  return smx_take_rows (pass, &pass->temporary, rows.dtype, rows.shape[1]);
}

static seqmix_status
standardize (struct smx_pass *pass, smx_standardize_args args)
{
  args.size = sizeof args;
  return smx_pass_run (pass, &smx_standardize_operator, &args, NULL);
}

/* What the stem's maps take.  The last two are absent without
   nan_is_missing.  */
struct inputs
{
  seqmix_tensor values, missing;
  seqmix_tensor gaps; /* x itself */
};

static seqmix_status
prepare_inputs (struct smx_pass *pass, seqmix_tensor x, struct inputs *inputs)
{
  *inputs = (struct inputs){ .values = x };
  if (!smx_prepares_inputs (pass->plan))
    return SEQMIX_OK;
  bool has_gaps = pass->plan->model.nan_is_missing;
  inputs->values = take_like (pass, x);
  if (has_gaps)
    {
      inputs->missing = take_like (pass, x);
      inputs->gaps = x;
    }
  SMX_TRY (standardize (
      pass, (smx_standardize_args){ .x = x,
                                    .mean = statistic (pass, INPUT_MEAN),
                                    .scale = statistic (pass, INPUT_SCALE),
                                    .gaps = inputs->gaps,
                                    .y = inputs->values,
                                    .missing = inputs->missing }));
  SMX_TRY (smx_narrow_rows (pass, &inputs->values));
  return has_gaps ? smx_narrow_rows (pass, &inputs->missing) : SEQMIX_OK;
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

seqmix_status
smx_stem_forward (struct smx_pass *pass, seqmix_tensor x, seqmix_tensor stream)
{
  const struct smx_entry *stem = smx_stem_of (pass->plan);
  if (smx_takes_tokens (pass->plan))
    return look_up (pass, &smx_gather_rows_operator, smx_value_of (pass, stem),
                    x, stream);
  struct inputs inputs;
  SMX_TRY (prepare_inputs (pass, x, &inputs));
  struct smx_linear linear
      = { smx_map_at (stem), .x = inputs.values, .y = stream };
  SMX_TRY (smx_linear (pass, &linear));
  if (!pass->plan->model.nan_is_missing)
    return SEQMIX_OK;
  linear = (struct smx_linear){ missing_map (pass), .x = inputs.missing,
                                .y = stream, .accumulate = true };
  return smx_linear (pass, &linear);
}

seqmix_status
smx_stem_backward (struct smx_pass *pass, seqmix_tensor x,
                   seqmix_tensor d_stream, seqmix_tensor dx)
{
  const struct smx_entry *stem = smx_stem_of (pass->plan);
  if (smx_takes_tokens (pass->plan))
    return smx_has_trainable (pass->module, stem)
               ? look_up (pass, &smx_scatter_rows_operator,
                          smx_gradient_of (pass, stem), x, d_stream)
               : SEQMIX_OK;
  struct inputs inputs;
  SMX_TRY (prepare_inputs (pass, x, &inputs));
  SMX_TRY (smx_narrow_rows (pass, &d_stream));
  if (pass->plan->model.nan_is_missing)
    SMX_TRY (smx_linear_backward (pass, missing_map (pass), inputs.missing,
                                  d_stream, (seqmix_tensor){ 0 }, false));
  bool rescales = smx_prepares_inputs (pass->plan) && smx_present (&dx);
  seqmix_tensor d_values = rescales ? take_like (pass, dx) : dx;
  SMX_TRY (smx_linear_backward (pass, smx_map_at (stem), inputs.values,
                                d_stream, d_values, false));
  if (!rescales)
    return SEQMIX_OK;
  return standardize (
      pass, (smx_standardize_args){ .x = d_values,
                                    .scale = statistic (pass, INPUT_SCALE),
                                    .gaps = inputs.gaps,
                                    .y = dx });
}

seqmix_status
smx_head_forward (struct smx_pass *pass, struct smx_linear head)
{
  if (!pass->plan->model.standardize)
    return smx_linear (pass, &head);
  seqmix_tensor y = head.y;
  head.y = take_like (pass, y);
  SMX_TRY (smx_linear (pass, &head));
  return standardize (
      pass, (smx_standardize_args){ .x = head.y,
                                    .mean = statistic (pass, OUTPUT_MEAN),
                                    .scale = statistic (pass, OUTPUT_SCALE),
                                    .y = y,
                                    .inverse = true });
}

seqmix_status
smx_head_backward (struct smx_pass *pass, struct smx_linear_map map,
                   seqmix_tensor normed, seqmix_tensor dy,
                   seqmix_tensor d_normed)
{
  if (pass->plan->model.standardize)
    {
      smx_standardize_args scaling = { .x = dy,
                                       .scale = statistic (pass, OUTPUT_SCALE),
                                       .y = take_like (pass, dy),
                                       .inverse = true };
      SMX_TRY (standardize (pass, scaling));
      dy = scaling.y;
      SMX_TRY (smx_narrow_rows (pass, &dy));
    }
  return smx_linear_backward (pass, map, normed, dy, d_normed, false);
}
