/* The isotropic form of the Kalman Delta Network layer, which is KDA with a
   Kalman filter's gain for its beta:

     q, k, v     = conv (qkv_pack (x))
     f, omega, r = f_omega_r_proj (x), the last two with a bias
     beta        = isotropic_gain (retention = f_proj.1 (f), omega, r)
     u           = delta_scan (q, k, v, log_decay = retention, beta)
     y           = o_proj (gated_norm (u, z = g_proj (x)))  */

#include "layers/kdn.h"

/* The authors normalise q and k as flash-linear-attention does.  */
static const double qk_norm_eps = 1e-6;

enum parameter
{
  QKV_PROJ = 0,
  PACKED_PROJ = QKV_PROJ + SMX_LINEAR_ENTRIES,
  OMEGA_BIAS = PACKED_PROJ + SMX_LINEAR_ENTRIES,
  R_BIAS,
  F_UP,
  G_DOWN = F_UP + SMX_LINEAR_ENTRIES,
  G_UP = G_DOWN + SMX_LINEAR_ENTRIES,
  FILTER = G_UP + SMX_LINEAR_ENTRIES,
  A_LOG,
  DT_BIAS,
  PRECISION,
  NORM_WEIGHT,
  O_PROJ,
  PARAMETERS = O_PROJ + SMX_LINEAR_ENTRIES
};

_Static_assert(PARAMETERS <= SMX_KDN_PARAMETERS, "they need more room");

enum state
{
  HISTORY,
  STATE,
  VARIANCE
};

enum rows
{
  PROJECTED, /* q, k and v before the filter */
  FILTERED,
  F_NARROW,
  G_NARROW,
  NOISES, /* omega and r */
  RETENTION,
  GATE,
  BETA,
  SCANNED,
  GATED,
  GAIN_RETENTION /* RETENTION, as the gain reads it */
};

static void
declare (const seqmix_layer_config *config, struct smx_entry *parameters,
         struct smx_entry *states)
{
  int64_t D = config->width, H = config->heads, W = config->conv_width;
  int64_t K = config->head_size, V = smx_kdn_value_size (config);
  int64_t channels = H * (2 * K + V);
  smx_declare_linear (&parameters[QKV_PROJ], "qkv_pack", channels, D, false);
  strcpy (parameters[QKV_PROJ].name, "qkv_pack.projection_weight");
  smx_declare_linear (&parameters[PACKED_PROJ], "f_omega_r_proj", V + 2 * H, D,
                      false);
  for (int i = OMEGA_BIAS; i <= R_BIAS; i++)
    {
      parameters[i] = smx_vector_entry (
          i == R_BIAS ? "r_proj.bias" : "omega_proj.bias", H, SMX_BY_FAN_IN);
      parameters[i].fan_in = D;
      parameters[i].joined = i == R_BIAS;
    }
  smx_declare_linear (&parameters[F_UP], "f_proj.1", H * K, V, false);
  smx_declare_linear (&parameters[G_DOWN], "g_proj.0", V, D, false);
  smx_declare_linear (&parameters[G_UP], "g_proj.1", H * V, V, true);
  parameters[FILTER] = (struct smx_entry){ .name = SMX_ISOTROPIC_FILTER,
                                           .kind = SMX_FILTER,
                                           .rank = 2,
                                           .shape = { channels, W },
                                           .initial = SMX_BY_FAN_IN,
                                           .fan_in = W };
  parameters[A_LOG] = smx_vector_entry ("A_log", H, SMX_LOG_RATE);
  parameters[DT_BIAS] = smx_vector_entry ("dt_bias", H * K, SMX_RAW_STEP);
  parameters[PRECISION]
      = smx_vector_entry ("initial_precision_param", H, SMX_UNIT_VARIANCE);
  parameters[NORM_WEIGHT] = smx_vector_entry ("o_norm.weight", V, SMX_ONES);
  smx_declare_linear (&parameters[O_PROJ], "o_proj", D, H * V, false);

  states[HISTORY] = SMX_STATE_ENTRY ("history", 2, W - 1, channels);
  states[STATE] = SMX_STATE_ENTRY ("state", 3, H, K, V);
  states[VARIANCE] = SMX_STATE_ENTRY ("variance", 1, H);
}

/* As in the diagonal form, what sets the decay and the gain stays wide unless
   there is a tape.  */
static void
take_activations (struct smx_pass *pass, struct smx_region *region,
                  seqmix_tensor *rows)
{
  const struct smx_plan *plan = pass->plan;
  int64_t H = plan->layer.heads, K = plan->layer.head_size;
  int64_t V = smx_kdn_value_size (&plan->layer);
  const int64_t columns[] = { [PROJECTED] = H * (2 * K + V),
                              [FILTERED] = H * (2 * K + V),
                              [F_NARROW] = V,
                              [G_NARROW] = V,
                              [NOISES] = 2 * H,
                              [RETENTION] = H * K,
                              [GATE] = H * V,
                              [BETA] = H,
                              [SCANNED] = H * V };
  for (int i = 0; i < GATED; i++)
    {
      bool wide
          = i == BETA || (!pass->taped && (i == NOISES || i == RETENTION));
      seqmix_dtype dtype = wide ? plan->wide : plan->dtype;
      rows[i] = smx_take_rows (pass, region, dtype, columns[i]);
    }
  rows[GATED] = smx_take_or_reuse (pass, region,
                                   smx_slice (rows[FILTERED], 1, 0, H * V));
  /* The gradient of PROJECTED is free until the filter writes it.  */
  rows[GAIN_RETENTION] = region == &pass->kept
                             ? rows[RETENTION]
                             : smx_slice (rows[PROJECTED], 1, 0, H * K);
}

static void
add_projections (const struct smx_graph *graph)
{
  const struct smx_entry *parameters = graph->parameters;
  const seqmix_tensor *rows = graph->rows;
  int64_t H = graph->config->heads, V = smx_kdn_value_size (graph->config);
  /* f_omega_r_proj is two maps, of which the second has the two biases.  */
  struct smx_linear_map packed = smx_map_at (&parameters[PACKED_PROJ]);
  struct smx_linear_map noises = smx_narrow_map (packed, V, 2 * H);
  noises.bias = smx_stack_at (&parameters[OMEGA_BIAS], 2).weight;
  smx_add_shared_linear (graph, smx_map_at (&parameters[QKV_PROJ]), graph->x,
                         rows[PROJECTED]);
  smx_add_shared_linear (graph, smx_narrow_map (packed, 0, V), graph->x,
                         rows[F_NARROW]);
  smx_add_shared_linear (graph, noises, graph->x, rows[NOISES]);
  smx_add_linear (graph, smx_map_at (&parameters[G_DOWN]), graph->x,
                  rows[G_NARROW]);
  smx_add_linear (graph, smx_map_at (&parameters[F_UP]), rows[F_NARROW],
                  rows[RETENTION]);
  smx_add_linear (graph, smx_map_at (&parameters[G_UP]), rows[G_NARROW],
                  rows[GATE]);
}

static void
add_gain (const struct smx_graph *graph)
{
  const struct smx_pass *pass = graph->pass;
  const seqmix_layer_config *config = graph->config;
  const seqmix_tensor *rows = graph->rows;
  int64_t H = config->heads;
  smx_add_twin (graph, rows[GAIN_RETENTION], rows[RETENTION]);
  seqmix_isotropic_gain_args gain = {
    .size = sizeof gain,
    .retention
    = smx_heads (pass, rows[GAIN_RETENTION], 0, H, config->head_size),
    .omega = smx_columns (pass, rows[NOISES], 0, H),
    .r = smx_columns (pass, rows[NOISES], H, H),
    .a_log = smx_use (graph, A_LOG),
    .dt_bias = smx_split_last (smx_use (graph, DT_BIAS), H),
    .precision = smx_use (graph, PRECISION),
    .offsets = pass->batch.offsets,
    .variance_in = smx_state_in (graph, VARIANCE),
    .beta = smx_tokens (pass, rows[BETA]),
    .variance_out = smx_state_out (graph, VARIANCE),
    .omega_min = config->omega_min,
    .r_min = config->r_min,
    .info_scale = config->info_scale,
  };
  smx_add_call (graph, &smx_isotropic_gain_operator, &gain);
}

static void
add_scan (const struct smx_graph *graph)
{
  const struct smx_pass *pass = graph->pass;
  const seqmix_tensor *rows = graph->rows;
  int64_t H = graph->config->heads, K = graph->config->head_size;
  int64_t V = smx_kdn_value_size (graph->config);
  seqmix_delta_scan_args scan = {
    .size = sizeof scan,
    .q = smx_heads (pass, rows[FILTERED], 0, H, K),
    .k = smx_heads (pass, rows[FILTERED], H * K, H, K),
    .v = smx_heads (pass, rows[FILTERED], 2 * H * K, H, V),
    .log_decay = smx_heads (pass, rows[RETENTION], 0, H, K),
    .beta = smx_tokens (pass, rows[BETA]),
    .offsets = pass->batch.offsets,
    .state_in = smx_state_in (graph, STATE),
    .y = smx_heads (pass, rows[SCANNED], 0, H, V),
    .state_out = smx_state_out (graph, STATE),
    .scale = graph->config->scale,
    .qk_norm_eps = qk_norm_eps,
    .a_log = smx_use (graph, A_LOG),
    .dt_bias = smx_split_last (smx_use (graph, DT_BIAS), H),
  };
  smx_add_scan (graph, &smx_delta_scan_operator, &scan);
}

static void
build_graph (const struct smx_graph *graph)
{
  const seqmix_tensor *rows = graph->rows;
  add_projections (graph);
  smx_add_conv (graph, smx_stack_at (&graph->parameters[FILTER], 1), HISTORY,
                rows[PROJECTED], rows[FILTERED]);
  add_gain (graph);
  add_scan (graph);
  smx_kdn_add_norm (graph, NORM_WEIGHT, rows[SCANNED], rows[GATE],
                    rows[GATED]);
  smx_add_linear (graph, smx_map_at (&graph->parameters[O_PROJ]), rows[GATED],
                  graph->y);
}

const struct smx_mixer smx_isotropic_kdn = {
  .declare = declare,
  .take_activations = take_activations,
  .build_graph = build_graph,
};
