/* A model's two ends: the stem, from x to the stream h, and the head's map to
   y.  With standardize, x and y are in physical units:

     h = input_proj ((x - input_mean) / input_scale)
     y = output_proj (...) output_scale + output_mean

   With nan_is_missing, a NaN in x gives input_proj a 0, and adds its column of
   missing_proj.weight to h.  */

#ifndef SMX_ENDS_H
#define SMX_ENDS_H

#include "layers/pass.h"

static inline bool
smx_prepares_inputs (const struct smx_plan *plan)
{
  return plan->model.standardize || plan->model.nan_is_missing;
}

/* The types of the network's x and y, and of their gradients.  16 bits are too
   few for physical units.  */

static inline seqmix_dtype
smx_x_dtype (const struct smx_plan *plan)
{
  return smx_prepares_inputs (plan) ? plan->wide : plan->dtype;
}

static inline seqmix_dtype
smx_y_dtype (const struct smx_plan *plan)
{
  return plan->model.standardize ? plan->wide : plan->dtype;
}

/* The parameters that those two fields add, which are the last.  */
int smx_count_series_entries (const struct smx_plan *plan);
void smx_declare_series_entries (struct smx_plan *plan);

seqmix_status smx_stem_forward (struct smx_pass *pass, seqmix_tensor x,
                                seqmix_tensor stream);
/* DX may be absent.  */
seqmix_status smx_stem_backward (struct smx_pass *pass, seqmix_tensor x,
                                 seqmix_tensor d_stream, seqmix_tensor dx);
seqmix_status smx_head_forward (struct smx_pass *pass, struct smx_linear head);
seqmix_status smx_head_backward (struct smx_pass *pass,
                                 struct smx_linear_map map,
                                 seqmix_tensor normed, seqmix_tensor dy,
                                 seqmix_tensor d_normed);

#endif
