/* Recipes for the Mambas' scans.  */

#include "draws.h"

static void
mamba2_attributes (struct trial_random *random, struct trial_problem *problem)
{
  seqmix_mamba2_scan_args *args = (void *)&problem->attributes;
  if (trial_chance (random, 0.25))
    args->dt_min = 0x1p-7;
  if (trial_chance (random, 0.25))
    args->dt_max = trial_chance (random, 0.5) ? 0x1p-4 : 1;
  args->dt_activated = trial_chance (random, 0.2);
  args->a_activated = trial_chance (random, 0.2);
}

static double
mamba2_a_log (struct trial_random *random, const struct trial_problem *problem)
{
  const seqmix_mamba2_scan_args *args = (const void *)&problem->attributes;
  double a_log = trial_log_rate (random, problem);
  return args->a_activated ? -exp (a_log) : a_log;
}

/* Without softplus, the clamp takes what is negative.  */
static double
mamba2_dt_bias (struct trial_random *random,
                const struct trial_problem *problem)
{
  const seqmix_mamba2_scan_args *args = (const void *)&problem->attributes;
  double bias = trial_step_bias (random, problem);
  return args->dt_activated ? log1p (exp (bias)) : bias;
}

const struct trial_recipe trial_mamba2_scan_recipe = {
  .draw_sizes = trial_scan_sizes,
  .draw_attributes = mamba2_attributes,
  .values = { { "dt_bias", mamba2_dt_bias },
              { "a_log", mamba2_a_log },
              { "d", trial_near_one } },
  .sampled = "BTH",
};

static void
mamba3_sizes (struct trial_random *random, struct smx_sizes *sizes,
              double work)
{
  trial_scan_sizes (random, sizes, work);
  sizes->R = trial_draw_pairs (random, sizes->N);
}

static void
draw_rates (struct trial_random *random, const struct trial_problem *problem,
            int64_t *a_activation, double *a_floor, int64_t *activated)
{
  if (trial_chance (random, 0.5))
    *a_activation = SEQMIX_ACTIVATION_HEAVY_TAIL;
  /* The floor acts on some of the rates, but equals none that a 16-bit a can
     give, where its gradient would be ambiguous.  */
  if (trial_chance (random, 0.3))
    *a_floor = problem->long_memory ? 0.0213 : 0.713;
  *activated = trial_chance (random, 0.25);
}

static void
mamba3_attributes (struct trial_random *random, struct trial_problem *problem)
{
  seqmix_mamba3_scan_args *args = (void *)&problem->attributes;
  draw_rates (random, problem, &args->a_activation, &args->a_floor,
              &args->activated);
}

static double
attribute (const struct trial_problem *problem, const char *name)
{
  const struct smx_attribute_spec *spec = problem->op->attributes;
  while (strcmp (spec->name, name) != 0)
    spec++;
  return smx_get_attribute (&problem->attributes, spec);
}

static double
step (struct trial_random *random, const struct trial_problem *problem)
{
  return attribute (problem, "activated")
             ? trial_log_uniform (random, 0.001, 1)
             : trial_normal (random);
}

static double
step_bias (struct trial_random *random, const struct trial_problem *problem)
{
  return attribute (problem, "activated")
             ? trial_log_uniform (random, 0.001, 0.1)
             : trial_step_bias (random, problem);
}

static double
raw_rate (struct trial_random *random, const struct trial_problem *problem)
{
  if (attribute (problem, "activated"))
    return -trial_log_uniform (random, 1e-4, problem->long_memory ? 0.05 : 3);
  if (!problem->long_memory)
    return trial_normal (random);
  double rate = trial_log_uniform (random, 0.002, 0.2);
  return attribute (problem, "a_activation") == SEQMIX_ACTIVATION_HEAVY_TAIL
             ? 1 - 1 / rate
             : log (expm1 (rate));
}

/* Members of both forms' recipes.  */
/* clang-format off */
#define MAMBA3_VALUES                                                         \
  .values = { { "dt", step }, { "dt_bias", step_bias }, { "a", raw_rate },    \
              { "b_bias", trial_near_one }, { "c_bias", trial_near_one },     \
              { "d", trial_near_one }, { "phase_in", trial_any_angle } },     \
  .circular = "phase_out", .sampled = "BTH"
/* clang-format on */

const struct trial_recipe trial_mamba3_scan_recipe = {
  .draw_sizes = mamba3_sizes,
  .draw_attributes = mamba3_attributes,
  MAMBA3_VALUES,
};

static void
mimo_sizes (struct trial_random *random, struct smx_sizes *sizes, double work)
{
  int64_t M = trial_draw_size (random, trial_chance (random, 0.8) ? 5 : 16);
  trial_scan_sizes (random, sizes, work / (double)M);
  sizes->M = M;
  sizes->N += sizes->N % 2;
  sizes->R = trial_draw_pairs (random, sizes->N);
}

static void
mimo_attributes (struct trial_random *random, struct trial_problem *problem)
{
  seqmix_mimo_scan_args *args = (void *)&problem->attributes;
  draw_rates (random, problem, &args->a_activation, &args->a_floor,
              &args->activated);
  if (trial_chance (random, 0.3))
    args->eps = 0.25;
}

/* The norm of very few numbers magnifies their rounding when all are small. */
static void
settle_mimo (struct trial_problem *problem)
{
  int row = trial_index (problem->op, "norm_weight");
  if (problem->sizes.P < 4)
    problem->tensors[row].present = problem->gradients[row].present = false;
}

const struct trial_recipe trial_mimo_scan_recipe = {
  .draw_sizes = mimo_sizes,
  .draw_attributes = mimo_attributes,
  .settle = settle_mimo,
  MAMBA3_VALUES,
};
