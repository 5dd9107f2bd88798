/* For each operator: its random sizes, attributes and values.  */

#include "internal.h"
#include "operators/primitives.h"

/* From 1 to MOST, often at or beside a power of two, where tiles end.  */
static int64_t
draw_size (struct trial_random *random, double most)
{
  most = fmax (most, 1);
  double size = trial_log_uniform (random, 1, most + 1);
  if (trial_chance (random, 0.4))
    size = trial_uniform (random, 1, most + 1);
  if (trial_chance (random, 0.4))
    size = exp2 (round (log2 (size))) + (double)trial_integer (random, -1, 1);
  return (int64_t)fmin (fmax (size, 1), most);
}

/* B and T, for at most about TOKENS in all.  */
static void
draw_tokens (struct trial_random *random, struct smx_sizes *sizes,
             double tokens)
{
  sizes->B = trial_chance (random, 0.5) ? 1 : trial_integer (random, 2, 4);
  sizes->T = trial_chance (random, 0.15)
                 ? 1
                 : draw_size (random,
                              fmin (fmax (tokens / (double)sizes->B, 3), 700));
}

static int64_t
draw_divisor (struct trial_random *random, int64_t count)
{
  int64_t divisor = draw_size (random, fmin ((double)count, 16));
  while (count % divisor != 0)
    divisor--;
  return divisor;
}

static void
conv_sizes (struct trial_random *random, struct smx_sizes *sizes, double work)
{
  sizes->W = trial_chance (random, 0.4) ? 4 : draw_size (random, 20);
  sizes->C = draw_size (random, fmin (work / 100, 600));
  draw_tokens (random, sizes, work / 8 / (double)(sizes->C * sizes->W));
}

static void
channel_sizes (struct trial_random *random, struct smx_sizes *sizes,
               double work)
{
  sizes->C = draw_size (random, fmin (work / 100, 1100));
  sizes->C *= trial_integer (random, 1, 4);
  draw_tokens (random, sizes, work / 32 / (double)sizes->C);
}

/* Few rows or many, so that indices repeat or do not.  */
static void
table_sizes (struct trial_random *random, struct smx_sizes *sizes, double work)
{
  channel_sizes (random, sizes, work);
  sizes->V = draw_size (random, work / 8 / (double)sizes->C);
}

static void
scan_sizes (struct trial_random *random, struct smx_sizes *sizes, double work)
{
  sizes->G = draw_size (random, 3);
  sizes->H = sizes->G * draw_size (random, 4);
  double most = fmin (sqrt (work / 10), 256);
  sizes->P = draw_size (random, trial_chance (random, 0.5) ? most : 16);
  sizes->N = draw_size (random, trial_chance (random, 0.5) ? most : 16);
  draw_tokens (random, sizes,
               work / (double)(sizes->H * (sizes->P + 8) * (sizes->N + 8)));
}

/* Often none, or all that fit.  */
static int64_t
draw_pairs (struct trial_random *random, int64_t N)
{
  if (trial_chance (random, 0.4))
    return trial_chance (random, 0.25) ? 0 : N / 2;
  return trial_integer (random, smx_min (N / 2, 1), N / 2);
}

static void
rotary_sizes (struct trial_random *random, struct smx_sizes *sizes,
              double work)
{
  sizes->H = draw_size (random, 8);
  sizes->N = draw_size (random, fmin (work / 200, 300));
  sizes->R = draw_pairs (random, sizes->N);
  draw_tokens (random, sizes, work / 64 / (double)(sizes->H * sizes->N));
}

static void
mamba3_sizes (struct trial_random *random, struct smx_sizes *sizes,
              double work)
{
  scan_sizes (random, sizes, work);
  sizes->R = draw_pairs (random, sizes->N);
}

static void
delta_sizes (struct trial_random *random, struct smx_sizes *sizes, double work)
{
  scan_sizes (random, sizes, work);
  sizes->K = sizes->N;
  sizes->V = sizes->P;
}

static void
gain_sizes (struct trial_random *random, struct smx_sizes *sizes, double work)
{
  sizes->H = draw_size (random, 6);
  sizes->K = draw_size (random, fmin (work / 200, 256));
  draw_tokens (random, sizes, work / 32 / (double)(sizes->H * sizes->K));
}

static void
gemm_sizes (struct trial_random *random, struct smx_sizes *sizes, double work)
{
  sizes->M = draw_size (random, cbrt (work));
  sizes->N = draw_size (random, cbrt (work));
  sizes->K
      = draw_size (random, fmin (work / (double)(sizes->M * sizes->N), 2000));
}

static void
column_sizes (struct trial_random *random, struct smx_sizes *sizes,
              double work)
{
  sizes->C = draw_size (random, 600);
  sizes->M = draw_size (random, work / 8 / (double)sizes->C);
}

static void
flat_sizes (struct trial_random *random, struct smx_sizes *sizes, double work)
{
  sizes->C = draw_size (random, work / 16);
}

static void
conv_attributes (struct trial_random *random, struct trial_problem *problem)
{
  seqmix_conv_args *args = (void *)&problem->attributes;
  if (trial_chance (random, 0.3))
    args->activation = SEQMIX_ACTIVATION_NONE;
}

static void
norm_attributes (struct trial_random *random, struct trial_problem *problem)
{
  seqmix_gated_norm_args *args = (void *)&problem->attributes;
  struct smx_sizes *sizes = &problem->sizes;
  args->groups = draw_divisor (random, sizes->C);
  args->gate_first = trial_integer (random, 0, 1);
  if (trial_chance (random, 0.4))
    args->activation = SEQMIX_ACTIVATION_SIGMOID;
  if (trial_chance (random, 0.3))
    args->eps = 0.125;
  sizes->K = trial_chance (random, 0.5) ? sizes->C : sizes->C / args->groups;
}

static void
mamba2_attributes (struct trial_random *random, struct trial_problem *problem)
{
  seqmix_mamba2_scan_args *args = (void *)&problem->attributes;
  if (trial_chance (random, 0.25))
    args->dt_min = 0x1p-7;
  if (trial_chance (random, 0.25))
    args->dt_max = trial_chance (random, 0.5) ? 0x1p-4 : 1;
}

static void
mamba3_attributes (struct trial_random *random, struct trial_problem *problem)
{
  seqmix_mamba3_scan_args *args = (void *)&problem->attributes;
  if (trial_chance (random, 0.5))
    args->a_activation = SEQMIX_ACTIVATION_HEAVY_TAIL;
  /* Amid the rates, so that it holds some of them, but at no value that a
     16-bit a gives exactly.  */
  if (trial_chance (random, 0.3))
    args->a_floor = problem->long_memory ? 0.0213 : 0.713;
}

/* Half of the time NaN, which asks for the default.  */
static double
draw_scale (struct trial_random *random, double least, double most)
{
  return trial_chance (random, 0.5) ? NAN
                                    : trial_log_uniform (random, least, most);
}

static void
gain_attributes (struct trial_random *random, struct trial_problem *problem)
{
  seqmix_kalman_gain_args *args = (void *)&problem->attributes;
  args->info_scale = draw_scale (random, 0.5, 50);
}

static void
delta_attributes (struct trial_random *random, struct trial_problem *problem)
{
  seqmix_delta_scan_args *args = (void *)&problem->attributes;
  args->scale = draw_scale (random, 0.2, 2);
  if (trial_chance (random, 0.5))
    args->qk_norm_eps = trial_chance (random, 0.5) ? 1e-6 : 0.5;
}

static void
kdn_attributes (struct trial_random *random, struct trial_problem *problem)
{
  seqmix_kdn_scan_args *args = (void *)&problem->attributes;
  args->scale = draw_scale (random, 0.2, 2);
  args->info_scale = draw_scale (random, 0.5, 50);
  if (trial_chance (random, 0.3))
    args->omega_min = 0.05;
  if (trial_chance (random, 0.3))
    args->r_min = trial_chance (random, 0.5) ? 0.5 : 0;
  args->zero_is_new = trial_chance (random, 0.3);
  trial_settle (problem);
}

static void
gemm_attributes (struct trial_random *random, struct trial_problem *problem)
{
  smx_gemm_args *args = (void *)&problem->attributes;
  args->accumulate = trial_integer (random, 0, 1);
}

static void
clip_attributes (struct trial_random *random, struct trial_problem *problem)
{
  smx_clip_args *args = (void *)&problem->attributes;
  args->max_norm
      = sqrt ((double)problem->sizes.C) * trial_uniform (random, 0.1, 1.5);
}

/* Large enough for each term to show.  */
static void
adamw_attributes (struct trial_random *random, struct trial_problem *problem)
{
  smx_adamw_args *args = (void *)&problem->attributes;
  args->step = draw_size (random, 2000);
  args->decayed = trial_integer (random, 0, problem->sizes.C + 1);
  args->learning_rate = trial_uniform (random, 0.1, 1);
  args->weight_decay = trial_uniform (random, 0, 0.5);
  if (trial_chance (random, 0.5))
    return;
  args->beta1 = trial_uniform (random, 0, 0.95);
  args->beta2 = trial_uniform (random, 0, 0.99);
  args->eps = trial_uniform (random, 0.01, 1);
}

/* Initially 1, but equal values would hide a wrong index.  */
static double
near_one (struct trial_random *random, const struct trial_problem *problem)
{
  (void)problem;
  return trial_uniform (random, 0.5, 1.5);
}

static double
filter_tap (struct trial_random *random, const struct trial_problem *problem)
{
  return trial_uniform (random, -1, 1) / sqrt ((double)problem->sizes.W);
}

static double
step_bias (struct trial_random *random, const struct trial_problem *problem)
{
  (void)problem;
  return log (expm1 (trial_log_uniform (random, 0.001, 0.1)));
}

static double
log_rate (struct trial_random *random, const struct trial_problem *problem)
{
  return log (problem->long_memory ? trial_log_uniform (random, 0.002, 0.2)
                                   : trial_uniform (random, 1, 16));
}

static double
raw_rate (struct trial_random *random, const struct trial_problem *problem)
{
  const seqmix_mamba3_scan_args *args = (const void *)&problem->attributes;
  if (!problem->long_memory)
    return trial_normal (random);
  double rate = trial_log_uniform (random, 0.002, 0.2);
  return args->a_activation == SEQMIX_ACTIVATION_HEAVY_TAIL
             ? 1 - 1 / rate
             : log (expm1 (rate));
}

static double
any_angle (struct trial_random *random, const struct trial_problem *problem)
{
  (void)problem;
  return trial_chance (random, 0.7) ? trial_uniform (random, 0, 2 * M_PI)
                                    : trial_uniform (random, -30, 30);
}

/* Its square norm is about 2/3, and under 2, which keeps the memory stable. */
static double
short_key (struct trial_random *random, const struct trial_problem *problem)
{
  return trial_uniform (random, -1, 1) * sqrt (2 / (double)problem->sizes.K);
}

/* A few normal numbers may all be tiny, and normalising would then magnify
   the rounding errors of their gradient without bound.  */
static double
raw_vector (struct trial_random *random, const struct trial_problem *problem)
{
  double value = trial_normal (random);
  return problem->sizes.K < 4 ? value + copysign (0.5, value) : value;
}

static double
delta_key (struct trial_random *random, const struct trial_problem *problem)
{
  const seqmix_delta_scan_args *args = (const void *)&problem->attributes;
  return (args->qk_norm_eps > 0 ? raw_vector : short_key) (random, problem);
}

/* Beta, or kappa's ratio to the key.  */
static double
write_strength (struct trial_random *random,
                const struct trial_problem *problem)
{
  return trial_uniform (random, 0.05, problem->long_memory ? 0.5 : 1);
}

static double
log_decay (struct trial_random *random, const struct trial_problem *problem)
{
  return problem->long_memory ? -trial_log_uniform (random, 1e-4, 0.02)
                              : -trial_log_uniform (random, 1e-3, 1.6);
}

/* A few reach the floor of the memory's decay.  */
static double
retention (struct trial_random *random, const struct trial_problem *problem)
{
  bool extreme = !problem->long_memory && trial_chance (random, 0.01);
  return trial_normal (random) + (extreme ? 8 : 0);
}

static double
process_noise (struct trial_random *random,
               const struct trial_problem *problem)
{
  return trial_log_uniform (random, 0.01, 1)
         * (problem->long_memory ? 0.01 : 1);
}

static double
raw_process_noise (struct trial_random *random,
                   const struct trial_problem *problem)
{
  return trial_normal (random) - (problem->long_memory ? 5 : 0);
}

static double
variance (struct trial_random *random, const struct trial_problem *problem)
{
  (void)problem;
  return trial_log_uniform (random, 0.1, 3);
}

static double
variance_or_new (struct trial_random *random,
                 const struct trial_problem *problem)
{
  const seqmix_kdn_scan_args *args = (const void *)&problem->attributes;
  return args->zero_is_new && trial_chance (random, 0.4)
             ? 0
             : variance (random, problem);
}

static double
target (struct trial_random *random, const struct trial_problem *problem)
{
  (void)problem;
  return trial_chance (random, 0.2) ? NAN : trial_normal (random);
}

/* Undoes the mean, which would put every gradient under the error's floor.  */
static double
loss_scale (struct trial_random *random, const struct trial_problem *problem)
{
  const struct smx_sizes *sizes = &problem->sizes;
  return near_one (random, problem) * (double)(sizes->B * sizes->T * sizes->C);
}

static double
token_loss_scale (struct trial_random *random,
                  const struct trial_problem *problem)
{
  return near_one (random, problem)
         * (double)(problem->sizes.B * problem->sizes.T);
}

/* Their exponentials would overflow.  */
static double
logit (struct trial_random *random, const struct trial_problem *problem)
{
  return 3 * trial_normal (random) + (problem->long_memory ? 100 : 0);
}

static int64_t
class_index (struct trial_random *random, const struct trial_problem *problem,
             int64_t token)
{
  (void)token;
  const seqmix_cross_entropy_args *args = (const void *)&problem->attributes;
  return trial_chance (random, 0.2)
             ? args->ignore_index
             : trial_integer (random, 0, problem->sizes.C - 1);
}

static void
entropy_attributes (struct trial_random *random, struct trial_problem *problem)
{
  seqmix_cross_entropy_args *args = (void *)&problem->attributes;
  if (trial_chance (random, 0.5))
    args->ignore_index = trial_integer (random, -1, 1);
}

static int64_t
row_index (struct trial_random *random, const struct trial_problem *problem,
           int64_t token)
{
  (void)token;
  return trial_integer (random, 0, problem->sizes.V - 1);
}

static int64_t
row_index_or_stray (struct trial_random *random,
                    const struct trial_problem *problem, int64_t token)
{
  const smx_rows_args *args = (const void *)&problem->attributes;
  const struct smx_sizes *sizes = &problem->sizes;
  if (args->accumulate)
    return trial_integer (random, -1, sizes->V);
  /* Each once.  */
  int64_t count = smx_max (sizes->B * sizes->T, sizes->V + 2);
  return count - 2 - (token + (int64_t)(problem->seed % 997)) % count;
}

static void
scatter_attributes (struct trial_random *random, struct trial_problem *problem)
{
  smx_rows_args *args = (void *)&problem->attributes;
  args->accumulate = trial_chance (random, 0.5);
}

static double
old_product (struct trial_random *random, const struct trial_problem *problem)
{
  const smx_gemm_args *args = (const void *)&problem->attributes;
  return args->accumulate ? trial_normal (random) : NAN;
}

enum
{
  NOT_FOR_BLAS
  = 1U << TRIAL_SPREAD | 1U << TRIAL_REVERSED | 1U << TRIAL_BROADCAST
};

const struct trial_recipe trial_recipes[SMX_OPERATOR_COUNT] = {
  [SMX_CONV] = {
    .draw_sizes = conv_sizes,
    .draw_attributes = conv_attributes,
    .values = { { "weight", filter_tap }, { "bias", filter_tap } },
    .sampled = "BT",
  },
  [SMX_GATED_NORM] = {
    .draw_sizes = channel_sizes,
    .draw_attributes = norm_attributes,
    .values = { { "weight", near_one } },
    .sampled = "BT",
  },
  [SMX_ROTARY] = {
    .draw_sizes = rotary_sizes,
    .values = { { "angle", any_angle } },
    .sampled = "BTH",
  },
  [SMX_MAMBA2_SCAN] = {
    .draw_sizes = scan_sizes,
    .draw_attributes = mamba2_attributes,
    .values
    = { { "dt_bias", step_bias }, { "a_log", log_rate }, { "d", near_one } },
    .sampled = "BTH",
  },
  [SMX_MAMBA3_SCAN] = {
    .draw_sizes = mamba3_sizes,
    .draw_attributes = mamba3_attributes,
    .values = { { "dt_bias", step_bias }, { "a", raw_rate },
                { "b_bias", near_one }, { "c_bias", near_one },
                { "d", near_one }, { "phase_in", any_angle } },
    .circular = "phase_out",
    .sampled = "BTH",
  },
  [SMX_KALMAN_GAIN] = {
    .draw_sizes = gain_sizes,
    .draw_attributes = gain_attributes,
    .values = { { "k", short_key }, { "log_decay", log_decay },
                { "omega", process_noise }, { "r", variance },
                { "variance_in", variance } },
    .sampled = "BTH",
  },
  [SMX_DELTA_SCAN] = {
    .draw_sizes = delta_sizes,
    .draw_attributes = delta_attributes,
    .settle = trial_settle_delta_scan,
    .values = { { "q", raw_vector }, { "k", delta_key },
                { "log_decay", log_decay }, { "kappa", write_strength },
                { "beta", write_strength } },
    .correlate = trial_align_kappa,
    .sampled = "BTH",
    .tolerance_16_bit = 1.5e-2,
  },
  [SMX_KDN_SCAN] = {
    .draw_sizes = delta_sizes,
    .draw_attributes = kdn_attributes,
    .settle = trial_settle_kdn_scan,
    .values = { { "q", raw_vector }, { "k", raw_vector },
                { "retention", retention }, { "omega", raw_process_noise },
                { "a_log", log_rate }, { "dt_bias", step_bias },
                { "variance_in", variance_or_new } },
    .sampled = "BTH",
    .tolerance_16_bit = 1.5e-2,
  },
  [SMX_SQUARED_ERROR] = {
    .draw_sizes = channel_sizes,
    .values = { { "target", target }, { "loss", loss_scale } },
    .sampled = "",
  },
  [SMX_CROSS_ENTROPY] = {
    .draw_sizes = channel_sizes,
    .draw_attributes = entropy_attributes,
    .values = { { "logits", logit }, { "loss", token_loss_scale } },
    .draw_index = class_index,
    .sampled = "",
  },
  [SMX_SWIGLU] = {
    .draw_sizes = channel_sizes,
    .sampled = "BT",
  },
  [SMX_GATHER_ROWS] = {
    .draw_sizes = table_sizes,
    .draw_index = row_index,
    .sampled = "",
  },
  [SMX_SCATTER_ROWS] = {
    .draw_sizes = table_sizes,
    .draw_attributes = scatter_attributes,
    .draw_index = row_index_or_stray,
    .sampled = "",
  },
  [SMX_GEMM] = {
    .draw_sizes = gemm_sizes,
    .draw_attributes = gemm_attributes,
    .values = { { "c", old_product } },
    .refused_layouts = NOT_FOR_BLAS,
    .sampled = "M",
  },
  [SMX_COLUMN_SUM] = {
    .draw_sizes = column_sizes,
    .sampled = "",
  },
  [SMX_CLIP] = {
    .draw_sizes = flat_sizes,
    .draw_attributes = clip_attributes,
    .refused_layouts = NOT_FOR_BLAS,
    .sampled = "",
  },
  [SMX_ADAMW] = {
    .draw_sizes = flat_sizes,
    .draw_attributes = adamw_attributes,
    .values = { { "square", near_one } },
    .refused_layouts = NOT_FOR_BLAS,
    .sampled = "",
  },
};
