/* Modules, and the objects that go with them.  */

#ifndef SMX_MODULE_H
#define SMX_MODULE_H

#include "core/memory/watch.h"
#include "layers/metadata.h"
#include "layers/plan.h"

/* The first member of each object: it keeps both alive.  */
struct smx_holding
{
  seqmix_context *owner;
  struct smx_plan *plan;
};

struct seqmix_module
{
  struct smx_holding held;
  /* Gradients are absent until needed; the working copy unless the activations
     have 16 bits.  */
  struct smx_flat parameters, gradients, working;
  struct smx_flat matrices;  /* the narrow parameters, or absent */
  seqmix_tensor scalars;     /* go with the gradients: see gradients.c */
  seqmix_tensor one;         /* a wide 1, of rank 0 */
  struct smx_watch *watches; /* of each buffer of the parameters */
  int64_t serial;
  _Atomic int64_t version; /* counts changes to them */
  _Atomic int64_t lineage; /* 0 until smx_lineage_of has settled it */
  /* Null, or the literal name that the embedding was loaded from.  It is saved
     under that, as transformers would start it anew under the other.  */
  const char *stored_embedding;
  struct smx_metadata metadata;
  bool *frozen; /* null, or for each entry of the parameters */
};

#define SMX_REPEATS 16
#define SMX_REPEAT_KEY 35

/* What repeats.h remembers of one kind of call.  */
struct smx_repeat
{
  int64_t key[SMX_REPEAT_KEY];
  int64_t latest; /* the number of its latest call */
  bool is_measured;
  int64_t kept, temporary, workspace; /* bytes */
  bool records;
  int runs;        /* since the memory last moved */
  void *recording; /* the backend's, or null */
  const void *workspace_at, *module_space_at;
  const char *path;
};

struct seqmix_state
{
  struct smx_holding held;
  int64_t lineage; /* of the module that made or last wrote it; 0: unknown */
  struct smx_states all;
  int64_t calls;
  struct smx_repeat repeats[SMX_REPEATS];
};

struct seqmix_optimizer
{
  struct smx_holding held;
  struct smx_flat mean, square;
  int64_t steps;
  int64_t lineage; /* of the module that it was made for or last stepped */
};

/* All zeros is none.  */
struct smx_dropout
{
  int64_t seed;
  seqmix_tensor counters;
  int64_t first; /* without those, the first token's */
};

/* The sizes of one call.  */
struct smx_batch
{
  int64_t B, T, S;
  int x_dtype;
  seqmix_tensor offsets, indices, snapshots;
  struct smx_dropout dropout;
  bool recomputes; /* only with a tape */
};

/* What a tape keeps of a segment's place among the others.  */
struct smx_summaries
{
  struct smx_host_buffer buffer;
  int64_t bytes; /* in use */
  bool has_previous, has_next;
};

struct seqmix_tape
{
  struct smx_holding held; /* no plan: nothing is recorded */
  int64_t version;
  struct smx_batch batch;
  bool has_state;
  struct smx_arena arena;
  struct smx_host_buffer offsets;
  struct smx_summaries summaries;
};

/* module.c */

/* A zeroed object of SIZE bytes that holds CONTEXT and PLAN, which may be
   null.  Null, with a message, if memory runs out.  */
void *smx_object_create (seqmix_context *context, struct smx_plan *plan,
                         size_t size);
/* Frees the object that starts with HELD, and its COUNT ARRAYS.  */
void smx_object_destroy (struct smx_holding *held,
                         struct smx_flat *const *arrays, size_t count);
/* Refuses the object called NAME unless CONTEXT can use its BUFFER.  */
seqmix_status smx_check_device (seqmix_context *context, const char *name,
                                const struct smx_holding *held,
                                const seqmix_tensor *buffer);
seqmix_status smx_check_module (seqmix_context *context,
                                const seqmix_module *module);
/* Refuses a MODULE for inference.  */
seqmix_status smx_check_trainable (seqmix_context *context,
                                   const seqmix_module *module);
/* Absent if the parameter ENTRY is omitted.  */
seqmix_tensor smx_stored_view (const seqmix_module *module,
                               const struct smx_entry *entry);
/* The part of FLAT for the parameter NAME, or all if that is null.  */
seqmix_status smx_named_view (seqmix_context *context,
                              const seqmix_module *module,
                              const struct smx_flat *flat, const char *name,
                              seqmix_tensor *view);
/* To be called once all the parameters have been written.  */
seqmix_status smx_parameters_changed (seqmix_context *context,
                                      seqmix_module *module);

/* Its parameters are zero until the caller has filled them, and called
   smx_parameters_changed.  */
seqmix_status smx_module_create (seqmix_context *context,
                                 struct smx_plan *plan,
                                 seqmix_module **module);

/* gradients.c */

seqmix_status smx_need_gradients (seqmix_context *context,
                                  seqmix_module *module);
/* As seqmix_module_check_gradients, but also refuses a norm above LARGEST, and
   clears the mark that clipping left.  */
seqmix_status smx_accept_gradients (seqmix_context *context,
                                    seqmix_module *module, double largest);

/* lineage.c */

/* MODULE's.  If it has none yet, its present weights settle it.  */
seqmix_status smx_lineage_of (seqmix_context *context,
                              const seqmix_module *module, int64_t *lineage);
/* A lineage is made of a term for each element of each parameter.  This sums
   those of the COUNT VALUES from element FIRST of the one called NAME.  */
uint64_t smx_lineage_terms (const char *name, int64_t first,
                            const float *values, int64_t count);
/* Settles MODULE's lineage.  NARROW_TERMS is the sum for the narrow
   parameters, from before they were rounded.  */
seqmix_status smx_settle_lineage (seqmix_context *context,
                                  seqmix_module *module,
                                  uint64_t narrow_terms);
/* That of the layer under PREFIX in a module whose lineage is WHOLE.  */
int64_t smx_lineage_of_part (int64_t whole, const char *prefix);

/* trainable.c */

struct smx_range
{
  int64_t start, end;
};

static inline seqmix_tensor
smx_slice_range (seqmix_tensor tensor, int axis, struct smx_range range)
{
  return smx_slice (tensor, axis, range.start, range.end - range.start);
}

/* The first stretch of the flat array's elements [FIRST, END) that are not
   frozen.  It starts at END if there is none.  */
struct smx_range smx_trainable_range (const seqmix_module *module,
                                      int64_t first, int64_t end);
/* These move a range, zeros at first, to the next such stretch, or are false.
   One is of ENTRY's first axis, which may run through a stack.  The other is
   of the flat array, within one buffer.  */
bool smx_next_trainable_rows (const seqmix_module *module,
                              const struct smx_entry *entry,
                              struct smx_range *rows);
bool smx_next_trainable_run (const seqmix_module *module,
                             struct smx_range *run);

/* For a new module.  */
seqmix_status smx_freeze_fixed (seqmix_context *context,
                                seqmix_module *module);

static inline bool
smx_has_trainable (const seqmix_module *module, const struct smx_entry *entry)
{
  return smx_next_trainable_rows (module, entry, &(struct smx_range){ 0 });
}

/* training.c */

seqmix_status smx_optimizer_create (seqmix_context *context,
                                    const seqmix_module *module,
                                    seqmix_optimizer **optimizer);
/* Refuses OPTIMIZER unless CONTEXT can use it.  */
seqmix_status smx_check_lone_optimizer (seqmix_context *context,
                                        const seqmix_optimizer *optimizer);

/* state.c */

seqmix_status smx_state_create (seqmix_context *context,
                                const seqmix_module *module, int64_t sequences,
                                const seqmix_state_options *options,
                                seqmix_state **state);
/* TO = FROM, which has as many sequences, or is no states: zeros.  */
seqmix_status smx_copy_states (seqmix_context *context,
                               const struct smx_plan *plan,
                               const struct smx_states *to,
                               const struct smx_states *from);
/* Refuses the state called NAME unless CONTEXT can use it.  */
seqmix_status smx_check_lone_state (seqmix_context *context, const char *name,
                                    const seqmix_state *state);
/* Also unless it is laid out as those of PLAN are.  */
seqmix_status smx_check_state_for (seqmix_context *context, const char *name,
                                   const seqmix_state *state,
                                   const struct smx_plan *plan);
/* Also unless it has SEQUENCES, if that is not negative.  Here it may be null.
 */
seqmix_status smx_check_state (seqmix_context *context, const char *name,
                               const seqmix_state *state,
                               const seqmix_module *module, int64_t sequences);

/* tape.c */

seqmix_status smx_check_tape (seqmix_context *context,
                              const seqmix_tape *tape);
/* Refuses TAPE unless it holds a pass through MODULE as that is now.  */
seqmix_status smx_check_recording (seqmix_context *context,
                                   const seqmix_tape *tape,
                                   const seqmix_module *module);
/* Empties TAPE and notes BATCH on it, with a copy of the offsets.  */
seqmix_status smx_start_recording (seqmix_context *context, seqmix_tape *tape,
                                   const struct smx_batch *batch);
void smx_end_recording (seqmix_tape *tape, const seqmix_module *module,
                        bool has_state);

#endif
