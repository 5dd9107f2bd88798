/* The activations of delta_scan's log decay and beta, round its chunked
   kernels.  */

#include "gpu/common/planning.h"
#include "gpu/delta_rule/delta_rule.h"

#include "cl/delta_rule/params.h"

static struct smx_delta_gate_params
gate_params (const struct smx_call *call, const struct smx_delta_gate *gate,
             const seqmix_tensor *gates)
{
  const struct smx_sizes *sizes = &call->sizes;
  return (struct smx_delta_gate_params){
    .raw = smx_gpu_view (&gate->raw),
    .a_log = smx_gpu_view (&gate->a_log),
    .bias = smx_gpu_view (&gate->bias),
    .gates = smx_gpu_view (gates),
    .tokens = sizes->B * sizes->T,
    .T = sizes->T,
    .H = sizes->H,
    .channels = gate->raw.rank == 4 ? sizes->K : 1,
    .limit = smx_gpu_real (call->dtype, gate->limit)
  };
}

static int64_t
runs_of (const struct smx_delta_gate_params *p)
{
  return smx_ceil_div (p->tokens, SMX_DELTA_GATE_RUN);
}

static seqmix_tensor
take_gates (struct smx_call *call, const struct smx_delta_gate *gate)
{
  return smx_gpu_take_wide (call, gate->raw.rank, gate->raw.shape);
}

seqmix_status
smx_gpu_delta_gate (struct smx_gpu *gpu, struct smx_call *call,
                    const struct smx_delta_gate *gate, seqmix_tensor *gates)
{
  *gates = take_gates (call, gate);
  struct smx_delta_gate_params p = gate_params (call, gate, gates);
  struct smx_launch launch
      = { .kernel = "delta_gates",
          .buffers = { &gate->raw, &gate->a_log, &gate->bias, gates },
          SMX_PARAMS (p) };
  return smx_gpu_launch_items (gpu, call, &launch,
                               runs_of (&p) * p.H * p.channels);
}

seqmix_tensor
smx_gpu_delta_gate_grads (struct smx_call *call,
                          const struct smx_delta_gate *gate,
                          const struct smx_delta_gate *grads)
{
  const seqmix_tensor *own = &grads->raw;
  if (!smx_present (own) && !smx_present (&grads->a_log)
      && !smx_present (&grads->bias))
    return *own;
  /* A decay for each channel is large enough to be worth a second rounding,
     but a lone a_log's gradient is too delicate.  In f16 the gate's gradient
     could overflow where its input's does not.  */
  bool in_place = smx_present (own) && own->rank == 4 && call->sizes.H > 1
                  && own->dtype != SEQMIX_F16;
  return in_place ? *own : take_gates (call, gate);
}

seqmix_status
smx_gpu_delta_gate_backward (struct smx_gpu *gpu, struct smx_call *call,
                             const struct smx_delta_gate *gate,
                             const seqmix_tensor *gate_grads,
                             const struct smx_delta_gate *grads)
{
  if (!smx_present (gate_grads))
    return SEQMIX_OK;
  struct smx_delta_gate_params p = gate_params (call, gate, gate_grads);
  int64_t runs = runs_of (&p), columns = p.H * p.channels;
  int64_t summed = smx_present (&gate->a_log) ? columns : 0;
  seqmix_tensor a_log_terms = SMX_TAKE_WIDE (call, runs, summed);
  seqmix_tensor bias_terms = SMX_TAKE_WIDE (call, runs, summed);
  p.raw_grad = smx_gpu_view (&grads->raw);
  p.a_log_terms = smx_gpu_offset (&a_log_terms);
  p.bias_terms = smx_gpu_offset (&bias_terms);
  struct smx_launch launch
      = { .kernel = "delta_gate_grads",
          .buffers = { &gate->raw, &gate->a_log, &gate->bias, gate_grads,
                       &grads->raw, &a_log_terms, &bias_terms },
          SMX_PARAMS (p) };
  SMX_TRY (smx_gpu_launch_items (gpu, call, &launch, runs * columns));
  SMX_TRY (smx_gpu_sum (gpu, call, &grads->bias, &bias_terms, runs, columns));
  if (p.channels == 1 || !smx_present (&grads->a_log))
    return smx_gpu_sum (gpu, call, &grads->a_log, &a_log_terms, runs, columns);
  seqmix_tensor by_column = SMX_TAKE_WIDE (call, columns);
  SMX_TRY (smx_gpu_sum (gpu, call, &by_column, &a_log_terms, runs, columns));
  return smx_gpu_sum (gpu, call, &grads->a_log, &by_column, p.channels, 1);
}
