/* The benchmark's cases.  */

#include "cases.h"

#include <stdio.h>
#include <stdlib.h>

enum
{
  TRAIN_B = 4,
  TRAIN_T = 4096,
  CELLS = 10000,
  UNEVEN_SEQUENCES = 64,
  /* The widths of the layers' first projections.  */
  MAMBA2_PROJECTION = 8512,
  MAMBA3_PROJECTION = 8672,
  MIMO_PROJECTION = 9440,
  KDN_PROJECTION = 6912
};

/* The lengths are 1, 3000, 17, 64, 2047, 513, 2 and so on.  */
static const int64_t mixed_offsets[]
    = { 0,    1,    3001, 3018,  3082,  5129,  5642,  5644,  6934,  7034,
        9765, 9828, 9893, 10670, 11694, 11701, 13501, 13801, 16201, 16384 };

static double
ssd_flops (const struct smx_sizes *sizes)
{
  return 4.0 * (double)(sizes->B * sizes->T * sizes->H * sizes->P * sizes->N);
}

static double
mimo_flops (const struct smx_sizes *sizes)
{
  return ssd_flops (sizes) * (double)sizes->M;
}

static double
delta_rule_flops (const struct smx_sizes *sizes)
{
  return 6.0 * (double)(sizes->B * sizes->T * sizes->H * sizes->K * sizes->V);
}

static double
mamba1_flops (const struct smx_sizes *sizes)
{
  return 4.0 * (double)(sizes->B * sizes->T * sizes->C * sizes->N);
}

/* Its scan has twice the width.  */
static double
mamba1_layer_flops (const struct smx_sizes *sizes)
{
  return 2 * mamba1_flops (sizes);
}

static double
conv_flops (const struct smx_sizes *sizes)
{
  return 2.0 * (double)(sizes->B * sizes->T * sizes->C * sizes->W);
}

static double
norm_flops (const struct smx_sizes *sizes)
{
  return 4.0 * (double)(sizes->B * sizes->T * sizes->C);
}

static double
gemm_flops (const struct smx_sizes *sizes)
{
  return 2.0 * (double)(sizes->M * sizes->N * sizes->K);
}

static void
as_in_kda (void *args)
{
  ((seqmix_delta_scan_args *)args)->qk_norm_eps = 1e-6;
}

static void
as_in_mamba2 (void *args)
{
  ((seqmix_gated_norm_args *)args)->gate_first = 1;
}

static void
as_in_mamba3 (void *args)
{
  ((seqmix_gated_norm_args *)args)->groups = 64;
}

static void
as_in_kdn (void *args)
{
  seqmix_gated_norm_args *norm = args;
  norm->groups = 18;
  norm->activation = SEQMIX_ACTIVATION_SIGMOID;
}

static const struct scan
{
  const struct smx_operator *op;
  const char *optional_tensors;
  void (*set_attributes) (void *args);
  double (*flops) (const struct smx_sizes *sizes);
  struct smx_sizes head; /* without G, each head is a group */
  int64_t train_heads, long_heads, cpu_heads;
  int64_t groups; /* of that variant; 0: the operator has none */
  const char *projected[3];
  int64_t projection_width;
} scans[] = {
  /* clang-format off */
  { &smx_mamba2_scan_operator, "d dt_bias", NULL, ssd_flops,
    { .G = 1, .P = 64, .N = 128 }, 64, 32, 24, 8,
    { "x", "b", "c" }, MAMBA2_PROJECTION },
  { &smx_mamba3_scan_operator, "z d dt_bias b_bias c_bias", NULL,
    ssd_flops, { .G = 1, .P = 64, .N = 128, .R = 32 }, 64, 32, 24, 8,
    { "x", "b", "c" }, MAMBA3_PROJECTION },
  { &smx_mimo_scan_operator, "z mimo_z d dt_bias b_bias c_bias", NULL,
    mimo_flops, { .G = 1, .P = 64, .N = 128, .R = 32, .M = 4 }, 64, 32, 24, 8,
    { "x", "b", "c" }, MIMO_PROJECTION },
  { &smx_kdn_scan_operator, "precision", NULL, delta_rule_flops,
    { .K = 128, .V = 128 }, 18, 18, 8, 0, { "q", "k", "v" }, KDN_PROJECTION },
  { &smx_delta_scan_operator, "beta", as_in_kda, delta_rule_flops,
    { .K = 128, .V = 128 }, 18, 18, 8, 9, { "q", "k", "v" }, KDN_PROJECTION },
  /* clang-format on */
};

#define TRAINING .B = TRAIN_B, .T = TRAIN_T
#define SMALL_STEP .B = CELLS, .T = 1, .C = 32
#define SLICED(name, width) .projected = { name }, .projection_width = (width)
#define MAMBA1_SCAN(name, batch, tokens, channels)                            \
  "mamba1_scan/" name, &smx_mamba1_scan_operator, "z d dt_bias", NULL,        \
      mamba1_flops,                                                           \
  {                                                                           \
    .B = (batch), .T = (tokens), .C = (channels), .G = 1, .N = 16             \
  }

#define DELTANET_LAYER(name, where, kind, names, ...)                         \
  {                                                                           \
    name, &smx_delta_scan_operator, "", NULL, delta_rule_flops,               \
        { .K = 128, .V = 128, __VA_ARGS__ }, where,                           \
        .mixer = SEQMIX_MIXER_##kind, .layout = SEQMIX_LAYOUT_##names,        \
        .list_parts = list_deltanet_parts                                     \
  }

#define ISOTROPIC_LAYER(name, where, ...)                                     \
  {                                                                           \
    "isotropic_layer/" name, &smx_delta_scan_operator, "", NULL,              \
        delta_rule_flops, { .K = 128, .V = 128, __VA_ARGS__ }, where,         \
        .mixer = SEQMIX_MIXER_KDN, .list_parts = list_deltanet_parts          \
  }

#define MODEL(name, where, depth, width)                                      \
  {                                                                           \
    "model/" name, &smx_mamba2_scan_operator, "", NULL, NULL,                 \
        { .B = 1, .T = 1, .C = (width), .V = 50288 }, where,                  \
        .mixer = SEQMIX_MIXER_MAMBA2, .blocks = (depth)                       \
  }

#define GATED_DELTA(name, ...)                                                \
  {                                                                           \
    "delta_scan/" name, &smx_delta_scan_operator, "beta", as_in_kda,          \
        delta_rule_flops, { __VA_ARGS__ }, ON_GPU, .has_head_decay = true     \
  }

static const struct bench_case other_cases[] = {
  /* clang-format off */
  { MAMBA1_SCAN ("train", TRAIN_B, TRAIN_T, 4096), .suits = ON_GPU },
  { MAMBA1_SCAN ("channel-major", TRAIN_B, TRAIN_T, 4096), .suits = ON_GPU,
    .channel_major = true },
  { MAMBA1_SCAN ("long", 1, 32768, 2048), .suits = ON_GPU },
  { MAMBA1_SCAN ("cpu", 1, 2048, 1536), .suits = ON_CPU },
  { MAMBA1_SCAN ("step1", 1, 1, 4096), .suits = ON_CPU | ON_GPU },
  { MAMBA1_SCAN ("step128", 128, 1, 4096), .suits = ON_GPU },
  { "mamba2_scan/grouped", &smx_mamba2_scan_operator, "d dt_bias", NULL,
    ssd_flops, { .B = 1, .T = 8192, .H = 128, .G = 8, .P = 64, .N = 128 },
    .suits = ON_GPU },
  { "mamba2_scan/wide", &smx_mamba2_scan_operator, "d dt_bias", NULL,
    ssd_flops, { .B = 2, .T = 4096, .H = 32, .G = 2, .P = 128, .N = 256 },
    .suits = ON_GPU },
  GATED_DELTA ("gdn", TRAINING, .H = 32, .G = 16, .K = 128, .V = 128),
  GATED_DELTA ("gdn-long", .B = 1, .T = 32768, .H = 32, .G = 16, .K = 128,
               .V = 128),
  GATED_DELTA ("gdn-shard", .B = 1, .T = 32768, .H = 8, .G = 2, .K = 128,
               .V = 128),
  GATED_DELTA ("gdn-96", .B = 2, .T = 4096, .H = 30, .G = 30, .K = 96,
               .V = 192),
  GATED_DELTA ("gdn-wide", TRAINING, .H = 6, .G = 6, .K = 256, .V = 512),
  { "conv/mamba2", &smx_conv_operator, "bias", NULL, conv_flops,
    { TRAINING, .C = 4352, .W = 4 }, ON_GPU, SLICED ("x", MAMBA2_PROJECTION) },
  { "conv/kdn", &smx_conv_operator, "", NULL, conv_flops,
    { TRAINING, .C = 2304, .W = 4 }, ON_GPU, SLICED ("x", KDN_PROJECTION) },
  { "gated_norm/mamba2", &smx_gated_norm_operator, "z", as_in_mamba2,
    norm_flops, { TRAINING, .C = 4096 }, ON_GPU,
    SLICED ("z", MAMBA2_PROJECTION) },
  { "gated_norm/mamba3", &smx_gated_norm_operator, "z", as_in_mamba3,
    norm_flops, { TRAINING, .C = 4096 }, ON_GPU,
    SLICED ("z", MAMBA3_PROJECTION) },
  { "gated_norm/kdn", &smx_gated_norm_operator, "z", as_in_kdn, norm_flops,
    { TRAINING, .C = 2304, .K = 128 }, .suits = ON_GPU },
  { "gated_norm/block", &smx_gated_norm_operator, "", NULL, norm_flops,
    { TRAINING, .C = 2048 }, .suits = ON_GPU },
  { "mamba1_layer/train", &smx_mamba1_scan_operator, "", NULL,
    mamba1_layer_flops, { TRAINING, .C = 2048, .N = 16 }, ON_GPU,
    .mixer = SEQMIX_MIXER_MAMBA1, .list_parts = list_mamba1_parts },
  { "mamba1_layer/cpu", &smx_mamba1_scan_operator, "", NULL,
    mamba1_layer_flops, { .B = 1, .T = 1024, .C = 768, .N = 16 }, ON_CPU,
    .mixer = SEQMIX_MIXER_MAMBA1, .list_parts = list_mamba1_parts },
  { "mamba2_layer/train", &smx_mamba2_scan_operator, "", NULL,
    ssd_flops, { TRAINING, .C = 2048, .H = 64, .P = 64, .N = 128 },
    ON_GPU, .mixer = SEQMIX_MIXER_MAMBA2 },
  { "mamba3_layer/train", &smx_mamba3_scan_operator, "", NULL,
    ssd_flops, { TRAINING, .C = 2048, .H = 64, .P = 64, .N = 128 },
    ON_GPU, .mixer = SEQMIX_MIXER_MAMBA3 },
  { "mimo_layer/train", &smx_mimo_scan_operator, "", NULL, mimo_flops,
    { TRAINING, .C = 2048, .H = 64, .P = 64, .N = 128, .M = 4 }, ON_GPU,
    .mixer = SEQMIX_MIXER_MAMBA3, .list_parts = list_mimo_parts },
  { "mimo_layer/cpu", &smx_mimo_scan_operator, "", NULL, mimo_flops,
    { .B = 1, .T = 1024, .C = 512, .H = 16, .P = 64, .N = 128, .M = 4 }, ON_CPU,
    .mixer = SEQMIX_MIXER_MAMBA3, .list_parts = list_mimo_parts },
  { "kdn_layer/train", &smx_kdn_scan_operator, "", NULL, delta_rule_flops,
    { TRAINING, .C = 2304, .H = 18, .K = 128, .V = 128 }, ON_GPU,
    .mixer = SEQMIX_MIXER_KDN },
  ISOTROPIC_LAYER ("train", ON_GPU, TRAINING, .C = 2304, .H = 18, .G = 18),
  ISOTROPIC_LAYER ("cpu", ON_CPU, .B = 1, .T = 1024, .C = 512, .H = 4, .G = 4),
  DELTANET_LAYER ("gdn_layer/train", ON_GPU, GDN, QWEN3_5, TRAINING,
                  .C = 2048, .H = 32, .G = 16),
  DELTANET_LAYER ("gdn_layer/qwen3-next", ON_GPU, GDN, QWEN3_NEXT, TRAINING,
                  .C = 2048, .H = 32, .G = 16),
  DELTANET_LAYER ("kda_layer/train", ON_GPU, KDA, KIMI_LINEAR, TRAINING,
                  .C = 2304, .H = 32, .G = 32),
  DELTANET_LAYER ("gdn_layer/cpu", ON_CPU, GDN, QWEN3_NEXT, .B = 1, .T = 1024,
                  .C = 512, .H = 8, .G = 4),
  DELTANET_LAYER ("kda_layer/cpu", ON_CPU, KDA, KIMI_LINEAR, .B = 1, .T = 1024,
                  .C = 512, .H = 4, .G = 4),
  { "mamba2_layer/cells", &smx_mamba2_scan_operator, "", NULL,
    ssd_flops, { SMALL_STEP, .H = 4, .P = 16, .N = 16 }, ON_CPU,
    .mixer = SEQMIX_MIXER_MAMBA2 },
  { "mamba3_layer/cells", &smx_mamba3_scan_operator, "", NULL,
    ssd_flops, { SMALL_STEP, .H = 4, .P = 16, .N = 16 }, ON_CPU,
    .mixer = SEQMIX_MIXER_MAMBA3 },
  { "kdn_layer/cells", &smx_kdn_scan_operator, "", NULL, delta_rule_flops,
    { SMALL_STEP, .H = 2, .K = 16, .V = 16 }, ON_CPU,
    .mixer = SEQMIX_MIXER_KDN },
  MODEL ("130m-step", ON_CPU | ON_GPU, 24, 768),
  MODEL ("780m-step", ON_GPU, 48, 1536),
  { "gemm/2048", &smx_gemm_operator, "", NULL, gemm_flops,
    { .M = 2048, .N = 2048, .K = 2048 }, .suits = ON_CPU | ON_GPU },
  { "gemm/4096", &smx_gemm_operator, "", NULL, gemm_flops,
    { .M = 4096, .N = 4096, .K = 4096 }, .suits = ON_GPU },
  /* clang-format on */
};

/* These two write at *END, and advance it.  */

static struct bench_case *
add_plain (struct bench_case **end, const struct scan *scan, const char *name,
           int64_t B, int64_t T, int64_t H, int suits)
{
  struct bench_case *plain = (*end)++;
  *plain = (struct bench_case){ .op = scan->op,
                                .optional_tensors = scan->optional_tensors,
                                .set_attributes = scan->set_attributes,
                                .flops = scan->flops,
                                .sizes = scan->head,
                                .suits = suits };
  snprintf (plain->name, sizeof plain->name, "%s/%s", scan->op->name, name);
  plain->sizes.B = B;
  plain->sizes.T = T;
  plain->sizes.H = H;
  if (!plain->sizes.G)
    plain->sizes.G = H;
  return plain;
}

static struct bench_case *
add_variant (struct bench_case **end, const struct bench_case *plain,
             const char *suffix)
{
  struct bench_case *variant = (*end)++;
  *variant = *plain;
  size_t used = strlen (variant->name);
  snprintf (variant->name + used, sizeof variant->name - used, "-%s", suffix);
  variant->plain = plain;
  variant->suits = 0;
  return variant;
}

static void
pack (struct bench_case *variant, const int64_t *offsets, int64_t sequences)
{
  variant->offsets = offsets;
  variant->sizes.B = 1;
  variant->sizes.S = sequences;
  variant->sizes.T = offsets[sequences];
}

/* Lengths spread evenly from 1 to 1,000, in a scrambled order.  */
static void
add_uneven (struct bench_case **end, const struct bench_case *plain)
{
  static int64_t offsets[UNEVEN_SEQUENCES + 1];
  for (int i = 0; i < UNEVEN_SEQUENCES; i++)
    offsets[i + 1]
        = offsets[i] + 1
          + i * 37 % UNEVEN_SEQUENCES * 999 / (UNEVEN_SEQUENCES - 1);
  pack (add_variant (end, plain, "uneven"), offsets, UNEVEN_SEQUENCES);
}

static void
add_training (struct bench_case **end, const struct scan *scan)
{
  const struct bench_case *train = add_plain (
      end, scan, "train", TRAIN_B, TRAIN_T, scan->train_heads, ON_GPU);
  add_variant (end, train, "4095")->sizes.T = 4095;

  pack (add_variant (end, train, "packed"), mixed_offsets,
        SMX_COUNT_OF (mixed_offsets) - 1);
  add_uneven (end, train);

  add_variant (end, train, "states")->has_states = true;

  struct bench_case *sliced = add_variant (end, train, "sliced");
  memcpy (sliced->projected, scan->projected, sizeof sliced->projected);
  sliced->projection_width = scan->projection_width;

  if (scan->groups)
    add_variant (end, train, "groups")->sizes.G = scan->groups;
  add_variant (end, train, "f16")->dtype = SEQMIX_F16;
}

static void
add_scan (struct bench_case **end, const struct scan *scan)
{
  add_training (end, scan);
  const struct bench_case *lengthy
      = add_plain (end, scan, "long", 1, 32768, scan->long_heads, ON_GPU);
  add_variant (end, lengthy, "262144")->sizes.T = 262144;
  add_plain (end, scan, "cpu", 1, 2048, scan->cpu_heads, ON_CPU);
  add_plain (end, scan, "step1", 1, 1, scan->train_heads, ON_CPU | ON_GPU);
  add_plain (end, scan, "step128", 128, 1, scan->train_heads, ON_GPU);

  struct smx_sizes *small
      = &add_plain (end, scan, "cells", CELLS, 1, 2, ON_CPU)->sizes;
  small->P = small->N = scan->head.P ? 16 : 0;
  small->K = small->V = scan->head.K ? 16 : 0;
  small->R = scan->head.R ? 4 : 0;
}

static void
add_step_variants (struct bench_case **end, const struct bench_case *step)
{
  if (step->sizes.B == 1 && is_step (step))
    {
      struct bench_case *draft = add_variant (end, step, "draft8");
      draft->sizes.T = 8;
      draft->is_draft = true;
    }
  if (step->sizes.B == 128 && is_step (step))
    {
      struct bench_case *narrow = add_variant (end, step, "bf16");
      narrow->dtype = narrow->state_dtype = SEQMIX_BF16;
    }
}

static void
add_model_variants (struct bench_case **end, const struct bench_case *step)
{
  add_variant (end, step, "batch8")->sizes.B = 8;
  for (int tokens = 2; tokens <= 8; tokens *= 2)
    {
      char suffix[32];
      snprintf (suffix, sizeof suffix, "draft%d", tokens);
      struct bench_case *draft = add_variant (end, step, suffix);
      draft->sizes.T = tokens;
      draft->is_draft = true;
      struct bench_case *marked = add_variant (end, draft, "snapshots");
      marked->plain = step;
      marked->has_snapshots = true;
    }
}

void
list_cases (struct bench_case cases[MOST_CASES])
{
  struct bench_case *end = cases;
  for (size_t i = 0; i < SMX_COUNT_OF (scans); i++)
    add_scan (&end, &scans[i]);
  for (size_t i = 0; i < SMX_COUNT_OF (other_cases); i++)
    {
      *end++ = other_cases[i];
      if (strcmp (other_cases[i].name, "delta_scan/gdn") == 0)
        add_uneven (&end, end - 1);
    }
  for (const struct bench_case *each = cases, *last = end; each < last; each++)
    if (each->blocks)
      add_model_variants (&end, each);
    else if (!each->plain && each->sizes.T > 1)
      add_variant (&end, each, "x10")->sizes.T *= 10;
    else if (!each->mixer)
      add_step_variants (&end, each);
  *end = (struct bench_case){ 0 };
}

struct trial_problem
case_problem (const struct bench_case *bench_case, seqmix_dtype dtype,
              struct smx_sizes sizes)
{
  const struct smx_operator *op = bench_case->op;
  struct trial_problem problem = trial_plain_problem (
      op, bench_case->dtype ? bench_case->dtype : dtype, sizes);
  if (!trial_include (&problem, bench_case->optional_tensors)
      || (bench_case->offsets && !trial_include (&problem, "offsets")))
    abort (); /* the tables above name a tensor that OP lacks */
  if (bench_case->set_attributes)
    bench_case->set_attributes (&problem.attributes);
  if (bench_case->has_head_decay)
    problem.tensors[trial_index (op, "log_decay")]
        = (struct trial_choice){ .present = true, .form = 1, .f32 = true };
  problem.state_dtype = bench_case->state_dtype;
  problem.offsets = bench_case->offsets;
  problem.channel_major = bench_case->channel_major;
  problem.projection_width = bench_case->projection_width;
  for (size_t i = 0;
       i < SMX_COUNT_OF (bench_case->projected) && bench_case->projected[i];
       i++)
    problem.tensors[trial_index (op, bench_case->projected[i])].projected
        = true;
  problem.in_place = is_step (bench_case);
  for (size_t i = 0; i < op->tensor_count; i++)
    if (smx_is_state (&op->tensors[i]))
      problem.tensors[i].present = problem.in_place || bench_case->has_states;
  if (op->has_backward && !problem.in_place)
    trial_include_gradients (&problem);
  return problem;
}
