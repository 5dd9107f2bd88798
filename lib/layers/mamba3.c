/* The Mamba-3 layer:

     z, x, b, c, dt, a, trap, angle
       = split in_proj (x) by E, E, GN, GN, H, H, H, R
     b = rms (b) B_norm.weight,  c = rms (c) C_norm.weight,  for each group
     y = out_proj (mamba3_scan (x, dt, a, trap, angle, b, c, z))

   With output_norm, z gates a norm of each head after the scan instead.
   With a mimo_rank M, b and c have MGN columns each, and the scan is
   mimo_scan, which has that norm inside.  CONTROLS is dt, a, trap and angle,
   and PREPARED is b and c.  */

#include <inttypes.h>

#include "layers/mamba.h"
#include "operators/mimo.h"

#define ARGS seqmix_layer_config
static const struct smx_field fields[] = {
  SMX_MAMBA_FIELDS (SMX_SHAPES),
  { SMX_EPS_FIELD (SMX_DEFAULT) },
  { SMX_SIZE_FIELD (rotary_pairs, -1, -1) },
  { SMX_FLAG_FIELD (output_norm, 0) },
  { .spec = SMX_CHOICE (a_activation, SEQMIX_ACTIVATION_SOFTPLUS,
                        SEQMIX_ACTIVATION_HEAVY_TAIL),
    SMX_OPTION (a_activation, SMX_DISPUTED) },
  { SMX_REAL_FIELD (a_floor, 1e-4, 0, FLT_MAX, SMX_DEFAULT) },
  { .spec = SMX_NUMBER (mimo_rank, SMX_INTEGER, 0, 0, SMX_MOST_MIMO_RANK),
    .newer = true },
};

/* How many b and c a group has.  */
static int64_t
inputs_of (const seqmix_layer_config *config)
{
  return smx_max (config->mimo_rank, 1);
}

static void
read_shapes (struct smx_shapes *shapes, seqmix_layer_config *config)
{
  int64_t E = smx_mamba_read_shapes (shapes, config);
  int64_t N = smx_shapes_length (shapes, "B_norm.weight", 1, 0);
  int64_t rows = smx_shapes_length (shapes, "in_proj.weight", 2, 0);
  config->mimo_rank = smx_shapes_have (shapes, "mimo_x")
                          ? smx_shapes_length (shapes, "mimo_x", 3, 1)
                          : 0;
  if (config->mimo_rank > SMX_MOST_MIMO_RANK)
    smx_shapes_complain (
        shapes, "%.200smimo_x has the rank %" PRId64 ", above %d",
        shapes->prefix, config->mimo_rank, SMX_MOST_MIMO_RANK);
  if (*shapes->problem)
    return;
  /* The rest is 2MGN + R with R < 2N, so division by 2MN gives G and R.  */
  int64_t MN = inputs_of (config) * N;
  int64_t rest = rows - 2 * E - 3 * config->heads;
  if (config->groups == 1)
    config->groups = smx_max (rest / (2 * MN), 1);
  int64_t G = config->groups, R = rest < 0 ? rest : rest - 2 * G * MN;
  if (R < 0 || R > N / 2)
    smx_shapes_complain (
        shapes,
        "%.200sin_proj.weight has %" PRId64 " rows, which is not "
        "2E+2%sGN+3H+R for any R up to N/2, with E = %" PRId64 ", N = %" PRId64
        ", H = %" PRId64 " and groups = %" PRId64,
        shapes->prefix, rows, config->mimo_rank ? "M" : "", E, N,
        config->heads, G);
  config->state_size = N;
  config->rotary_pairs = R;
  config->output_norm = smx_shapes_have (shapes, "norm.weight");
}

enum parameter
{
  IN_PROJ,
  IN_PROJ_BIAS,
  DT_BIAS,
  B_BIAS,
  C_BIAS,
  B_NORM_WEIGHT,
  C_NORM_WEIGHT,
  MIMO_X,
  MIMO_Z,
  MIMO_O,
  SKIP,
  NORM_WEIGHT,
  OUT_PROJ,
  OUT_PROJ_BIAS,
  PARAMETERS
};

enum state
{
  STATE,
  PHASE,
  LAST_K,
  LAST_X,
  STATES
};

static struct smx_mamba_widths
widths_of (const seqmix_layer_config *config)
{
  int64_t E = config->heads * config->head_size;
  int64_t GN = inputs_of (config) * config->groups * config->state_size;
  int64_t controls = 3 * config->heads + config->rotary_pairs;
  return (struct smx_mamba_widths){ .E = E,
                                    .GN = GN,
                                    .projected = 2 * E + 2 * GN + controls,
                                    .controls = controls,
                                    .prepared = 2 * GN,
                                    .has_norm = config->output_norm
                                                && !config->mimo_rank };
}

static seqmix_status
complete (seqmix_context *context, seqmix_layer_config *config)
{
  if (config->rotary_pairs < 0)
    config->rotary_pairs = config->state_size / 4;
  if (2 * config->rotary_pairs > config->state_size)
    return SMX_REFUSE (context,
                       "rotary_pairs is %" PRId64
                       ", more than half of state_size, %" PRId64,
                       config->rotary_pairs, config->state_size);
  if (config->mimo_rank && config->state_size % 2)
    return SMX_REFUSE (context,
                       "state_size is %" PRId64
                       ", but must be even with a mimo_rank",
                       config->state_size);
  return smx_complete_heads (context, config, true, "groups", config->groups);
}

/* One for each input of each head.  */
static struct smx_entry
with_head_axes (struct smx_entry vector, const seqmix_layer_config *config)
{
  vector.rank = 3;
  vector.shape[2] = vector.shape[0];
  vector.shape[1] = vector.fan_in = inputs_of (config);
  vector.shape[0] = config->heads;
  return vector;
}

static void
declare_mimo (const seqmix_layer_config *config, struct smx_entry *parameters)
{
  int64_t P = config->head_size;
  parameters[MIMO_X] = smx_vector_entry ("mimo_x", P, SMX_MEAN);
  parameters[MIMO_Z] = smx_vector_entry ("mimo_z", P, SMX_ONES);
  parameters[MIMO_O] = smx_vector_entry ("mimo_o", P, SMX_MEAN);
  for (int i = MIMO_X; i <= MIMO_O; i++)
    {
      parameters[i] = with_head_axes (parameters[i], config);
      parameters[i].kind = config->mimo_rank ? SMX_FILTER : SMX_OMITTED;
    }
}

static void
declare (const seqmix_layer_config *config, struct smx_entry *parameters,
         struct smx_entry *states)
{
  struct smx_mamba_widths widths = widths_of (config);
  int64_t H = config->heads, P = config->head_size, N = config->state_size;
  smx_declare_linear (&parameters[IN_PROJ], "in_proj", widths.projected,
                      config->width, config->in_proj_bias);
  parameters[DT_BIAS] = smx_vector_entry ("dt_bias", H, SMX_RAW_STEP);
  parameters[B_BIAS]
      = with_head_axes (smx_vector_entry ("B_bias", N, SMX_ONES), config);
  parameters[C_BIAS]
      = with_head_axes (smx_vector_entry ("C_bias", N, SMX_ONES), config);
  parameters[B_NORM_WEIGHT] = smx_vector_entry ("B_norm.weight", N, SMX_ONES);
  parameters[C_NORM_WEIGHT] = smx_vector_entry ("C_norm.weight", N, SMX_ONES);
  declare_mimo (config, parameters);
  parameters[SKIP] = smx_mamba_skip_entry (config);
  parameters[NORM_WEIGHT]
      = smx_vector_entry ("norm.weight", widths.E, SMX_ONES);
  if (!config->output_norm)
    parameters[NORM_WEIGHT].kind = SMX_OMITTED;
  smx_declare_linear (&parameters[OUT_PROJ], "out_proj", config->width,
                      widths.E, config->out_proj_bias);

  states[STATE] = SMX_STATE_ENTRY ("state", 3, H, P, N);
  states[PHASE] = SMX_STATE_ENTRY ("phase", 2, H, config->rotary_pairs);
  states[LAST_K] = config->mimo_rank
                       ? SMX_STATE_ENTRY ("last_k", 3, config->mimo_rank, H, N)
                       : SMX_STATE_ENTRY ("last_k", 2, H, N);
  states[LAST_X] = SMX_STATE_ENTRY ("last_x", 2, H, P);
}

static void
take_activations (struct smx_pass *pass, struct smx_region *region,
                  seqmix_tensor *rows)
{
  smx_mamba_take_activations (pass, region, widths_of (&pass->plan->layer),
                              rows);
}

/* WHICH is 0 for b, and 1 for c.  */
static void
add_group_norm (const struct smx_graph *graph, int which)
{
  const seqmix_layer_config *config = graph->config;
  int64_t E = widths_of (config).E, GN = widths_of (config).GN;
  seqmix_gated_norm_args norm = smx_norm_args (
      graph->pass,
      smx_slice (graph->rows[SMX_PROJECTED], 1, 2 * E + which * GN, GN),
      smx_use (graph, B_NORM_WEIGHT + which),
      smx_slice (graph->rows[SMX_PREPARED], 1, which * GN, GN),
      inputs_of (config) * config->groups);
  smx_add_call (graph, &smx_gated_norm_operator, &norm);
}

/* b or c, likewise, as [B,T,M,G,N].  */
static seqmix_tensor
keys_of (const struct smx_graph *graph, int which)
{
  const seqmix_layer_config *config = graph->config;
  int64_t M = inputs_of (config), GN = config->groups * config->state_size;
  return smx_split_last (smx_heads (graph->pass, graph->rows[SMX_PREPARED],
                                    which * M * GN, M, GN),
                         config->groups);
}

static void
add_scan (const struct smx_graph *graph)
{
  const struct smx_pass *pass = graph->pass;
  const seqmix_layer_config *config = graph->config;
  const seqmix_tensor *rows = graph->rows, controls = rows[SMX_CONTROLS];
  int64_t H = config->heads, P = config->head_size;
  seqmix_mimo_scan_args mimo = {
    .size = sizeof mimo,
    .x = smx_heads (pass, rows[SMX_PROJECTED], H * P, H, P),
    .dt = smx_columns (pass, controls, 0, H),
    .dt_bias = smx_use (graph, DT_BIAS),
    .a = smx_columns (pass, controls, H, H),
    .trap = smx_columns (pass, controls, 2 * H, H),
    .angle = smx_columns (pass, controls, 3 * H, config->rotary_pairs),
    .b = keys_of (graph, 0),
    .c = keys_of (graph, 1),
    .b_bias = smx_use (graph, B_BIAS),
    .c_bias = smx_use (graph, C_BIAS),
    .mimo_x = smx_use (graph, MIMO_X),
    .mimo_z = smx_use (graph, MIMO_Z),
    .mimo_o = smx_use (graph, MIMO_O),
    .d = smx_mamba_use_skip (graph, SKIP),
    .offsets = pass->batch.offsets,
    .state_in = smx_state_in (graph, STATE),
    .phase_in = smx_state_in (graph, PHASE),
    .last_k_in = smx_state_in (graph, LAST_K),
    .last_x_in = smx_state_in (graph, LAST_X),
    .y = smx_heads (pass, rows[SMX_SCANNED], 0, H, P),
    .state_out = smx_state_out (graph, STATE),
    .phase_out = smx_state_out (graph, PHASE),
    .last_k_out = smx_state_out (graph, LAST_K),
    .last_x_out = smx_state_out (graph, LAST_X),
    .a_activation = config->a_activation,
    .a_floor = config->a_floor,
    .eps = config->eps,
  };
  if (!widths_of (config).has_norm)
    mimo.z = smx_heads (pass, rows[SMX_PROJECTED], 0, H, P);
  if (config->mimo_rank)
    {
      if (config->output_norm)
        mimo.norm_weight = smx_split_last (smx_use (graph, NORM_WEIGHT), H);
      smx_add_scan (graph, &smx_mimo_scan_operator, &mimo);
      return;
    }
  /* mamba3_scan has the same tensors, without the axis M.  */
  seqmix_mamba3_scan_args scan = smx_mamba3_of_mimo (&mimo);
  scan.b.rank = scan.c.rank = 4;
  scan.b_bias.rank = scan.c_bias.rank = 2;
  scan.last_k_in = mimo.last_k_in;
  scan.last_k_out = mimo.last_k_out;
  smx_add_scan (graph, &smx_mamba3_scan_operator, &scan);
}

static void
build_graph (const struct smx_graph *graph)
{
  smx_mamba_add_in_proj (graph, graph->x);
  add_group_norm (graph, 0);
  add_group_norm (graph, 1);
  add_scan (graph);
  if (widths_of (graph->config).has_norm)
    smx_mamba_add_norm (graph, NORM_WEIGHT, graph->config->heads,
                        SMX_GATE_LAST);
  smx_add_linear (graph, smx_map_at (&graph->parameters[OUT_PROJ]),
                  graph->rows[SMX_GATED], graph->y);
}

const struct smx_mixer smx_mamba3 = {
  .name = "mamba3",
  .fields = fields,
  .field_count = SMX_COUNT_OF (fields),
  .signs = { "B_bias", "B_norm.weight" },
  .read_shapes = read_shapes,
  .parameter_count = PARAMETERS,
  .state_count = STATES,
  .complete = complete,
  .declare = declare,
  .take_activations = take_activations,
  .build_graph = build_graph,
};
