/* Median times of calls, by the device's clock, from a cold cache.  */

#include "timing.h"

#include <stdlib.h>

#include "tool.h"

enum
{
  FEWEST_SAMPLES = 5,
  MOST_SAMPLES = 41,
  FEWEST_GPU_STEPS = 32,
  MOST_STATE_COPIES = 256
};

/* Over twice the largest GPU cache.  */
static const int64_t past_cache_bytes = (int64_t)128 << 20;

/* COUNT calls of an operator, which take the sets of arguments in turn.  */
struct calls
{
  const char *name;
  const struct smx_args *sets, *grads;
  int64_t set_count, count;
};

struct stopwatch
stopwatch_create (seqmix_context *context)
{
  struct stopwatch watch
      = { .context = context, .is_gpu = device_of (context).is_gpu };
  /* A GPU needs a longer copy to show its rate.  */
  int64_t count
      = past_cache_bytes * (watch.is_gpu ? 4 : 1) / (int64_t)sizeof (float);
  require (context, seqmix_tensor_allocate (context, SEQMIX_F32, 1, &count,
                                            &watch.from));
  require (context,
           seqmix_tensor_allocate (context, SEQMIX_F32, 1, &count, &watch.to));
  return watch;
}

void
stopwatch_destroy (struct stopwatch *watch)
{
  require (watch->context, seqmix_tensor_free (watch->context, &watch->from));
  require (watch->context, seqmix_tensor_free (watch->context, &watch->to));
}

static void
flush_caches (const struct stopwatch *watch)
{
  require (watch->context,
           seqmix_copy (watch->context, &watch->to, &watch->from));
}

static void
perform_copy (seqmix_context *context, const void *watch)
{
  (void)context;
  flush_caches (watch);
}

static void
perform_calls (seqmix_context *context, const void *data)
{
  const struct calls *calls = data;
  for (int64_t call = 0; call < calls->count; call++)
    {
      const struct smx_args *args = &calls->sets[call % calls->set_count];
      require (context, seqmix_call (context, calls->name, args, NULL));
      if (calls->grads)
        require (context,
                 seqmix_call (context, calls->name, args, calls->grads));
    }
}

static double
time_once (const struct stopwatch *watch, const struct work *work)
{
  seqmix_context *context = watch->context;
  double milliseconds;
  flush_caches (watch);
  require (context, seqmix_timer_start (context, work->timer_flags));
  work->perform (context, work->data);
  require (context, seqmix_timer_stop (context, &milliseconds));
  return milliseconds;
}

static int
ascending (const void *first, const void *second)
{
  double a = *(const double *)first, b = *(const double *)second;
  return (a > b) - (a < b);
}

double
median_time (const struct stopwatch *watch, const struct work *work)
{
  /* The first run builds kernels and grows the workspace, which a graph must
     not; the second wakes the device's clocks.  */
  work->perform (watch->context, work->data);
  time_once (watch, work);
  double samples[MOST_SAMPLES], milliseconds_left = watch->is_gpu ? 200 : 500;
  int count = 0;
  while (count < FEWEST_SAMPLES
         || (count < MOST_SAMPLES && milliseconds_left > 0))
    {
      samples[count] = time_once (watch, work);
      milliseconds_left -= samples[count++];
    }
  qsort (samples, (size_t)count, sizeof *samples, ascending);
  return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

double
time_copy_rate (const struct stopwatch *watch)
{
  return 2 * (double)smx_bytes (&watch->from)
         / median_time (watch, &(struct work){ perform_copy, watch, 0 });
}

double
time_pass (const struct stopwatch *watch, const struct trial *trial,
           bool backward)
{
  struct calls calls = { .name = trial->problem.op->name,
                         .sets = &trial->args,
                         .grads = backward ? &trial->grads : NULL,
                         .set_count = 1,
                         .count = 1 };
  return median_time (watch, &(struct work){ perform_calls, &calls, 0 });
}

/* Enough that a state has left the cache when its turn comes again.  */
static int64_t
state_copies (const struct trial *trial)
{
  int64_t bytes = smx_max (trial_written_bytes (trial, false), 1);
  return smx_min (smx_ceil_div (past_cache_bytes, bytes), MOST_STATE_COPIES);
}

static void
copy_states (const struct trial *trial, struct smx_args *args)
{
  seqmix_context *context = trial->context;
  const struct smx_operator *op = trial->problem.op;
  *args = trial->args;
  for (size_t i = 0; i < op->tensor_count; i++)
    if (op->tensors[i].role == SMX_STATE_IN)
      {
        const struct smx_tensor_spec *spec = &op->tensors[i];
        const seqmix_tensor *first = smx_tensor_in (&trial->args, spec);
        seqmix_tensor *copy = smx_tensor_in (args, spec);
        require (context,
                 seqmix_tensor_allocate (context, first->dtype, first->rank,
                                         first->shape, copy));
        require (context, seqmix_copy (context, copy, first));
        *smx_tensor_in (args, smx_other_side (spec)) = *copy;
      }
}

static void
free_states (const struct trial *trial, struct smx_args *args)
{
  const struct smx_operator *op = trial->problem.op;
  for (size_t i = 0; i < op->tensor_count; i++)
    if (op->tensors[i].role == SMX_STATE_IN)
      require (trial->context,
               seqmix_tensor_free (trial->context,
                                   smx_tensor_in (args, &op->tensors[i])));
}

double
time_step (const struct stopwatch *watch, const struct trial *trial)
{
  int64_t copies = state_copies (trial);
  struct smx_args *sets = allocate ((size_t)copies, sizeof *sets);
  for (int64_t i = 0; i < copies; i++)
    copy_states (trial, &sets[i]);
  /* Launching a graph takes as long as a few small steps.  */
  int64_t count
      = watch->is_gpu ? smx_max (8 * copies, FEWEST_GPU_STEPS) : copies;
  struct calls calls = { .name = trial->problem.op->name,
                         .sets = sets,
                         .set_count = copies,
                         .count = count };
  struct work work = { perform_calls, &calls, SEQMIX_TIMER_GRAPH };
  double milliseconds = median_time (watch, &work) / (double)count;
  for (int64_t i = 0; i < copies; i++)
    free_states (trial, &sets[i]);
  free (sets);
  return milliseconds;
}
