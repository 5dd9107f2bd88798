/* One pass through a module, forward or backward, and what layers are written
   with.  Per-token tensors are matrices with a row for each of the B T
   tokens, so that GEMM can take them.  */

#ifndef SMX_PASS_H
#define SMX_PASS_H

#include "layers/module.h"

/* The same code runs in each phase, so that all memory is found before
   anything is written.  */
enum smx_phase
{
  SMX_COUNTING,  /* sizes the two regions; tensors have no memory yet */
  SMX_MEASURING, /* sizes the operators' workspace */
  SMX_RELAYING,  /* only hands on the states of an empty segment */
  SMX_RUNNING
};

/* Space is given back by lowering `used'.  */
struct smx_region
{
  struct smx_scratch scratch;
  int64_t peak;
};

struct smx_pass
{
  seqmix_context *context;
  const seqmix_module *module;
  const struct smx_plan *plan; /* while a mixer runs, its block's */
  struct smx_batch batch;
  struct smx_states state_in, state_out, d_state_in, d_state_out;
  bool taped;
  bool last_only;            /* y has a row for each sequence */
  struct smx_repeat *repeat; /* null, or what is remembered of such calls */
  struct smx_chain *chain;   /* null, or the other segments */
  struct smx_sweep *sweep;   /* null, or the summary that the pass is for */
  bool copies_all;           /* of the caller's tensors, for a recording */
  /* A pass may have only some of a model's stages.  It then reads h from
     STREAM unless FIRST_STAGE is 0, and writes it there unless END_STAGE is.
   */
  int64_t first_stage, end_stage;
  seqmix_tensor stream;

  enum smx_phase phase;
  /* Backward finds what forward has kept by taking the same again.  */
  struct smx_region kept;
  struct smx_region temporary;
  int64_t workspace;
  bool has_run;     /* an operator, and none writes a parameter */
  const char *path; /* the scan's */
};

/* pass.c */

seqmix_tensor smx_take_dense (struct smx_region *region, int dtype, int rank,
                              const int64_t *shape);
/* In these two, every row is aligned to 16 bytes.  */
seqmix_tensor smx_take_matrix (struct smx_region *region, int dtype,
                               int64_t rows, int64_t columns);
seqmix_tensor smx_take_rows (const struct smx_pass *pass,
                             struct smx_region *region, int dtype,
                             int64_t columns);
/* Rows like SPARE.  Their gradient is SPARE itself, which must be free until
   that gradient has been read.  */
seqmix_tensor smx_take_or_reuse (const struct smx_pass *pass,
                                 struct smx_region *region,
                                 seqmix_tensor spare);

/* COUNT columns of ROWS, from FIRST, as [B,T,COUNT].  */
seqmix_tensor smx_columns (const struct smx_pass *pass, seqmix_tensor rows,
                           int64_t first, int64_t count);
/* All of them.  */
seqmix_tensor smx_tokens (const struct smx_pass *pass, seqmix_tensor rows);
seqmix_tensor smx_tokens_of (const struct smx_batch *batch,
                             seqmix_tensor rows);
/* HEADS times SIZE of them, from FIRST, as [B,T,HEADS,SIZE].  */
seqmix_tensor smx_heads (const struct smx_pass *pass, seqmix_tensor rows,
                         int64_t first, int64_t heads, int64_t size);
/* TENSOR with its last axis cut into PARTS equal runs.  */
seqmix_tensor smx_split_last (seqmix_tensor tensor, int64_t parts);
/* [A,1,C] as [A,C].  */
seqmix_tensor smx_drop_middle (seqmix_tensor tensor);

/* COUNT ones of the wide type, for a norm that has no weight.  */
seqmix_tensor smx_ones (const struct smx_pass *pass, int64_t count);
/* An RMS norm from the rows X to the rows Y, without a gate.  */
seqmix_gated_norm_args smx_norm_args (const struct smx_pass *pass,
                                      seqmix_tensor x, seqmix_tensor weight,
                                      seqmix_tensor y, int64_t groups);

/* As smx_run, smx_copy, smx_add and smx_move_rows, in the phase that runs.  */
seqmix_status smx_pass_run (struct smx_pass *pass,
                            const struct smx_operator *op, const void *args,
                            const void *grads);
seqmix_status smx_pass_copy (struct smx_pass *pass, seqmix_tensor to,
                             seqmix_tensor from);
seqmix_status smx_pass_add (struct smx_pass *pass, seqmix_tensor to,
                            seqmix_tensor from);
seqmix_status smx_pass_move (struct smx_pass *pass,
                             const struct smx_move *move);
/* Replaces *ROWS by a temporary copy in the activations' type, unless they
   have it.  */
seqmix_status smx_narrow_rows (struct smx_pass *pass, seqmix_tensor *rows);

/* These two are absent for a parameter that is omitted.  */
seqmix_tensor smx_value_of (const struct smx_pass *pass,
                            const struct smx_entry *parameter);
seqmix_tensor smx_gradient_of (const struct smx_pass *pass,
                               const struct smx_entry *parameter);
/* Operators overwrite gradients, so they get a temporary one, to be added to
   the module's.  It is absent for a parameter that is frozen.  */
seqmix_tensor smx_take_gradient (struct smx_pass *pass,
                                 const struct smx_entry *parameter);

/* linear.c.  A linear map is two entries: its weight, then its bias.  */

#define SMX_LINEAR_ENTRIES 2

void smx_declare_linear (struct smx_entry *linear, const char *name,
                         int64_t outputs, int64_t inputs, bool has_bias);
/* A convolution's filter: a linear map of WIDTH inputs, with PyTorch's middle
   axis.  */
void smx_declare_filter (struct smx_entry *filter, const char *name,
                         int64_t channels, int64_t width, bool has_bias);
/* A part of a map's weight that is a parameter of its own.  */
struct smx_piece
{
  const char *name; /* null: omitted */
  int64_t outputs;
};
/* Declares one map without a bias, as COUNT entries: a stack of PIECES, of
   which the first is there if any is.  KIND is SMX_MATRIX or SMX_FILTER.  */
void smx_declare_stack (struct smx_entry *stack, enum smx_entry_kind kind,
                        const struct smx_piece *pieces, int count,
                        int64_t inputs);

struct smx_linear_map
{
  struct smx_entry weight, bias;
};

struct smx_linear_map smx_map_at (const struct smx_entry *linear);
/* One map without a bias, of the weights among COUNT entries.  They must lie
   side by side.  */
struct smx_linear_map smx_stack_at (const struct smx_entry *stack, int count);
/* COUNT of MAP's outputs, from FIRST.  */
struct smx_linear_map smx_narrow_map (struct smx_linear_map map, int64_t first,
                                      int64_t count);

/* Rows that are yet to be normalised, as one group.  Z may be absent.  */
struct smx_norm
{
  seqmix_tensor x, z, weight;
  bool gate_first;
  double eps;
};

/* Y may differ from NORM's x in its type.  */
seqmix_status smx_normalize (struct smx_pass *pass,
                             const struct smx_norm *norm, seqmix_tensor y);
/* Whether a linear map can take a norm in place of its result.  */
bool smx_fuses_norms (const struct smx_pass *pass);

/* Y and TAIL = X weight^T + bias.  Y may be f32 in a 16-bit pass.  */
struct smx_linear
{
  struct smx_linear_map map;
  seqmix_tensor x, y;
  seqmix_tensor tail;          /* absent, or the last outputs; wide */
  const struct smx_norm *norm; /* null, or what stands for X */
  bool accumulate;             /* adds to Y */
};

seqmix_status smx_linear (struct smx_pass *pass, const struct smx_linear *of);
/* DX may be absent, or f32 in a 16-bit pass.  */
seqmix_status smx_linear_backward (struct smx_pass *pass,
                                   struct smx_linear_map map, seqmix_tensor x,
                                   seqmix_tensor dy, seqmix_tensor dx,
                                   bool accumulate);

/* network.c: the whole module.  X is rows, or a model's tokens as [B,T].  Y
   and DX may be absent.  */

seqmix_status smx_network_forward (struct smx_pass *pass, seqmix_tensor x,
                                   seqmix_tensor y);
seqmix_status smx_network_backward (struct smx_pass *pass, seqmix_tensor x,
                                    seqmix_tensor dy, seqmix_tensor dx);

#endif
