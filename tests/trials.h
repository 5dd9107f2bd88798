/* Trials, reported through TAP.  */

#ifndef TESTS_TRIALS_H
#define TESTS_TRIALS_H

#include "../src/trial/trial.h"
#include "tap.h"

/* Many problems that are reported as one test.  */
struct tally
{
  int cases, failures;
  double worst;
};

/* Gives up on the program unless OK, which came from a function on TRIAL.  */
void require_trial (const struct trial *trial, bool ok);
/* Gives up unless TRIAL can be created.  */
void start_trial (struct trial *trial, seqmix_context *context,
                  const struct trial_problem *problem);
/* Counts TRIAL, prints its problem and report unless it PASSED, and destroys
   it.  */
void finish_trial (struct tally *tally, struct trial *trial, bool passed);
/* As trial_check, and the kernel paths must be those meant for its sizes.  */
bool check_trial (struct trial *trial);
/* All three.  */
void check_problem (struct tally *tally, seqmix_context *context,
                    const struct trial_problem *problem);
/* One test, named after the device and WHAT.  Clears TALLY.  */
void report_tally (struct tally *tally, const seqmix_device_info *device,
                   const char *what, ...)
    __attribute__ ((format (printf, 3, 4)));

/* OP with all its tensors but the offsets, and all their gradients.  */
struct trial_problem full_problem (const struct smx_operator *op,
                                   seqmix_dtype dtype, struct smx_sizes sizes);

bool supports (const seqmix_device_info *device, seqmix_dtype dtype);

/* The cases of a sweep: SEQMIX_TEST_CASES of them, or else USUAL, with seeds
   from SEQMIX_TEST_SEED, or else 1.  */
struct seeds
{
  uint64_t first, end;
};

struct seeds sweep_seeds (int usual);

#endif
