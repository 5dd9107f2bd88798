/* What the files of this folder share.  */

#ifndef TRIAL_INTERNAL_H
#define TRIAL_INTERNAL_H

#include "trial.h"

/* recipes.c and recipes/: all that is particular to an operator.  */

typedef double trial_draw (struct trial_random *random,
                           const struct trial_problem *problem);

/* What has no such row is normally distributed.  */
struct trial_values
{
  const char *field; /* an input, or an output for its gradient */
  trial_draw *draw;
};

struct trial_recipe
{
  /* Within WORK multiply-adds, where it can.  */
  void (*draw_sizes) (struct trial_random *random, struct smx_sizes *sizes,
                      double work);
  /* Optional.  */
  void (*draw_attributes) (struct trial_random *random,
                           struct trial_problem *problem);
  /* Optional.  Makes a legal choice among tensors that depend on each other,
     and leaves one that is legal already.  */
  void (*settle) (struct trial_problem *problem);
  struct trial_values values[8];
  /* For an operator with indices.  */
  int64_t (*draw_index) (struct trial_random *random,
                         const struct trial_problem *problem, int64_t token);
  /* Optional.  Called once all values are drawn.  */
  bool (*correlate) (struct trial *trial);
  const char *circular;     /* an output that is an angle in [0, 2 pi) */
  unsigned refused_layouts; /* a bit for each */
  /* The sizes of which a sample can take a part: some of B, H and M, along
     which results are independent, and T, along which states carry all.  */
  const char *sampled;
  double tolerance_16_bit; /* 0: the usual */
};

const struct trial_recipe *trial_recipe_of (const struct smx_operator *op);

/* problem.c */

void trial_settle (struct trial_problem *problem);

/* trial.c */

/* Both add a line to the report, and return false, if something failed.  */
bool trial_complain (struct trial *trial, const char *format, ...)
    __attribute__ ((format (printf, 2, 3)));
bool trial_succeeds (struct trial *trial, const seqmix_context *context,
                     seqmix_status status);

enum trial_use
{
  TRIAL_FOR_LAYOUT,
  TRIAL_FOR_VALUES
};

/* Independent numbers for each USE of each slot.  */
struct trial_random trial_stream (const struct trial *trial,
                                  struct trial_slot slot, enum trial_use use);

/* fill.c */

/* A NaN, in any type, that arithmetic does not produce by itself.  */
extern const uint64_t trial_canary_bits;

/* snapshot.c */

/* A part of each size; all of it where the count is negative.  */
struct trial_window
{
  struct smx_sizes start, count;
};

seqmix_tensor trial_narrow (const struct trial *trial, struct trial_slot slot,
                            struct trial_window window);
bool trial_capture_window (struct trial *trial, struct trial_window window,
                           struct trial_snapshot *snapshot);

/* compare.c */

/* A SAMPLE holds only a part of the sum that is a parameter's gradient, so
   those are passed over.  */
bool trial_compare_window (struct trial *trial, struct trial_window window,
                           bool sample, const struct trial_snapshot *want);

#endif
