/* Random problems for any operator, and their comparison with the oracle.
   The tool's check and bench commands and the tests share this.  It needs
   libseqmix and a copy of the operators' tables.  */

#ifndef TRIAL_TRIAL_H
#define TRIAL_TRIAL_H

#include "operators/operator.h"

/* random.c.  Any value is a good seed.  */

struct trial_random
{
  uint64_t state;
};

uint64_t trial_bits (struct trial_random *random);
/* Both ends included.  */
int64_t trial_integer (struct trial_random *random, int64_t least,
                       int64_t most);
bool trial_chance (struct trial_random *random, double probability);
double trial_uniform (struct trial_random *random, double least, double most);
double trial_log_uniform (struct trial_random *random, double least,
                          double most);
double trial_normal (struct trial_random *random);

/* problem.c: a description, which holds no memory.  */

enum trial_layout
{
  TRIAL_DENSE,
  TRIAL_PADDED,    /* each token's row in a wider one, 16-byte aligned */
  TRIAL_SLICED,    /* from the inside of an array larger on every axis */
  TRIAL_SHIFTED,   /* dense, one element past an aligned address */
  TRIAL_PERMUTED,  /* the axes in another order */
  TRIAL_SPREAD,    /* every other element */
  TRIAL_REVERSED,  /* some strides negative */
  TRIAL_BROADCAST, /* one stride zero; dense if the tensor is written */
  TRIAL_LAYOUT_COUNT
};

/* About one tensor, or one gradient.  */
struct trial_choice
{
  bool present;
  bool on_host; /* not in the device's memory */
  enum trial_layout layout;
  /* A gradient follows its tensor in these three.  */
  bool projected; /* in a large problem: columns of the projection */
  int form;       /* of the shape: for "H|HP", 1 is [H,P] */
  bool f32;       /* where a 16-bit call allows it; for indices, i32 */
};

struct trial_problem
{
  const struct smx_operator *op;
  seqmix_dtype dtype;
  uint64_t seed;
  struct smx_sizes sizes;     /* S counts only if offsets is present */
  struct smx_args attributes; /* the operator's struct, without tensors */
  /* In the order of the operator's table.  */
  struct trial_choice tensors[SMX_MAX_TENSORS], gradients[SMX_MAX_TENSORS];
  const int64_t *offsets;   /* [S+1]; null: random, if offsets is present */
  bool device_offsets;      /* then their choice's f32 makes them i32 */
  bool backward;            /* without it there are no gradients */
  bool in_place;            /* for each state with both sides present */
  seqmix_dtype state_dtype; /* 0, or without backward, that of `state' */
  bool long_memory;         /* decays far weaker than the initial ones */
  bool large;               /* filled quickly, with no guards or layouts */
  bool channel_major;       /* dense tensors [B,T,...] have T fastest */
  /* The columns of one array that holds the projected tensors side by side,
     and of another for their gradients.  */
  int64_t projection_width;
};

/* The required tensors alone, dense in the device's memory, with default
   attributes, forward only.  Sizes that the operator lacks or derives may be
   left zero.  */
struct trial_problem trial_plain_problem (const struct smx_operator *op,
                                          seqmix_dtype dtype,
                                          struct smx_sizes sizes);
/* Adds the tensors whose fields are in NAMES, such as "dt_bias d state_in",
   or all but offsets and slots for "*".  False if a name is unknown.
   delta_scan has beta until kappa replaces it.  */
bool trial_include (struct trial_problem *problem, const char *names);
/* Asks for backward, with a gradient for each tensor that is present.  */
void trial_include_gradients (struct trial_problem *problem);
/* The row of the table with that FIELD, or -1.  */
int trial_index (const struct smx_operator *op, const char *field);
/* Likewise, the row whose role is SMX_INDICES.  */
int trial_indices_row (const struct smx_operator *op);

/* Everything is drawn from SEED, sizes included.  WORK bounds the count of
   multiply-adds, roughly; 1e6 takes the oracle some milliseconds.  */
struct trial_problem trial_random_problem (const struct smx_operator *op,
                                           seqmix_dtype dtype, uint64_t seed,
                                           double work);
/* Draws all but the type and the sizes from the problem's seed.  It may pack
   sequences if B is 1.  */
void trial_randomize (struct trial_problem *problem);

struct trial_text
{
  char text[2048];
};

/* One line with everything that was chosen.  */
struct trial_text trial_describe (const struct trial_problem *problem);

/* layout.c */

/* A view of SHAPE with no handle, and in *LENGTH the elements of a buffer for
   it, with GUARD more on either side.  */
seqmix_tensor trial_lay_out (struct trial_random *random,
                             enum trial_layout layout, seqmix_tensor shape,
                             int64_t guard, int64_t *length);

/* trial.c: a problem in memory.  Functions that return bool add a line to the
   report for each thing that went wrong.  */

struct trial
{
  struct trial_problem problem;
  seqmix_context *context;
  struct smx_args args, grads; /* for seqmix_call */
  /* Set by running.  */
  const char *forward_path, *backward_path;
  double worst; /* the largest error seen, as a share of what is allowed */
  seqmix_status status; /* of the latest call that failed */
  char report[4096];
  /* Flat, with NaN round the views: the tensors', then the gradients'.  */
  seqmix_tensor buffers[2][SMX_MAX_TENSORS];
  seqmix_tensor projections[2];
  int64_t *offsets;
  seqmix_tensor offsets_buffer; /* if the call's are in the device's memory */
  /* An operator's indices in host memory, and the buffer of the call's own. */
  seqmix_tensor indices, index_buffer;
};

/* Allocates and fills.  Destroy TRIAL even if this fails.  */
bool trial_create (struct trial *trial, seqmix_context *context,
                   const struct trial_problem *problem);
void trial_destroy (struct trial *trial);
/* Copies TRIAL's offsets to those of its call.  */
bool trial_send_offsets (struct trial *trial);
/* Backward, if asked for, and then forward, which may change a state.  */
bool trial_run (struct trial *trial);
/* The bytes of the outputs, plus those of the inputs' gradients if
   BACKWARD.  */
int64_t trial_written_bytes (const struct trial *trial, bool backward);

/* A tensor of an operator, or its gradient.  */
struct trial_slot
{
  const struct smx_tensor_spec *spec;
  int row; /* of the table */
  bool is_gradient, read, written;
};

/* Steps *SLOT, which starts zeroed, through all of OP's tensors but those
   of integers, and then through their gradients.  */
bool trial_next_slot (const struct smx_operator *op, struct trial_slot *slot);
/* Its type and shape, and nothing else.  */
seqmix_tensor trial_shape_of (struct trial_problem *problem,
                              struct trial_slot slot);
/* SLOT's tensor in the trial or snapshot that OWNER points to.  */
#define TRIAL_TENSOR(owner, slot)                                             \
  smx_tensor_in ((slot).is_gradient ? &(owner)->grads : &(owner)->args,       \
                 (slot).spec)

/* fill.c */

/* Puts back the first values of all inputs, and NaN in all outputs.  */
bool trial_fill (struct trial *trial);
/* TO = VALUE, a double in host memory, everywhere.  */
seqmix_status trial_spread (seqmix_context *context, const seqmix_tensor *to,
                            const void *value);
/* The same for a whole tensor of TRIAL, and quickly if that is large.  */
bool trial_repeat (struct trial *trial, const seqmix_tensor *to,
                   const void *value);

/* recipes/delta_rule.c */

/* A part of trial_fill, for delta_scan.  Multiplies kappa by the keys: a gain
   that points elsewhere makes the recurrence unstable.  */
bool trial_align_kappa (struct trial *trial);

/* compare.c */

/* Runs the oracle and the device on the values that TRIAL now holds.  True
   if every result is within tolerance, and nothing else was written.  */
bool trial_check (struct trial *trial);

/* The manual's measure of error, for COUNT values, and its limit.  */
double trial_error (const double *got, const double *want, int64_t count);
double trial_tolerance (const struct smx_operator *op, seqmix_dtype dtype,
                        bool is_gradient, int64_t count);
/* That of a layer or a model whose mixer has SCAN.  */
double trial_module_tolerance (const struct smx_operator *scan,
                               seqmix_dtype dtype, bool is_gradient,
                               int64_t count);

/* Whether SLOT holds angles, which are compared on the circle.  */
bool trial_is_circular (const struct smx_operator *op, struct trial_slot slot);

/* sample.c */

/* As trial_check for a large problem, on one head of one batch entry, or a few
   rows of a product.  Of many tokens it takes a run.  POSITION, from 0 to 1,
   says which.  The gradients of parameters are not compared.  With backward,
   it ends with trial_fill.  */
bool trial_check_sample (struct trial *trial, double position);

/* snapshot.c: the parts of trial_check, for tests that go their own way.  */

/* A call's tensors, as dense f64 in host memory.  */
struct trial_snapshot
{
  struct smx_args args, grads;
};

/* Free SNAPSHOT even if these fail.  The first copies what TRIAL holds; the
   second then replaces the results with the oracle's.  */
bool trial_capture (struct trial *trial, struct trial_snapshot *snapshot);
bool trial_expect (struct trial *trial, struct trial_snapshot *snapshot);
/* Fills the results in SNAPSHOT from its inputs.  */
bool trial_consult_oracle (struct trial *trial,
                           struct trial_snapshot *snapshot);
void trial_free_snapshot (const struct smx_operator *op,
                          struct trial_snapshot *snapshot);
/* Whether the results in TRIAL are within tolerance of WANT's, its inputs
   equal to WANT's, and its guards whole.  */
bool trial_compare (struct trial *trial, const struct trial_snapshot *want);

#endif
