/* The portable kernels on matrix units: the device's own, or on a CPU an
   emulation of each vendor's layout.  Arguments, if any, name the operators,
   types and layouts to run.  Without any, or SEQMIX_TEST_FULL, a CPU runs only
   one product.  */

#include <stdio.h>
#include <stdlib.h>

#include "products.h"

static char **arguments;

static const char *const layouts[]
    = { "mma.sync", "mfma", "dpas16", "wmma11", "wmma12", "dpas8" };
static const char *const types[] = { "bf16", "f32", "f16" };
static const char *const operators[]
    = { "gemm", "mamba2_scan", "mamba3_scan", "delta_scan", "kdn_scan" };

static bool
is_argument (const char *name)
{
  for (char **argument = arguments; *argument; argument++)
    if (strcmp (*argument, name) == 0)
      return true;
  return false;
}

/* Whether the arguments have NAMES[INDEX], or none of the COUNT.  */
static bool
is_wanted (const char *const *names, size_t count, size_t index)
{
  bool any = false;
  for (size_t i = 0; i < count; i++)
    any |= is_argument (names[i]);
  return !any || is_argument (names[index]);
}

static void
check_on_mma (struct tally *tally, seqmix_context *context,
              const struct trial_problem *problem)
{
  struct trial trial;
  start_trial (&trial, context, problem);
  bool passed = trial_check (&trial);
  if (passed
      && ((strcmp (trial.forward_path, "mma") != 0 && !took_step (&trial))
          || (problem->backward && strcmp (trial.backward_path, "mma") != 0)))
    {
      tap_note ("the path is not mma");
      passed = false;
    }
  finish_trial (tally, &trial, passed);
}

static void
check_products (struct tally *tally, seqmix_context *context,
                seqmix_dtype dtype, uint64_t seed)
{
  static const int64_t sizes[][3]
      = { { 128, 96, 128 }, { 130, 72, 136 }, { 9, 17, 5 }, { 40, 33, 150 } };
  const int64_t *size = sizes[seed % SMX_COUNT_OF (sizes)];
  struct trial_problem problem = product (dtype, size[0], size[1], size[2]);
  problem.seed = seed;
  trial_randomize (&problem);
  check_on_mma (tally, context, &problem);
}

/* The tokens' rows must be aligned, and the sequences not too short.  */
static void
suit_scan (struct trial_problem *problem)
{
  for (size_t row = 0; row < problem->op->tensor_count; row++)
    {
      const struct smx_tensor_spec *spec = &problem->op->tensors[row];
      struct trial_choice *choices[]
          = { &problem->tensors[row], &problem->gradients[row] };
      for (int i = 0; i < 2; i++)
        if (is_per_token (spec) && spec->type == SMX_CALL_TYPE
            && choices[i]->layout != TRIAL_DENSE)
          choices[i]->layout = TRIAL_PADDED;
    }
  problem->sizes.S = smx_min (problem->sizes.S, problem->sizes.T / 32);
}

/* Odd seeds have all tensors, and even ones a random choice of tensors,
   layouts and packing.  */
static void
check_scan (struct tally *tally, seqmix_context *context,
            const struct smx_operator *op, seqmix_dtype dtype, uint64_t seed)
{
  static const struct smx_sizes all_sizes[] = {
    { .B = 1, .T = 150, .H = 2, .G = 1, .P = 20, .N = 72, .R = 9 },
    { .B = 1, .T = 200, .H = 2, .G = 2, .P = 68, .N = 16, .R = 8 },
    { .B = 2, .T = 130, .H = 2, .G = 1, .P = 64, .N = 128, .R = 32 },
    { .B = 1, .T = 900, .H = 1, .G = 1, .P = 16, .N = 32, .R = 4 },
    { .B = 1, .T = 97, .H = 20, .G = 2, .P = 16, .N = 20, .R = 0 },
    { .B = 3, .T = 33, .H = 2, .G = 1, .P = 132, .N = 100, .R = 50 },
    { .B = 1, .T = 257, .H = 3, .G = 3, .P = 128, .N = 128, .R = 64 },
  };
  struct smx_sizes sizes = all_sizes[(seed - 1) % SMX_COUNT_OF (all_sizes)];
  if (has_delta_rule (op))
    {
      sizes.K = sizes.N;
      sizes.V = sizes.P;
    }
  struct trial_problem problem = seed % 2
                                     ? full_problem (op, dtype, sizes)
                                     : trial_plain_problem (op, dtype, sizes);
  problem.seed = seed;
  if (seed % 2 == 0)
    {
      trial_randomize (&problem);
      suit_scan (&problem);
    }
  check_on_mma (tally, context, &problem);
}

static void
test_operator (seqmix_context *context, const char *name, const char *type,
               const char *layout)
{
  const struct smx_operator *op = smx_find_operator (name);
  seqmix_device_info device = device_of (context);
  seqmix_dtype dtype = SEQMIX_F32;
  while (strcmp (seqmix_dtype_name (dtype), type) != 0)
    dtype++;
  if (op->id == SMX_GEMM ? !smx_is_16_bit (dtype) || has_tensor_path (&device)
                         : !scans_on_mma (&device, dtype))
    return;
  struct tally tally = { 0 };
  struct seeds seeds = sweep_seeds (is_slow (&device) ? 2 : 14);
  for (uint64_t seed = seeds.first; seed < seeds.end; seed++)
    if (op->id == SMX_GEMM)
      check_products (&tally, context, dtype, seed);
    else
      check_scan (&tally, context, op, dtype, seed);
  report_tally (&tally, &device, "%s in %s, on %s", name, type, layout);
}

/* LAYOUT is null for the device's own.  */
static void
test_layout (seqmix_context *context, const char *layout)
{
  for (size_t type = 0; type < SMX_COUNT_OF (types); type++)
    for (size_t op = 0; op < SMX_COUNT_OF (operators); op++)
      if (is_wanted (types, SMX_COUNT_OF (types), type)
          && is_wanted (operators, SMX_COUNT_OF (operators), op))
        test_operator (context, operators[op], types[type],
                       layout ? layout : "its own units");
}

static bool
ends_with (const char *text, const char *end)
{
  const char *found = strstr (text, end);
  return found && strlen (found) == strlen (end);
}

static seqmix_context *
context_with (const char *device, const char *instructions)
{
  setenv ("SEQMIX_OPENCL_MMA", instructions, 1);
  seqmix_context *context = tap_context (device);
  unsetenv ("SEQMIX_OPENCL_MMA");
  return context;
}

static void
test_emulation (const char *device, const char *layout)
{
  char said[40];
  snprintf (said, sizeof said, "with emulated-%s", layout);
  seqmix_context *context = context_with (device, said + strlen ("with "));
  char expected[60];
  snprintf (expected, sizeof expected, "%s%s", said,
            strcmp (layout, "dpas8") == 0 ? " for products only" : "");
  tap_ok (ends_with (device_of (context).description, expected),
          "%s: the emulation of %s passes its check", device, layout);
  test_layout (context, layout);
  seqmix_context_destroy (context);
}

/* No CPU has AMD's instructions.  */
static void
test_fallback (const char *device)
{
  seqmix_context *context = context_with (device, "mfma");
  struct trial_problem problem = product (SEQMIX_BF16, 9, 17, 5);
  struct trial trial;
  start_trial (&trial, context, &problem);
  tap_ok (trial_check (&trial) && strcmp (trial.forward_path, "clblast") == 0
              && ends_with (device_of (context).description,
                            "plain kernels: mfma does not build"),
          "%s: instructions that fail their check are left out, and named",
          device);
  trial_destroy (&trial);
  seqmix_context_destroy (context);

  setenv ("SEQMIX_OPENCL_MMA", "abacus", 1);
  seqmix_status status = seqmix_context_create (device, &context);
  unsetenv ("SEQMIX_OPENCL_MMA");
  tap_ok (refused_with (context, status, SEQMIX_ERROR_ARGUMENT,
                        "SEQMIX_OPENCL_MMA"),
          "%s: unknown instructions are refused", device);
  seqmix_context_destroy (context);
}

/* A scan's emulation takes long to compile.  */
static void
test_on_cpu (const seqmix_device_info *device)
{
  static char *quick[] = { "wmma11", "gemm", "bf16", NULL };
  char **given = arguments;
  if (!*given)
    test_fallback (device->name);
  if (!*given && !supports (device, SEQMIX_BF16))
    arguments = quick;
  for (size_t layout = 0; layout < SMX_COUNT_OF (layouts); layout++)
    if (is_wanted (layouts, SMX_COUNT_OF (layouts), layout))
      test_emulation (device->name, layouts[layout]);
  arguments = given;
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  seqmix_device_info opened = device_of (context);
  if (!device->is_gpu)
    test_on_cpu (device);
  else if (has_mma (&opened))
    test_layout (context, NULL);
  else if (strstr (opened.description, "plain kernels"))
    tap_ok (false, "%s", opened.description);
  else
    tap_skip (device->name, "it has no matrix units");
}

int
main (int argc, char **argv)
{
  arguments = argv + (argc > 0);
  tap_each_device ("opencl,cuda", test_device);
  return tap_done ();
}
