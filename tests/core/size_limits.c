/* Sizes far past any memory, and the growth of the workspace with the length.
   Nothing is allocated: the tensors are imaginary.  */

#include "../../src/cases.h"
#include "../memory/arenas.h"
#include "../trials.h"

/* PROBLEM's call, with indices and levels, which the checks read, that are all
   the same zero.  */
static struct trial_snapshot
imagine (struct trial_problem problem)
{
  static const int64_t zero = 0;
  const struct smx_operator *op = problem.op;
  struct trial_snapshot call = { .args = problem.attributes };
  smx_default_args (op, &call.grads);
  problem.sizes.S = problem.sizes.B;
  if (op->id == SMX_CONV)
    problem.sizes.M = problem.sizes.W - 1;
  if (op->id == SMX_GEMV)
    {
      problem.sizes.V = smx_max (problem.sizes.V, problem.sizes.N);
      problem.sizes.R = problem.sizes.V - problem.sizes.N;
    }
  if (op->id == SMX_GATED_NORM && problem.sizes.K > problem.sizes.C)
    problem.sizes.C = problem.sizes.K;
  for (struct trial_slot slot = { 0 }; trial_next_slot (op, &slot);)
    if ((slot.is_gradient ? problem.gradients : problem.tensors)[slot.row]
            .present)
      {
        seqmix_tensor shape = trial_shape_of (&problem, slot);
        *TRIAL_TENSOR (&call, slot) = imaginary_tensor (&shape, slot);
      }
  int row = trial_indices_row (op);
  if (row >= 0)
    {
      seqmix_tensor *indices = smx_tensor_in (&call.args, &op->tensors[row]);
      *indices = seqmix_host_tensor (
          &zero, SEQMIX_I64, 2,
          (int64_t[]){ problem.sizes.B, problem.sizes.T });
      indices->strides[0] = indices->strides[1] = 0;
    }
  seqmix_quantile_loss_args *quantile = (void *)&call.args;
  if (op->id == SMX_QUANTILE_LOSS && smx_present (&quantile->levels))
    {
      quantile->levels = seqmix_host_tensor (&zero, quantile->levels.dtype, 3,
                                             quantile->levels.shape);
      memset (quantile->levels.strides, 0, sizeof quantile->levels.strides);
    }
  return call;
}

static seqmix_status
measure (seqmix_context *context, const struct trial_problem *problem,
         bool backward, int64_t *bytes)
{
  struct trial_snapshot call = imagine (*problem);
  return seqmix_workspace_size (context, problem->op->name, &call.args,
                                backward ? &call.grads : NULL, bytes);
}

/* Quadruples the sizes that LETTERS names, again and again.  A workspace that
   wrapped round would shrink, and a refusal must be final and give a reason.
   A call for a workspace that no machine has must fail before it starts.  */
static bool
grows_until_refused (seqmix_context *context, struct trial_problem problem,
                     const char *letters, bool backward)
{
  const int64_t beyond_machines = (int64_t)1 << 50;
  int64_t most = 0;
  bool refused = false;
  for (bool first = true;; first = false)
    {
      int64_t bytes = 0;
      seqmix_set_error (context, SEQMIX_OK, "");
      seqmix_status status = measure (context, &problem, backward, &bytes);
      /* Planners change their ways, but never save gigabytes a hundredfold,
         except by leaving the BLAS.  */
      bool may_shrink = most < INT32_MAX / 2 || problem.op->id == SMX_GEMM;
      int64_t least = may_shrink ? 0 : most / 100;
      bool right = status ? !first && *seqmix_last_error (context)
                          : !refused && bytes >= least && bytes < SMX_TOO_MUCH;
      if (right && bytes > beyond_machines && most <= beyond_machines)
        {
          struct trial_snapshot call = imagine (problem);
          right = seqmix_call (context, problem.op->name, &call.args,
                               backward ? &call.grads : NULL)
                  == SEQMIX_ERROR_MEMORY;
        }
      if (!right)
        {
          tap_note ("%s\n#   %s: %jd bytes after %jd; %s",
                    trial_describe (&problem).text,
                    backward ? "backward" : "forward", (intmax_t)bytes,
                    (intmax_t)most, seqmix_last_error (context));
          return false;
        }
      refused = status != SEQMIX_OK;
      most = smx_max (most, bytes);
      for (const char *letter = letters; *letter; letter++)
        {
          int64_t *size = smx_size_of (&problem.sizes, *letter);
          if (__builtin_mul_overflow (*size, 4, size))
            return refused;
        }
    }
}

static bool
has_size (const struct smx_operator *op, char letter)
{
  for (size_t row = 0; row < op->tensor_count; row++)
    if (strchr (op->tensors[row].shape, letter))
      return true;
  return false;
}

/* Up to three at once.  Without the states and gradients, no tensor bounds
   their product.  */
static void
huge_sizes (struct tally *tally, seqmix_context *context,
            struct trial_problem full)
{
  const struct smx_operator *op = full.op;
  const char *all = op->id == SMX_CONV         ? "BTCW"
                    : op->id == SMX_GATED_NORM ? "BTK"
                    : op->id == SMX_CLIP       ? "C"
                                               : "BTCMHPNKV";
  struct trial_problem bare = trial_plain_problem (op, full.dtype, full.sizes);
  if (op->id == SMX_KDN_SCAN)
    trial_include (&bare, "precision");
  for (unsigned set = 1; set < 1U << strlen (all); set++)
    {
      char letters[sizeof "BTCMHPNKV"] = "";
      int count = 0;
      for (int i = 0; all[i]; i++)
        if (set >> i & 1 && has_size (op, all[i]))
          letters[count++] = all[i];
      if (count > 3 || count < __builtin_popcount (set))
        continue;
      for (int round = 0; round < (op->has_backward ? 4 : 2); round++)
        {
          tally->cases++;
          tally->failures += !grows_until_refused (
              context, round & 1 ? bare : full, letters, round & 2);
        }
    }
}

/* 2^50 empty sequences, each of which ends at the same zero.  */
static void
endless_offsets (struct tally *tally, seqmix_context *context,
                 struct trial_problem problem)
{
  static const int64_t zero = 0;
  const struct smx_operator *op = problem.op;
  if (!has_states (op))
    return;
  problem.sizes.B = 1;
  struct trial_snapshot call = imagine (problem);
  seqmix_tensor *offsets
      = smx_tensor_in (&call.args, &op->tensors[trial_index (op, "offsets")]);
  *offsets = seqmix_host_tensor (&zero, SEQMIX_I64, 1,
                                 (int64_t[]){ (int64_t)1 << 50 });
  offsets->strides[0] = 0;
  tally->cases++;
  tally->failures += seqmix_call (context, op->name, &call.args, NULL)
                         != SEQMIX_ERROR_ARGUMENT
                     || !strstr (seqmix_last_error (context), "offsets ends");
}

/* The workspace, less the copies of the tensors that a GPU would stage.  */
static int64_t
own_workspace (seqmix_context *context, const struct bench_case *bench_case,
               seqmix_dtype dtype, bool backward)
{
  struct trial_problem problem
      = case_problem (bench_case, dtype, bench_case->sizes);
  struct trial_snapshot call = imagine (problem);
  int64_t bytes = 0;
  tap_require (context, measure (context, &problem, backward, &bytes));
  for (struct trial_slot slot = { 0 };
       seqmix_context_stream (context) && trial_next_slot (problem.op, &slot);)
    if (slot.is_gradient ? backward : slot.read || !backward)
      bytes -= smx_bytes (TRIAL_TENSOR (&call, slot));
  return bytes;
}

/* The benchmark's cases beside their variants of ten times the length.  A
   first chunk saves no state, so the ratio may be a little over ten.  The gaps
   at the ends of a device's buffers are left out.  */
static void
test_growth (seqmix_context *context, const seqmix_device_info *device)
{
  struct bench_case cases[MOST_CASES];
  list_cases (cases);
  int compared = 0;
  int64_t usual_limit = limit_buffers (context, SMX_TOO_MUCH);
  for (const struct bench_case *longer = cases; longer->op; longer++)
    {
      if (!longer->plain || longer->mixer
          || longer->sizes.T != 10 * longer->plain->sizes.T)
        continue;
      double worst = 0;
      for (seqmix_dtype dtype = SEQMIX_F32; dtype <= SEQMIX_BF16; dtype++)
        for (int backward = 0; backward < 2; backward++)
          {
            int64_t usual
                = own_workspace (context, longer->plain, dtype, backward);
            int64_t more = own_workspace (context, longer, dtype, backward);
            worst = fmax (worst, (double)more / fmax ((double)usual, 1));
          }
      tap_ok (worst <= 10.5, "%s: %s takes %.2f times the workspace",
              device->name, longer->name, worst);
      compared++;
    }
  limit_buffers (context, usual_limit);
  if (compared == 0)
    tap_bail_out ("no case has a variant of ten times its length");
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  each_operator (context, device, "huge sizes are refused, and never wrap",
                 huge_sizes);
  each_typical (context, device, "endless offsets are refused at once",
                endless_offsets);
  test_growth (context, device);
}

int
main (void)
{
  tap_each_device (NULL, test_device);
  return tap_done ();
}
