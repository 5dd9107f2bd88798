/* Median times of calls, by the device's clock, from a cold cache.  */

#ifndef SRC_TIMING_H
#define SRC_TIMING_H

#include "trial/trial.h"

struct stopwatch
{
  seqmix_context *context;
  bool is_gpu;
  /* Copying one to the other flushes the caches.  */
  seqmix_tensor from, to;
};

struct stopwatch stopwatch_create (seqmix_context *context);
void stopwatch_destroy (struct stopwatch *watch);

struct work
{
  void (*perform) (seqmix_context *context, const void *data);
  const void *data;
  int timer_flags;
};

/* In milliseconds.  */
double median_time (const struct stopwatch *watch, const struct work *work);
/* Bytes read plus bytes written in a millisecond of seqmix_copy.  */
double time_copy_rate (const struct stopwatch *watch);
/* Milliseconds for forward, followed by backward if BACKWARD.  */
double time_pass (const struct stopwatch *watch, const struct trial *trial,
                  bool backward);
/* Milliseconds for one of many steps in a row, with the states in place.  */
double time_step (const struct stopwatch *watch, const struct trial *trial);

#endif
