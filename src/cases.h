/* The benchmark's cases.  */

#ifndef SRC_CASES_H
#define SRC_CASES_H

#include "trial/trial.h"

/* Where a case runs by default.  */
enum
{
  ON_CPU = 1,
  ON_GPU = 2
};

enum
{
  MOST_CASES = 240
};

enum
{
  LAYER_PARTS = 4 /* the convolution, the scan, the norm and a gain */
};

struct bench_case
{
  char name[40];
  const struct smx_operator *op;
  const char *optional_tensors;
  void (*set_attributes) (void *args);             /* optional */
  double (*flops) (const struct smx_sizes *sizes); /* forward */
  struct smx_sizes sizes;                          /* T = 1 is a step */
  int suits;

  const struct bench_case *plain; /* of which this one is a variant */
  seqmix_dtype dtype;             /* 0: the command's */
  const int64_t *offsets;         /* null: not packed */
  seqmix_dtype state_dtype;       /* 0: wide */
  bool has_states, channel_major;
  bool is_draft;       /* a step of several tokens */
  bool has_snapshots;  /* in a model, after each token but the last */
  bool has_head_decay; /* an f32 log_decay for each head, not channel */
  /* The tensors that are columns of one array, and its width.  */
  const char *projected[3];
  int64_t projection_width;
  /* Unless 0, the case is this layer round OP, and its width is C.  */
  seqmix_mixer mixer;
  seqmix_layout layout;
  int64_t blocks; /* unless 0, it is a model of so many, with V tokens */
  /* Optional: describes what the layer runs beside its matrix products, and
     leaves the other parts alone.  */
  void (*list_parts) (const struct bench_case *layer, seqmix_dtype dtype,
                      struct trial_problem parts[LAYER_PARTS]);
};

/* layer_parts.c: for Gated DeltaNet, KDA and isotropic KDN.  */
void list_deltanet_parts (const struct bench_case *layer, seqmix_dtype dtype,
                          struct trial_problem parts[LAYER_PARTS]);
void list_mamba1_parts (const struct bench_case *layer, seqmix_dtype dtype,
                        struct trial_problem parts[LAYER_PARTS]);
/* The scan, and the norms of b and c.  */
void list_mimo_parts (const struct bench_case *layer, seqmix_dtype dtype,
                      struct trial_problem parts[LAYER_PARTS]);

/* The last of CASES has no operator.  */
void list_cases (struct bench_case cases[MOST_CASES]);

static inline bool
is_step (const struct bench_case *bench_case)
{
  return bench_case->sizes.T == 1 || bench_case->is_draft;
}

/* A step has its states in place, and anything else its gradients.  */
struct trial_problem case_problem (const struct bench_case *bench_case,
                                   seqmix_dtype dtype, struct smx_sizes sizes);

#endif
