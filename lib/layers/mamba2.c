/* The Mamba-2 layer:

     z, u, dt = split in_proj (x) by E, E + 2GN, H
     x, b, c  = split conv (u) by E, GN, GN
     y = out_proj (gated_norm (mamba2_scan (x, dt, b, c), z))

   With omit_norm, z gates the scan instead.  Multipliers scale the input of
   in_proj, and the columns of its output that become z, x, b, c and dt.
   CONTROLS is dt, and PREPARED is x, b and c.  */

#include <inttypes.h>

#include "layers/mamba.h"

#define ARGS seqmix_layer_config
#define MULTIPLIER(name)                                                      \
  SMX_REAL_FIELD (name, 0, 0, FLT_MAX, SMX_DEFAULT), .newer = true

static const struct smx_field fields[] = {
  SMX_MAMBA_FIELDS (SMX_CALLER),
  { SMX_CONV_WIDTH_FIELD },
  { SMX_FLAG_FIELD (conv_bias, 1) },
  { SMX_FLAG_FIELD (gate_first, 1), SMX_OPTION (gate_first, SMX_CALLER) },
  { SMX_SIZE_FIELD (norm_groups, 0, 0),
    SMX_OPTION (norm_groups, SMX_DEFAULT) },
  { SMX_EPS_FIELD (SMX_CALLER) },
  { SMX_REAL_FIELD (dt_min, 0, 0, FLT_MAX, SMX_DEFAULT) },
  { SMX_REAL_FIELD (dt_max, INFINITY, 0, INFINITY, SMX_DEFAULT) },
  { SMX_FLAG_FIELD (omit_norm, 0), .newer = true },
  { MULTIPLIER (in_multiplier) },
  { MULTIPLIER (z_multiplier) },
  { MULTIPLIER (x_multiplier) },
  { MULTIPLIER (b_multiplier) },
  { MULTIPLIER (c_multiplier) },
  { MULTIPLIER (dt_multiplier) },
};

static void
read_shapes (struct smx_shapes *shapes, seqmix_layer_config *config)
{
  int64_t E = smx_mamba_read_shapes (shapes, config), G = config->groups;
  int64_t channels = smx_shapes_length (shapes, "conv1d.weight", 3, 0);
  if (*shapes->problem)
    return;
  if (channels <= E || (channels - E) % (2 * G) != 0)
    smx_shapes_complain (shapes,
                         "%.200sconv1d.weight has %" PRId64
                         " channels, which is not E+2GN "
                         "with E = %" PRId64 " and groups = %" PRId64,
                         shapes->prefix, channels, E, G);
  config->state_size = (channels - E) / (2 * G);
  config->conv_width = smx_shapes_length (shapes, "conv1d.weight", 3, 2);
  config->conv_bias = smx_shapes_have (shapes, "conv1d.bias");
  config->omit_norm = !smx_shapes_have (shapes, "norm.weight");
}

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

enum rows
{
  MULTIPLIED = SMX_MAMBA_ROWS /* x times in_multiplier, if there is one */
};

static struct smx_mamba_widths
widths_of (const seqmix_layer_config *config)
{
  int64_t H = config->heads, E = H * config->head_size;
  int64_t GN = config->groups * config->state_size;
  return (struct smx_mamba_widths){ .E = E,
                                    .GN = GN,
                                    .projected = 2 * E + 2 * GN + H,
                                    .controls = H,
                                    .prepared = E + 2 * GN,
                                    .has_norm = !config->omit_norm };
}

static seqmix_status
complete (seqmix_context *context, seqmix_layer_config *config)
{
  SMX_TRY (
      smx_complete_heads (context, config, true, "groups", config->groups));
  if (config->norm_groups == 0)
    config->norm_groups = config->groups;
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
  struct smx_mamba_widths widths = widths_of (config);
  int64_t H = config->heads, W = config->conv_width;
  smx_declare_linear (&parameters[IN_PROJ], "in_proj", widths.projected,
                      config->width, config->in_proj_bias);
  smx_declare_filter (&parameters[CONV_WEIGHT], "conv1d", widths.prepared, W,
                      config->conv_bias);
  parameters[DT_BIAS] = smx_vector_entry ("dt_bias", H, SMX_RAW_STEP);
  parameters[A_LOG] = smx_vector_entry ("A_log", H, SMX_LOG_RATE);
  parameters[SKIP] = smx_mamba_skip_entry (config);
  parameters[NORM_WEIGHT]
      = smx_vector_entry ("norm.weight", widths.E, SMX_ONES);
  if (config->omit_norm)
    parameters[NORM_WEIGHT].kind = SMX_OMITTED;
  smx_declare_linear (&parameters[OUT_PROJ], "out_proj", config->width,
                      widths.E, config->out_proj_bias);

  states[HISTORY] = SMX_STATE_ENTRY ("history", 2, W - 1, widths.prepared);
  states[STATE]
      = SMX_STATE_ENTRY ("state", 3, H, config->head_size, config->state_size);
}

/* 0 means none.  */
static bool
multiplies (double multiplier)
{
  return multiplier != 0 && multiplier != 1;
}

static void
take_activations (struct smx_pass *pass, struct smx_region *region,
                  seqmix_tensor *rows)
{
  const seqmix_layer_config *config = &pass->plan->layer;
  smx_mamba_take_activations (pass, region, widths_of (config), rows);
  if (multiplies (config->in_multiplier) && region == &pass->kept)
    rows[MULTIPLIED]
        = smx_take_rows (pass, region, pass->plan->dtype, config->width);
}

static void
add_multiplier (const struct smx_graph *graph, seqmix_tensor rows,
                double multiplier)
{
  if (multiplies (multiplier))
    smx_add_scale (graph, rows, multiplier);
}

static void
add_projection (const struct smx_graph *graph)
{
  const seqmix_layer_config *config = graph->config;
  int64_t E = widths_of (config).E, GN = widths_of (config).GN;
  seqmix_tensor x = graph->x, rows = graph->rows[SMX_PROJECTED];
  /* x is the caller's, so a copy is multiplied.  Its gradient is ours.  */
  if (multiplies (config->in_multiplier) && !graph->of_gradients)
    {
      x = graph->rows[MULTIPLIED];
      if (!graph->backward)
        smx_add_copy (graph, x, graph->x);
    }
  add_multiplier (graph, x, config->in_multiplier);
  smx_mamba_add_in_proj (graph, x);
  add_multiplier (graph, smx_slice (rows, 1, 0, E), config->z_multiplier);
  add_multiplier (graph, smx_slice (rows, 1, E, E), config->x_multiplier);
  add_multiplier (graph, smx_slice (rows, 1, 2 * E, GN), config->b_multiplier);
  add_multiplier (graph, smx_slice (rows, 1, 2 * E + GN, GN),
                  config->c_multiplier);
  add_multiplier (graph, graph->rows[SMX_CONTROLS], config->dt_multiplier);
}

/* Each of gemv's work-groups finds all of a norm that is left to it, so a gate
   that comes first is quicker in the scan.  */
static enum smx_norm_gate
norm_gate (const struct smx_graph *graph)
{
  const seqmix_layer_config *config = graph->config;
  if (config->omit_norm
      || (config->gate_first && smx_fuses_norms (graph->pass)))
    return SMX_NO_GATE;
  return config->gate_first ? SMX_GATE_FIRST : SMX_GATE_LAST;
}

static void
add_scan (const struct smx_graph *graph)
{
  const struct smx_pass *pass = graph->pass;
  const seqmix_layer_config *config = graph->config;
  const seqmix_tensor *rows = graph->rows;
  int64_t H = config->heads, P = config->head_size;
  int64_t G = config->groups, N = config->state_size;
  seqmix_mamba2_scan_args scan = {
    .size = sizeof scan,
    .x = smx_heads (pass, rows[SMX_PREPARED], 0, H, P),
    .dt = smx_tokens (pass, rows[SMX_CONTROLS]),
    .dt_bias = smx_use (graph, DT_BIAS),
    .a_log = smx_use (graph, A_LOG),
    .b = smx_heads (pass, rows[SMX_PREPARED], H * P, G, N),
    .c = smx_heads (pass, rows[SMX_PREPARED], H * P + G * N, G, N),
    .d = smx_mamba_use_skip (graph, SKIP),
    .offsets = pass->batch.offsets,
    .state_in = smx_state_in (graph, STATE),
    .y = smx_heads (pass, rows[SMX_SCANNED], 0, H, P),
    .state_out = smx_state_out (graph, STATE),
    .dt_min = config->dt_min,
    .dt_max = config->dt_max,
  };
  if (norm_gate (graph) == SMX_NO_GATE)
    scan.z = smx_heads (pass, rows[SMX_PROJECTED], 0, H, P);
  smx_add_scan (graph, &smx_mamba2_scan_operator, &scan);
}

static void
build_graph (const struct smx_graph *graph)
{
  const seqmix_layer_config *config = graph->config;
  const seqmix_tensor *rows = graph->rows;
  struct smx_mamba_widths widths = widths_of (config);
  add_projection (graph);
  smx_add_conv (graph, smx_map_at (&graph->parameters[CONV_WEIGHT]), HISTORY,
                smx_slice (rows[SMX_PROJECTED], 1, widths.E, widths.prepared),
                rows[SMX_PREPARED]);
  add_scan (graph);
  if (widths.has_norm)
    smx_mamba_add_norm (graph, NORM_WEIGHT, config->norm_groups,
                        norm_gate (graph));
  smx_add_linear (graph, smx_map_at (&graph->parameters[OUT_PROJ]),
                  rows[SMX_GATED], graph->y);
}

const struct smx_mixer smx_mamba2 = {
  .name = "mamba2",
  .fields = fields,
  .field_count = SMX_COUNT_OF (fields),
  .signs = { "A_log", "dt_bias" },
  .read_shapes = read_shapes,
  .parameter_count = PARAMETERS,
  .state_count = STATES,
  .complete = complete,
  .declare = declare,
  .take_activations = take_activations,
  .build_graph = build_graph,
};
