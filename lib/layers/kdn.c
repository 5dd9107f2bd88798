/* The Kalman Delta Network layer:

     u = kdn_scan (conv (q_proj (x)), conv (k_proj (x)), conv (v_proj (x)),
                   retention = f_proj (x), omega = omega_proj (x),
                   r = r_proj (x))
     y = o_proj (gated_norm (u, z = g_proj (x)))

   f_proj, omega_proj and g_proj each go through V columns.  One product
   makes those for all three, and another makes q, k and v.  This is the
   diagonal form; isotropic_kdn.c has the other.  */

#include <inttypes.h>

#include "layers/kdn.h"

#define ARGS seqmix_layer_config
static const struct smx_field fields[] = {
  { SMX_CONV_WIDTH_FIELD },
  { SMX_EPS_FIELD (SMX_CALLER) },
  { SMX_REAL_FIELD (omega_min, 0, 0, FLT_MAX, SMX_DEFAULT) },
  { SMX_REAL_FIELD (r_min, 0.01, 0, FLT_MAX, SMX_DEFAULT) },
  { SMX_REAL_FIELD (info_scale, NAN, 0, FLT_MAX, SMX_DEFAULT) },
  { SMX_REAL_FIELD (scale, NAN, -FLT_MAX, FLT_MAX, SMX_DEFAULT) },
  { SMX_SIZE_FIELD (value_size, 0, 0), .newer = true },
  { SMX_FLAG_FIELD (isotropic, 0), .newer = true },
};

static void
read_shapes (struct smx_shapes *shapes, seqmix_layer_config *config)
{
  config->width = smx_shapes_length (shapes, "o_proj.weight", 2, 0);
  config->heads = smx_shapes_length (shapes, "A_log", 1, 0);
  int64_t HK = smx_shapes_length (shapes, "dt_bias", 1, 0);
  int64_t V = smx_shapes_length (shapes, "o_norm.weight", 1, 0);
  if (HK % config->heads != 0)
    smx_shapes_complain (shapes,
                         "%.200sdt_bias has %" PRId64 " elements, which is "
                         "no multiple of the %" PRId64 " of A_log",
                         shapes->prefix, HK, config->heads);
  config->head_size = HK / config->heads;
  config->value_size = V == config->head_size ? 0 : V;
  config->isotropic = smx_shapes_have (shapes, SMX_ISOTROPIC_FILTER);
  config->conv_width
      = config->isotropic
            ? smx_shapes_length (shapes, SMX_ISOTROPIC_FILTER, 2, 1)
            : smx_shapes_length (shapes, "q_conv1d.weight", 3, 2);
}

enum
{
  TRIO = 3, /* q, k and v; or f, omega and g */
  TRIO_ENTRIES = TRIO * SMX_LINEAR_ENTRIES
};

enum parameter
{
  QKV_PROJ = 0,
  DOWN_PROJ = QKV_PROJ + TRIO_ENTRIES,
  UP_PROJ = DOWN_PROJ + TRIO_ENTRIES,
  R_PROJ = UP_PROJ + TRIO_ENTRIES,
  FILTERS = R_PROJ + SMX_LINEAR_ENTRIES,
  A_LOG = FILTERS + TRIO_ENTRIES,
  DT_BIAS,
  PRECISION,
  NORM_WEIGHT,
  O_PROJ,
  PARAMETERS = O_PROJ + SMX_LINEAR_ENTRIES
};

enum state
{
  HISTORIES = 0,
  STATE = HISTORIES + TRIO,
  VARIANCE,
  STATES
};

enum rows
{
  PROJECTED, /* q, k and v before their filters */
  NARROW,    /* what f_proj.0, omega_proj.0 and g_proj.0 give */
  QUERY,
  KEY,
  VALUE,
  RETENTION,
  OMEGA,
  GATE,
  NOISE, /* r */
  SCANNED,
  GATED,
  ROWS
};

_Static_assert(ROWS <= SMX_MOST_KEPT, "the activations need more room");

_Static_assert(PARAMETERS == SMX_KDN_PARAMETERS,
               "the other form knows how many there are");

/* Of member I of a trio: the last has those of the values.  */
static int64_t
channels_of (const seqmix_layer_config *config, int i)
{
  return config->heads
         * (i == TRIO - 1 ? smx_kdn_value_size (config) : config->head_size);
}

/* The index of member I of the trio of maps that starts at FIRST.  */
static int
member (int first, int i)
{
  return first + i * SMX_LINEAR_ENTRIES;
}

static seqmix_status
complete (seqmix_context *context, seqmix_layer_config *config)
{
  if (config->value_size == config->head_size)
    config->value_size = 0;
  return smx_complete_heads (context, config, false, NULL, 0);
}

static void
declare_trios (const seqmix_layer_config *config, struct smx_entry *parameters)
{
  static const struct
  {
    const char *projection, *filter, *down, *up;
    bool up_has_bias;
  } trios[TRIO] = {
    { "q_proj", "q_conv1d", "f_proj.0", "f_proj.1", false },
    { "k_proj", "k_conv1d", "omega_proj.0", "omega_proj.1", true },
    { "v_proj", "v_conv1d", "g_proj.0", "g_proj.1", true },
  };
  int64_t D = config->width, V = smx_kdn_value_size (config);
  for (int i = 0; i < TRIO; i++)
    {
      int64_t channels = channels_of (config, i);
      smx_declare_linear (&parameters[member (QKV_PROJ, i)],
                          trios[i].projection, channels, D, false);
      smx_declare_filter (&parameters[member (FILTERS, i)], trios[i].filter,
                          channels, config->conv_width, false);
      smx_declare_linear (&parameters[member (DOWN_PROJ, i)], trios[i].down, V,
                          D, false);
      smx_declare_linear (&parameters[member (UP_PROJ, i)], trios[i].up,
                          channels, V, trios[i].up_has_bias);
      for (int j = i == 0; j < SMX_LINEAR_ENTRIES; j++)
        parameters[member (QKV_PROJ, i) + j].joined
            = parameters[member (DOWN_PROJ, i) + j].joined = true;
    }
  struct smx_entry *omega = &parameters[member (UP_PROJ, OMEGA - RETENTION)];
  omega[0].initial = omega[1].initial = SMX_ZEROS;
}

static void
declare (const seqmix_layer_config *config, struct smx_entry *parameters,
         struct smx_entry *states)
{
  int64_t D = config->width, H = config->heads, K = config->head_size;
  int64_t V = smx_kdn_value_size (config), W = config->conv_width, HK = H * K;
  if (config->isotropic)
    {
      smx_isotropic_kdn.declare (config, parameters, states);
      return;
    }
  declare_trios (config, parameters);
  smx_declare_linear (&parameters[R_PROJ], "r_proj", H, D, true);
  parameters[A_LOG] = smx_vector_entry ("A_log", H, SMX_LOG_RATE);
  parameters[DT_BIAS] = smx_vector_entry ("dt_bias", HK, SMX_RAW_STEP);
  parameters[PRECISION]
      = smx_vector_entry ("initial_precision_param", H, SMX_UNIT_VARIANCE);
  parameters[NORM_WEIGHT] = smx_vector_entry ("o_norm.weight", V, SMX_ONES);
  smx_declare_linear (&parameters[O_PROJ], "o_proj", D, H * V, false);

  states[HISTORIES] = SMX_STATE_ENTRY ("q_history", 2, W - 1, HK);
  states[HISTORIES + 1] = SMX_STATE_ENTRY ("k_history", 2, W - 1, HK);
  states[HISTORIES + 2] = SMX_STATE_ENTRY ("v_history", 2, W - 1, H * V);
  states[STATE] = SMX_STATE_ENTRY ("state", 3, H, K, V);
  states[VARIANCE] = SMX_STATE_ENTRY ("variance", 2, H, K);
}

/* The columns of PROJECTED for q, k or v.  */
static seqmix_tensor
projected_part (const seqmix_tensor *rows, int i)
{
  return smx_slice (rows[PROJECTED], 1, i * rows[QUERY].shape[1],
                    rows[QUERY + i].shape[1]);
}

/* In a 16-bit layer, retention, omega and r are f32, except with a tape: their
   gradients would then be f32 too, and need a 16-bit copy for the backward
   GEMMs.  */
static void
take_activations (struct smx_pass *pass, struct smx_region *region,
                  seqmix_tensor *rows)
{
  const struct smx_plan *plan = pass->plan;
  if (plan->layer.isotropic)
    {
      smx_isotropic_kdn.take_activations (pass, region, rows);
      return;
    }
  int64_t H = plan->layer.heads, HK = H * plan->layer.head_size;
  int64_t V = smx_kdn_value_size (&plan->layer);
  for (int i = 0; i < GATED; i++)
    {
      bool wide = !pass->taped && (i == RETENTION || i == OMEGA || i == NOISE);
      seqmix_dtype dtype = wide ? plan->wide : plan->dtype;
      int64_t columns = i == PROJECTED            ? 2 * HK + H * V
                        : i == NARROW             ? TRIO * V
                        : i == NOISE              ? H
                        : i == VALUE || i >= GATE ? H * V
                                                  : HK;
      rows[i] = smx_take_rows (pass, region, dtype, columns);
    }
  rows[GATED]
      = smx_take_or_reuse (pass, region, projected_part (rows, VALUE - QUERY));
}

static void
add_scan (const struct smx_graph *graph)
{
  const struct smx_pass *pass = graph->pass;
  const seqmix_layer_config *config = graph->config;
  const seqmix_tensor *rows = graph->rows;
  int64_t H = config->heads, K = config->head_size;
  int64_t V = smx_kdn_value_size (config);
  seqmix_kdn_scan_args scan = {
    .size = sizeof scan,
    .q = smx_heads (pass, rows[QUERY], 0, H, K),
    .k = smx_heads (pass, rows[KEY], 0, H, K),
    .v = smx_heads (pass, rows[VALUE], 0, H, V),
    .retention = smx_heads (pass, rows[RETENTION], 0, H, K),
    .omega = smx_heads (pass, rows[OMEGA], 0, H, K),
    .r = smx_tokens (pass, rows[NOISE]),
    .a_log = smx_use (graph, A_LOG),
    .dt_bias = smx_split_last (smx_use (graph, DT_BIAS), H),
    .precision = smx_use (graph, PRECISION),
    .offsets = pass->batch.offsets,
    .state_in = smx_state_in (graph, STATE),
    .variance_in = smx_state_in (graph, VARIANCE),
    .y = smx_heads (pass, rows[SCANNED], 0, H, V),
    .state_out = smx_state_out (graph, STATE),
    .variance_out = smx_state_out (graph, VARIANCE),
    .omega_min = config->omega_min,
    .r_min = config->r_min,
    .info_scale = config->info_scale,
    .scale = config->scale,
    .zero_is_new = 1, /* a new or reset seqmix_state is all zeros */
  };
  smx_add_scan (graph, &smx_kdn_scan_operator, &scan);
}

static void
build_graph (const struct smx_graph *graph)
{
  if (graph->config->isotropic)
    {
      smx_isotropic_kdn.build_graph (graph);
      return;
    }
  const struct smx_entry *parameters = graph->parameters;
  const seqmix_tensor *rows = graph->rows;
  int64_t V = smx_kdn_value_size (graph->config);
  smx_add_shared_linear (graph,
                         smx_stack_at (&parameters[QKV_PROJ], TRIO_ENTRIES),
                         graph->x, rows[PROJECTED]);
  smx_add_shared_linear (graph,
                         smx_stack_at (&parameters[DOWN_PROJ], TRIO_ENTRIES),
                         graph->x, rows[NARROW]);
  smx_add_linear (graph, smx_map_at (&parameters[R_PROJ]), graph->x,
                  rows[NOISE]);
  for (int i = 0; i < TRIO; i++)
    smx_add_linear (graph, smx_map_at (&parameters[member (UP_PROJ, i)]),
                    smx_slice (rows[NARROW], 1, i * V, V),
                    rows[RETENTION + i]);
  for (int i = 0; i < TRIO; i++)
    smx_add_conv (graph, smx_map_at (&parameters[member (FILTERS, i)]),
                  HISTORIES + i, projected_part (rows, i), rows[QUERY + i]);
  add_scan (graph);
  smx_kdn_add_norm (graph, NORM_WEIGHT, rows[SCANNED], rows[GATE],
                    rows[GATED]);
  smx_add_linear (graph, smx_map_at (&parameters[O_PROJ]), rows[GATED],
                  graph->y);
}

const struct smx_mixer smx_kdn = {
  .name = "kdn",
  .fields = fields,
  .field_count = SMX_COUNT_OF (fields),
  .signs = { "initial_precision_param", "omega_proj.0.weight" },
  .read_shapes = read_shapes,
  .parameter_count = PARAMETERS,
  .state_count = STATES,
  .complete = complete,
  .declare = declare,
  .take_activations = take_activations,
  .build_graph = build_graph,
};
