/* What a module is made of, and where each part lies.  A plan never changes,
   so the module, its states, tapes and optimisers all share it.  */

#ifndef SMX_PLAN_H
#define SMX_PLAN_H

#include "layers/flat.h"
#include "layers/spec.h"

/* Rows are padded to this many elements: 16 bytes of a 16-bit type.  */
#define SMX_ROW_GRAIN 8

/* In f64 this many fill the largest view.  */
#define SMX_MOST_ELEMENTS ((int64_t)1 << 53)

enum smx_entry_kind
{
  SMX_OMITTED, /* an optional parameter that this module lacks */
  SMX_MATRIX,  /* has weight decay, and in 16-bit a working copy */
  SMX_FILTER,  /* has weight decay */
  SMX_LOOKUP,  /* likewise: an embedding that is not also the head */
  SMX_VECTOR,
  SMX_RECURRENT /* a state; the shape is one sequence's */
};

enum smx_initial
{
  SMX_ONES,
  SMX_ZEROS,
  SMX_BY_FAN_IN,
  SMX_MEAN, /* 1 / fan_in */
  SMX_SMALL_NORMAL,
  SMX_LOG_RATE,
  SMX_S4D_REAL, /* ln 1, ln 2 and so on, along each row */
  SMX_RAW_STEP,
  SMX_UNIT_VARIANCE
};

/* A parameter or a state.  */
struct smx_entry
{
  char name[80];
  enum smx_entry_kind kind;
  int rank;
  int64_t shape[4];
  enum smx_initial initial;
  int64_t fan_in;
  bool joined; /* it lies right after the parameter before it */
  bool narrow; /* it lies in a second flat array, which may have 16 bits */
  bool fixed;  /* it is always frozen */
  /* Elements before it in the flat array; for a state, for each sequence.  */
  int64_t start;
  int64_t working_start;
};

struct smx_table
{
  struct smx_entry *entries;
  int64_t count;
  int64_t elements, narrow_elements, working_elements;
  /* Three lists of the LISTED entries that are not omitted.  */
  const struct smx_entry **in_order, **by_name, **by_start;
  int64_t listed;
};

struct smx_plan
{
  atomic_long references;
  seqmix_layer_config layer; /* with its defaults worked out */
  seqmix_model_config model; /* a lone layer has no blocks */
  const struct smx_mixer *mixer;
  /* Of the activations.  The caller's x and y have layer.dtype, which differs
     for f16: see smx_plan_create.  */
  seqmix_dtype dtype;
  seqmix_dtype wide;
  bool inference;
  struct smx_table parameters, states;
  int64_t decayed; /* the leading elements of the flat array */
  /* If the blocks' mixers differ, this plan as each of the model.mixers sees
     it: with its own layer and mixer, and the entries of the mixers before it
     in the cycle.  Otherwise null.  */
  struct smx_plan *block_plans;
  int64_t parameters_before, states_before;
};

static inline const struct smx_plan *
smx_block_plan (const struct smx_plan *plan, int64_t block)
{
  return plan->block_plans ? &plan->block_plans[block % plan->model.mixers]
                           : plan;
}

/* config.c: checks the caller's structs, and makes their plan.  MODEL is null
   for a lone layer.  LAYERS, which is called NAME, is an array if MODEL has
   several mixers.  */
seqmix_status smx_plan_from_configs (seqmix_context *context,
                                     const seqmix_model_config *model,
                                     const char *name,
                                     const seqmix_layer_config *layers,
                                     struct smx_plan **plan);

static inline bool
smx_takes_tokens (const struct smx_plan *plan)
{
  return plan->model.vocabulary > 0;
}

/* plan.c */

/* DRAFT and its block plans have only their configs, mixers and types.  If
   this succeeds, *PLAN owns the block plans.  */
seqmix_status smx_plan_create (seqmix_context *context,
                               const struct smx_plan *draft,
                               struct smx_plan **plan);
/* The same module as PLAN's, for inference.  */
seqmix_status smx_plan_for_inference (seqmix_context *context,
                                      const struct smx_plan *plan,
                                      struct smx_plan **copy);
/* Both accept null.  */
struct smx_plan *smx_plan_retain (struct smx_plan *plan);
void smx_plan_release (struct smx_plan *plan);

int64_t smx_entry_elements (const struct smx_entry *entry);
/* Null past the last.  Omitted entries do not count.  */
const char *smx_entry_name (const struct smx_table *table, int64_t index);
/* NOUN is "parameter" or "state".  */
seqmix_status smx_find_entry (seqmix_context *context,
                              const struct smx_table *table, const char *noun,
                              const char *name,
                              const struct smx_entry **entry);
/* The index in by_start of the first entry that ends after ELEMENT.  */
int64_t smx_first_entry_after (const struct smx_table *table, int64_t element);
/* Refuses NAME, made for a module with table OURS, unless THEIRS is alike.  */
seqmix_status smx_check_fit (seqmix_context *context, const char *name,
                             const struct smx_table *ours,
                             const struct smx_table *theirs);

/* Absent if FLAT is, or if ENTRY is omitted.  */
seqmix_tensor smx_parameter_view (const struct smx_flat *flat,
                                  const struct smx_entry *entry);

/* COUNT sequences from FIRST, in memory that has room for CAPACITY.  All zeros
   is no states.  */
struct smx_states
{
  struct smx_flat values, matrices; /* the second has the narrow entries */
  int64_t capacity, first, count;
  /* A temporary that passes a buffer is taken entry by entry, from scratch
     that stood as FROM.  Then this is the first entry, and the flat arrays
     give only the type.  */
  const struct smx_entry *scattered;
  struct smx_scratch from;
};

static inline bool
smx_has_states (const struct smx_states *states)
{
  return smx_present (&states->matrices.first);
}

/* Absent if STATES are.  */
seqmix_tensor smx_state_view (const struct smx_states *states,
                              const struct smx_entry *entry);
/* The same with all but the first axis as one.  */
seqmix_tensor smx_state_rows (const struct smx_states *states,
                              const struct smx_entry *entry);
/* A matrix in the flat 16-bit WORKING copy.  */
seqmix_tensor smx_working_view (const struct smx_flat *working,
                                const struct smx_entry *entry);

/* stages.c: sets the counts of the tables of PLAN; and once they have that
   room, fills them.  */

void smx_count_entries (struct smx_plan *plan);
void smx_declare_entries (struct smx_plan *plan);

/* initial.c: writes the initial values to the flat array.  */
seqmix_status smx_initialize (seqmix_context *context,
                              const struct smx_plan *plan,
                              const struct smx_flat *flat);

#endif
