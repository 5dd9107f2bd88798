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
  const struct smx_flat *working = &pass->module->working;
  return smx_present (&working->first) ? smx_working_view (working, linear)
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

/* An f16 module for inference multiplies in f32, so its matrices are widened a
   slab at a time.  */
static seqmix_status
multiply_by_weight (struct smx_pass *pass, seqmix_tensor x,
                    seqmix_tensor weight, seqmix_tensor y, bool accumulate)
{
  const int64_t slab_elements = 1 << 22;
  if (weight.dtype == x.dtype)
    return multiply (pass, x, transposed (weight), y, accumulate);
  int64_t mark = pass->temporary.scratch.used, outputs = weight.shape[0];
  int64_t shape[]
      = { smx_min (smx_ceil_div (slab_elements, weight.shape[1]), outputs),
          weight.shape[1] };
  seqmix_tensor slab = smx_take_dense (&pass->temporary, x.dtype, 2, shape);
  for (int64_t first = 0; first < outputs; first += shape[0])
    {
      int64_t count = slab.shape[0] = smx_min (shape[0], outputs - first);
      SMX_TRY (
          smx_pass_copy (pass, slab, smx_slice (weight, 0, first, count)));
      SMX_TRY (multiply (pass, x, transposed (slab),
                         smx_slice (y, 1, first, count), accumulate));
    }
  pass->temporary.scratch.used = mark;
  return SEQMIX_OK;
}

static seqmix_status
map_many_rows (struct smx_pass *pass, struct smx_linear_map map,
               seqmix_tensor x, seqmix_tensor y, bool accumulate)
{
  seqmix_tensor bias = smx_value_of (pass, &map.bias);
  if (smx_present (&bias))
    {
      bias = repeated (bias, y.shape[0]);
      SMX_TRY (accumulate ? smx_pass_add (pass, y, bias)
                          : smx_pass_copy (pass, y, bias));
      accumulate = true;
    }
  return multiply_by_weight (pass, x, weight_of (pass, &map.weight), y,
                             accumulate);
}

static seqmix_status
map_few_rows (struct smx_pass *pass, const struct smx_linear *of)
{
  smx_gemv_args args = { .size = sizeof args,
                         .weight = weight_of (pass, &of->map.weight),
                         .bias = smx_value_of (pass, &of->map.bias),
                         .x = of->x,
                         .y = of->y,
                         .tail = of->tail,
                         .accumulate = of->accumulate,
                         .weight_is_settled = pass->has_run };
  if (of->norm)
    {
      args.x = of->norm->x;
      args.z = of->norm->z;
      args.norm_weight = of->norm->weight;
      args.gate_first = of->norm->gate_first;
      args.eps = of->norm->eps;
    }
  return smx_pass_run (pass, &smx_gemv_operator, &args, NULL);
}

/* Unlike gemm, gemv is batch invariant.  */
static bool
has_few_rows (const struct smx_pass *pass)
{
  const struct smx_device *device = pass->context->device;
  return pass->batch.B * pass->batch.T <= device->backend->few_rows
         || (device->options.batch_invariant && pass->batch.T == 1);
}

/* Backward needs the norm's result, and gemv a z of its weight's type.  */
bool
smx_fuses_norms (const struct smx_pass *pass)
{
  return has_few_rows (pass) && !pass->taped
         && pass->plan->dtype == pass->plan->layer.dtype;
}

seqmix_status
smx_normalize (struct smx_pass *pass, const struct smx_norm *norm,
               seqmix_tensor y)
{
  int64_t mark = pass->temporary.scratch.used;
  seqmix_tensor result = y.dtype == norm->x.dtype
                             ? y
                             : smx_take_rows (pass, &pass->temporary,
                                              norm->x.dtype, y.shape[1]);
  seqmix_gated_norm_args args
      = smx_norm_args (pass, norm->x, norm->weight, result, 1);
  if (smx_present (&norm->z))
    args.z = smx_tokens (pass, norm->z);
  args.gate_first = norm->gate_first;
  args.eps = norm->eps;
  pass->temporary.scratch.used = mark;
  SMX_TRY (smx_pass_run (pass, &smx_gated_norm_operator, &args, NULL));
  return smx_pass_copy (pass, y, result);
}

seqmix_status
smx_linear (struct smx_pass *pass, const struct smx_linear *of)
{
  if (has_few_rows (pass))
    return map_few_rows (pass, of);
  int64_t outputs = of->y.shape[1];
  if (smx_present (&of->tail))
    SMX_TRY (map_many_rows (
        pass, smx_narrow_map (of->map, outputs, of->tail.shape[1]), of->x,
        of->tail, false));
  return map_many_rows (pass, smx_narrow_map (of->map, 0, outputs), of->x,
                        of->y, of->accumulate);
}

seqmix_status
smx_linear_backward (struct smx_pass *pass, struct smx_linear_map map,
                     seqmix_tensor x, seqmix_tensor dy, seqmix_tensor dx,
                     bool accumulate)
{
  if (smx_present (&dx))
    SMX_TRY (
        multiply (pass, dy, weight_of (pass, &map.weight), dx, accumulate));
  for (struct smx_range rows = { 0 };
       smx_next_trainable_rows (pass->module, &map.bias, &rows);)
    {
      smx_column_sum_args bias
          = { sizeof bias, smx_slice_range (dy, 1, rows),
              smx_slice_range (smx_gradient_of (pass, &map.bias), 0, rows) };
      SMX_TRY (smx_pass_run (pass, &smx_column_sum_operator, &bias, NULL));
    }
  for (struct smx_range rows = { 0 };
       smx_next_trainable_rows (pass->module, &map.weight, &rows);)
    SMX_TRY (multiply (
        pass, transposed (smx_slice_range (dy, 1, rows)), x,
        smx_slice_range (smx_gradient_of (pass, &map.weight), 0, rows), true));
  return SEQMIX_OK;
}
