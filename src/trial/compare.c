/* Judges a device's results by the manual's rule for accuracy.  */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "internal.h"

enum
{
  FEW_ELEMENTS = 100
};

double
trial_error (const double *got, const double *want, int64_t count)
{
  double difference = 0, size = 0;
  for (int64_t i = 0; i < count; i++)
    {
      difference += (got[i] - want[i]) * (got[i] - want[i]);
      size += want[i] * want[i];
    }
  double least = 0.01 * sqrt ((double)smx_max (count, 1));
  return sqrt (difference) / fmax (sqrt (size), least);
}

double
trial_tolerance (const struct smx_operator *op, seqmix_dtype dtype,
                 bool is_gradient, int64_t count)
{
  double allowed = dtype == SEQMIX_F64 ? 1e-9 : 1e-4;
  if (smx_is_16_bit (dtype))
    allowed = fmax (trial_recipe_of (op)->tolerance_16_bit, 1e-2)
              * (is_gradient ? 2 : 1);
  return is_gradient && count < FEW_ELEMENTS ? 4 * allowed : allowed;
}

double
trial_module_tolerance (const struct smx_operator *scan, seqmix_dtype dtype,
                        bool is_gradient, int64_t count)
{
  return trial_tolerance (scan, dtype, is_gradient, count)
         * (smx_is_16_bit (dtype) ? 2 : 1);
}

static const char *
prefix_of (struct trial_slot slot)
{
  return slot.is_gradient ? "the gradient of " : "";
}

/* The first NaN, or else the largest difference.  */
static int64_t
worst_element (const double *got, const double *want, int64_t count)
{
  int64_t worst = 0;
  for (int64_t i = 0; i < count && !isnan (got[worst] - want[worst]); i++)
    if (!(fabs (got[i] - want[i]) <= fabs (got[worst] - want[worst])))
      worst = i;
  return worst;
}

/* Moves each of GOT by whole turns to lie nearest to WANT.  It must first be
   in [0, 2 pi), unless an empty sequence has passed another value through.  */
static bool
unwrap (struct trial *trial, const char *field, double *got,
        const double *want, int64_t count)
{
  for (int64_t i = 0; i < count; i++)
    {
      if ((got[i] < 0 || got[i] >= 2 * M_PI) && got[i] != want[i])
        return trial_complain (trial, "%s has %.9g, outside [0, 2 pi)", field,
                               got[i]);
      got[i] = want[i] + remainder (got[i] - want[i], 2 * M_PI);
    }
  return true;
}

bool
trial_is_circular (const struct smx_operator *op, struct trial_slot slot)
{
  const char *field = trial_recipe_of (op)->circular;
  return field && !slot.is_gradient && strcmp (field, slot.spec->field) == 0;
}

static bool
judge (struct trial *trial, struct trial_slot slot, const seqmix_tensor *got,
       const seqmix_tensor *want)
{
  const double *values = got->handle, *wanted = want->handle;
  int64_t count = smx_elements (got);
  if (trial_is_circular (trial->problem.op, slot)
      && !unwrap (trial, slot.spec->field, got->handle, wanted, count))
    return false;
  double error = trial_error (values, wanted, count);
  double allowed = trial_tolerance (trial->problem.op, trial->problem.dtype,
                                    slot.is_gradient, count);
  trial->worst
      = isnan (error) ? INFINITY : fmax (trial->worst, error / allowed);
  if (error <= allowed)
    return true;
  int64_t worst = worst_element (values, wanted, count);
  char index[SEQMIX_MAX_RANK * 22] = "";
  for (int axis = 0; axis < got->rank; axis++)
    snprintf (index + strlen (index), sizeof index - strlen (index),
              "%s%" PRId64, axis ? "," : "",
              worst / got->strides[axis] % got->shape[axis]);
  return trial_complain (
      trial, "%s%s has error %.3g, above %.3g; at [%s] it is %.9g, not %.9g",
      prefix_of (slot), slot.spec->field, error, allowed, index, values[worst],
      wanted[worst]);
}

/* Whether the buffer, apart from the view, still holds only canaries.  */
static bool
guards_are_whole (struct trial *trial, struct trial_slot slot)
{
  const seqmix_tensor *buffer = &trial->buffers[slot.is_gradient][slot.row];
  if (!smx_present (buffer) || trial->problem.large)
    return true;
  char *image = malloc ((size_t)smx_bytes (buffer));
  if (!image)
    return trial_succeeds (trial, NULL, SEQMIX_ERROR_MEMORY);
  seqmix_context *context = trial->context;
  seqmix_tensor copy
      = seqmix_host_tensor (image, buffer->dtype, 1, buffer->shape);
  seqmix_tensor view = *TRIAL_TENSOR (trial, slot);
  view.handle = image;
  view.memory = SEQMIX_HOST;
  for (int axis = 0; axis < view.rank; axis++)
    if (view.strides[axis] == 0)
      view.shape[axis] = smx_min (view.shape[axis], 1);
  bool ok
      = trial_succeeds (trial, context, seqmix_copy (context, &copy, buffer))
        && trial_succeeds (trial, context,
                           trial_spread (context, &view, &trial_canary_bits));
  /* All elements are equal if the image equals itself shifted by one.  */
  int64_t size = smx_dtype_size (buffer->dtype);
  if (ok
      && (!isnan (smx_load (image, buffer->dtype, 0))
          || memcmp (image, image + size, (size_t)(smx_bytes (buffer) - size))
                 != 0))
    ok = trial_complain (trial, "memory beside %s%s was written",
                         prefix_of (slot), slot.spec->field);
  free (image);
  return ok;
}

static bool
is_updated_in_place (const struct trial *trial, struct trial_slot slot)
{
  if (!smx_is_state (slot.spec))
    return false;
  const seqmix_tensor *view = TRIAL_TENSOR (trial, slot);
  slot.spec = smx_other_side (slot.spec);
  return smx_same_view (view, TRIAL_TENSOR (trial, slot));
}

static bool
compare_slot (struct trial *trial, struct trial_slot slot,
              const seqmix_tensor *got, const seqmix_tensor *want)
{
  if (!smx_present (got))
    return true;
  if (slot.written)
    return judge (trial, slot, got, want);
  return is_updated_in_place (trial, slot)
         || memcmp (got->handle, want->handle, (size_t)smx_bytes (got)) == 0
         || trial_complain (trial, "%s%s is only read, but has changed",
                            prefix_of (slot), slot.spec->field);
}

bool
trial_compare_window (struct trial *trial, struct trial_window window,
                      bool sample, const struct trial_snapshot *want)
{
  const struct smx_operator *op = trial->problem.op;
  struct trial_snapshot got;
  bool captured = trial_capture_window (trial, window, &got), ok = captured;
  for (struct trial_slot slot = { 0 };
       captured && trial_next_slot (op, &slot);)
    {
      if (!(sample && slot.is_gradient && !strpbrk (slot.spec->shape, "BS")))
        ok &= compare_slot (trial, slot, TRIAL_TENSOR (&got, slot),
                            TRIAL_TENSOR (want, slot));
      ok &= guards_are_whole (trial, slot);
    }
  trial_free_snapshot (op, &got);
  return ok;
}

bool
trial_compare (struct trial *trial, const struct trial_snapshot *want)
{
  struct trial_window whole = { .count = smx_unknown_sizes () };
  return trial_compare_window (trial, whole, false, want);
}

bool
trial_check (struct trial *trial)
{
  struct trial_snapshot want;
  bool ok = trial_expect (trial, &want) && trial_run (trial)
            && trial_compare (trial, &want);
  trial_free_snapshot (trial->problem.op, &want);
  return ok;
}
