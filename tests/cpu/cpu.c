/* What is particular to the cpu backend: sizes past each of its divisions of
   work, the products that go to the BLAS, and its threads.  */

#include <fenv.h>

#include "../trials.h"
#include "operators/primitives.h"

#define LOSS_SHAPES(name, NAME)                                               \
  { &smx_##name##_operator, "many tokens", { .B = 7, .T = 999, .C = 3 } },    \
      { &smx_##name##_operator,                                               \
        "many channels",                                                      \
        { .B = 3, .T = 333, .C = 131 } },

/* Each is large enough to be shared among threads.  */
static const struct
{
  const struct smx_operator *op;
  const char *what;
  struct smx_sizes sizes;
} shapes[] = {
  { &smx_mamba2_scan_operator,
    "several spans of chunks",
    { .B = 1, .T = 2210, .H = 5, .G = 1, .P = 5, .N = 7 } },
  { &smx_mamba2_scan_operator,
    "uneven blocks of heads",
    { .B = 2, .T = 70, .H = 38, .G = 2, .P = 9, .N = 18 } },
  { &smx_mamba2_scan_operator,
    "long chunks",
    { .B = 1, .T = 135, .H = 10, .G = 1, .P = 49, .N = 84 } },
  { &smx_mamba2_scan_operator,
    "heads past 256",
    { .B = 1, .T = 66, .H = 2, .G = 1, .P = 300, .N = 260 } },
  { &smx_mamba2_scan_operator,
    "a step of many sequences",
    { .B = 150, .T = 1, .H = 6, .G = 2, .P = 19, .N = 16 } },
  { &smx_mamba2_scan_operator,
    "segments",
    { .B = 1, .T = 3210, .H = 2, .G = 1, .P = 5, .N = 7 } },
  { &smx_mamba3_scan_operator,
    "segments of several spans",
    { .B = 1, .T = 4300, .H = 4, .G = 2, .P = 5, .N = 7, .R = 3 } },
  { &smx_mamba3_scan_operator,
    "uneven blocks of heads",
    { .B = 2, .T = 70, .H = 38, .G = 2, .P = 9, .N = 18, .R = 9 } },
  { &smx_mamba3_scan_operator,
    "long chunks",
    { .B = 1, .T = 135, .H = 10, .G = 1, .P = 49, .N = 85, .R = 37 } },
  { &smx_mamba3_scan_operator,
    "a step of many sequences",
    { .B = 150, .T = 1, .H = 6, .G = 2, .P = 19, .N = 16, .R = 5 } },
  { &smx_mimo_scan_operator,
    "uneven blocks of heads, and several spans",
    { .B = 1, .T = 270, .H = 38, .G = 2, .P = 9, .N = 18, .R = 9, .M = 3 } },
  { &smx_mimo_scan_operator,
    "large states, and the highest rank",
    { .B = 1, .T = 9, .H = 3, .G = 1, .P = 49, .N = 86, .R = 37, .M = 16 } },
  { &smx_mimo_scan_operator,
    "a step of many sequences",
    { .B = 50, .T = 1, .H = 6, .G = 2, .P = 35, .N = 16, .R = 5, .M = 4 } },
  { &smx_kalman_gain_operator,
    "segments",
    { .B = 1, .T = 1300, .H = 3, .K = 21 } },
  { &smx_kdn_scan_operator,
    "a gain in segments",
    { .B = 2, .T = 1300, .H = 3, .K = 21, .V = 5 } },
  { &smx_kdn_scan_operator,
    "whole sequences",
    { .B = 3, .T = 300, .H = 3, .K = 21, .V = 5 } },
  { &smx_delta_scan_operator,
    "splits of one head",
    { .B = 1, .T = 610, .H = 1, .G = 1, .K = 45, .V = 131 } },
  { &smx_kdn_scan_operator,
    "splits of two heads",
    { .B = 1, .T = 420, .H = 2, .K = 21, .V = 70 } },
  { &smx_delta_scan_operator,
    "a step of many sequences",
    { .B = 250, .T = 1, .H = 4, .G = 2, .K = 19, .V = 16 } },
  { &smx_kdn_scan_operator,
    "a step of many sequences",
    { .B = 250, .T = 1, .H = 3, .K = 19, .V = 16 } },
  { &smx_rotary_operator,
    "many tokens",
    { .B = 3, .T = 130, .H = 3, .N = 41, .R = 19 } },
  { &smx_conv_operator,
    "a filter longer than a block",
    { .B = 3, .T = 75, .C = 270, .W = 40 } },
  { &smx_conv_operator,
    "a step of many sequences",
    { .B = 700, .T = 1, .C = 70, .W = 4 } },
  { &smx_conv_operator,
    "a step of whole vectors",
    { .B = 300, .T = 1, .C = 144, .W = 4 } },
  { &smx_gated_norm_operator,
    "many tokens",
    { .B = 3, .T = 900, .C = 35, .K = 35 } },
  { &smx_swiglu_operator, "many tokens", { .B = 3, .T = 333, .C = 131 } },
  { &smx_gather_rows_operator,
    "many tokens",
    { .B = 3, .T = 333, .C = 270, .V = 50 } },
  { &smx_scatter_rows_operator,
    "many tokens",
    { .B = 3, .T = 333, .C = 270, .V = 50 } },
  { &smx_gemm_operator, "many tiles", { .M = 530, .N = 135, .K = 230 } },
  { &smx_gemm_operator, "one slab", { .M = 1030, .N = 80, .K = 33 } },
  { &smx_gemv_operator,
    "many rows",
    { .M = 5, .N = 401, .V = 412, .K = 777 } },
  { &smx_column_sum_operator, "many rows", { .M = 700, .C = 270 } },
  { &smx_standardize_operator, "many rows", { .M = 700, .C = 270 } },
  { &smx_dropout_operator, "many tokens", { .B = 3, .T = 333, .C = 131 } },
  { &smx_clip_operator, "many runs", { .C = 140001 } },
  { &smx_adamw_operator, "many runs", { .C = 70001 } },
  SMX_LOSSES (LOSS_SHAPES)
};

static struct trial_problem
shape_problem (size_t i, seqmix_dtype dtype)
{
  struct trial_problem problem
      = full_problem (shapes[i].op, dtype, shapes[i].sizes);
  /* It then has sums over tokens, which the threads must not reorder.  */
  if (problem.op->id == SMX_DELTA_SCAN)
    use_raw_gates (&problem, 0);
  return problem;
}

/* Whether PROBLEM gives the bits of WANT with that many threads.  */
static bool
repeats_with (int threads, const struct trial_problem *problem,
              const struct trial_snapshot *want)
{
  seqmix_context *context = tap_cpu_context (threads);
  struct trial trial;
  start_trial (&trial, context, problem);
  struct trial_snapshot got = run_and_capture (&trial);
  bool same = same_snapshots (problem->op, want, &got);
  trial_free_snapshot (problem->op, &got);
  trial_destroy (&trial);
  seqmix_context_destroy (context);
  return same;
}

static void
test_shapes (seqmix_context *context, const seqmix_device_info *device)
{
  for (size_t i = 0; i < SMX_COUNT_OF (shapes); i++)
    {
      struct tally tally = { 0 };
      for (seqmix_dtype dtype = SEQMIX_F64; dtype <= SEQMIX_F32; dtype++)
        {
          struct trial_problem problem = shape_problem (i, dtype);
          struct trial trial;
          start_trial (&trial, context, &problem);
          bool passed = check_trial (&trial);
          struct trial_snapshot first;
          require_trial (&trial, trial_capture (&trial, &first));
          passed = passed && repeats_with (1, &problem, &first)
                   && repeats_with (5, &problem, &first);
          trial_free_snapshot (problem.op, &first);
          finish_trial (&tally, &trial, passed);
        }
      report_tally (&tally, device, "%s: %s, on any number of threads",
                    shapes[i].op->name, shapes[i].what);
    }
}

/* With few heads, a long sequence is cut into segments.  Packed beside it is
   one that has fewer, or that is short or empty.  Memory is long, so that
   what a segment hands on still counts at the end of the next.  */
static void
test_segments (seqmix_context *context, const seqmix_device_info *device,
               const struct smx_operator *op)
{
  static const int64_t packings[][3]
      = { { 0, 1100, 4200 }, { 0, 4199, 4200 }, { 0, 0, 4200 } };
  struct tally tally = { 0 };
  struct seeds seeds = sweep_seeds (12);
  for (uint64_t seed = seeds.first; seed < seeds.end; seed++)
    {
      struct smx_sizes sizes = {
        .B = 1, .T = 4200, .H = 2, .G = 1, .P = 3, .N = 5, .K = 5, .V = 3
      };
      sizes.R = has_phase (op) ? 2 : 0;
      struct trial_problem problem
          = full_problem (op, seed % 3 ? SEQMIX_F64 : SEQMIX_F32, sizes);
      problem.seed = seed;
      if (seed % 2)
        trial_randomize (&problem);
      problem.long_memory = true;
      pack_problem (&problem, packings[seed / 2 % SMX_COUNT_OF (packings)], 2);
      check_problem (&tally, context, &problem);
    }
  report_tally (&tally, device, "%s: packed segments", op->name);
}

/* Bits 0 to 2 of VARIANT transpose a, b and c, and bit 3 accumulates.  */
static void
check_large_product (struct tally *tally, seqmix_context *context,
                     seqmix_dtype dtype, unsigned variant, const char *path)
{
  struct trial_problem problem = trial_plain_problem (
      &smx_gemm_operator, dtype,
      (struct smx_sizes){ .M = 1030, .N = 1025, .K = 1021 });
  problem.large = true;
  smx_gemm_args *attributes = (void *)&problem.attributes;
  attributes->accumulate = variant >> 3;
  struct trial trial;
  start_trial (&trial, context, &problem);
  for (int i = 0; i < 3; i++)
    if (variant >> i & 1)
      {
        seqmix_tensor *matrix
            = smx_tensor_in (&trial.args, &problem.op->tensors[i]);
        matrix->strides[0] = 1;
        matrix->strides[1] = matrix->shape[0];
      }
  finish_trial (tally, &trial,
                trial_check_sample (&trial, (variant % 3) / 2.0)
                    && strcmp (trial.forward_path, path) == 0);
}

static void
test_blas (seqmix_context *context, const seqmix_device_info *device)
{
  struct tally tally = { 0 };
  check_large_product (&tally, context, SEQMIX_F32, 0, "blas");
  check_large_product (&tally, context, SEQMIX_F32, 11, "blas");
  check_large_product (&tally, context, SEQMIX_F64, 13, "blas");
  check_large_product (&tally, context, SEQMIX_BF16, 14, "blas");
  check_large_product (&tally, context, SEQMIX_F16, 1, "blas");
  report_tally (&tally, device, "large products go to the BLAS");
  seqmix_context *confined = tap_cpu_context (2);
  check_large_product (&tally, confined, SEQMIX_F32, 10, "simd");
  report_tally (&tally, device, "but not when threads are limited");
  seqmix_context_destroy (confined);
}

#ifdef _OPENMP
/* OpenMP keeps its threads, and their modes, from one region to the next.  */
static bool
leaves_workers_alone (const struct trial_problem *problem,
                      const struct trial_snapshot *want)
{
  int traps = 0, changed = 0;
#pragma omp parallel num_threads(2) reduction(| : traps)
  {
    fesetround (FE_UPWARD);
    feenableexcept (FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
    traps = fegetexcept ();
#pragma omp master
    fesetenv (FE_DFL_ENV);
  }
  bool same = repeats_with (2, problem, want);
  fesetround (FE_UPWARD);
  feenableexcept (traps);
#pragma omp parallel num_threads(2) reduction(+ : changed)
  {
    volatile float denormal = 0x1p-140F;
    changed = fegetround () != FE_UPWARD || fegetexcept () != traps
              || denormal * 2 == 0;
    fesetenv (FE_DFL_ENV);
  }
  return same && !changed;
}

static void
test_openmp (seqmix_context *context)
{
  struct trial_problem problem = shape_problem (1, SEQMIX_F32);
  struct trial trial;
  start_trial (&trial, context, &problem);
  struct trial_snapshot want = run_and_capture (&trial);
  int differing = 0;
#pragma omp parallel for num_threads(2) reduction(+ : differing)
  for (int i = 0; i < 4; i++)
    differing += !repeats_with (i, &problem, &want);
  tap_ok (!differing, "cpu: calls from inside a parallel region");
  tap_ok (leaves_workers_alone (&problem, &want),
          "cpu: the modes of OpenMP's threads neither matter nor change");
  trial_free_snapshot (problem.op, &want);
  trial_destroy (&trial);
}
#endif

/* Beside the long sequence, an empty one and a short one leave splits idle. */
static void
test_idle_splits (const seqmix_device_info *device)
{
  static const int64_t offsets[] = { 0, 0, 20, 620 };
  seqmix_context *context = tap_cpu_context (12);
  struct tally tally = { 0 };
  struct trial_problem problem
      = full_problem (&smx_delta_scan_operator, SEQMIX_F32,
                      (struct smx_sizes){ .H = 1, .G = 1, .K = 45, .V = 131 });
  pack_problem (&problem, offsets, SMX_COUNT_OF (offsets) - 1);
  check_problem (&tally, context, &problem);
  report_tally (&tally, device, "delta_scan: splits of packed sequences");
  seqmix_context_destroy (context);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  test_shapes (context, device);
  test_segments (context, device, &smx_mamba2_scan_operator);
  test_segments (context, device, &smx_mamba3_scan_operator);
  test_segments (context, device, &smx_mimo_scan_operator);
  test_segments (context, device, &smx_kalman_gain_operator);
  test_segments (context, device, &smx_kdn_scan_operator);
  test_idle_splits (device);
  test_blas (context, device);
#ifdef _OPENMP
  test_openmp (context);
#else
  tap_skip ("cpu: OpenMP's threads", "built without OpenMP");
#endif
}

int
main (void)
{
  tap_each_device ("cpu", test_device);
  return tap_done ();
}
