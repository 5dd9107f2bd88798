/* SSD, Mamba-2's chunked scan with one decay for each head, here with a weight
   w of each past token and e of the current one.  An operator fills in the
   operands and the cuts, calls smx_gpu_ssd_begin, writes the weights with a
   kernel of its own, and then runs the forward or the backward pass.  */

#ifndef SMX_GPU_SSD_H
#define SMX_GPU_SSD_H

#include "gpu/common/planning.h"

#include "cl/ssd/params.h"

SEQMIX_BEGIN_DECLS

/* Operands, or their gradients.  None is null, but any may be absent that the
   operator allows to be.  */
struct smx_gpu_ssd_tensors
{
  const seqmix_tensor *q, *k; /* [B,T,G,N], of the call's type or wide */
  const seqmix_tensor *x, *z, *y, *d;
  const seqmix_tensor *state_in, *state_out;

  /* Only in a rotated scan.  Among the gradients, PHASES is dense, and gets
     what ssd_phase_grads defines; LAST_K and LAST_X are those of each
     sequence's last rotated k and last x.  */
  seqmix_tensor q_bias, k_bias; /* [H,N]? */
  seqmix_tensor phases;         /* [B,T,H,R]?, dense, in turns */
  seqmix_tensor last_k, last_x; /* [S,H,N]?, [S,H,P]? */
};

struct smx_gpu_ssd
{
  struct smx_gpu *gpu;
  struct smx_call *call;
  struct smx_gpu_ssd_tensors args;
  /* Each head adds its biases to q and k, of the call's type, and rotates them
     by its phases.  */
  bool rotated;
  /* If a token has several rows, the call's T counts those, and the biases and
     last_k have a last axis for them.  */
  struct smx_gpu_cuts cuts;

  /* Set by smx_gpu_ssd_begin.  */
  struct smx_ssd_shape shape;
  seqmix_tensor weights; /* see enum smx_ssd_weight */
};

/* Comes first, for a step too: kernels count within a head's state in 32
   bits.  */
seqmix_status smx_gpu_ssd_check (struct smx_gpu *gpu,
                                 const struct smx_call *call);

void smx_gpu_ssd_begin (struct smx_gpu_ssd *ssd);
seqmix_status smx_gpu_ssd_forward (const struct smx_gpu_ssd *ssd);
/* Also takes *WEIGHT_GRADS from the scratch, and fills it.  */
seqmix_status smx_gpu_ssd_backward (const struct smx_gpu_ssd *ssd,
                                    const struct smx_gpu_ssd_tensors *grads,
                                    seqmix_tensor *weight_grads);

/* The rest is what the two passes share.  */

/* The states at the chunks' edges, or their gradients.  */
struct smx_gpu_ssd_states
{
  const seqmix_tensor *initial;
  seqmix_tensor between;
  struct smx_ssd_states views;
};

/* [B,T,H,FIELDS] from the scratch, which lies in memory as [FIELDS,H,B,T].  */
seqmix_tensor smx_gpu_ssd_take_by_head (struct smx_call *call, int64_t fields);

/* Launch GROUPS work-groups in all, or EACH for every chunk.  LAUNCH needs no
   sizes.  */
seqmix_status smx_gpu_ssd_launch_groups (const struct smx_gpu_ssd *ssd,
                                         struct smx_launch *launch,
                                         int64_t groups);
seqmix_status smx_gpu_ssd_launch (const struct smx_gpu_ssd *ssd,
                                  struct smx_launch *launch, int64_t each);

/* Of the kernels that read q or k.  */
static inline int
smx_gpu_ssd_variant (const struct smx_gpu_ssd *ssd)
{
  return ssd->cuts.row_bits ? 2 : ssd->rotated;
}

static inline int64_t
smx_gpu_ssd_tiles (const struct smx_gpu_ssd *ssd, int64_t size)
{
  return smx_ceil_div (size, smx_gpu_tile (ssd->gpu, ssd->call->dtype));
}

/* q, or else k.  */
struct smx_gpu_ssd_keys
{
  const seqmix_tensor *rows, *bias;
  struct smx_ssd_keys views;
};

struct smx_gpu_ssd_keys smx_gpu_ssd_keys_of (const struct smx_gpu_ssd *ssd,
                                             bool q);

/* Takes *SCORES from the scratch, and fills it with the dot products of each
   chunk's tokens.  If ROTATED, they are q and k.  */
seqmix_status smx_gpu_ssd_scores (const struct smx_gpu_ssd *ssd,
                                  const seqmix_tensor *left,
                                  const seqmix_tensor *right, bool rotated,
                                  seqmix_tensor *scores);

/* From STATES->initial, fills in the rest of STATES, and FINAL.  */
seqmix_status smx_gpu_ssd_pass_states (const struct smx_gpu_ssd *ssd,
                                       const seqmix_tensor *values,
                                       bool reverse,
                                       struct smx_gpu_ssd_states *states,
                                       const seqmix_tensor *final);

/* Fills in gamma.  */
seqmix_status smx_gpu_ssd_cumsum (const struct smx_gpu_ssd *ssd);

/* Writes the gradient of d, unless it is absent, from TERMS [COUNT,H,P].  */
seqmix_status smx_gpu_ssd_sum_d (const struct smx_gpu_ssd *ssd,
                                 const seqmix_tensor *dd,
                                 const seqmix_tensor *terms, int64_t count);

/* The forward pass up to the outputs.  */
seqmix_status smx_gpu_ssd_prepare (const struct smx_gpu_ssd *ssd,
                                   struct smx_gpu_ssd_states *states,
                                   seqmix_tensor *scores);

#define SMX_SSD_OUTPUT_BUFFERS 11

/* What the kernels of cl/ssd/outputs.h share: sets their first buffers, and
   the matching parameters.  */
void smx_gpu_ssd_bind_outputs (const struct smx_gpu_ssd *ssd,
                               const struct smx_gpu_ssd_states *states,
                               const seqmix_tensor *scores, bool reverse,
                               const seqmix_tensor *values,
                               const seqmix_tensor *out,
                               struct smx_launch *launch,
                               struct smx_ssd_output_params *p);

/* mma.c: the two passes on matrix units, if those take the call.  GRADS is
   null for the forward pass.  */
bool smx_gpu_ssd_suits_mma (const struct smx_gpu_ssd *ssd,
                            const struct smx_gpu_ssd_tensors *grads);
seqmix_status smx_gpu_ssd_mma_forward (const struct smx_gpu_ssd *ssd);
seqmix_status
smx_gpu_ssd_mma_backward (const struct smx_gpu_ssd *ssd,
                          const struct smx_gpu_ssd_tensors *grads,
                          seqmix_tensor *weight_grads);

SEQMIX_END_DECLS

#endif
