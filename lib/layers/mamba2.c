/* The Mamba-2 layer:

     z, u, dt = split in_proj (x) by E, E + 2GN, H
     x, b, c  = split conv (u) by E, GN, GN
     y = out_proj (gated_norm (mamba2_scan (x, dt, b, c), z))

   Every split is a slice.  One function for each operator builds its
   arguments from the activations, or its gradients from theirs.  */

#include <inttypes.h>

#include "layers/mixer.h"

enum parameter
{
  IN_PROJ,
  IN_PROJ_BIAS,
  CONV_WEIGHT,
  CONV_BIAS,
  DT_BIAS,
  A_LOG,
  SKIP,
  NORM_WEIGHT,
  OUT_PROJ,
  OUT_PROJ_BIAS,
  PARAMETERS
};

enum state
{
  HISTORY,
  STATE,
  STATES
};

enum activation
{
  PROJECTED, /* z, u, dt */
  DT,        /* wide: the last columns of PROJECTED, except in 16-bit */
  CONVOLVED, /* x, b, c */
  SCANNED,
  GATED,
  ACTIVATIONS
};

struct widths
{
  int64_t E, GN, conv, projection;
};

static struct widths
widths_of (const seqmix_layer_config *config)
{
  int64_t E = config->heads * config->head_size;
  int64_t GN = config->groups * config->state_size;
  return (struct widths){ E, GN, E + 2 * GN, 2 * E + 2 * GN + config->heads };
}

static seqmix_status
complete (seqmix_context *context, seqmix_layer_config *config)
{
  if (config->heads == 0 && 2 * config->width % config->head_size != 0)
    return SMX_REFUSE (context,
                       "heads is 0, but head_size, %" PRId64
                       ", does not divide twice the width, %" PRId64,
                       config->head_size, config->width);
  if (config->heads == 0)
    config->heads = 2 * config->width / config->head_size;
  if (config->norm_groups == 0)
    config->norm_groups = config->groups;
  if (config->heads % config->groups != 0)
    return SMX_REFUSE (context,
                       "groups is %" PRId64 ", which does not divide %" PRId64
                       " heads",
                       config->groups, config->heads);
  if (widths_of (config).E % config->norm_groups != 0)
    return SMX_REFUSE (context,
                       "norm_groups is %" PRId64
                       ", which does not divide the heads' %" PRId64
                       " channels",
                       config->norm_groups, widths_of (config).E);
  if (config->dt_min > config->dt_max)
    return SMX_REFUSE (context, "dt_min is %g, above dt_max, %g",
                       config->dt_min, config->dt_max);
  return SEQMIX_OK;
}

static void
declare (const seqmix_layer_config *config, struct smx_entry *parameters,
         struct smx_entry *states)
{
  struct widths widths = widths_of (config);
  int64_t H = config->heads, W = config->conv_width;
  smx_declare_linear (&parameters[IN_PROJ], "in_proj", widths.projection,
                      config->width, config->in_proj_bias);
  /* The filter is a linear map of W inputs, with PyTorch's middle axis.  */
  struct smx_entry *filter = &parameters[CONV_WEIGHT];
  smx_declare_linear (filter, "conv1d", widths.conv, W, config->conv_bias);
  filter->kind = SMX_FILTER;
  filter->rank = 3;
  filter->shape[1] = 1;
  filter->shape[2] = W;
  parameters[DT_BIAS] = SMX_VECTOR_ENTRY ("dt_bias", H, SMX_RAW_STEP);
  parameters[A_LOG] = SMX_VECTOR_ENTRY ("A_log", H, SMX_LOG_RATE);
  parameters[SKIP]
      = SMX_VECTOR_ENTRY ("D", config->d_per_channel ? widths.E : H, SMX_ONES);
  parameters[NORM_WEIGHT]
      = SMX_VECTOR_ENTRY ("norm.weight", widths.E, SMX_ONES);
  smx_declare_linear (&parameters[OUT_PROJ], "out_proj", config->width,
                      widths.E, config->out_proj_bias);

  states[HISTORY] = (struct smx_entry){ .name = "history",
                                        .kind = SMX_RECURRENT,
                                        .rank = 2,
                                        .shape = { W - 1, widths.conv } };
  states[STATE] = (struct smx_entry){ .name = "state",
                                      .kind = SMX_RECURRENT,
                                      .rank = 3,
                                      .shape = { H, config->head_size,
                                                 config->state_size } };
}

static seqmix_tensor
dt_columns (const struct smx_pass *pass, seqmix_tensor projected)
{
  int64_t H = pass->plan->layer.heads;
  return smx_slice (projected, 1, projected.shape[1] - H, H);
}

/* All but GATED.  */
static void
take_activations (struct smx_pass *pass, struct smx_region *region,
                  seqmix_tensor *rows)
{
  const struct smx_plan *plan = pass->plan;
  struct widths widths = widths_of (&plan->layer);
  rows[PROJECTED]
      = smx_take_rows (pass, region, plan->dtype, widths.projection);
  rows[DT] = plan->dtype == plan->wide
                 ? dt_columns (pass, rows[PROJECTED])
                 : smx_take_rows (pass, region, plan->wide, plan->layer.heads);
  rows[CONVOLVED] = smx_take_rows (pass, region, plan->dtype, widths.conv);
  rows[SCANNED] = smx_take_rows (pass, region, plan->dtype, widths.E);
}

static void
keep (struct smx_pass *pass, seqmix_tensor *kept)
{
  take_activations (pass, &pass->kept, kept);
  kept[GATED] = smx_take_rows (pass, &pass->kept, pass->plan->dtype,
                               kept[SCANNED].shape[1]);
}

/* The tensors between the two projections, or their gradients.  */
struct operands
{
  const seqmix_tensor *rows;
  seqmix_tensor parameters[PARAMETERS];
  seqmix_tensor states_in[STATES], states_out[STATES];
};

static void
view_states (const struct smx_pass *pass, const struct smx_layer *layer,
             const seqmix_tensor *in, const seqmix_tensor *out,
             struct operands *operands)
{
  for (int i = 0; i < STATES; i++)
    {
      const struct smx_entry *entry = &layer->states[i];
      operands->states_in[i] = smx_state_view (in, entry, pass->batch.S);
      operands->states_out[i] = smx_state_view (out, entry, pass->batch.S);
    }
}

static void
view_values (const struct smx_pass *pass, const struct smx_layer *layer,
             struct operands *values)
{
  values->rows = layer->kept;
  for (int i = CONV_WEIGHT; i <= NORM_WEIGHT; i++)
    values->parameters[i] = smx_value_of (pass, &layer->parameters[i]);
  view_states (pass, layer, &pass->state_in, &pass->state_out, values);
}

static seqmix_conv_args
conv_args (const struct smx_pass *pass, const struct operands *of)
{
  struct widths widths = widths_of (&pass->plan->layer);
  seqmix_tensor filter = of->parameters[CONV_WEIGHT];
  filter.rank = 2;
  filter.shape[1] = filter.shape[2];
  filter.strides[1] = 1;
  return (seqmix_conv_args){
    .size = sizeof (seqmix_conv_args),
    .x = smx_columns (pass, of->rows[PROJECTED], widths.E, widths.conv),
    .weight = filter,
    .bias = of->parameters[CONV_BIAS],
    .offsets = pass->batch.offsets,
    .history_in = of->states_in[HISTORY],
    .y = smx_tokens (pass, of->rows[CONVOLVED]),
    .history_out = of->states_out[HISTORY],
    .activation = SEQMIX_ACTIVATION_SILU,
  };
}

static seqmix_mamba2_scan_args
scan_args (const struct smx_pass *pass, const struct operands *of)
{
  const seqmix_layer_config *config = &pass->plan->layer;
  int64_t E = widths_of (config).E, GN = widths_of (config).GN;
  int64_t H = config->heads, G = config->groups;
  seqmix_tensor xbc = of->rows[CONVOLVED], d = of->parameters[SKIP];
  return (seqmix_mamba2_scan_args){
    .size = sizeof (seqmix_mamba2_scan_args),
    .x = smx_split_last (smx_columns (pass, xbc, 0, E), H),
    .dt = smx_tokens (pass, of->rows[DT]),
    .dt_bias = of->parameters[DT_BIAS],
    .a_log = of->parameters[A_LOG],
    .b = smx_split_last (smx_columns (pass, xbc, E, GN), G),
    .c = smx_split_last (smx_columns (pass, xbc, E + GN, GN), G),
    .d = config->d_per_channel ? smx_split_last (d, H) : d,
    .offsets = pass->batch.offsets,
    .state_in = of->states_in[STATE],
    .y = smx_split_last (smx_tokens (pass, of->rows[SCANNED]), H),
    .state_out = of->states_out[STATE],
    .dt_min = config->dt_min,
    .dt_max = config->dt_max,
  };
}

static seqmix_gated_norm_args
norm_args (const struct smx_pass *pass, const struct operands *of)
{
  const seqmix_layer_config *config = &pass->plan->layer;
  return (seqmix_gated_norm_args){
    .size = sizeof (seqmix_gated_norm_args),
    .x = smx_tokens (pass, of->rows[SCANNED]),
    .z = smx_columns (pass, of->rows[PROJECTED], 0, widths_of (config).E),
    .weight = of->parameters[NORM_WEIGHT],
    .y = smx_tokens (pass, of->rows[GATED]),
    .groups = config->norm_groups,
    .gate_first = config->gate_first,
    .activation = SEQMIX_ACTIVATION_SILU,
    .eps = config->eps,
  };
}

/* In 16-bit dt has a product of its own, which is not rounded.  */
static seqmix_status
project (struct smx_pass *pass, const struct smx_layer *layer, seqmix_tensor x)
{
  const struct smx_entry *linear = &layer->parameters[IN_PROJ];
  seqmix_tensor projected = layer->kept[PROJECTED], dt = layer->kept[DT];
  if (dt.dtype != projected.dtype)
    {
      projected.shape[1] -= dt.shape[1];
      SMX_TRY (smx_linear (pass, linear, projected.shape[1], x, dt, false));
    }
  return smx_linear (pass, linear, 0, x, projected, false);
}

static seqmix_status
forward (struct smx_pass *pass, const struct smx_layer *layer, seqmix_tensor x,
         seqmix_tensor y, bool accumulate)
{
  struct operands values;
  view_values (pass, layer, &values);
  seqmix_conv_args conv = conv_args (pass, &values);
  seqmix_mamba2_scan_args scan = scan_args (pass, &values);
  seqmix_gated_norm_args norm = norm_args (pass, &values);

  SMX_TRY (project (pass, layer, x));
  SMX_TRY (smx_pass_run (pass, &smx_conv_operator, &conv, NULL));
  SMX_TRY (smx_pass_scan (pass, &smx_mamba2_scan_operator, &scan, NULL));
  SMX_TRY (smx_pass_run (pass, &smx_gated_norm_operator, &norm, NULL));
  return smx_linear (pass, &layer->parameters[OUT_PROJ], 0, layer->kept[GATED],
                     y, accumulate);
}

static seqmix_status
operators_backward (struct smx_pass *pass, const struct operands *values,
                    const struct operands *gradients)
{
  seqmix_gated_norm_args norm[]
      = { norm_args (pass, values), norm_args (pass, gradients) };
  seqmix_mamba2_scan_args scan[]
      = { scan_args (pass, values), scan_args (pass, gradients) };
  seqmix_conv_args conv[]
      = { conv_args (pass, values), conv_args (pass, gradients) };
  SMX_TRY (smx_pass_run (pass, &smx_gated_norm_operator, &norm[0], &norm[1]));
  SMX_TRY (
      smx_pass_scan (pass, &smx_mamba2_scan_operator, &scan[0], &scan[1]));
  return smx_pass_run (pass, &smx_conv_operator, &conv[0], &conv[1]);
}

static seqmix_status
backward (struct smx_pass *pass, const struct smx_layer *layer,
          seqmix_tensor x, seqmix_tensor dy, seqmix_tensor dx)
{
  const struct smx_entry *parameters = layer->parameters;
  seqmix_tensor rows[ACTIVATIONS];
  take_activations (pass, &pass->temporary, rows);
  /* The norm has read the one before the scan writes the other.  */
  rows[GATED] = smx_slice (rows[CONVOLVED], 1, 0, rows[SCANNED].shape[1]);

  struct operands values, gradients = { .rows = rows };
  view_values (pass, layer, &values);
  for (int i = CONV_WEIGHT; i <= NORM_WEIGHT; i++)
    gradients.parameters[i] = smx_take_gradient (pass, &parameters[i]);
  view_states (pass, layer, &pass->d_state_in, &pass->d_state_out, &gradients);

  SMX_TRY (smx_linear_backward (pass, &parameters[OUT_PROJ],
                                layer->kept[GATED], dy, rows[GATED]));
  SMX_TRY (operators_backward (pass, &values, &gradients));
  for (int i = CONV_WEIGHT; i <= NORM_WEIGHT; i++)
    SMX_TRY (smx_add_gradient (pass, &parameters[i], gradients.parameters[i]));
  /* Only in 16-bit are these two apart.  */
  SMX_TRY (smx_pass_copy (pass, dt_columns (pass, rows[PROJECTED]), rows[DT]));
  return smx_linear_backward (pass, &parameters[IN_PROJ], x, rows[PROJECTED],
                              dx);
}

const struct smx_mixer smx_mamba2_mixer = {
  .parameter_count = PARAMETERS,
  .state_count = STATES,
  .complete = complete,
  .declare = declare,
  .keep = keep,
  .forward = forward,
  .backward = backward,
};
