/* The delta rule in 16 bits where rounding an operand does most harm: beta
   near 2, keys that repeat, and no decay.  */

#include <stdlib.h>

#include "../trials.h"

static const struct hard_case
{
  const char *name;
  double beta, log_decay;
  int64_t tokens;
  int64_t period;    /* after which the keys repeat; 0: never */
  double noise;      /* the share of each key that does not repeat */
  bool whole_tokens; /* q and v repeat too */
} hard_cases[] = {
  { "beta 2 and one key", 2, 0, 200, 1, 0, false },
  { "beta 2, one key and a slight decay", 2, -0.001, 200, 1, 0, false },
  { "beta 1.9, one key and a decay", 1.9, -0.05, 130, 1, 0, false },
  { "beta 2 and alike keys", 2, -0.001, 200, 1, 0.3, false },
  { "beta 2 and three keys", 2, 0, 200, 3, 0, false },
  { "beta 2, any keys and many chunks", 2, 0, 1300, 0, 0, false },
  { "one token throughout", 0.9, -0.02, 330, 1, 0, true },
  { "one token throughout, and a last chunk of one", 0.8, -0.001, 129, 1, 0,
    true },
  { "one token that overwrites itself, and a strong decay", 1, -0.15, 200, 1,
    0, true },
  { "two tokens in turn", 0.9, -0.001, 330, 2, 0, true },
};

enum form
{
  ONE_DECAY, /* with beta, as Gated DeltaNet */
  CHANNEL_DECAYS,
  KAPPA,
  UNNORMALISED,
  FORM_COUNT
};

/* Each token from FIRST on becomes the one that is the case's period before
   it, plus its noise, and each row is then given LENGTH.  */
static void
repeat_rows (struct trial *trial, const char *field,
             const struct hard_case *hard, int64_t first, double length)
{
  const seqmix_tensor *tensor = field_of (trial, field);
  int64_t width = tensor->shape[3], heads = tensor->shape[2];
  double *values = zeroed (smx_elements (tensor), sizeof *values);
  for (int64_t row = 0; row < tensor->shape[1] * heads; row++)
    {
      int64_t t = row / heads;
      int64_t same = hard->period && t >= first ? t % hard->period : t;
      struct trial_random repeated
          = { (uint64_t)((same * heads + row % heads) * 256 + field[0]) };
      struct trial_random own = { ~(uint64_t)row };
      double *vector = values + row * width, squares = 0;
      for (int64_t i = 0; i < width; i++)
        {
          vector[i]
              = trial_normal (&repeated) + hard->noise * trial_normal (&own);
          squares += vector[i] * vector[i];
        }
      for (int64_t i = 0; i < width; i++)
        vector[i] *= length / sqrt (squares);
    }
  seqmix_tensor host
      = seqmix_host_tensor (values, SEQMIX_F64, 4, tensor->shape);
  tap_require (trial->context, seqmix_copy (trial->context, tensor, &host));
  free (values);
}

static struct trial_problem
problem_of (seqmix_dtype dtype, struct smx_sizes sizes, enum form form)
{
  const struct smx_operator *op = &smx_delta_scan_operator;
  struct trial_problem problem = full_problem (op, dtype, sizes);
  if (form == KAPPA)
    problem.tensors[trial_index (op, "kappa")].f32 = true;
  else
    use_beta (&problem);
  problem.tensors[trial_index (op, "log_decay")].form = form == ONE_DECAY;
  seqmix_delta_scan_args *attributes = (void *)&problem.attributes;
  attributes->qk_norm_eps = form == UNNORMALISED ? 0 : 1e-6;
  return problem;
}

/* From token FIRST on.  */
static void
make_hard (struct trial *trial, const struct hard_case *hard, enum form form,
           int64_t first)
{
  /* Rounding must not make a key so long that the state grows.  */
  repeat_rows (trial, "k", hard, first, form == UNNORMALISED ? 0.998 : 3);
  if (hard->whole_tokens)
    {
      repeat_rows (trial, "q", hard, first, 8);
      repeat_rows (trial, "v", hard, first, 64);
    }
  set_all (trial->context, *field_of (trial, "log_decay"), hard->log_decay);
  const seqmix_tensor *gain
      = field_of (trial, form == KAPPA ? "kappa" : "beta");
  set_all (trial->context, *gain, 0.5);
  set_all (trial->context, seqmix_slice (gain, 1, first, hard->tokens - first),
           hard->beta);
  require_trial (trial, trial_align_kappa (trial));
}

static void
check_case (struct tally *tally, seqmix_context *context,
            struct trial_problem problem, const struct hard_case *hard,
            enum form form, int64_t first)
{
  struct trial trial;
  problem.sizes.T = hard->tokens;
  start_trial (&trial, context, &problem);
  make_hard (&trial, hard, form, first);
  finish_trial (tally, &trial, check_trial (&trial));
}

static void
test_cases (seqmix_context *context, const seqmix_device_info *device)
{
  struct smx_sizes sizes = { .B = 1, .H = 1, .G = 1, .K = 32, .V = 32 };
  for (size_t i = 0; i < SMX_COUNT_OF (hard_cases); i++)
    {
      struct tally tally = { 0 };
      for (enum form form = 0; form < FORM_COUNT; form++)
        check_case (&tally, context, problem_of (SEQMIX_BF16, sizes, form),
                    &hard_cases[i], form, 0);
      report_tally (&tally, device, "%s", hard_cases[i].name);
    }
}

static void
copy_keys_to_queries (struct trial *trial)
{
  tap_require (trial->context,
               seqmix_copy (trial->context, field_of (trial, "q"),
                            field_of (trial, "k")));
}

/* Each output is then its own v, so what reaches the state cancels.  */
static void
test_queries_as_keys (seqmix_context *context,
                      const seqmix_device_info *device)
{
  static const struct hard_case hard = { "", 1, -0.02, 150, 0, 0, false };
  struct smx_sizes sizes
      = { .B = 1, .T = hard.tokens, .H = 1, .G = 1, .K = 32, .V = 32 };
  struct tally tally = { 0 };
  for (enum form form = 0; form < FORM_COUNT; form++)
    {
      struct trial_problem problem = problem_of (SEQMIX_BF16, sizes, form);
      exclude_states (&problem);
      struct trial trial;
      start_trial (&trial, context, &problem);
      make_hard (&trial, &hard, form, 0);
      copy_keys_to_queries (&trial);
      finish_trial (&tally, &trial, check_trial (&trial));
    }
  report_tally (&tally, device, "queries that equal their keys, and beta 1");
}

/* With the least r, k . kappa is near 1, and gradients go with the rest.  */
static void
test_exact_observations (seqmix_context *context,
                         const seqmix_device_info *device)
{
  struct tally tally = { 0 };
  for (int i = 0; i < 4; i++)
    {
      struct hard_case hard = { .tokens = 150, .period = i % 2 };
      struct smx_sizes sizes = {
        .B = 1, .T = hard.tokens, .H = 2, .G = 2, .K = i < 2 ? 8 : 72, .V = 32
      };
      struct trial_problem problem
          = full_problem (&smx_kdn_scan_operator, SEQMIX_BF16, sizes);
      struct trial trial;
      start_trial (&trial, context, &problem);
      repeat_rows (&trial, "k", &hard, 0, 3);
      copy_keys_to_queries (&trial);
      set_all (context, *field_of (&trial, "r"), -12);
      set_all (context, *field_of (&trial, "omega"), 3);
      finish_trial (&tally, &trial, check_trial (&trial));
    }
  report_tally (&tally, device, "kdn_scan: nearly exact observations");
}

/* Hard chunks follow plain ones, in heads of each width that share keys.  */
static void
test_late_start (seqmix_context *context, const seqmix_device_info *device,
                 seqmix_dtype dtype)
{
  static const int64_t widths[][2] = { { 20, 70 }, { 128, 128 }, { 136, 24 } };
  struct tally tally = { 0 };
  for (size_t i = 0; i < SMX_COUNT_OF (widths); i++)
    {
      struct smx_sizes sizes
          = { .B = 1, .H = 2, .G = 1, .K = widths[i][0], .V = widths[i][1] };
      enum form form = (enum form) ((i + (dtype == SEQMIX_F16)) % FORM_COUNT);
      check_case (&tally, context, problem_of (dtype, sizes, form),
                  &hard_cases[1], form, 90);
    }
  report_tally (&tally, device, "%s: a hard run that starts inside a chunk",
                seqmix_dtype_name (dtype));
}

/* Whether a chunk is hard depends on all its tokens, but an output must not
   depend on those after it.  */
static void
test_causality (seqmix_context *context, const seqmix_device_info *device)
{
  static const int64_t ends[] = { 5, 30, 100 };
  const struct hard_case *hard = &hard_cases[0];
  struct smx_sizes sizes
      = { .B = 1, .T = hard->tokens, .H = 1, .G = 1, .K = 32, .V = 32 };
  struct tally tally = { 0 };
  for (enum form form = ONE_DECAY; form <= CHANNEL_DECAYS; form++)
    for (size_t i = 0; i < SMX_COUNT_OF (ends); i++)
      {
        struct trial_problem problem = problem_of (SEQMIX_BF16, sizes, form);
        problem.backward = false;
        struct trial trial;
        start_trial (&trial, context, &problem);
        make_hard (&trial, hard, form, 0);
        struct trial_snapshot runs[2] = { run_and_capture (&trial) };
        set_all (context,
                 seqmix_slice (field_of (&trial, "beta"), 1, ends[i],
                               sizes.T - ends[i]),
                 0);
        runs[1] = run_and_capture (&trial);
        seqmix_tensor kept[2];
        for (int run = 0; run < 2; run++)
          kept[run] = seqmix_slice (
              &((seqmix_delta_scan_args *)&runs[run].args)->y, 1, 0, ends[i]);
        finish_trial (&tally, &trial, same_bits (&kept[0], &kept[1]));
        for (int run = 0; run < 2; run++)
          trial_free_snapshot (problem.op, &runs[run]);
      }
  report_tally (&tally, device, "a hard future changes no bit");
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  if (!supports (device, SEQMIX_F16))
    {
      tap_skip (device->name, "its 16-bit types need SEQMIX_TEST_FULL=1");
      return;
    }
  test_cases (context, device);
  test_queries_as_keys (context, device);
  test_causality (context, device);
  /* OpenCL would compile its kernels again for each width.  */
  if (strncmp (device->name, "opencl", 6) == 0)
    return;
  test_exact_observations (context, device);
  test_late_start (context, device, SEQMIX_BF16);
  test_late_start (context, device, SEQMIX_F16);
}

int
main (void)
{
  tap_each_device ("cpu,opencl,cuda", test_device);
  return tap_done ();
}
