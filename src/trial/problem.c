/* Descriptions of problems: plain ones, random ones, and their text.  */

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "internal.h"

void
trial_settle (struct trial_problem *problem)
{
  if (trial_recipe_of (problem->op)->settle)
    trial_recipe_of (problem->op)->settle (problem);
}

struct trial_problem
trial_plain_problem (const struct smx_operator *op, seqmix_dtype dtype,
                     struct smx_sizes sizes)
{
  struct trial_problem problem = { .op = op, .dtype = dtype, .sizes = sizes };
  if (!sizes.G)
    problem.sizes.G = 1;
  if (!sizes.K)
    problem.sizes.K = sizes.C;
  smx_default_args (op, &problem.attributes);
  for (size_t i = 0; i < op->tensor_count; i++)
    problem.tensors[i].present = !op->tensors[i].optional;
  trial_settle (&problem);
  return problem;
}

int
trial_index (const struct smx_operator *op, const char *field)
{
  for (size_t i = 0; i < op->tensor_count; i++)
    if (strcmp (op->tensors[i].field, field) == 0)
      return (int)i;
  return -1;
}

int
trial_indices_row (const struct smx_operator *op)
{
  for (size_t i = 0; i < op->tensor_count; i++)
    if (op->tensors[i].role == SMX_INDICES)
      return (int)i;
  return -1;
}

bool
trial_include (struct trial_problem *problem, const char *names)
{
  const struct smx_operator *op = problem->op;
  while (*(names += strspn (names, " ")))
    {
      char field[32];
      int length = (int)strcspn (names, " ");
      snprintf (field, sizeof field, "%.*s", length, names);
      names += length;
      int row = trial_index (op, field);
      if (row >= 0)
        problem->tensors[row].present = true;
      else if (strcmp (field, "*") == 0)
        for (size_t i = 0; i < op->tensor_count; i++)
          problem->tensors[i].present |= !smx_is_placing (&op->tensors[i]);
      else
        return false;
    }
  trial_settle (problem);
  return true;
}

void
trial_include_gradients (struct trial_problem *problem)
{
  problem->backward = problem->op->has_backward;
  for (size_t i = 0; i < problem->op->tensor_count; i++)
    problem->gradients[i].present = problem->tensors[i].present;
}

/* The odds for all of a problem's tensors, so that some problems are wholly
   dense, on the device, or complete.  */
struct odds
{
  double odd_layout, on_host, gradient;
};

static void
draw_place (struct trial_random *random, const struct smx_operator *op,
            const struct odds *odds, struct trial_choice *choice)
{
  choice->on_host = trial_chance (random, odds->on_host);
  choice->layout = trial_integer (random, 1, TRIAL_LAYOUT_COUNT - 1);
  if (!trial_chance (random, odds->odd_layout)
      || (trial_recipe_of (op)->refused_layouts >> choice->layout & 1))
    choice->layout = TRIAL_DENSE;
}

static void
draw_row (struct trial_random *random, struct trial_problem *problem,
          const struct odds *odds, size_t row)
{
  const struct smx_tensor_spec *spec = &problem->op->tensors[row];
  struct trial_choice *tensor = &problem->tensors[row];
  struct trial_choice *gradient = &problem->gradients[row];
  int rank;
  if (spec->role == SMX_SLOTS)
    return;
  if (spec->role == SMX_OFFSETS)
    {
      tensor->present = problem->sizes.B == 1 && trial_chance (random, 0.5);
      problem->sizes.S = trial_integer (random, 1, 6);
      return;
    }
  tensor->present = !spec->optional || trial_chance (random, 0.6);
  tensor->f32 = trial_chance (random, 0.5);
  tensor->form = smx_shape_form (spec, 1, &rank) && trial_chance (random, 0.5);
  gradient->present = (tensor->present || smx_is_state (spec))
                      && trial_chance (random, odds->gradient);
  draw_place (random, problem->op, odds, tensor);
  draw_place (random, problem->op, odds, gradient);
}

void
trial_randomize (struct trial_problem *problem)
{
  static const double odd_layout[] = { 0, 0.15, 0.5, 1 };
  static const double on_host[] = { 0, 0, 0.3, 1 };
  static const double gradient[] = { 1, 1, 0.8, 0.5 };
  const struct smx_operator *op = problem->op;
  struct trial_random random = { ~problem->seed };
  struct odds odds;
  odds.odd_layout = odd_layout[trial_integer (&random, 0, 3)];
  odds.on_host = on_host[trial_integer (&random, 0, 3)];
  odds.gradient = gradient[trial_integer (&random, 0, 3)];
  for (size_t row = 0; row < op->tensor_count; row++)
    draw_row (&random, problem, &odds, row);
  trial_settle (problem);
  problem->backward = op->has_backward;
  problem->in_place = trial_chance (&random, 0.4);
  problem->long_memory = trial_chance (&random, 0.5);
  if (trial_recipe_of (op)->draw_attributes)
    trial_recipe_of (op)->draw_attributes (&random, problem);
  int packing = trial_index (op, "offsets");
  problem->device_offsets = trial_chance (&random, 0.5);
  if (packing >= 0)
    problem->tensors[packing].f32 = trial_chance (&random, 0.5);
}

struct trial_problem
trial_random_problem (const struct smx_operator *op, seqmix_dtype dtype,
                      uint64_t seed, double work)
{
  struct trial_random random = { seed };
  struct smx_sizes sizes = { 0 };
  trial_recipe_of (op)->draw_sizes (&random, &sizes, work);
  struct trial_problem problem = trial_plain_problem (op, dtype, sizes);
  problem.seed = seed;
  trial_randomize (&problem);
  return problem;
}

__attribute__ ((format (printf, 2, 3))) static void
append (struct trial_text *text, const char *format, ...)
{
  size_t used = strlen (text->text);
  va_list values;
  va_start (values, format);
  vsnprintf (text->text + used, sizeof text->text - used, format, values);
  va_end (values);
}

static void
describe_slot (struct trial_text *text, const struct trial_problem *problem,
               struct trial_slot slot)
{
  static const char *const layouts[TRIAL_LAYOUT_COUNT]
      = { "",          ":padded", ":sliced",   ":shifted",
          ":permuted", ":spread", ":reversed", ":broadcast" };
  const struct trial_choice *choice
      = &(slot.is_gradient ? problem->gradients : problem->tensors)[slot.row];
  if (!choice->present || (slot.is_gradient && !problem->backward))
    return;
  bool f32 = choice->f32 && slot.spec->type == SMX_CALL_OR_F32
             && smx_is_16_bit (problem->dtype);
  append (text, " %s%s%s%s%s", slot.is_gradient ? "d." : "", slot.spec->field,
          f32 ? ":f32" : "", layouts[choice->layout],
          choice->on_host ? ":host" : "");
  int rank;
  const char *letters = smx_shape_form (slot.spec, choice->form, &rank);
  if (choice->form)
    append (text, ":%.*s", rank, letters);
}

struct trial_text
trial_describe (const struct trial_problem *problem)
{
  const struct smx_operator *op = problem->op;
  struct trial_text text = { "" };
  struct smx_sizes sizes = problem->sizes;
  append (&text, "%s %s, seed %" PRIu64 ":", op->name,
          seqmix_dtype_name (problem->dtype), problem->seed);
  /* S and a conv's M are derived.  */
  char seen[32] = "S";
  for (size_t i = 0; i < op->tensor_count; i++)
    for (const char *letter = op->tensors[i].shape; *letter; letter++)
      if (*letter != '|' && !strchr (seen, *letter)
          && !(*letter == 'M' && sizes.W))
        {
          seen[strlen (seen)] = *letter;
          append (&text, " %c=%" PRId64, *letter,
                  *smx_size_of (&sizes, *letter));
        }
  int packing = trial_index (op, "offsets");
  if (packing >= 0 && problem->tensors[packing].present)
    append (&text, " packed S=%" PRId64 "%s", sizes.S,
            problem->device_offsets ? " device-offsets" : "");
  for (size_t i = 0; i < op->attribute_count; i++)
    append (&text, " %s=%g", op->attributes[i].name,
            smx_get_attribute (&problem->attributes, &op->attributes[i]));
  append (&text, "%s%s;", packing >= 0 && problem->in_place ? " in-place" : "",
          sizes.H && problem->long_memory ? " long-memory" : "");
  for (struct trial_slot slot = { 0 }; trial_next_slot (op, &slot);)
    describe_slot (&text, problem, slot);
  return text;
}
