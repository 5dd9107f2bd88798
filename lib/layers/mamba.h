/* What the Mamba-2 and Mamba-3 layers share.  Their first parameter is
   in_proj, whose output starts with the E columns of z and E more that become
   x, and ends with those that set decays and angles.  */

#ifndef SMX_MAMBA_H
#define SMX_MAMBA_H

#include "layers/mixer.h"

/* GROUPS_FROM is the origin of G.  */
/* clang-format off */
#define SMX_MAMBA_FIELDS(groups_from)                                         \
  { SMX_SIZE_FIELD (state_size, 128, 1) },                                    \
  { SMX_SIZE_FIELD (groups, 1, 1), SMX_OPTION (groups, groups_from) },        \
  { SMX_FLAG_FIELD (in_proj_bias, 0) },                                       \
  { SMX_FLAG_FIELD (out_proj_bias, 0) },                                      \
  { SMX_FLAG_FIELD (d_per_channel, 0) }
/* clang-format on */

/* Reads the sizes that both have, but for G and N.  Returns E.  */
int64_t smx_mamba_read_shapes (struct smx_shapes *shapes,
                               seqmix_layer_config *config);

enum smx_mamba_rows
{
  SMX_PROJECTED,
  SMX_CONTROLS, /* PROJECTED's last columns; f32 in a 16-bit pass */
  SMX_PREPARED, /* what the scan takes from the operators before it */
  SMX_SCANNED,
  SMX_GATED, /* SCANNED itself, in a layer without a norm after its scan */
  SMX_MAMBA_ROWS
};

struct smx_mamba_widths
{
  int64_t E, GN, projected, controls, prepared;
  bool has_norm;
};

struct smx_entry smx_mamba_skip_entry (const seqmix_layer_config *config);

void smx_mamba_take_activations (struct smx_pass *pass,
                                 struct smx_region *region,
                                 struct smx_mamba_widths widths,
                                 seqmix_tensor *rows);
/* From X to PROJECTED and CONTROLS.  */
void smx_mamba_add_in_proj (const struct smx_graph *graph, seqmix_tensor x);
/* The parameter D, numbered SKIP, as the scans take it.  */
seqmix_tensor smx_mamba_use_skip (const struct smx_graph *graph, int skip);

enum smx_norm_gate
{
  SMX_NO_GATE,
  SMX_GATE_FIRST,
  SMX_GATE_LAST
};

/* From SCANNED to GATED.  */
void smx_mamba_add_norm (const struct smx_graph *graph, int weight,
                         int64_t groups, enum smx_norm_gate gate);

#endif
