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

/* Gives mimo_scan an even N, and a rank of 3 unless M is one that it takes. */
void fit_mimo (struct trial_problem *problem);

/* OP with all its tensors but the offsets, and all their gradients.
   delta_scan lacks those that would make its log decay raw, and clip
   measures its own gradient.  */
struct trial_problem full_problem (const struct smx_operator *op,
                                   seqmix_dtype dtype, struct smx_sizes sizes);

/* A full problem of OP, with BATCH by TOKENS rows, at sizes that leave every
   tile partly filled, or if TILED at those of tensor cores.  delta_scan has
   kappa, or if TILED beta.  */
struct trial_problem typical_problem (const struct smx_operator *op,
                                      seqmix_dtype dtype, bool tiled,
                                      int64_t batch, int64_t tokens);

/* Gives PROBLEM that many rows, whatever its operator calls them.  */
void resize_problem (struct trial_problem *problem, int64_t batch,
                     int64_t tokens);

typedef void typical_test (struct tally *tally, seqmix_context *context,
                           struct trial_problem problem);

/* Gives TEST a problem of the device's, for each operator that has a backward
   pass: in f32, and at the sizes of tensor cores in bf16 and, where those take
   it, in f32.  TEST may change the
   problem, and adds to the tally, which is then reported as WHAT.  An operator
   for which it adds nothing is left out.  */
void each_typical (seqmix_context *context, const seqmix_device_info *device,
                   const char *what, typical_test *test);
/* The same for every operator.  */
void each_operator (seqmix_context *context, const seqmix_device_info *device,
                    const char *what, typical_test *test);

/* Whether NAMES, which ends with a null, is empty or has OP's.  Bails out if
   one is no operator's.  */
bool is_named_in (const struct smx_operator *op, char *const *names);
bool is_per_token (const struct smx_tensor_spec *spec);
/* Whether layers are made of it, as opposed to their products and training. */
bool belongs_to_mixers (const struct smx_operator *op);
bool is_loss (const struct smx_operator *op);
/* Whether its state is a matrix for each head.  */
bool is_scan (const struct smx_operator *op);
/* Whether it is a form of Mamba-3.  */
bool has_phase (const struct smx_operator *op);
bool has_delta_rule (const struct smx_operator *op);
/* Those, and the two gains.  */
bool in_delta_family (const struct smx_operator *op);
bool has_states (const struct smx_operator *op);
/* Whether its forward call was short enough for a step, and ran as one.  */
bool took_step (const struct trial *trial);
/* Takes away FIELD and its gradient.  */
void exclude_tensor (struct trial_problem *problem, const char *field);
void exclude_states (struct trial_problem *problem);
/* Gives delta_scan beta and its gradient, in place of kappa.  */
void use_beta (struct trial_problem *problem);
/* Likewise, and has it activate beta and the log decay.  */
void use_raw_gates (struct trial_problem *problem, double decay_bound);
/* Gives delta_scan one decay for each head.  */
void use_one_decay (struct trial_problem *problem);
/* Makes PROBLEM one row of the SEQUENCES that OFFSETS bounds.  */
void pack_problem (struct trial_problem *problem, const int64_t *offsets,
                   int64_t sequences);
/* Gives a packed TRIAL as many other OFFSETS.  */
void set_offsets (struct trial *trial, const int64_t *offsets);
/* Narrows CALL to the tokens [bounds[0], bounds[1]).  */
void slice_tokens (const struct smx_operator *op, struct trial_snapshot *call,
                   const int64_t *bounds);
/* TRIAL's tensor with that FIELD.  */
seqmix_tensor *field_of (struct trial *trial, const char *field);
/* Runs TRIAL on the values that it holds, and captures them all.  */
struct trial_snapshot run_and_capture (struct trial *trial);
/* Whether two dense views of host memory hold the same bits.  */
bool same_bits (const seqmix_tensor *a, const seqmix_tensor *b);
bool same_snapshots (const struct smx_operator *op,
                     const struct trial_snapshot *a,
                     const struct trial_snapshot *b);
/* A dense host tensor shaped LIKE, at an address that only SLOT gets, and that
   must never be touched.  */
seqmix_tensor imaginary_tensor (const seqmix_tensor *like,
                                struct trial_slot slot);
/* VIEW = VALUE, everywhere.  */
void set_all (seqmix_context *context, seqmix_tensor view, double value);

/* Each of these takes all that TRIAL's calls write.  */
void set_results (struct trial *trial, double value);
bool results_are_nan (struct trial *trial);

bool has_tensor_path (const seqmix_device_info *device);
/* Of a delta rule, whose backward pass then avoids that path.  */
bool has_lone_rate (const struct trial_problem *problem);
/* Whether the portable kernels have matrix units there, and whether the scans
   take them in DTYPE.  */
bool has_mma (const seqmix_device_info *device);
bool scans_on_mma (const seqmix_device_info *device, seqmix_dtype dtype);
bool is_oracle (const seqmix_device_info *device);
/* OpenCL on a CPU, where each variant of a kernel takes long to compile, or
   the emulator of CUDA.  */
bool is_slow (const seqmix_device_info *device);
/* Whether the device is slow, and SEQMIX_TEST_FULL is not 1.  */
bool is_brief (seqmix_context *context);
/* Whether the device is slow, and OP's chunked form takes long there.  */
bool is_costly (seqmix_context *context, const struct smx_operator *op);

/* The cases of a sweep: SEQMIX_TEST_CASES of them, or else USUAL, with seeds
   from SEQMIX_TEST_SEED, or else 1.  */
struct seeds
{
  uint64_t first, end;
};

struct seeds sweep_seeds (int usual);

#endif
