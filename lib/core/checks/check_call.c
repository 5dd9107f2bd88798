/* Checks a call against its operator's table.  */

#include <inttypes.h>
#include <stdio.h>

#include "core/checks/check.h"

struct smx_operand_name
smx_operand_name (const struct smx_operand *operand)
{
  struct smx_operand_name name;
  char *end
      = stpcpy (name.text, operand->is_gradient ? "the gradient of " : "");
  stpcpy (end, operand->spec->field);
  return name;
}

bool
smx_in_place (const struct smx_operand *a, const struct smx_operand *b)
{
  return smx_is_state (a->spec) && smx_other_side (a->spec) == b->spec
         && a->is_gradient == b->is_gradient
         && smx_same_view (a->tensor, b->tensor);
}

static seqmix_status
check_activation (seqmix_context *context,
                  const struct smx_attribute_spec *spec, double value)
{
  if (value == spec->initial
      || (value >= 0 && value < 32 && (spec->activations >> (int)value & 1)))
    return SEQMIX_OK;
  int first = __builtin_ctz (spec->activations);
  int last = 31 - __builtin_clz (spec->activations);
  return SMX_REFUSE (context, "%s must be %s or %s", spec->name,
                     smx_activation_name (first), smx_activation_name (last));
}

seqmix_status
smx_check_attributes (seqmix_context *context,
                      const struct smx_attribute_spec *specs, size_t count,
                      const void *args)
{
  for (size_t i = 0; i < count; i++)
    {
      const struct smx_attribute_spec *spec = &specs[i];
      double value = smx_get_attribute (args, spec);
      if (spec->kind == SMX_ACTIVATION)
        SMX_TRY (check_activation (context, spec, value));
      else if (isnan (value) ? !isnan (spec->initial)
                             : value < spec->least || value > spec->most)
        return SMX_REFUSE (context, "%s is %.10g, not from %.10g to %.10g",
                           spec->name, value, spec->least, spec->most);
    }
  return SEQMIX_OK;
}

static void
list_operand (struct smx_operands *operands, const void *args,
              const struct smx_tensor_spec *spec, bool is_gradient)
{
  seqmix_tensor *tensor = smx_tensor_in (args, spec);
  bool written = smx_is_output (spec) != is_gradient;
  if (smx_present (tensor))
    operands->items[operands->count++]
        = (struct smx_operand){ tensor, spec, is_gradient, !written,
                                written || spec->role == SMX_UPDATED };
}

static seqmix_status
list_operands (seqmix_context *context, const struct smx_call *call,
               struct smx_operands *operands)
{
  operands->count = 0;
  for (size_t i = 0; i < call->op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &call->op->tensors[i];
      if (smx_is_placing (spec))
        continue;
      if (!call->grads || !smx_is_output (spec))
        {
          bool present = smx_present (smx_tensor_in (call->args, spec));
          if (!present && !spec->optional)
            return SMX_REFUSE (context, "%s is required", spec->field);
          if (!present && call->grads && !smx_is_state (spec)
              && smx_present (smx_tensor_in (call->grads, spec)))
            return SMX_REFUSE (context,
                               "the gradient of %s is asked for, but %s is "
                               "absent",
                               spec->field, spec->field);
          list_operand (operands, call->args, spec, false);
        }
      if (call->grads)
        list_operand (operands, call->grads, spec, true);
    }
  return SEQMIX_OK;
}

static seqmix_status
check_type (seqmix_context *context, const struct smx_call *call,
            const struct smx_operand *operand)
{
  enum smx_type_class type = operand->spec->type;
  seqmix_dtype found = operand->tensor->dtype;
  if (type == SMX_INDEX_TYPE)
    return operand->is_gradient
               ? SMX_REFUSE (context, "%s has no gradient",
                             operand->spec->field)
               : smx_check_index_type (context, operand->spec->field,
                                       operand->tensor);
  seqmix_dtype wanted
      = type == SMX_WIDE_TYPE ? smx_wide_dtype (call->dtype) : call->dtype;
  bool or_f32 = type == SMX_CALL_OR_F32 && smx_is_16_bit (call->dtype);
  if (or_f32 && operand->is_gradient && !smx_is_output (operand->spec)
      && !call->for_layer)
    {
      wanted = smx_tensor_in (call->args, operand->spec)->dtype;
      or_f32 = false;
    }
  bool or_narrow
      = operand->spec->may_be_narrow && wanted == SEQMIX_F32 && !call->grads;
  if (found == wanted || (or_f32 && found == SEQMIX_F32)
      || (or_narrow && smx_is_16_bit (found)))
    return SEQMIX_OK;
  return SMX_REFUSE (context, "%s is %s, but must be %s%s where %s is %s",
                     smx_operand_name (operand).text,
                     seqmix_dtype_name (found), seqmix_dtype_name (wanted),
                     or_f32      ? " or f32"
                     : or_narrow ? ", bf16 or f16"
                                 : "",
                     call->op->tensors[0].field,
                     seqmix_dtype_name (call->dtype));
}

/* "[B,T,H]" or "[H] or [H,P]".  */
static struct smx_shape_text
symbolic_text (const char *letters)
{
  struct smx_shape_text result = { "[" };
  char *end = result.text + 1;
  for (const char *letter = letters; *letter; letter++)
    {
      if (*letter == '|')
        end = stpcpy (end, "] or [");
      else if (letter[1] && letter[1] != '|')
        end = stpcpy (end, (char[]){ *letter, ',', 0 });
      else
        *end++ = *letter;
    }
  *end = ']';
  return result;
}

static const char *
form_of_rank (const struct smx_tensor_spec *spec, int wanted)
{
  const char *letters;
  int rank = -1;
  for (int form = 0; (letters = smx_shape_form (spec, form, &rank)); form++)
    if (rank == wanted)
      break;
  return letters;
}

/* Sizes are learnt from the first tensor that has them.  */
struct binding
{
  struct smx_sizes *sizes;
  const char *source[26];
  bool has_slots; /* then L stands for S */
};

static seqmix_status
refuse_shape (seqmix_context *context, const struct binding *binding,
              const struct smx_operand *operand, const char *detail)
{
  struct smx_shape_text wanted = symbolic_text (operand->spec->shape);
  if (binding->has_slots && wanted.text[1] == 'S')
    wanted.text[1] = 'L';
  return SMX_REFUSE (
      context, "%s has shape %s, but must be %s%s",
      smx_operand_name (operand).text,
      smx_shape_text (operand->tensor->rank, operand->tensor->shape).text,
      wanted.text, detail);
}

static seqmix_status
bind_shape (seqmix_context *context, struct binding *binding,
            const struct smx_operand *operand)
{
  const seqmix_tensor *tensor = operand->tensor;
  const char *letters = form_of_rank (operand->spec, tensor->rank);
  if (!letters)
    return refuse_shape (context, binding, operand, "");
  for (int axis = 0; axis < tensor->rank; axis++)
    {
      char letter = letters[axis], detail[96];
      if (letter == 'S' && binding->has_slots)
        letter = 'L';
      int64_t *size = smx_size_of (binding->sizes, letter);
      const char **source = &binding->source[letter - 'A'];
      if (*size < 0 && (tensor->shape[axis] > 0 || strchr ("BTMRL", letter)))
        {
          *size = tensor->shape[axis];
          *source = operand->spec->field;
        }
      if (*size == tensor->shape[axis])
        continue;
      if (*size < 0)
        snprintf (detail, sizeof detail, " with %c at least 1", letter);
      else
        snprintf (detail, sizeof detail, " with %c = %" PRId64 ", %s%s",
                  letter, *size, *source ? "as in " : "which is W-1",
                  *source ? *source : "");
      return refuse_shape (context, binding, operand, detail);
    }
  return SEQMIX_OK;
}

static bool
sets_sizes (const struct smx_operand *operand)
{
  return !operand->is_gradient && operand->read && !operand->spec->optional
         && !smx_is_state (operand->spec);
}

static seqmix_status
check_apart (seqmix_context *context, const char *name,
             const seqmix_tensor *placing, const struct smx_operands *operands)
{
  for (int i = 0; smx_present (placing) && i < operands->count; i++)
    if (operands->items[i].written
        && smx_views_overlap (context, operands->items[i].tensor, placing))
      return SMX_REFUSE (context, "%s is written, but overlaps %s",
                         smx_operand_name (&operands->items[i]).text, name);
  return SEQMIX_OK;
}

static seqmix_status
bind_sequences (seqmix_context *context, struct smx_call *call,
                const struct smx_operands *operands, struct binding *binding)
{
  struct smx_sizes *sizes = &call->sizes;
  for (size_t i = 0; i < call->op->tensor_count; i++)
    if (call->op->tensors[i].role == SMX_OFFSETS)
      {
        const seqmix_tensor *offsets
            = smx_tensor_in (call->args, &call->op->tensors[i]);
        binding->source['S' - 'A']
            = smx_present (offsets) ? "offsets" : binding->source['B' - 'A'];
        SMX_TRY (smx_check_offsets (context, offsets, sizes->B, sizes->T,
                                    &sizes->S));
        return check_apart (context, "offsets", offsets, operands);
      }
  return SEQMIX_OK;
}

/* A gradient takes the form that its tensor took.  */
static seqmix_status
check_gradient_form (seqmix_context *context, const struct smx_call *call,
                     const struct smx_operand *operand)
{
  const seqmix_tensor *primal = smx_tensor_in (call->args, operand->spec);
  const seqmix_tensor *gradient = operand->tensor;
  if (!operand->is_gradient || smx_is_output (operand->spec)
      || !smx_present (primal) || primal->rank == gradient->rank)
    return SEQMIX_OK;
  return SMX_REFUSE (context, "%s has shape %s, but %s has shape %s",
                     smx_operand_name (operand).text,
                     smx_shape_text (gradient->rank, gradient->shape).text,
                     operand->spec->field,
                     smx_shape_text (primal->rank, primal->shape).text);
}

static seqmix_status
check_shapes (seqmix_context *context, struct smx_call *call,
              const struct smx_operands *operands, bool has_slots)
{
  struct binding binding = { .sizes = &call->sizes, .has_slots = has_slots };
  call->sizes = smx_unknown_sizes ();
  for (int i = 0; i < operands->count; i++)
    if (sets_sizes (&operands->items[i]))
      SMX_TRY (bind_shape (context, &binding, &operands->items[i]));
  SMX_TRY (bind_sequences (context, call, operands, &binding));
  char problem[200];
  if (call->op->relate
      && !call->op->relate (call->args, &call->sizes, problem, sizeof problem))
    return SMX_REFUSE (context, "%s", problem);
  for (int i = 0; i < operands->count; i++)
    if (!sets_sizes (&operands->items[i]))
      {
        SMX_TRY (bind_shape (context, &binding, &operands->items[i]));
        SMX_TRY (check_gradient_form (context, call, &operands->items[i]));
      }
  return SEQMIX_OK;
}

static seqmix_status
check_overlaps (seqmix_context *context, const struct smx_operands *operands)
{
  seqmix_tensor rooms[SMX_COUNT_OF (operands->items)];
  const seqmix_tensor *views[SMX_COUNT_OF (operands->items)];
  for (int i = 0; i < operands->count; i++)
    views[i]
        = smx_in_root_buffer (context, operands->items[i].tensor, &rooms[i]);
  for (int i = 0; i < operands->count; i++)
    for (int j = 0; j < operands->count; j++)
      {
        const struct smx_operand *output = &operands->items[i];
        const struct smx_operand *other = &operands->items[j];
        if (!output->written || (other->written && j >= i))
          continue;
        if (smx_overlap (views[i], views[j]) && !smx_in_place (output, other))
          return SMX_REFUSE (context, "%s is written, but overlaps %s",
                             smx_operand_name (output).text,
                             smx_operand_name (other).text);
      }
  return SEQMIX_OK;
}

static seqmix_status
choose_dtype (seqmix_context *context, struct smx_call *call)
{
  const struct smx_tensor_spec *first = &call->op->tensors[0];
  call->dtype = smx_tensor_in (call->args, first)->dtype;
  const char *name = seqmix_dtype_name (call->dtype);
  if (!smx_is_float (call->dtype))
    return SMX_REFUSE (context, "%s is %s, but must be f64, f32, bf16 or f16",
                       first->field, name);
  if (!(context->info.dtypes & SEQMIX_DTYPE_BIT (call->dtype)))
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "%s is %s, which %s does not support", first->field, name,
                     context->info.name);
  return SEQMIX_OK;
}

static seqmix_status
check_slots (seqmix_context *context, const struct smx_call *call,
             const struct smx_operands *operands, struct smx_routes *routes)
{
  const struct smx_sizes *sizes = &call->sizes;
  if (!smx_present (&routes->indices) && !smx_present (&routes->snapshots))
    return SEQMIX_OK;
  if (call->grads)
    return SMX_REFUSE (context, "state_indices and snapshot_indices are only "
                                "for the forward pass");
  for (int i = 0; i < operands->count; i++)
    {
      const struct smx_operand *operand = &operands->items[i];
      if (operand->spec->role != SMX_STATE_OUT)
        continue;
      const struct smx_tensor_spec *in = smx_other_side (operand->spec);
      routes->writes = true;
      if (smx_present (&routes->indices)
          && !smx_same_view (smx_tensor_in (call->args, in), operand->tensor))
        return SMX_REFUSE (context,
                           "with state_indices, %s must be the very same view "
                           "as %s",
                           operand->spec->field, in->field);
    }
  SMX_TRY (smx_check_routes (context, routes, sizes->B, sizes->T, sizes->S));
  if (sizes->L < 0)
    return SMX_REFUSE (context, "state_indices needs an incoming state");
  routes->slots = sizes->L;
  SMX_TRY (check_apart (context, "state_indices", &routes->indices, operands));
  SMX_TRY (
      check_apart (context, "snapshot_indices", &routes->snapshots, operands));
  /* A module has checked those of its layers.  */
  return call->for_layer ? SEQMIX_OK
                         : smx_check_route_values (context, routes);
}

seqmix_status
smx_check_call (seqmix_context *context, struct smx_call *call,
                struct smx_operands *operands, struct smx_routes *routes)
{
  const struct smx_operator *op = call->op;
  const struct smx_tensor_spec *slots = smx_slots_row (op);
  *routes = (struct smx_routes){ 0 };
  if (slots)
    {
      routes->indices = *smx_tensor_in (call->args, slots);
      routes->snapshots = *smx_tensor_in (call->args, slots + 1);
    }
  SMX_TRY (smx_check_attributes (context, op->attributes, op->attribute_count,
                                 call->args));
  SMX_TRY (list_operands (context, call, operands));
  for (int i = 0; i < operands->count; i++)
    {
      const struct smx_operand *operand = &operands->items[i];
      SMX_TRY (smx_check_tensor (context, smx_operand_name (operand).text,
                                 operand->tensor, operand->written));
    }
  SMX_TRY (choose_dtype (context, call));
  for (int i = 0; i < operands->count; i++)
    SMX_TRY (check_type (context, call, &operands->items[i]));
  SMX_TRY (
      check_shapes (context, call, operands, smx_present (&routes->indices)));
  SMX_TRY (check_slots (context, call, operands, routes));
  return check_overlaps (context, operands);
}
