/* The regression losses, which skip missing targets.  */

#include "operators/table.h"

#define TARGET SMX_REQUIRED (target, SMX_INPUT, SMX_CALL_OR_F32, "BTC")
#define WEIGHT SMX_OPTIONAL (weight, SMX_INPUT, SMX_CALL_OR_F32, "BTC")
#define LOSS SMX_REQUIRED (loss, SMX_OUTPUT, SMX_WIDE_TYPE, "")
#define TABLE(title, ID)                                                      \
  .name = #title, .id = SMX_##ID, .args_size = sizeof (ARGS),                 \
  .tensors = title##_tensors, .tensor_count = SMX_COUNT_OF (title##_tensors), \
  .has_backward = true

#define ARGS seqmix_squared_error_args
static const struct smx_tensor_spec squared_error_tensors[] = {
  SMX_REQUIRED (prediction, SMX_INPUT, SMX_CALL_TYPE, "BTC"),
  TARGET,
  LOSS,
  WEIGHT,
};

const struct smx_operator smx_squared_error_operator
    = { TABLE (squared_error, SQUARED_ERROR) };
#undef ARGS

#define ARGS seqmix_gaussian_nll_args
static const struct smx_tensor_spec gaussian_nll_tensors[] = {
  SMX_REQUIRED (mean, SMX_INPUT, SMX_CALL_TYPE, "BTC"),
  SMX_REQUIRED (log_scale, SMX_INPUT, SMX_CALL_OR_F32, "BTC"),
  TARGET,
  WEIGHT,
  LOSS,
};

const struct smx_operator smx_gaussian_nll_operator
    = { TABLE (gaussian_nll, GAUSSIAN_NLL) };
#undef ARGS

#define ARGS seqmix_quantile_loss_args
static const struct smx_tensor_spec quantile_loss_tensors[] = {
  SMX_REQUIRED (prediction, SMX_INPUT, SMX_CALL_TYPE, "BTC"),
  TARGET,
  SMX_OPTIONAL (levels, SMX_INPUT, SMX_CALL_OR_F32, "BTC"),
  WEIGHT,
  LOSS,
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (level, SMX_REAL, 0.5, 0, 1),
};

/* Levels in percent would give a loss with no minimum.  NaN is passed on.  */
static bool
levels_fit (const void *data, struct smx_sizes *sizes, char *problem,
            size_t capacity)
{
  (void)sizes;
  seqmix_tensor levels = ((const ARGS *)data)->levels;
  if (levels.memory != SEQMIX_HOST || levels.rank != 3
      || !smx_is_float (levels.dtype))
    return true;
  /* An axis with a stride of 0 may be of any length, and has one value.  */
  int64_t *shape = levels.shape, *strides = levels.strides;
  for (int axis = 0; axis < 3; axis++)
    shape[axis] = strides[axis] ? shape[axis] : smx_min (shape[axis], 1);
  for (int64_t i = 0, count = smx_elements (&levels); i < count; i++)
    {
      int64_t c = i % shape[2], t = i / shape[2] % shape[1];
      int64_t b = i / shape[2] / shape[1];
      double level
          = smx_load (smx_data (&levels), levels.dtype,
                      b * strides[0] + t * strides[1] + c * strides[2]);
      if (level < 0 || level > 1)
        {
          snprintf (problem, capacity,
                    "levels[%" PRId64 ",%" PRId64 ",%" PRId64
                    "] is %g, not from 0 to 1",
                    b, t, c, level);
          return false;
        }
    }
  return true;
}

const struct smx_operator smx_quantile_loss_operator
    = { TABLE (quantile_loss, QUANTILE_LOSS), SMX_ATTRIBUTES,
        .relate = levels_fit };
