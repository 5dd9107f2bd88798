/* Recipes for the primitives of embeddings, products and training.  */

#include "operators/primitives.h"
#include "draws.h"

enum
{
  NOT_FOR_BLAS
  = 1U << TRIAL_SPREAD | 1U << TRIAL_REVERSED | 1U << TRIAL_BROADCAST
};

/* Few rows or many, so that indices repeat or do not.  */
static void
table_sizes (struct trial_random *random, struct smx_sizes *sizes, double work)
{
  trial_channel_sizes (random, sizes, work);
  sizes->V = trial_draw_size (random, work / 8 / (double)sizes->C);
}

static int64_t
row_index (struct trial_random *random, const struct trial_problem *problem,
           int64_t token)
{
  (void)token;
  return trial_integer (random, 0, problem->sizes.V - 1);
}

const struct trial_recipe trial_gather_rows_recipe = {
  .draw_sizes = table_sizes,
  .draw_index = row_index,
  .sampled = "",
};

static void
scatter_attributes (struct trial_random *random, struct trial_problem *problem)
{
  smx_rows_args *args = (void *)&problem->attributes;
  args->accumulate = trial_chance (random, 0.5);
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

const struct trial_recipe trial_scatter_rows_recipe = {
  .draw_sizes = table_sizes,
  .draw_attributes = scatter_attributes,
  .draw_index = row_index_or_stray,
  .sampled = "",
};

static void
gemm_sizes (struct trial_random *random, struct smx_sizes *sizes, double work)
{
  sizes->M = trial_draw_size (random, cbrt (work));
  sizes->N = trial_draw_size (random, cbrt (work));
  sizes->K = trial_draw_size (
      random, fmin (work / (double)(sizes->M * sizes->N), 2000));
}

static void
gemm_attributes (struct trial_random *random, struct trial_problem *problem)
{
  smx_gemm_args *args = (void *)&problem->attributes;
  args->accumulate = trial_integer (random, 0, 1);
}

static double
old_product (struct trial_random *random, const struct trial_problem *problem)
{
  const smx_gemm_args *args = (const void *)&problem->attributes;
  return args->accumulate ? trial_normal (random) : NAN;
}

const struct trial_recipe trial_gemm_recipe = {
  .draw_sizes = gemm_sizes,
  .draw_attributes = gemm_attributes,
  .values = { { "c", old_product } },
  .refused_layouts = NOT_FOR_BLAS,
  .sampled = "M",
};

static void
gemv_sizes (struct trial_random *random, struct smx_sizes *sizes, double work)
{
  sizes->M = trial_draw_size (random, 20);
  sizes->K = trial_draw_size (random, fmin (work / 200, 5000));
  sizes->N = trial_draw_size (random, work / (double)(sizes->M * sizes->K));
  sizes->V = sizes->N + trial_integer (random, 0, 11);
}

static void
gemv_attributes (struct trial_random *random, struct trial_problem *problem)
{
  smx_gemv_args *args = (void *)&problem->attributes;
  args->accumulate = trial_integer (random, 0, 1);
  args->gate_first = trial_integer (random, 0, 1);
  args->eps = trial_log_uniform (random, 1e-6, 1);
}

/* A problem that leaves V out has no tail.  */
static void
gemv_settle (struct trial_problem *problem)
{
  struct smx_sizes *sizes = &problem->sizes;
  sizes->V = smx_max (sizes->V, sizes->N);
}

static double
old_output (struct trial_random *random, const struct trial_problem *problem)
{
  const smx_gemv_args *args = (const void *)&problem->attributes;
  return args->accumulate ? trial_normal (random) : NAN;
}

const struct trial_recipe trial_gemv_recipe = {
  .draw_sizes = gemv_sizes,
  .draw_attributes = gemv_attributes,
  .settle = gemv_settle,
  .values = { { "y", old_output } },
  .sampled = "M",
};

static void
column_sizes (struct trial_random *random, struct smx_sizes *sizes,
              double work)
{
  sizes->C = trial_draw_size (random, 600);
  sizes->M = trial_draw_size (random, work / 8 / (double)sizes->C);
}

const struct trial_recipe trial_column_sum_recipe = {
  .draw_sizes = column_sizes,
  .sampled = "",
};

static void
scale_attributes (struct trial_random *random, struct trial_problem *problem)
{
  smx_scale_args *args = (void *)&problem->attributes;
  args->factor = trial_uniform (random, -3, 3);
}

const struct trial_recipe trial_scale_recipe = {
  .draw_sizes = column_sizes,
  .draw_attributes = scale_attributes,
  .sampled = "M",
};

static void
standardize_attributes (struct trial_random *random,
                        struct trial_problem *problem)
{
  smx_standardize_args *args = (void *)&problem->attributes;
  args->inverse = trial_integer (random, 0, 1);
}

static double
scale_or_zero (struct trial_random *random,
               const struct trial_problem *problem)
{
  (void)problem;
  return trial_chance (random, 0.2) ? 0 : trial_log_uniform (random, 0.1, 10);
}

static double
gap (struct trial_random *random, const struct trial_problem *problem)
{
  (void)problem;
  return trial_chance (random, 0.3) ? NAN : trial_normal (random);
}

const struct trial_recipe trial_standardize_recipe = {
  .draw_sizes = column_sizes,
  .draw_attributes = standardize_attributes,
  .values = { { "scale", scale_or_zero }, { "gaps", gap } },
  .sampled = "M",
};

static void
dropout_attributes (struct trial_random *random, struct trial_problem *problem)
{
  smx_dropout_args *args = (void *)&problem->attributes;
  args->rate = trial_uniform (random, 0, 0.9);
  args->key = (int64_t)trial_bits (random);
  args->first = (int64_t)(trial_bits (random) >> 1);
}

static int64_t
any_counter (struct trial_random *random, const struct trial_problem *problem,
             int64_t token)
{
  (void)problem, (void)token;
  return trial_integer (random, INT32_MIN, INT32_MAX);
}

const struct trial_recipe trial_dropout_recipe = {
  .draw_sizes = trial_channel_sizes,
  .draw_attributes = dropout_attributes,
  .draw_index = any_counter,
  .sampled = "",
};

static void
flat_sizes (struct trial_random *random, struct smx_sizes *sizes, double work)
{
  sizes->C = trial_draw_size (random, work / 16);
  /* Near enough that the same max_norm suits both.  */
  sizes->N = sizes->C / 2 + 1;
}

static void
clip_attributes (struct trial_random *random, struct trial_problem *problem)
{
  smx_clip_args *args = (void *)&problem->attributes;
  args->max_norm
      = sqrt ((double)problem->sizes.C) * trial_uniform (random, 0.1, 1.5);
  args->measure_only = trial_chance (random, 0.25);
}

const struct trial_recipe trial_clip_recipe = {
  .draw_sizes = flat_sizes,
  .draw_attributes = clip_attributes,
  .refused_layouts = NOT_FOR_BLAS,
  .sampled = "",
};

/* Large enough for each term to show.  */
static void
adamw_attributes (struct trial_random *random, struct trial_problem *problem)
{
  smx_adamw_args *args = (void *)&problem->attributes;
  args->step = trial_draw_size (random, 2000);
  args->decayed = trial_integer (random, 0, problem->sizes.C + 1);
  args->learning_rate = trial_uniform (random, 0.1, 1);
  args->weight_decay = trial_uniform (random, 0, 0.5);
  if (trial_chance (random, 0.5))
    return;
  args->beta1 = trial_uniform (random, 0, 0.95);
  args->beta2 = trial_uniform (random, 0, 0.99);
  args->eps = trial_uniform (random, 0.01, 1);
}

const struct trial_recipe trial_adamw_recipe = {
  .draw_sizes = flat_sizes,
  .draw_attributes = adamw_attributes,
  .values = { { "square", trial_near_one } },
  .refused_layouts = NOT_FOR_BLAS,
  .sampled = "",
};
