/* Saves and loads what a restart needs beside the module: recurrent states,
   and an optimiser's moments.  */

#include <inttypes.h>
#include <stdlib.h>

#include "checkpoints/lineage.h"
#include "checkpoints/options.h"
#include "checkpoints/save.h"

/* Where the tensors of such a file lie: each entry of TABLE has one in each of
   the FLATS.  Before those exist, only their shapes are of use.  */
struct inventory
{
  const struct smx_table *table;
  struct smx_states states; /* in place of the FLATS */
  int count;
  const char *endings[2];
  struct smx_flat flats[2];
};

struct item
{
  char name[sizeof ((struct smx_entry *)0)->name + 16];
  seqmix_tensor view;
};

static struct inventory
state_inventory (const struct smx_plan *plan, struct smx_states states)
{
  return (struct inventory){ &plan->states, states, 1, .endings = { "" } };
}

/* The suffixes are the keys of PyTorch's AdamW.  */
static struct inventory
optimizer_inventory (const struct smx_plan *plan, struct smx_flat mean,
                     struct smx_flat square)
{
  return (struct inventory){ &plan->parameters,
                             .count = 2,
                             { ".exp_avg", ".exp_avg_sq" },
                             { mean, square } };
}

/* Moves *CURSOR, which starts at 0, past the next ITEM.  */
static bool
next_item (const struct inventory *inventory, int64_t *cursor,
           struct item *item)
{
  while (*cursor < inventory->table->count * inventory->count)
    {
      const struct smx_entry *entry
          = &inventory->table->entries[*cursor / inventory->count];
      int64_t which = (*cursor)++ % inventory->count;
      if (entry->kind == SMX_OMITTED)
        continue;
      const struct smx_flat *flat = &inventory->flats[which];
      stpcpy (stpcpy (item->name, entry->name), inventory->endings[which]);
      item->view = entry->kind == SMX_RECURRENT
                       ? smx_state_view (&inventory->states, entry)
                       : smx_parameter_view (flat, entry);
      return true;
    }
  return false;
}

static bool
borrow_all (struct smx_safetensors *content, struct inventory inventory)
{
  struct item item;
  for (int64_t cursor = 0; next_item (&inventory, &cursor, &item);)
    if (!smx_safetensors_borrow (content, item.name, &item.view))
      return false;
  return true;
}

/* Stands for a flat array that is not there yet.  */
static const struct smx_flat outline = { .first.memory = SEQMIX_HOST };

static seqmix_status
expect_all (struct smx_checkpoint *checkpoint, struct inventory inventory,
            const char *owner)
{
  struct item item;
  for (int64_t cursor = 0; next_item (&inventory, &cursor, &item);)
    SMX_TRY (smx_checkpoint_expect (checkpoint, "", item.name, &item.view));
  return smx_checkpoint_refuse_unused (checkpoint, "", owner);
}

static seqmix_status
read_all (struct smx_checkpoint *checkpoint, struct inventory inventory)
{
  struct item item;
  for (int64_t cursor = 0; next_item (&inventory, &cursor, &item);)
    SMX_TRY (smx_checkpoint_read (checkpoint, "", item.name, &item.view));
  return SEQMIX_OK;
}

static seqmix_status
save_state (seqmix_context *context, const seqmix_state *state,
            const char *path)
{
  SMX_TRY (smx_check_lone_state (context, "state", state));
  struct smx_safetensors content = { 0 };
  bool complete
      = borrow_all (&content, state_inventory (state->held.plan, state->all));
  return smx_save (context, path, "state", state->lineage, &content, complete);
}

static seqmix_status
save_optimizer (seqmix_context *context, const seqmix_optimizer *optimizer,
                const char *path)
{
  SMX_TRY (smx_check_lone_optimizer (context, optimizer));
  char steps[24];
  snprintf (steps, sizeof steps, "%" PRId64, optimizer->steps);
  struct smx_safetensors content = { 0 };
  bool complete
      = smx_safetensors_add_metadatum (&content, SMX_STEPS_KEY, steps)
        && borrow_all (&content, optimizer_inventory (optimizer->held.plan,
                                                      optimizer->mean,
                                                      optimizer->square));
  return smx_save (context, path, "optimizer", optimizer->lineage, &content,
                   complete);
}

/* Shapes are checked first, as their message is the more useful.  */
static seqmix_status
check_lineage (const struct smx_checkpoint *checkpoint,
               const seqmix_module *module, const seqmix_load_options *given)
{
  seqmix_load_options options;
  SMX_TRY (smx_read_load_options (checkpoint->context, given, &options));
  return options.any_lineage ? SEQMIX_OK
                             : smx_check_lineage (checkpoint, module);
}

/* The 16-bit type in which all the large states were saved, or else 0.  */
static int
narrow_dtype (const struct smx_checkpoint *checkpoint,
              const struct smx_plan *plan)
{
  int dtype = 0;
  for (int64_t i = 0; i < plan->states.count; i++)
    {
      const struct smx_entry *entry = &plan->states.entries[i];
      if (!entry->narrow)
        continue;
      int own = smx_checkpoint_find (checkpoint, "", entry->name)
                    ->entry->form.dtype;
      if (!smx_is_16_bit (own) || (dtype && own != dtype))
        return 0;
      dtype = own;
    }
  return plan->wide == SEQMIX_F32 ? dtype : 0;
}

/* On failure the caller destroys *STATE.  */
static seqmix_status
load_state (struct smx_checkpoint *checkpoint, const seqmix_module *module,
            const seqmix_load_options *options, seqmix_state **state)
{
  const struct smx_plan *plan = module->held.plan;
  SMX_TRY (smx_check_own_file (checkpoint, "state"));
  int64_t sequences
      = checkpoint->count ? checkpoint->tensors->entry->form.shape[0] : 0;
  if (smx_product (sequences,
                   plan->states.elements + plan->states.narrow_elements)
      > SMX_MOST_ELEMENTS)
    return SMX_BAD_FILE (checkpoint, checkpoint->name,
                         "%.300s has too many sequences",
                         checkpoint->tensors->entry->name);
  struct smx_states outlines
      = { outline, outline, .capacity = sequences, .count = sequences };
  SMX_TRY (expect_all (checkpoint, state_inventory (plan, outlines),
                       "this module's state"));
  SMX_TRY (check_lineage (checkpoint, module, options));
  seqmix_state_options stored
      = { .size = sizeof stored, .dtype = narrow_dtype (checkpoint, plan) };
  SMX_TRY (smx_state_create (checkpoint->context, module, sequences, &stored,
                             state));
  return read_all (checkpoint, state_inventory (plan, (*state)->all));
}

/* Likewise.  */
static seqmix_status
load_optimizer (struct smx_checkpoint *checkpoint, const seqmix_module *module,
                const seqmix_load_options *options,
                seqmix_optimizer **optimizer)
{
  const struct smx_plan *plan = module->held.plan;
  SMX_TRY (smx_check_own_file (checkpoint, "optimizer"));
  const char *steps = smx_metadatum_of (checkpoint, SMX_STEPS_KEY);
  size_t digits = steps ? strspn (steps, "0123456789") : 0;
  if (digits == 0 || digits > 15 || steps[digits])
    return SMX_BAD_FILE (checkpoint, checkpoint->name,
                         "the metadata's %s is not a count", SMX_STEPS_KEY);
  SMX_TRY (expect_all (checkpoint,
                       optimizer_inventory (plan, outline, outline),
                       "this module's optimiser"));
  SMX_TRY (check_lineage (checkpoint, module, options));
  SMX_TRY (smx_optimizer_create (checkpoint->context, module, optimizer));
  (*optimizer)->steps = strtoll (steps, NULL, 10);
  return read_all (checkpoint, optimizer_inventory (plan, (*optimizer)->mean,
                                                    (*optimizer)->square));
}

seqmix_status
seqmix_state_save (seqmix_context *context, const seqmix_state *state,
                   const char *path)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "state_save", &callers));
  return smx_leave (context, &callers, save_state (context, state, path));
}

seqmix_status
seqmix_optimizer_save (seqmix_context *context,
                       const seqmix_optimizer *optimizer, const char *path)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "optimizer_save", &callers));
  return smx_leave (context, &callers,
                    save_optimizer (context, optimizer, path));
}

/* Close CHECKPOINT even if this fails.  RESULT is the argument called NAME. */
static seqmix_status
open_for (seqmix_context *context, const seqmix_module *module,
          const char *path, const void *result, const char *name,
          struct smx_checkpoint *checkpoint)
{
  *checkpoint = (struct smx_checkpoint){ 0 };
  if (!result)
    return SMX_REFUSE (context, "%s is null", name);
  SMX_TRY (smx_check_module (context, module));
  return smx_checkpoint_open (context, path, checkpoint);
}

seqmix_status
seqmix_state_load_with (seqmix_context *context, const seqmix_module *module,
                        const char *path, const seqmix_load_options *options,
                        seqmix_state **state)
{
  fenv_t callers;
  struct smx_checkpoint checkpoint;
  seqmix_state *loaded = NULL;
  if (state)
    *state = NULL;
  SMX_TRY (smx_enter (context, "state_load", &callers));
  seqmix_status status
      = open_for (context, module, path, state, "state", &checkpoint);
  if (status == SEQMIX_OK)
    status = load_state (&checkpoint, module, options, &loaded);
  smx_checkpoint_close (&checkpoint);
  if (status == SEQMIX_OK)
    *state = loaded;
  else
    seqmix_state_destroy (loaded);
  return smx_leave (context, &callers, status);
}

seqmix_status
seqmix_optimizer_load_with (seqmix_context *context,
                            const seqmix_module *module, const char *path,
                            const seqmix_load_options *options,
                            seqmix_optimizer **optimizer)
{
  fenv_t callers;
  struct smx_checkpoint checkpoint;
  seqmix_optimizer *loaded = NULL;
  if (optimizer)
    *optimizer = NULL;
  SMX_TRY (smx_enter (context, "optimizer_load", &callers));
  seqmix_status status
      = open_for (context, module, path, optimizer, "optimizer", &checkpoint);
  if (status == SEQMIX_OK)
    status = load_optimizer (&checkpoint, module, options, &loaded);
  smx_checkpoint_close (&checkpoint);
  if (status == SEQMIX_OK)
    *optimizer = loaded;
  else
    seqmix_optimizer_destroy (loaded);
  return smx_leave (context, &callers, status);
}

seqmix_status
seqmix_state_load (seqmix_context *context, const seqmix_module *module,
                   const char *path, seqmix_state **state)
{
  return seqmix_state_load_with (context, module, path, NULL, state);
}

seqmix_status
seqmix_optimizer_load (seqmix_context *context, const seqmix_module *module,
                       const char *path, seqmix_optimizer **optimizer)
{
  return seqmix_optimizer_load_with (context, module, path, NULL, optimizer);
}
