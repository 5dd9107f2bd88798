/* Sizes and values that several families of operators draw alike.  */

#include "draws.h"

int64_t
trial_draw_size (struct trial_random *random, double most)
{
  most = fmax (most, 1);
  double size = trial_log_uniform (random, 1, most + 1);
  if (trial_chance (random, 0.4))
    size = trial_uniform (random, 1, most + 1);
  if (trial_chance (random, 0.4))
    size = exp2 (round (log2 (size))) + (double)trial_integer (random, -1, 1);
  return (int64_t)fmin (fmax (size, 1), most);
}

void
trial_draw_tokens (struct trial_random *random, struct smx_sizes *sizes,
                   double tokens)
{
  sizes->B = trial_chance (random, 0.5) ? 1 : trial_integer (random, 2, 4);
  sizes->T = trial_chance (random, 0.15)
                 ? 1
                 : trial_draw_size (
                     random, fmin (fmax (tokens / (double)sizes->B, 3), 700));
}

int64_t
trial_draw_pairs (struct trial_random *random, int64_t N)
{
  if (trial_chance (random, 0.4))
    return trial_chance (random, 0.25) ? 0 : N / 2;
  return trial_integer (random, smx_min (N / 2, 1), N / 2);
}

void
trial_channel_sizes (struct trial_random *random, struct smx_sizes *sizes,
                     double work)
{
  sizes->C = trial_draw_size (random, fmin (work / 100, 1100));
  sizes->C *= trial_integer (random, 1, 4);
  trial_draw_tokens (random, sizes, work / 32 / (double)sizes->C);
}

void
trial_scan_sizes (struct trial_random *random, struct smx_sizes *sizes,
                  double work)
{
  sizes->G = trial_draw_size (random, 3);
  sizes->H = sizes->G * trial_draw_size (random, 4);
  double most = fmin (sqrt (work / 10), 256);
  sizes->P = trial_draw_size (random, trial_chance (random, 0.5) ? most : 16);
  sizes->N = trial_draw_size (random, trial_chance (random, 0.5) ? most : 16);
  trial_draw_tokens (
      random, sizes,
      work / (double)(sizes->H * (sizes->P + 8) * (sizes->N + 8)));
}

double
trial_near_one (struct trial_random *random,
                const struct trial_problem *problem)
{
  (void)problem;
  return trial_uniform (random, 0.5, 1.5);
}

double
trial_step_bias (struct trial_random *random,
                 const struct trial_problem *problem)
{
  (void)problem;
  return log (expm1 (trial_log_uniform (random, 0.001, 0.1)));
}

double
trial_log_rate (struct trial_random *random,
                const struct trial_problem *problem)
{
  return log (problem->long_memory ? trial_log_uniform (random, 0.002, 0.2)
                                   : trial_uniform (random, 1, 16));
}

double
trial_any_angle (struct trial_random *random,
                 const struct trial_problem *problem)
{
  (void)problem;
  return trial_chance (random, 0.7) ? trial_uniform (random, 0, 2 * M_PI)
                                    : trial_uniform (random, -30, 30);
}
