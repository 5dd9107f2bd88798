/* The scans' steps at sizes on both sides of what a work-group holds at once,
   of one token and of several, with every state updated in place or with
   none.  */

#include "../trials.h"

struct step
{
  int64_t T, rows, columns; /* the last two are the state's */
  seqmix_dtype dtype, state_dtype;
  bool is_stateless;
};

static void
check_step (struct tally *tally, seqmix_context *context,
            const struct smx_operator *op, struct step step)
{
  struct smx_sizes sizes = { .B = 2, .T = step.T, .H = 4, .G = 2 };
  if (has_delta_rule (op))
    {
      sizes.K = step.rows;
      sizes.V = step.columns;
    }
  else if (op->id == SMX_MAMBA1_SCAN)
    sizes = (struct smx_sizes){
      .B = 5, .T = step.T, .C = step.rows, .G = 2, .N = step.columns / 2 + 4
    };
  else
    {
      sizes.P = step.rows;
      sizes.N = step.columns;
    }
  if (op->id == SMX_KDN_SCAN)
    sizes.G = sizes.H;
  if (op->id == SMX_MIMO_SCAN)
    sizes.M = 4 - sizes.P / 4 % 4;
  if (has_phase (op))
    sizes.R = sizes.N / 2 - 1;
  struct trial_problem problem = full_problem (op, step.dtype, sizes);
  if (op->id == SMX_DELTA_SCAN)
    exclude_tensor (&problem, "kappa");
  problem.backward = false;
  problem.in_place = true;
  problem.state_dtype = step.state_dtype;
  if (step.is_stateless)
    exclude_states (&problem);
  check_problem (tally, context, &problem);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  static const int64_t shapes[][2]
      = { { 64, 128 }, { 128, 128 }, { 72, 132 }, { 70, 301 },
          { 260, 12 }, { 20, 24 },   { 30, 21 },  { 136, 264 } };
  static const seqmix_dtype dtypes[][2] = { { SEQMIX_F32 },
                                            { SEQMIX_BF16 },
                                            { SEQMIX_BF16, SEQMIX_BF16 },
                                            { SEQMIX_F16, SEQMIX_F16 } };
  /* For these a slow device need not build the chunked kernels.  */
  static const struct step few[] = {
    { 1, 64, 128, SEQMIX_F32, 0, false }, { 1, 70, 62, SEQMIX_F32, 0, false },
    { 8, 20, 24, SEQMIX_F32, 0, false },  { 3, 30, 22, SEQMIX_F32, 0, false },
    { 1, 6, 6, SEQMIX_F32, 0, true },     { 3, 6, 7, SEQMIX_F32, 0, true },
    { 3, 6, 10, SEQMIX_F32, 0, true }
  };
  for (int id = 0; id < SMX_OPERATOR_COUNT; id++)
    {
      const struct smx_operator *op = smx_operators[id];
      if (!is_scan (op) && (op->id != SMX_MAMBA1_SCAN || is_slow (device)))
        continue;
      struct tally tally = { 0 };
      for (size_t i = 0; i < SMX_COUNT_OF (few); i++)
        check_step (&tally, context, op, few[i]);
      for (size_t i = 0; !is_slow (device) && i < SMX_COUNT_OF (dtypes); i++)
        for (size_t j = 0; j < 2 * SMX_COUNT_OF (shapes); j++)
          check_step (&tally, context, op,
                      (struct step){ j % 2 ? 2 + (int64_t)(i + j) % 7 : 1,
                                     shapes[j / 2][0], shapes[j / 2][1],
                                     dtypes[i][0], dtypes[i][1], false });
      report_tally (&tally, device, "steps of %s", op->name);
    }
}

int
main (void)
{
  tap_each_device (NULL, test_device);
  return tap_done ();
}
