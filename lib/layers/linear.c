/* Linear maps: y = x weight^T + bias.  */

#include <stdio.h>

#include "layers/pass.h"

void
smx_declare_linear (struct smx_entry *linear, const char *name,
                    int64_t outputs, int64_t inputs, bool has_bias)
{
  linear[0] = (struct smx_entry){ .kind = SMX_MATRIX,
                                  .rank = 2,
                                  .shape = { outputs, inputs },
                                  .initial = SMX_BY_FAN_IN,
                                  .fan_in = inputs };
  linear[1] = (struct smx_entry){ .kind = has_bias ? SMX_VECTOR : SMX_OMITTED,
                                  .rank = 1,
                                  .shape = { outputs },
                                  .initial = SMX_BY_FAN_IN,
                                  .fan_in = inputs };
  snprintf (linear[0].name, sizeof linear->name, "%s.weight", name);
  snprintf (linear[1].name, sizeof linear->name, "%s.bias", name);
}

void
smx_declare_filter (struct smx_entry *filter, const char *name,
                    int64_t channels, int64_t width, bool has_bias)
{
  smx_declare_linear (filter, name, channels, width, has_bias);
  filter->kind = SMX_FILTER;
  filter->rank = 3;
  filter->shape[1] = 1;
  filter->shape[2] = width;
}

void
smx_declare_stack (struct smx_entry *stack, enum smx_entry_kind kind,
                   const struct smx_piece *pieces, int count, int64_t inputs)
{
  for (int i = 0; i < count; i++)
    {
      struct smx_entry linear[SMX_LINEAR_ENTRIES] = { 0 };
      if (pieces[i].name)
        (kind == SMX_FILTER ? smx_declare_filter : smx_declare_linear) (
            linear, pieces[i].name, pieces[i].outputs, inputs, false);
      stack[i] = *linear;
      stack[i].joined = i > 0;
    }
}

struct smx_linear_map
smx_map_at (const struct smx_entry *linear)
{
  return (struct smx_linear_map){ linear[0], linear[1] };
}

struct smx_linear_map
smx_stack_at (const struct smx_entry *stack, int count)
{
  struct smx_linear_map map = { *stack, { .kind = SMX_OMITTED } };
  for (int i = 1; i < count; i++)
    if (stack[i].kind != SMX_OMITTED)
      map.weight.shape[0] += stack[i].shape[0];
  return map;
}

struct smx_linear_map
smx_narrow_map (struct smx_linear_map map, int64_t first, int64_t count)
{
  int64_t inputs = map.weight.shape[1];
  map.weight.start += first * inputs;
  map.weight.working_start += first * smx_round_up (inputs, SMX_ROW_GRAIN);
  map.bias.start += first;
  map.weight.shape[0] = map.bias.shape[0] = count;
  return map;
}

/* In the module's type.  */
static seqmix_tensor
weight_of (const struct smx_pass *pass, const struct smx_entry *linear)
{
  const seqmix_tensor *working = &pass->module->working;
  return smx_present (working) ? smx_working_view (working, linear)
                               : smx_value_of (pass, linear);
}

static seqmix_tensor
transposed (seqmix_tensor matrix)
{
  seqmix_tensor result = matrix;
  for (int axis = 0; axis < 2; axis++)
    {
      result.shape[axis] = matrix.shape[1 - axis];
      result.strides[axis] = matrix.strides[1 - axis];
    }
  return result;
}

static seqmix_tensor
repeated (seqmix_tensor row, int64_t rows)
{
  row = smx_split_last (row, 1);
  row.shape[0] = rows;
  row.strides[0] = 0;
  return row;
}

static seqmix_status
multiply (struct smx_pass *pass, seqmix_tensor a, seqmix_tensor b,
          seqmix_tensor c, bool accumulate)
{
  smx_gemm_args args = { sizeof args, a, b, c, accumulate };
  return smx_pass_run (pass, &smx_gemm_operator, &args, NULL);
}

seqmix_status
smx_linear (struct smx_pass *pass, struct smx_linear_map map, seqmix_tensor x,
            seqmix_tensor y, bool accumulate)
{
  seqmix_tensor bias = smx_value_of (pass, &map.bias);
  if (smx_present (&bias))
    {
      bias = repeated (bias, y.shape[0]);
      SMX_TRY (accumulate ? smx_pass_add (pass, y, bias)
                          : smx_pass_copy (pass, y, bias));
      accumulate = true;
    }
  return multiply (pass, x, transposed (weight_of (pass, &map.weight)), y,
                   accumulate);
}

seqmix_status
smx_linear_backward (struct smx_pass *pass, struct smx_linear_map map,
                     seqmix_tensor x, seqmix_tensor dy, seqmix_tensor dx,
                     bool accumulate)
{
  if (smx_present (&dx))
    SMX_TRY (
        multiply (pass, dy, weight_of (pass, &map.weight), dx, accumulate));
  smx_column_sum_args bias
      = { sizeof bias, dy, smx_gradient_of (pass, &map.bias) };
  if (smx_present (&bias.sum))
    SMX_TRY (smx_pass_run (pass, &smx_column_sum_operator, &bias, NULL));
  return multiply (pass, transposed (dy), x,
                   smx_gradient_of (pass, &map.weight), true);
}
