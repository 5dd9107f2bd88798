#include "trials.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static void
print_trial (const struct trial *trial)
{
  tap_note ("%s", trial_describe (&trial->problem).text);
  for (const char *line = trial->report; *line;)
    {
      int length = (int)strcspn (line, "\n");
      tap_note ("  %.*s", length, line);
      line += length + (line[length] != '\0');
    }
}

void
require_trial (const struct trial *trial, bool ok)
{
  if (ok)
    return;
  print_trial (trial);
  puts ("Bail out! A trial cannot be set up.");
  exit (EXIT_FAILURE);
}

void
start_trial (struct trial *trial, seqmix_context *context,
             const struct trial_problem *problem)
{
  require_trial (trial, trial_create (trial, context, problem));
}

void
finish_trial (struct tally *tally, struct trial *trial, bool passed)
{
  tally->cases++;
  tally->failures += !passed;
  tally->worst = fmax (tally->worst, trial->worst);
  if (!passed)
    print_trial (trial);
  trial_destroy (trial);
}

/* Null where the manual promises none.  */
static const char *
meant_path (const struct trial *trial, bool backward)
{
  const struct trial_problem *problem = &trial->problem;
  const struct smx_sizes *sizes = &problem->sizes;
  seqmix_device_info device;
  seqmix_device_info_init (&device, sizeof device);
  tap_require (trial->context,
               seqmix_context_device (trial->context, &device));
  if (smx_elements (smx_tensor_in (&trial->args, problem->op->tensors)) == 0)
    return "empty";
  if (strcmp (device.name, "oracle") == 0)
    return "oracle";
  if (problem->op->id != SMX_MAMBA2_SCAN)
    return NULL;
  if (!backward && sizes->T == 1 && !trial->offsets)
    return "step";
  bool tiled = (sizes->P == 64 || sizes->P == 128)
               && (sizes->N == 64 || sizes->N == 128);
  return tiled && smx_is_16_bit (problem->dtype)
                 && strncmp (device.name, "cuda", 4) == 0
             ? "tensor-core"
             : "chunked";
}

static bool
took_meant_path (const struct trial *trial, bool backward)
{
  const char *meant = meant_path (trial, backward);
  const char *taken = backward ? trial->backward_path : trial->forward_path;
  if (taken && (!meant || strcmp (meant, taken) == 0))
    return true;
  tap_note ("%s took the path %s, not %s", backward ? "backward" : "forward",
            taken ? taken : "(null)", meant ? meant : "any");
  return false;
}

bool
check_trial (struct trial *trial)
{
  return trial_check (trial) && took_meant_path (trial, false)
         && (!trial->problem.backward || took_meant_path (trial, true));
}

void
check_problem (struct tally *tally, seqmix_context *context,
               const struct trial_problem *problem)
{
  struct trial trial;
  bool passed
      = trial_create (&trial, context, problem) && check_trial (&trial);
  finish_trial (tally, &trial, passed);
}

void
report_tally (struct tally *tally, const seqmix_device_info *device,
              const char *what, ...)
{
  char name[200];
  va_list values;
  va_start (values, what);
  vsnprintf (name, sizeof name, what, values);
  va_end (values);
  tap_ok (tally->cases > 0 && tally->failures == 0,
          "%s: %s (%d of %d; %.2g of the tolerance)", device->name, name,
          tally->cases - tally->failures, tally->cases, tally->worst);
  *tally = (struct tally){ 0 };
}

struct trial_problem
full_problem (const struct smx_operator *op, seqmix_dtype dtype,
              struct smx_sizes sizes)
{
  struct trial_problem problem = trial_plain_problem (op, dtype, sizes);
  trial_include (&problem, "*");
  trial_include_gradients (&problem);
  problem.long_memory = true;
  return problem;
}

bool
supports (const seqmix_device_info *device, seqmix_dtype dtype)
{
  return device->dtypes & SEQMIX_DTYPE_BIT (dtype);
}

static uint64_t
number_from (const char *variable, uint64_t usual)
{
  const char *text = getenv (variable);
  return text && *text ? strtoull (text, NULL, 10) : usual;
}

struct seeds
sweep_seeds (int usual)
{
  uint64_t first = number_from ("SEQMIX_TEST_SEED", 1);
  return (struct seeds){
    first, first + number_from ("SEQMIX_TEST_CASES", (uint64_t)usual)
  };
}
