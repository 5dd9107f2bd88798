/* Recipes for the losses.  */

#include "draws.h"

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
  return trial_near_one (random, problem)
         * (double)(sizes->B * sizes->T * sizes->C);
}

static double
from_0_to_1 (struct trial_random *random, const struct trial_problem *problem)
{
  (void)problem;
  return trial_uniform (random, 0.01, 0.99);
}

#define REGRESSION_VALUES                                                     \
  { "target", target }, { "weight", from_0_to_1 }, { "loss", loss_scale }

const struct trial_recipe trial_squared_error_recipe = {
  .draw_sizes = trial_channel_sizes,
  .values = { REGRESSION_VALUES },
  .sampled = "",
};

static double
log_scale (struct trial_random *random, const struct trial_problem *problem)
{
  (void)problem;
  return trial_uniform (random, -1, 2);
}

const struct trial_recipe trial_gaussian_nll_recipe = {
  .draw_sizes = trial_channel_sizes,
  .values = { REGRESSION_VALUES, { "log_scale", log_scale } },
  .sampled = "",
};

static void
quantile_attributes (struct trial_random *random,
                     struct trial_problem *problem)
{
  seqmix_quantile_loss_args *args = (void *)&problem->attributes;
  args->level = from_0_to_1 (random, problem);
}

const struct trial_recipe trial_quantile_loss_recipe = {
  .draw_sizes = trial_channel_sizes,
  .draw_attributes = quantile_attributes,
  .values = { REGRESSION_VALUES, { "levels", from_0_to_1 } },
  .sampled = "",
};

static void
entropy_attributes (struct trial_random *random, struct trial_problem *problem)
{
  seqmix_cross_entropy_args *args = (void *)&problem->attributes;
  if (trial_chance (random, 0.5))
    args->ignore_index = trial_integer (random, -1, 1);
}

/* Their exponentials would overflow.  */
static double
logit (struct trial_random *random, const struct trial_problem *problem)
{
  return 3 * trial_normal (random) + (problem->long_memory ? 100 : 0);
}

static double
token_loss_scale (struct trial_random *random,
                  const struct trial_problem *problem)
{
  return trial_near_one (random, problem)
         * (double)(problem->sizes.B * problem->sizes.T);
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

const struct trial_recipe trial_cross_entropy_recipe = {
  .draw_sizes = trial_channel_sizes,
  .draw_attributes = entropy_attributes,
  .values = { { "logits", logit }, { "loss", token_loss_scale } },
  .draw_index = class_index,
  .sampled = "",
};
