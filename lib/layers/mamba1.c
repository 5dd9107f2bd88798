/* The Mamba-1 layer:

     u, z     = split in_proj (x) by E, E
     u        = conv (u)
     dt, b, c = split x_proj (u) by R, N, N
     y = out_proj (mamba1_scan (u, dt_proj (dt), b, c, z))

   With inner_eps, each of dt, b and c is normalised: with a weight in Jamba,
   and without in FalconMamba.  The scan adds the bias of dt_proj.  */

#include "layers/mixer.h"

#define ARGS seqmix_layer_config
static const struct smx_field fields[] = {
  { SMX_SIZE_FIELD (state_size, 128, 1) },
  { SMX_CONV_WIDTH_FIELD },
  { SMX_FLAG_FIELD (conv_bias, 1) },
  { SMX_FLAG_FIELD (in_proj_bias, 0) },
  { SMX_FLAG_FIELD (out_proj_bias, 0) },
  { SMX_EPS_FIELD (SMX_DEFAULT) },
  { SMX_SIZE_FIELD (inner_size, 0, 0) },
  { SMX_SIZE_FIELD (dt_rank, 0, 0) },
  { SMX_REAL_FIELD (inner_eps, 0, 0, FLT_MAX, SMX_CALLER) },
  { SMX_FLAG_FIELD (inner_norm_weights, 0) },
};

static void
read_shapes (struct smx_shapes *shapes, seqmix_layer_config *config)
{
  config->width = smx_shapes_length (shapes, "out_proj.weight", 2, 0);
  config->inner_size = smx_shapes_length (shapes, "out_proj.weight", 2, 1);
  config->state_size = smx_shapes_length (shapes, "A_log", 2, 1);
  config->dt_rank = smx_shapes_length (shapes, "dt_proj.weight", 2, 1);
  config->conv_width = smx_shapes_length (shapes, "conv1d.weight", 3, 2);
  config->conv_bias = smx_shapes_have (shapes, "conv1d.bias");
  config->in_proj_bias = smx_shapes_have (shapes, "in_proj.bias");
  config->out_proj_bias = smx_shapes_have (shapes, "out_proj.bias");
  config->inner_norm_weights = smx_shapes_have (shapes, "dt_layernorm.weight");
}

/* What x_proj selects.  */
enum part
{
  DT,
  B,
  C,
  PARTS
};

enum parameter
{
  IN_PROJ = 0,
  X_PROJ = IN_PROJ + SMX_LINEAR_ENTRIES,
  OUT_PROJ = X_PROJ + SMX_LINEAR_ENTRIES,
  DT_PROJ = OUT_PROJ + SMX_LINEAR_ENTRIES,
  DT_BIAS,
  CONV_WEIGHT,
  CONV_BIAS,
  A_LOG,
  SKIP,
  NORM_WEIGHTS,
  PARAMETERS = NORM_WEIGHTS + PARTS
};

enum state
{
  HISTORY,
  STATE,
  STATES
};

enum rows
{
  PROJECTED, /* u and z */
  FILTERED,
  SELECTED, /* dt, b and c */
  NORMED,   /* SELECTED itself, without inner norms */
  STEP,     /* what dt_proj gives */
  SCANNED,
  ROWS
};

_Static_assert(ROWS <= SMX_MOST_KEPT, "the activations need more room");

static int64_t
part_size (const seqmix_layer_config *config, int part)
{
  return part == DT ? config->dt_rank : config->state_size;
}

/* The columns before PART; for PARTS, all of them.  */
static int64_t
part_start (const seqmix_layer_config *config, int part)
{
  return part == DT ? 0 : config->dt_rank + (part - B) * config->state_size;
}

static seqmix_status
complete (seqmix_context *context, seqmix_layer_config *config)
{
  if (config->inner_size == 0)
    config->inner_size = 2 * config->width;
  if (config->dt_rank == 0)
    config->dt_rank = smx_ceil_div (config->width, 16);
  if (config->inner_norm_weights && config->inner_eps == 0)
    return SMX_REFUSE (context, "inner_norm_weights is 1, but inner_eps is 0, "
                                "which means that there are no inner norms");
  return SEQMIX_OK;
}

static void
declare (const seqmix_layer_config *config, struct smx_entry *parameters,
         struct smx_entry *states)
{
  static const char *const norms[PARTS]
      = { "dt_layernorm.weight", "b_layernorm.weight", "c_layernorm.weight" };
  int64_t D = config->width, E = config->inner_size, N = config->state_size;
  int64_t W = config->conv_width;
  smx_declare_linear (&parameters[IN_PROJ], "in_proj", 2 * E, D,
                      config->in_proj_bias);
  smx_declare_linear (&parameters[X_PROJ], "x_proj",
                      part_start (config, PARTS), E, false);
  smx_declare_linear (&parameters[OUT_PROJ], "out_proj", D, E,
                      config->out_proj_bias);
  smx_declare_linear (&parameters[DT_PROJ], "dt_proj", E, config->dt_rank,
                      true);
  parameters[DT_BIAS].initial = SMX_RAW_STEP;
  smx_declare_filter (&parameters[CONV_WEIGHT], "conv1d", E, W,
                      config->conv_bias);
  parameters[A_LOG] = smx_vector_entry ("A_log", E, SMX_S4D_REAL);
  parameters[A_LOG].rank = 2;
  parameters[A_LOG].shape[1] = N;
  parameters[SKIP] = smx_vector_entry ("D", E, SMX_ONES);
  for (int part = 0; part < PARTS; part++)
    {
      struct smx_entry *weight = &parameters[NORM_WEIGHTS + part];
      *weight
          = smx_vector_entry (norms[part], part_size (config, part), SMX_ONES);
      if (!config->inner_norm_weights)
        weight->kind = SMX_OMITTED;
    }

  states[HISTORY] = SMX_STATE_ENTRY ("history", 2, W - 1, E);
  states[STATE] = SMX_STATE_ENTRY ("state", 2, E, N);
}

static void
take_activations (struct smx_pass *pass, struct smx_region *region,
                  seqmix_tensor *rows)
{
  const seqmix_layer_config *config = &pass->plan->layer;
  int64_t E = config->inner_size;
  for (int i = 0; i < SCANNED; i++)
    {
      int64_t columns = i == SELECTED || i == NORMED
                            ? part_start (config, PARTS)
                            : E * (i == PROJECTED ? 2 : 1);
      rows[i] = i == NORMED && config->inner_eps == 0
                    ? rows[SELECTED]
                    : smx_take_rows (pass, region, pass->plan->dtype, columns);
    }
  rows[SCANNED]
      = smx_take_or_reuse (pass, region, smx_slice (rows[PROJECTED], 1, 0, E));
}

static seqmix_tensor
part_of (const struct smx_graph *graph, enum rows rows, int part)
{
  return smx_slice (graph->rows[rows], 1, part_start (graph->config, part),
                    part_size (graph->config, part));
}

static void
add_norm (const struct smx_graph *graph, int part)
{
  seqmix_gated_norm_args norm = smx_norm_args (
      graph->pass, part_of (graph, SELECTED, part),
      smx_use (graph, NORM_WEIGHTS + part), part_of (graph, NORMED, part), 1);
  norm.eps = graph->config->inner_eps;
  if (!graph->config->inner_norm_weights && !graph->of_gradients)
    norm.weight = smx_ones (graph->pass, part_size (graph->config, part));
  smx_add_call (graph, &smx_gated_norm_operator, &norm);
}

static void
add_scan (const struct smx_graph *graph)
{
  const struct smx_pass *pass = graph->pass;
  const seqmix_tensor *rows = graph->rows;
  int64_t E = graph->config->inner_size, N = graph->config->state_size;
  seqmix_mamba1_scan_args scan = {
    .size = sizeof scan,
    .x = smx_tokens (pass, rows[FILTERED]),
    .dt = smx_tokens (pass, rows[STEP]),
    .dt_bias = smx_use (graph, DT_BIAS),
    .a_log = smx_use (graph, A_LOG),
    .b = smx_heads (pass, part_of (graph, NORMED, B), 0, 1, N),
    .c = smx_heads (pass, part_of (graph, NORMED, C), 0, 1, N),
    .d = smx_use (graph, SKIP),
    .z = smx_columns (pass, rows[PROJECTED], E, E),
    .offsets = pass->batch.offsets,
    .state_in = smx_state_in (graph, STATE),
    .y = smx_tokens (pass, rows[SCANNED]),
    .state_out = smx_state_out (graph, STATE),
  };
  smx_add_scan (graph, &smx_mamba1_scan_operator, &scan);
}

static void
build_graph (const struct smx_graph *graph)
{
  const struct smx_entry *parameters = graph->parameters;
  const seqmix_tensor *rows = graph->rows;
  smx_add_linear (graph, smx_map_at (&parameters[IN_PROJ]), graph->x,
                  rows[PROJECTED]);
  smx_add_conv (graph, smx_map_at (&parameters[CONV_WEIGHT]), HISTORY,
                smx_slice (rows[PROJECTED], 1, 0, graph->config->inner_size),
                rows[FILTERED]);
  smx_add_shared_linear (graph, smx_map_at (&parameters[X_PROJ]),
                         rows[FILTERED], rows[SELECTED]);
  for (int part = 0; part < PARTS && graph->config->inner_eps > 0; part++)
    add_norm (graph, part);
  smx_add_linear (graph, smx_stack_at (&parameters[DT_PROJ], 1),
                  part_of (graph, NORMED, DT), rows[STEP]);
  add_scan (graph);
  smx_add_linear (graph, smx_map_at (&parameters[OUT_PROJ]), rows[SCANNED],
                  graph->y);
}

const struct smx_mixer smx_mamba1 = {
  .name = "mamba1",
  .fields = fields,
  .field_count = SMX_COUNT_OF (fields),
  .has_no_heads = true,
  .signs = { "x_proj.weight", "dt_proj.weight" },
  .read_shapes = read_shapes,
  .parameter_count = PARAMETERS,
  .state_count = STATES,
  .complete = complete,
  .declare = declare,
  .take_activations = take_activations,
  .build_graph = build_graph,
};
