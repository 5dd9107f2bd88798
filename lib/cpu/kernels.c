/* The kernels, as one unit.  It is compiled for each instruction set, once
   for float and once, with SMX_DOUBLE, for double; SMX_KERNELS names the
   result.  16-bit types are computed in float.  */

#include "cpu/common/gemm.h"
#include "cpu/common/gemv.h"
#include "cpu/delta_rule/delta_scan.h"
#include "cpu/delta_rule/kdn_scan.h"
#include "cpu/elementwise/conv.h"
#include "cpu/elementwise/gated_norm.h"
#include "cpu/elementwise/gather_scatter.h"
#include "cpu/elementwise/rotary.h"
#include "cpu/elementwise/scale.h"
#include "cpu/elementwise/standardize.h"
#include "cpu/elementwise/swiglu.h"
#include "cpu/kalman/isotropic_gain.h"
#include "cpu/kalman/kalman_gain.h"
#include "cpu/mamba1/mamba1_scan.h"
#include "cpu/ssd/mamba2_backward.h"
#include "cpu/ssd/mamba2_step.h"
#include "cpu/ssd/mamba3_backward.h"
#include "cpu/ssd/mimo_backward.h"
#include "cpu/ssd/mimo_step.h"
#include "cpu/training/column_sum.h"
#include "cpu/training/cross_entropy.h"
#include "cpu/training/dropout.h"
#include "cpu/training/optimizer.h"

static void
smx_cpu_mamba2_scan (const struct smx_device *device, struct smx_call *call)
{
  const seqmix_mamba2_scan_args *args = call->args;
  call->path = call->step ? "step" : "chunked";
  if (call->step)
    mamba_step (device, call, mamba2_step_task);
  else if (call->grads)
    mamba2_backward (device, call);
  else
    mamba_forward (device, call, MAMBA_TENSORS (args), mamba2_forward_task);
}

static void
smx_cpu_mamba3_scan (const struct smx_device *device, struct smx_call *call)
{
  const seqmix_mamba3_scan_args *args = call->args;
  call->path = call->step ? "step" : "chunked";
  if (call->step)
    mamba_step (device, call, mamba3_step_task);
  else if (call->grads)
    mamba3_backward (device, call);
  else
    mamba_forward (device, call, MAMBA_TENSORS (args), mamba3_forward_task);
}

static void
smx_cpu_mimo_scan (const struct smx_device *device, struct smx_call *call)
{
  struct mimo_operands args = mimo_operands_of (call->args), grads;
  struct smx_call inner = *call;
  inner.args = &args;
  if (call->step)
    mamba_step (device, &inner, mimo_step_task);
  else if (call->grads)
    {
      grads = mimo_operands_of (call->grads);
      inner.grads = &grads;
      mimo_backward (device, &inner);
    }
  else
    mamba_forward (device, &inner, MAMBA_TENSORS (&args.shared),
                   mimo_forward_task);
  call->scratch = inner.scratch;
  call->path = call->step ? "step" : "chunked";
}

#define KERNEL(name, NAME) smx_cpu_##name,
const struct smx_cpu_kernels SMX_KERNELS
    = { .operators = { SMX_OPERATORS (KERNEL) }, .copy_row = copy_row };
