/* What the recipes share.  */

#ifndef TRIAL_RECIPES_DRAWS_H
#define TRIAL_RECIPES_DRAWS_H

#include "../internal.h"

/* From 1 to MOST, often at or beside a power of two, where tiles end.  */
int64_t trial_draw_size (struct trial_random *random, double most);
/* B and T, for at most about TOKENS in all.  */
void trial_draw_tokens (struct trial_random *random, struct smx_sizes *sizes,
                        double tokens);
/* Rotary pairs of N channels: often none, or all that fit.  */
int64_t trial_draw_pairs (struct trial_random *random, int64_t N);

void trial_channel_sizes (struct trial_random *random, struct smx_sizes *sizes,
                          double work);
void trial_scan_sizes (struct trial_random *random, struct smx_sizes *sizes,
                       double work);

/* Initially 1, but equal values would hide a wrong index.  */
double trial_near_one (struct trial_random *random,
                       const struct trial_problem *problem);
double trial_step_bias (struct trial_random *random,
                        const struct trial_problem *problem);
double trial_log_rate (struct trial_random *random,
                       const struct trial_problem *problem);
double trial_any_angle (struct trial_random *random,
                        const struct trial_problem *problem);

#endif
