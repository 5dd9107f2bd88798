/* The benchmark's cases.  */

#include "cases.h"

#include "tool.h"

static double
scalar_decay_flops (const struct smx_sizes *sizes)
{
  return 4.0 * (double)(sizes->B * sizes->T * sizes->H * sizes->P * sizes->N);
}

static double
delta_rule_flops (const struct smx_sizes *sizes)
{
  return 6.0 * (double)(sizes->B * sizes->T * sizes->H * sizes->K * sizes->V);
}

static double
gemm_flops (const struct smx_sizes *sizes)
{
  return 2.0 * (double)(sizes->M * sizes->N * sizes->K);
}

#define SIZES(batch, time, heads) .B = (batch), .T = (time), .H = (heads)
#define MAMBA_HEAD .G = 1, .P = 64, .N = 128
#define MAMBA2_SCAN &smx_mamba2_scan_operator, "d dt_bias", scalar_decay_flops
#define MAMBA3_HEAD MAMBA_HEAD, .R = 32
#define MAMBA3_SCAN                                                           \
  &smx_mamba3_scan_operator, "z d dt_bias b_bias c_bias", scalar_decay_flops
#define DELTA_SIZES(batch, time, heads)                                       \
  SIZES (batch, time, heads), .G = (heads), .K = 128, .V = 128
#define KDN_SCAN &smx_kdn_scan_operator, "precision", delta_rule_flops
#define DELTA_SCAN &smx_delta_scan_operator, "beta", delta_rule_flops

/* clang-format off */
const struct bench_case bench_cases[] = {
  { "mamba2_scan/train", MAMBA2_SCAN, { SIZES (4, 4096, 64), MAMBA_HEAD },
    ON_GPU },
  { "mamba2_scan/long", MAMBA2_SCAN, { SIZES (1, 32768, 32), MAMBA_HEAD },
    ON_GPU },
  { "mamba2_scan/cpu", MAMBA2_SCAN, { SIZES (1, 2048, 24), MAMBA_HEAD },
    ON_CPU },
  { "mamba2_scan/step1", MAMBA2_SCAN, { SIZES (1, 1, 64), MAMBA_HEAD },
    ON_CPU | ON_GPU },
  { "mamba2_scan/step128", MAMBA2_SCAN, { SIZES (128, 1, 64), MAMBA_HEAD },
    ON_GPU },
  { "mamba3_scan/train", MAMBA3_SCAN, { SIZES (4, 4096, 64), MAMBA3_HEAD },
    ON_GPU },
  { "mamba3_scan/long", MAMBA3_SCAN, { SIZES (1, 32768, 32), MAMBA3_HEAD },
    ON_GPU },
  { "mamba3_scan/cpu", MAMBA3_SCAN, { SIZES (1, 2048, 24), MAMBA3_HEAD },
    ON_CPU },
  { "mamba3_scan/step1", MAMBA3_SCAN, { SIZES (1, 1, 64), MAMBA3_HEAD },
    ON_CPU | ON_GPU },
  { "mamba3_scan/step128", MAMBA3_SCAN, { SIZES (128, 1, 64), MAMBA3_HEAD },
    ON_GPU },
  { "kdn_scan/train", KDN_SCAN, { DELTA_SIZES (4, 4096, 18) }, ON_GPU },
  { "kdn_scan/long", KDN_SCAN, { DELTA_SIZES (1, 32768, 18) }, ON_GPU },
  { "kdn_scan/cpu", KDN_SCAN, { DELTA_SIZES (1, 2048, 8) }, ON_CPU },
  { "kdn_scan/step1", KDN_SCAN, { DELTA_SIZES (1, 1, 18) }, ON_CPU | ON_GPU },
  { "kdn_scan/step128", KDN_SCAN, { DELTA_SIZES (128, 1, 18) }, ON_GPU },
  { "delta_scan/train", DELTA_SCAN, { DELTA_SIZES (4, 4096, 18) }, ON_GPU },
  { "delta_scan/long", DELTA_SCAN, { DELTA_SIZES (1, 32768, 18) }, ON_GPU },
  { "delta_scan/cpu", DELTA_SCAN, { DELTA_SIZES (1, 2048, 8) }, ON_CPU },
  { "delta_scan/step1", DELTA_SCAN, { DELTA_SIZES (1, 1, 18) },
    ON_CPU | ON_GPU },
  { "delta_scan/step128", DELTA_SCAN, { DELTA_SIZES (128, 1, 18) }, ON_GPU },
  { "gemm/2048", &smx_gemm_operator, "", gemm_flops,
    { .M = 2048, .N = 2048, .K = 2048 }, ON_CPU | ON_GPU },
  { 0 },
};
/* clang-format on */

struct trial_problem
case_problem (const struct bench_case *bench_case, seqmix_dtype dtype,
              struct smx_sizes sizes)
{
  const struct smx_operator *op = bench_case->op;
  struct trial_problem problem = trial_plain_problem (op, dtype, sizes);
  if (!trial_include (&problem, bench_case->optional_tensors))
    fail ("%s names a tensor that %s lacks", bench_case->name, op->name);
  if (op->id == SMX_DELTA_SCAN)
    {
      seqmix_delta_scan_args *args = (void *)&problem.attributes;
      args->qk_norm_eps = 1e-6; /* as in KDA */
    }
  problem.in_place = is_step (bench_case);
  for (size_t i = 0; i < op->tensor_count; i++)
    if (problem.in_place && smx_is_state (&op->tensors[i]))
      problem.tensors[i].present = true;
  if (op->has_backward && !problem.in_place)
    trial_include_gradients (&problem);
  return problem;
}
