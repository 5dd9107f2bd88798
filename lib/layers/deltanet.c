/* The graph of the Gated DeltaNet and KDA layers, and what else they share. */

#include "layers/deltanet.h"

#include <inttypes.h>

/* As in flash-linear-attention and transformers, whose configs have no key for
   it.  */
static const double qk_norm_eps = 1e-6;

static bool
is_kda (const seqmix_layer_config *config)
{
  return config->mixer == SEQMIX_MIXER_KDA;
}

static bool
is_qwen (const seqmix_layer_config *config)
{
  return config->layout == SEQMIX_LAYOUT_QWEN3_NEXT
         || config->layout == SEQMIX_LAYOUT_QWEN3_5;
}

static bool
has_one_filter (const seqmix_layer_config *config)
{
  return config->converted || is_qwen (config);
}

void
smx_deltanet_read_filter (struct smx_shapes *shapes,
                          seqmix_layer_config *config)
{
  const char *name
      = has_one_filter (config) ? "conv1d.weight" : "q_conv1d.weight";
  config->omit_conv
      = config->layout == SEQMIX_LAYOUT_FLA && !smx_shapes_have (shapes, name);
  if (!config->omit_conv)
    config->conv_width = smx_shapes_length (shapes, name, 3, 2);
}

int64_t
smx_deltanet_divide (struct smx_shapes *shapes, const char *name,
                     const char *noun, int64_t whole, int64_t parts)
{
  if (parts > 0 && whole > 0 && whole % parts == 0)
    return whole / parts;
  smx_shapes_complain (shapes,
                       "%.200s%s has %" PRId64 " rows for %s, which is not a "
                       "positive multiple of %" PRId64,
                       shapes->prefix, name, whole, noun, parts);
  return 1;
}

seqmix_status
smx_deltanet_complete (seqmix_context *context, seqmix_layer_config *config,
                       seqmix_layout first, seqmix_layout last)
{
  SMX_TRY (smx_complete_heads (context, config, false, "key_heads",
                               config->key_heads));
  if (config->key_heads == 0)
    config->key_heads = config->heads;
  if (config->value_size == 0)
    config->value_size = config->head_size;
  if (config->beta_max == 0)
    config->beta_max = 1;
  if (config->beta_max < FLT_MIN
      || (config->decay_bound > 0 && config->decay_bound < FLT_MIN))
    return SMX_REFUSE (context, "%s is above 0, but below FLT_MIN",
                       config->beta_max < FLT_MIN ? "beta_max"
                                                  : "decay_bound");
  if (config->layout == SEQMIX_LAYOUT_FLA)
    return SEQMIX_OK;
  if (config->layout < first || config->layout > last)
    return SMX_REFUSE (context,
                       "layout is %" PRId64 ", which is not one of %s",
                       config->layout, smx_mixer_name (config->mixer));
  if (config->omit_conv || config->omit_gate)
    return SMX_REFUSE (context,
                       "%s needs the layout of flash-linear-attention",
                       config->omit_conv ? "omit_conv" : "omit_gate");
  return SEQMIX_OK;
}

void
smx_deltanet_declare (const seqmix_layer_config *config,
                      struct smx_entry *parameters, struct smx_entry *states)
{
  int64_t keys = smx_deltanet_keys (config);
  int64_t channels = smx_deltanet_filtered (config);
  int64_t W = config->omit_conv ? 1 : config->conv_width;
  const struct smx_piece one[SMX_FILTER_PIECES] = { { "conv1d", channels } };
  const struct smx_piece three[]
      = { { "q_conv1d", keys },
          { "k_conv1d", keys },
          { "v_conv1d", smx_deltanet_values (config) } };
  if (!config->omit_conv)
    smx_declare_stack (&parameters[SMX_DELTANET_FILTER], SMX_FILTER,
                       has_one_filter (config) ? one : three,
                       SMX_FILTER_PIECES, W);
  states[SMX_DELTANET_HISTORY]
      = SMX_STATE_ENTRY ("history", 2, W - 1, channels);
  states[SMX_DELTANET_STATE] = SMX_STATE_ENTRY (
      "state", 3, config->heads, config->head_size, config->value_size);
}

/* Many of these are columns of PROJECTED.  */
enum rows
{
  PROJECTED,
  UNFILTERED, /* q, k and v */
  BETA,
  DECAY,
  GATE,
  NARROW, /* KDA's f and g */
  FILTERED,
  SCANNED,
  GATED,
  ROWS
};

_Static_assert(ROWS <= SMX_MOST_KEPT, "the activations need more room");

static bool
is_interleaved (const struct smx_pass *pass)
{
  return pass->plan->layer.layout == SEQMIX_LAYOUT_QWEN3_NEXT;
}

void
smx_deltanet_take_activations (struct smx_pass *pass,
                               struct smx_region *region, seqmix_tensor *rows)
{
  const seqmix_layer_config *config = &pass->plan->layer;
  seqmix_dtype dtype = pass->plan->dtype;
  int64_t H = config->heads, values = smx_deltanet_values (config);
  int64_t filtered = smx_deltanet_filtered (config);
  int64_t middle = is_kda (config)     ? 2 * config->value_size
                   : config->omit_gate ? 0
                                       : values;
  int64_t scalars = is_kda (config) ? H : 2 * H;
  rows[PROJECTED]
      = smx_take_rows (pass, region, dtype, filtered + middle + scalars);
  seqmix_tensor sorted
      = is_interleaved (pass)
            ? smx_take_rows (pass, region, dtype, filtered + scalars)
            : rows[PROJECTED];
  int64_t beta = sorted.shape[1] - scalars;
  rows[UNFILTERED] = smx_slice (sorted, 1, 0, filtered);
  rows[BETA] = smx_slice (sorted, 1, beta, H);
  rows[NARROW] = rows[GATE] = smx_slice (rows[PROJECTED], 1, filtered, middle);
  if (is_kda (config))
    {
      rows[DECAY] = smx_take_rows (pass, region, dtype, H * config->head_size);
      rows[GATE] = smx_take_rows (pass, region, dtype, values);
    }
  else
    rows[DECAY] = smx_slice (sorted, 1, beta + H, H);
  rows[FILTERED] = smx_take_rows (pass, region, dtype, filtered);
  rows[SCANNED] = smx_take_rows (pass, region, dtype, values);
  rows[GATED] = smx_take_or_reuse (pass, region,
                                   smx_slice (rows[FILTERED], 1, 0, values));
}

/* Qwen3-Next's in_proj gives q, k, v and z for one key head after another, and
   then b and a likewise.  */

/* [B T,G,COUNT]: for each key head, COUNT columns of ROWS, from FIRST on and
   PITCH apart.  */
static seqmix_tensor
by_key_head (const struct smx_pass *pass, seqmix_tensor rows, int64_t first,
             int64_t count, int64_t pitch)
{
  seqmix_tensor parts = smx_split_last (smx_slice (rows, 1, first, count), 1);
  parts.shape[1] = pass->plan->layer.key_heads;
  parts.strides[1] = pitch;
  return parts;
}

/* [B T,G,2,COUNT]: the same twice, the second APART columns further on.  */
static seqmix_tensor
paired (seqmix_tensor parts, int64_t apart)
{
  parts = smx_split_last (parts, 1);
  parts.shape[2] = 2;
  parts.strides[2] = apart;
  return parts;
}

/* Copies all but z from PROJECTED to the rows that the operators read.  */
static void
add_sorting (const struct smx_graph *graph)
{
  const struct smx_pass *pass = graph->pass;
  const seqmix_layer_config *config = graph->config;
  int64_t G = config->key_heads, K = config->head_size;
  int64_t heads = config->heads / G, values = heads * config->value_size;
  int64_t pitch = 2 * K + 2 * values;
  seqmix_tensor from = graph->rows[PROJECTED], to = graph->rows[UNFILTERED];
  smx_add_copy (graph, paired (by_key_head (pass, to, 0, K, K), G * K),
                paired (by_key_head (pass, from, 0, K, pitch), K));
  smx_add_copy (graph, by_key_head (pass, to, 2 * G * K, values, values),
                by_key_head (pass, from, 2 * K, values, pitch));
  smx_add_copy (
      graph,
      paired (by_key_head (pass, graph->rows[BETA], 0, heads, heads),
              G * heads),
      paired (by_key_head (pass, from, G * pitch, heads, 2 * heads), heads));
}

static void
add_scan (const struct smx_graph *graph)
{
  const struct smx_pass *pass = graph->pass;
  const seqmix_layer_config *config = graph->config;
  const seqmix_tensor *rows = graph->rows;
  int64_t H = config->heads, G = config->key_heads;
  int64_t K = config->head_size, V = config->value_size;
  seqmix_tensor a_log = smx_use (graph, SMX_DELTANET_A_LOG);
  seqmix_tensor dt_bias = smx_use (graph, SMX_DELTANET_DT_BIAS);
  seqmix_delta_scan_args scan = {
    .size = sizeof scan,
    .q = smx_heads (pass, rows[FILTERED], 0, G, K),
    .k = smx_heads (pass, rows[FILTERED], G * K, G, K),
    .v = smx_heads (pass, rows[FILTERED], 2 * G * K, H, V),
    .log_decay = is_kda (config) ? smx_heads (pass, rows[DECAY], 0, H, K)
                                 : smx_tokens (pass, rows[DECAY]),
    .beta = smx_tokens (pass, rows[BETA]),
    .offsets = pass->batch.offsets,
    .state_in = smx_state_in (graph, SMX_DELTANET_STATE),
    .y = smx_heads (pass, rows[SCANNED], 0, H, V),
    .state_out = smx_state_out (graph, SMX_DELTANET_STATE),
    .scale = NAN,
    .qk_norm_eps = qk_norm_eps,
    .a_log = smx_run_of (&a_log, 0, H),
    .dt_bias = is_kda (config) ? smx_split_last (dt_bias, H) : dt_bias,
    .decay_bound = config->decay_bound,
    .beta_max = config->beta_max,
  };
  smx_add_scan (graph, &smx_delta_scan_operator, &scan);
}

static void
add_norm (const struct smx_graph *graph)
{
  const struct smx_pass *pass = graph->pass;
  const seqmix_layer_config *config = graph->config;
  const seqmix_tensor *rows = graph->rows;
  seqmix_gated_norm_args norm
      = smx_norm_args (pass, rows[SCANNED], smx_use (graph, SMX_DELTANET_NORM),
                       rows[GATED], config->heads);
  norm.activation
      = is_kda (config) ? SEQMIX_ACTIVATION_SIGMOID : config->gate_activation;
  if (is_interleaved (pass))
    {
      /* z stays where it is: the norm takes each key head's part as a token.
       */
      norm.groups = config->heads / config->key_heads;
      int64_t K = config->head_size, values = norm.groups * config->value_size;
      norm.x = by_key_head (pass, rows[SCANNED], 0, values, values);
      norm.y = by_key_head (pass, rows[GATED], 0, values, values);
      norm.z = by_key_head (pass, rows[PROJECTED], 2 * K + values, values,
                            2 * K + 2 * values);
    }
  else if (!config->omit_gate)
    norm.z = smx_tokens (pass, rows[GATE]);
  smx_add_call (graph, &smx_gated_norm_operator, &norm);
}

void
smx_deltanet_build_graph (const struct smx_graph *graph)
{
  const struct smx_entry *parameters = graph->parameters;
  const seqmix_tensor *rows = graph->rows;
  int64_t V = graph->config->value_size;
  smx_add_linear (
      graph, smx_stack_at (&parameters[SMX_DELTANET_IN_PROJ], SMX_IN_PIECES),
      graph->x, rows[PROJECTED]);
  if (is_interleaved (graph->pass))
    add_sorting (graph);
  if (is_kda (graph->config))
    {
      smx_add_linear (graph, smx_map_at (&parameters[SMX_DELTANET_F_UP]),
                      smx_slice (rows[NARROW], 1, 0, V), rows[DECAY]);
      smx_add_linear (graph, smx_map_at (&parameters[SMX_DELTANET_G_UP]),
                      smx_slice (rows[NARROW], 1, V, V), rows[GATE]);
    }
  smx_add_conv (
      graph,
      smx_stack_at (&parameters[SMX_DELTANET_FILTER], SMX_FILTER_PIECES),
      SMX_DELTANET_HISTORY, rows[UNFILTERED], rows[FILTERED]);
  add_scan (graph);
  add_norm (graph);
  smx_add_linear (graph, smx_map_at (&parameters[SMX_DELTANET_OUT_PROJ]),
                  rows[GATED], graph->y);
}
