/* The sizes, activations and nodes that Mamba-2 and Mamba-3 share.  Every
   split is a slice.  */

#include "layers/mamba.h"

#include <inttypes.h>

int64_t
smx_mamba_read_shapes (struct smx_shapes *shapes, seqmix_layer_config *config)
{
  int64_t E = smx_shapes_length (shapes, "out_proj.weight", 2, 1);
  int64_t H = smx_shapes_length (shapes, "dt_bias", 1, 0);
  if (E % H != 0)
    smx_shapes_complain (shapes,
                         "%.200sdt_bias has %" PRId64
                         " heads, which does not divide the "
                         "%" PRId64 " columns of out_proj.weight",
                         shapes->prefix, H, E);
  if (config->groups < 1 || config->groups > H)
    smx_shapes_complain (shapes,
                         "groups is %" PRId64
                         ", but %.200sdt_bias has %" PRId64 " heads",
                         config->groups, shapes->prefix, H);
  config->width = smx_shapes_length (shapes, "out_proj.weight", 2, 0);
  config->heads = H;
  config->head_size = E / H;
  /* With heads of one channel, D has the same shape either way.  */
  int64_t skips = smx_shapes_length (shapes, "D", 1, 0);
  if (E != H)
    config->d_per_channel = skips != H;
  config->in_proj_bias = smx_shapes_have (shapes, "in_proj.bias");
  config->out_proj_bias = smx_shapes_have (shapes, "out_proj.bias");
  return E;
}

struct smx_entry
smx_mamba_skip_entry (const seqmix_layer_config *config)
{
  int64_t each = config->d_per_channel ? config->head_size : 1;
  return smx_vector_entry ("D", config->heads * each, SMX_ONES);
}

void
smx_mamba_take_activations (struct smx_pass *pass, struct smx_region *region,
                            struct smx_mamba_widths widths,
                            seqmix_tensor *rows)
{
  const struct smx_plan *plan = pass->plan;
  seqmix_tensor projected
      = smx_take_rows (pass, region, plan->dtype, widths.projected);
  rows[SMX_PROJECTED] = projected;
  rows[SMX_CONTROLS]
      = region == &pass->kept && plan->wide != plan->dtype
            ? smx_take_rows (pass, region, plan->wide, widths.controls)
            : smx_slice (projected, 1, widths.projected - widths.controls,
                         widths.controls);
  rows[SMX_PREPARED]
      = smx_take_rows (pass, region, plan->dtype, widths.prepared);
  rows[SMX_SCANNED] = smx_take_rows (pass, region, plan->dtype, widths.E);
  rows[SMX_GATED]
      = widths.has_norm ? smx_take_or_reuse (
            pass, region, smx_slice (projected, 1, widths.E, widths.E))
                        : rows[SMX_SCANNED];
}

/* In 16-bit the controls are not rounded: their errors would add up in the
   decay and the phase.  */
void
smx_mamba_add_in_proj (const struct smx_graph *graph, seqmix_tensor x)
{
  seqmix_tensor projected = graph->rows[SMX_PROJECTED], tail = { 0 };
  if (!graph->backward && graph->rows[SMX_CONTROLS].dtype != projected.dtype)
    {
      tail = graph->rows[SMX_CONTROLS];
      projected.shape[1] -= tail.shape[1];
    }
  smx_add_split_linear (graph, smx_map_at (graph->parameters), x, projected,
                        tail);
}

seqmix_tensor
smx_mamba_use_skip (const struct smx_graph *graph, int skip)
{
  seqmix_tensor d = smx_use (graph, skip);
  return graph->config->d_per_channel
             ? smx_split_last (d, graph->config->heads)
             : d;
}

void
smx_mamba_add_norm (const struct smx_graph *graph, int weight, int64_t groups,
                    enum smx_norm_gate gate)
{
  const seqmix_tensor *rows = graph->rows;
  seqmix_gated_norm_args norm
      = smx_norm_args (graph->pass, rows[SMX_SCANNED], smx_use (graph, weight),
                       rows[SMX_GATED], groups);
  if (gate != SMX_NO_GATE)
    norm.z
        = smx_columns (graph->pass, rows[SMX_PROJECTED], 0, norm.x.shape[2]);
  norm.gate_first = gate == SMX_GATE_FIRST;
  smx_add_call (graph, &smx_gated_norm_operator, &norm);
}
