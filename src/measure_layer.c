/* Measures a layer, and apart from it, the products with its matrices.  */

#include <stdio.h>
#include <stdlib.h>

#include "measure.h"
#include "operators/primitives.h"
#include "tool.h"

/* Several chunks of the scan.  */
static const int64_t sampled_tokens = 200;

struct layer
{
  seqmix_module *module;
  seqmix_tape *tape;
  seqmix_module_args args, grads;
};

/* The same sizes give the same parameters on every device.  */
static struct layer
layer_create (seqmix_context *context, const struct bench_case *bench_case,
              seqmix_dtype dtype)
{
  const struct smx_sizes *sizes = &bench_case->sizes;
  seqmix_layer_config config;
  seqmix_layer_config_init (&config, sizeof config);
  config.mixer = bench_case->mixer;
  config.dtype = dtype;
  config.width = sizes->C;
  config.heads = sizes->H;
  if (sizes->H)
    config.head_size = sizes->P ? sizes->P : sizes->K;
  if (sizes->N)
    config.state_size = sizes->N;
  config.mimo_rank = sizes->M;
  if (config.mixer == SEQMIX_MIXER_KDN)
    config.isotropic = bench_case->op == &smx_delta_scan_operator;
  else if (bench_case->op == &smx_delta_scan_operator)
    {
      config.key_heads = sizes->G;
      config.value_size = sizes->V;
      config.layout = bench_case->layout;
    }
  struct layer layer;
  require (context, seqmix_layer_create (context, &config, &layer.module));
  require (context, seqmix_tape_create (context, &layer.tape));
  seqmix_module_args_init (&layer.args, sizeof layer.args);
  seqmix_module_args_init (&layer.grads, sizeof layer.grads);
  return layer;
}

static void
carry_states (seqmix_context *context, struct layer *layer, int64_t sequences)
{
  require (context, seqmix_state_create (context, layer->module, sequences,
                                         &layer->args.state_in));
  layer->args.state_out = layer->args.state_in;
}

static void
layer_destroy (struct layer *layer)
{
  seqmix_state_destroy (layer->args.state_in);
  seqmix_tape_destroy (layer->tape);
  seqmix_module_destroy (layer->module);
}

static void
infer (seqmix_context *context, const void *data)
{
  const struct layer *layer = data;
  require (context,
           seqmix_module_forward (context, layer->module, &layer->args, NULL));
}

static void
train (seqmix_context *context, const void *data)
{
  const struct layer *layer = data;
  require (context, seqmix_module_forward (context, layer->module,
                                           &layer->args, layer->tape));
  require (context, seqmix_module_backward (context, layer->module,
                                            layer->tape, &layer->grads));
}

/* Of a step, the last sequences.  */
static seqmix_tensor
sampled_part (seqmix_tensor tokens)
{
  int64_t B = tokens.shape[0];
  if (tokens.shape[1] == 1)
    return smx_slice (tokens, 0, B - sampled_tokens, sampled_tokens);
  return smx_slice (smx_slice (tokens, 0, B - 1, 1), 1, 0, sampled_tokens);
}

/* A copy on the host, to be freed.  */
static seqmix_tensor
sample_of (seqmix_context *context, seqmix_tensor tokens, seqmix_dtype dtype)
{
  tokens = sampled_part (tokens);
  seqmix_tensor copy = seqmix_host_tensor (NULL, dtype, 3, tokens.shape);
  copy.handle = allocate ((size_t)smx_bytes (&copy), 1);
  require (context, seqmix_copy (context, &copy, &tokens));
  return copy;
}

static bool
agrees (seqmix_context *context, const struct bench_case *bench_case,
        seqmix_tensor got, seqmix_tensor want, bool is_gradient)
{
  seqmix_tensor values = sample_of (context, got, SEQMIX_F64);
  seqmix_tensor wanted = sample_of (context, want, SEQMIX_F64);
  int64_t count = smx_elements (&values);
  double error = trial_error (values.handle, wanted.handle, count);
  double allowed
      = trial_module_tolerance (bench_case->op, got.dtype, is_gradient, count);
  free (values.handle);
  free (wanted.handle);
  if (error <= allowed)
    return true;
  fprintf (stderr, "%s has error %.3g, above %.3g\n",
           is_gradient ? "the gradient of x" : "y", error, allowed);
  return false;
}

/* Compares the start of the last sequence with the cpu backend's, since the
   oracle would take minutes over the products.  Zeroes the rest of its dy.  */
static bool
check_sample (seqmix_context *context, const struct bench_case *bench_case,
              const struct layer *layer)
{
  static const double zero = 0;
  const struct smx_sizes *sizes = &bench_case->sizes;
  seqmix_tensor rest
      = smx_slice (smx_slice (layer->grads.y, 0, sizes->B - 1, 1), 1,
                   sampled_tokens, sizes->T - sampled_tokens);
  require (context, trial_spread (context, &rest, &zero));
  train (context, layer);

  seqmix_dtype wide = smx_wide_dtype (layer->args.x.dtype);
  seqmix_context *cpu = open_device ("cpu", wide);
  struct layer twin = layer_create (cpu, bench_case, wide);
  twin.args.x = sample_of (context, layer->args.x, wide);
  twin.args.y = sample_of (context, layer->args.x, wide);
  twin.grads.x = sample_of (context, layer->grads.y, wide);
  twin.grads.y = sample_of (context, layer->grads.y, wide);
  train (cpu, &twin);
  bool right = agrees (context, bench_case, layer->args.y, twin.args.y, false);
  right &= agrees (context, bench_case, layer->grads.x, twin.grads.x, true);
  free (twin.args.x.handle);
  free (twin.args.y.handle);
  free (twin.grads.x.handle);
  free (twin.grads.y.handle);
  layer_destroy (&twin);
  seqmix_context_destroy (cpu);
  return right;
}

/* Compares the second of two steps with the oracle's.  */
static bool
check_step (seqmix_context *context, const struct bench_case *bench_case,
            const struct layer *layer)
{
  seqmix_dtype wide = smx_wide_dtype (layer->args.x.dtype);
  seqmix_context *oracle = open_device ("oracle", wide);
  struct layer twin = layer_create (oracle, bench_case, wide);
  carry_states (oracle, &twin, sampled_tokens);
  twin.args.x = sample_of (context, layer->args.x, wide);
  twin.args.y = sample_of (context, layer->args.x, wide);
  for (int step = 0; step < 2; step++)
    {
      infer (context, layer);
      infer (oracle, &twin);
    }
  bool right = agrees (context, bench_case, layer->args.y, twin.args.y, false);
  free (twin.args.x.handle);
  free (twin.args.y.handle);
  layer_destroy (&twin);
  seqmix_context_destroy (oracle);
  return right;
}

static void
create_trial (struct trial *trial, seqmix_context *context,
              struct trial_problem problem)
{
  problem.large = true;
  if (!trial_create (trial, context, &problem))
    fail ("%s", trial->report);
}

enum product
{
  OUTPUT,
  INPUT_GRADIENT,
  WEIGHT_GRADIENT
};

/* With the operands laid out as the layer has them.  */
static double
time_product (const struct stopwatch *watch, seqmix_dtype dtype,
              enum product product, int64_t tokens, int64_t outputs,
              int64_t inputs)
{
  const struct smx_sizes sizes[]
      = { [OUTPUT] = { .M = tokens, .K = inputs, .N = outputs },
          [INPUT_GRADIENT] = { .M = tokens, .K = outputs, .N = inputs },
          [WEIGHT_GRADIENT] = { .M = outputs, .K = tokens, .N = inputs } };
  struct trial_problem problem
      = trial_plain_problem (&smx_gemm_operator, dtype, sizes[product]);
  problem.tensors[trial_index (problem.op, "c")].f32
      = product == WEIGHT_GRADIENT;
  smx_gemm_args *attributes = (void *)&problem.attributes;
  attributes->accumulate = product == WEIGHT_GRADIENT;
  struct trial trial;
  create_trial (&trial, watch->context, problem);
  smx_gemm_args *args = (void *)&trial.args;
  if (product != INPUT_GRADIENT)
    {
      seqmix_tensor *by_columns = product == OUTPUT ? &args->b : &args->a;
      by_columns->strides[0] = 1;
      by_columns->strides[1] = by_columns->shape[0];
    }
  double ms = time_pass (watch, &trial, false);
  trial_destroy (&trial);
  return ms;
}

static void
add_products (const struct stopwatch *watch, const struct layer *layer,
              int64_t outputs, int64_t inputs, struct measurement passes[2])
{
  const seqmix_tensor *x = &layer->args.x;
  int64_t tokens = x->shape[0] * x->shape[1];
  /* A layer aligns its rows, without which a BLAS is far slower.  */
  int64_t padded = smx_round_up (outputs, 8);
  for (enum product product = OUTPUT; product <= WEIGHT_GRADIENT; product++)
    {
      double ms
          = time_product (watch, x->dtype, product, tokens, padded, inputs);
      for (int pass = product != OUTPUT; pass < 2; pass++)
        {
          passes[pass].gemm_ms += ms;
          passes[pass].flops += 2.0 * (double)(tokens * outputs * inputs);
        }
    }
}

/* Whether NEXT has the columns of MATRIX, and starts where that ends.  */
static bool
continues (const seqmix_tensor *matrix, const seqmix_tensor *next)
{
  return next->shape[1] == matrix->shape[1]
         && next->offset == matrix->offset + smx_bytes (matrix);
}

/* Matrices that lie side by side count as one, as q, k and v do.  */
static void
add_matrices (const struct stopwatch *watch, const struct layer *layer,
              struct measurement passes[2])
{
  seqmix_tensor matrix = { 0 }, next;
  const char *name;
  for (int64_t i = 0; (name = seqmix_module_parameter_name (layer->module, i));
       i++)
    {
      require (watch->context,
               seqmix_module_parameter (watch->context, layer->module, name,
                                        &next));
      passes[1].bytes += smx_bytes (&next);
      if (next.rank != 2 || !strstr (name, "weight")
          || strstr (name, "convolution"))
        continue;
      if (continues (&matrix, &next))
        {
          matrix.shape[0] += next.shape[0];
          continue;
        }
      if (matrix.rank)
        add_products (watch, layer, matrix.shape[0], matrix.shape[1], passes);
      matrix = next;
    }
  add_products (watch, layer, matrix.shape[0], matrix.shape[1], passes);
}

static void
add_parts (const struct stopwatch *watch, const struct bench_case *bench_case,
           seqmix_dtype dtype, struct measurement passes[2])
{
  struct trial_problem parts[LAYER_PARTS] = { 0 };
  bench_case->list_parts (bench_case, dtype, parts);
  for (int i = 0; i < LAYER_PARTS && parts[i].op; i++)
    {
      struct trial trial;
      trial_include_gradients (&parts[i]);
      create_trial (&trial, watch->context, parts[i]);
      for (int pass = 0; pass < 2; pass++)
        passes[pass].parts_ms += time_pass (watch, &trial, pass > 0);
      trial_destroy (&trial);
    }
}

static struct measurement
measure_pass (const struct stopwatch *watch,
              const struct bench_case *bench_case, const struct layer *layer,
              bool backward)
{
  struct work work = { backward ? train : infer, layer, 0 };
  struct measurement measured = { .ms = median_time (watch, &work) };
  measured.flops = bench_case->flops (&bench_case->sizes) * (backward ? 3 : 1);
  measured.bytes = smx_bytes (&layer->args.y) * (backward ? 2 : 1)
                   + seqmix_workspace_held (watch->context);
  measured.path = seqmix_last_path (watch->context);
  return measured;
}

/* These two return the count of their passes.  */

static int
measure_training (const struct stopwatch *watch,
                  const struct bench_case *bench_case,
                  const struct layer *layer, struct trial *tokens,
                  struct measurement passes[2])
{
  /* Forward goes first, while the workspace holds only what that needs.  */
  passes[0] = measure_pass (watch, bench_case, layer, false);
  if (!check_sample (watch->context, bench_case, layer))
    return 0;
  if (!trial_fill (tokens))
    fail ("%s", tokens->report);
  passes[1] = measure_pass (watch, bench_case, layer, true);
  add_matrices (watch, layer, passes);
  if (bench_case->list_parts)
    add_parts (watch, bench_case, layer->args.x.dtype, passes);
  return 2;
}

static int
measure_step (const struct stopwatch *watch,
              const struct bench_case *bench_case, struct layer *layer,
              struct measurement passes[2])
{
  carry_states (watch->context, layer, bench_case->sizes.B);
  if (!check_step (watch->context, bench_case, layer))
    return 0;
  passes[0] = passes[1] = measure_pass (watch, bench_case, layer, false);
  add_matrices (watch, layer, passes);
  int64_t bytes = smx_bytes (&layer->args.x);
  const seqmix_state *state = layer->args.state_in;
  const char *name;
  for (int64_t i = 0; (name = seqmix_state_name (state, i)); i++)
    {
      seqmix_tensor part;
      require (watch->context,
               seqmix_state_tensor (watch->context, state, name, &part));
      bytes += smx_bytes (&part);
    }
  passes[0].least_traffic = 2 * bytes;
  return 1;
}

int
measure_layer (const struct stopwatch *watch,
               const struct bench_case *bench_case, seqmix_dtype dtype,
               struct measurement passes[2])
{
  /* A context of its own, whose workspace no other case has grown.  */
  seqmix_context *context
      = open_device (device_of (watch->context).name, dtype);
  struct stopwatch own = stopwatch_create (context);
  struct layer layer = layer_create (context, bench_case, dtype);

  /* A trial of gated_norm supplies random x and dy of the layer's shape.  */
  struct trial_problem problem
      = trial_plain_problem (&smx_gated_norm_operator, dtype,
                             (struct smx_sizes){ .B = bench_case->sizes.B,
                                                 .T = bench_case->sizes.T,
                                                 .C = bench_case->sizes.C });
  trial_include_gradients (&problem);
  struct trial tokens;
  create_trial (&tokens, context, problem);
  const seqmix_gated_norm_args *args = (const void *)&tokens.args;
  const seqmix_gated_norm_args *grads = (const void *)&tokens.grads;
  layer.args.x = args->x;
  layer.args.y = args->y;
  layer.grads.x = grads->x;
  layer.grads.y = grads->y;

  int count
      = is_step (bench_case)
            ? measure_step (&own, bench_case, &layer, passes)
            : measure_training (&own, bench_case, &layer, &tokens, passes);
  trial_destroy (&tokens);
  layer_destroy (&layer);
  stopwatch_destroy (&own);
  seqmix_context_destroy (context);
  return count;
}
