/* A segment in parts gives what it gives whole, and sends the same.  Unlike
   those of tests/mpi/segments.c, its packed sequences may have states.  */

#include <math.h>
#include <stdlib.h>

#include "rig.h"

struct messages
{
  double *sent;
  int64_t count, received;
};

static int
keep (void *data, int side, const void *buffer, int64_t bytes)
{
  struct messages *messages = data;
  int64_t count = bytes / (int64_t)sizeof (double);
  (void)side;
  double *sent = zeroed (messages->count + count, sizeof *sent);
  if (messages->sent)
    memcpy (sent, messages->sent, (size_t)messages->count * sizeof *sent);
  memcpy (sent + messages->count, buffer, (size_t)bytes);
  free (messages->sent);
  messages->sent = sent;
  messages->count += count;
  return 0;
}

/* Numbers that any state can take.  */
static int
make_up (void *data, int side, void *buffer, int64_t bytes)
{
  struct messages *messages = data;
  (void)side;
  for (int64_t i = 0; i < bytes / (int64_t)sizeof (double); i++)
    ((double *)buffer)[i] = 0.1 * (double)(1 + messages->received++ % 7);
  return 0;
}

/* Bit 0 of SIDES gives it a previous segment, and bit 1 a next.  */
static seqmix_status
forward (struct rig *rig, int sides, struct messages *messages, bool taped)
{
  seqmix_neighbors neighbors;
  seqmix_neighbors_init (&neighbors, sizeof neighbors);
  neighbors.has_previous = sides & 1;
  neighbors.has_next = sides >> 1;
  neighbors.send = keep;
  neighbors.receive = make_up;
  neighbors.data = messages;
  rig_put_inputs (rig);
  seqmix_status status
      = seqmix_segment_forward (rig->context, rig->module, &rig->args,
                                taped ? rig->tape : NULL, &neighbors);
  rig_get_outputs (rig);
  return status;
}

static bool
agrees (seqmix_context *context, const struct recipe *recipe, int sides)
{
  struct rig *whole = rig_create (context, recipe);
  struct rig *cut = rig_create (context, recipe);
  struct messages want = { 0 }, got = { 0 };
  REQUIRE (forward (whole, sides, &want, true));
  REQUIRE (forward (cut, sides, &got, false));
  bool same = bundles_agree (&cut->outputs, &whole->outputs, SEQMIX_F64, false)
              && got.count == want.count && got.received == want.received;
  for (int64_t i = 0; same && i < want.count; i++)
    same = fabs (got.sent[i] - want.sent[i]) < 1e-9;
  if (!same)
    note_recipe (recipe);
  free (want.sent);
  free (got.sent);
  rig_destroy (whole);
  rig_destroy (cut);
  return same;
}

static void
test_form (seqmix_context *context, seqmix_mixer form)
{
  static const int64_t offsets[][6]
      = { { 0, 150 }, { 0, 0, 70, 70, 150, 150 }, { 0, 70, 75, 80, 80, 150 } };
  bool good = true;
  for (int i = 0; i < 12; i++)
    {
      struct recipe recipe
          = plain_recipe_of (form, SEQMIX_F64, i % 4 == 1 ? 0 : 2);
      int packing = i / 3;
      recipe.in_place = i % 2;
      recipe.B = packing < 3 ? 1 : 31;
      recipe.T = packing < 3 ? 150 : 7;
      recipe.packed = packing == 0 ? 1 : packing < 3 ? 5 : 0;
      memcpy (recipe.offsets, offsets[packing % 3], sizeof *offsets);
      good &= agrees (context, &recipe, 1 + i % 3);
    }
  tap_ok (good, "%s: parts give and send what the whole does",
          mixer_name (form));
}

static void
test_dropout (seqmix_context *context)
{
  struct recipe recipe = plain_recipe (SEQMIX_F64, 1);
  recipe.model.dropout = 0.5;
  struct rig *rig = rig_create (context, &recipe);
  rig->args.dropout_seed = 1;
  tap_ok (refused_with (context,
                        forward (rig, 1, &(struct messages){ 0 }, false),
                        SEQMIX_ERROR_ARGUMENT, "needs dropout_counters"),
          "dropout without counters is refused");
  rig_destroy (rig);
}

int
main (void)
{
  seqmix_context *context = tap_context_with (
      "cpu", (seqmix_context_options){ .size = sizeof (seqmix_context_options),
                                       .activation_bytes = 1 });
  for (seqmix_mixer form = 1; form <= RIG_LAST_FORM; form++)
    test_form (context, form);
  test_dropout (context);
  seqmix_context_destroy (context);
  return tap_done ();
}
