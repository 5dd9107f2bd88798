/* Measures decoding: calls of a whole model of tokens, for inference, with its
   states in place.  */

#include <stdio.h>
#include <stdlib.h>

#include "measure.h"
#include "tool.h"

struct decoder
{
  seqmix_context *context;
  seqmix_module *model;
  seqmix_module_args args;
  int64_t calls; /* that are timed together */
};

/* A tensor of i64 on the device, of the first RANK of [B,T].  */
static seqmix_tensor
send_integers (seqmix_context *context, const struct smx_sizes *sizes,
               int rank, int64_t *values)
{
  const int64_t shape[] = { sizes->B, sizes->T };
  seqmix_tensor sent,
      own = seqmix_host_tensor (values, SEQMIX_I64, rank, shape);
  require (context,
           seqmix_tensor_allocate (context, SEQMIX_I64, rank, shape, &sent));
  require (context, seqmix_copy (context, &sent, &own));
  return sent;
}

/* Each token has a slot, and a sequence's own is its last token's.  */
static void
mark_tokens (seqmix_context *context, const struct smx_sizes *sizes,
             seqmix_module_args *args)
{
  int64_t count = sizes->B * sizes->T;
  int64_t *slots = allocate ((size_t)count, sizeof *slots);
  for (int64_t i = 0; i < count; i++)
    slots[i] = (i + 1) % sizes->T ? i : SEQMIX_SKIP;
  args->snapshot_indices = send_integers (context, sizes, 2, slots);
  for (int64_t b = 0; b < sizes->B; b++)
    slots[b] = (b + 1) * sizes->T - 1;
  args->state_indices = send_integers (context, sizes, 1, slots);
  free (slots);
}

static struct decoder
decoder_create (seqmix_context *context, const struct bench_case *bench_case,
                seqmix_dtype dtype)
{
  const struct smx_sizes *sizes = &bench_case->sizes;
  seqmix_layer_config layer;
  seqmix_layer_config_init (&layer, sizeof layer);
  layer.mixer = bench_case->mixer;
  layer.dtype = dtype;
  layer.width = sizes->C;
  seqmix_model_config config;
  seqmix_model_config_init (&config, sizeof config);
  config.blocks = bench_case->blocks;
  config.vocabulary = sizes->V;
  config.tied_head = 1;
  struct decoder decoder = { .context = context, .calls = 1 };
  seqmix_module *trainable;
  require (context,
           seqmix_model_create (context, &config, &layer, &trainable));
  require (context,
           seqmix_module_for_inference (context, trainable, &decoder.model));
  seqmix_module_destroy (trainable);

  seqmix_module_args *args = &decoder.args;
  seqmix_module_args_init (args, sizeof *args);
  int64_t count = sizes->B * sizes->T;
  require (context,
           seqmix_state_create (context, decoder.model,
                                bench_case->has_snapshots ? count : sizes->B,
                                &args->state_in));
  args->state_out = args->state_in;
  if (bench_case->has_snapshots)
    mark_tokens (context, sizes, args);
  const int64_t shape[] = { sizes->B, sizes->T, sizes->V };
  require (context,
           seqmix_tensor_allocate (context, dtype, 3, shape, &args->y));
  struct trial_random random = { 1 };
  int64_t *tokens = allocate ((size_t)count, sizeof *tokens);
  for (int64_t i = 0; i < count; i++)
    tokens[i] = trial_integer (&random, 0, sizes->V - 1);
  args->x = send_integers (context, sizes, 2, tokens);
  free (tokens);
  return decoder;
}

static void
decoder_destroy (struct decoder *decoder)
{
  seqmix_context *context = decoder->context;
  require (context, seqmix_tensor_free (context, &decoder->args.x));
  require (context, seqmix_tensor_free (context, &decoder->args.y));
  require (context,
           seqmix_tensor_free (context, &decoder->args.state_indices));
  require (context,
           seqmix_tensor_free (context, &decoder->args.snapshot_indices));
  seqmix_state_destroy (decoder->args.state_in);
  seqmix_module_destroy (decoder->model);
}

static void
decode (seqmix_context *context, const void *data)
{
  const struct decoder *decoder = data;
  for (int64_t call = 0; call < decoder->calls; call++)
    require (context, seqmix_module_forward (context, decoder->model,
                                             &decoder->args, NULL));
}

/* The logits after a few calls, to be freed.  */
static double *
logits_of (seqmix_context *context, const struct bench_case *bench_case,
           seqmix_dtype dtype)
{
  struct decoder decoder = decoder_create (context, bench_case, dtype);
  const seqmix_tensor *y = &decoder.args.y;
  double *logits = allocate ((size_t)smx_elements (y), sizeof *logits);
  seqmix_tensor copy = seqmix_host_tensor (logits, SEQMIX_F64, 3, y->shape);
  decoder.calls = 4;
  decode (context, &decoder);
  require (context, seqmix_copy (context, &copy, y));
  decoder_destroy (&decoder);
  return logits;
}

/* On two blocks and a small vocabulary, for the oracle is slow.  */
static bool
check_sample (seqmix_context *context, struct bench_case sample,
              seqmix_dtype dtype)
{
  sample.blocks = 2;
  sample.sizes.V = 1000;
  seqmix_context *oracle = open_device ("oracle", dtype);
  double *got = logits_of (context, &sample, dtype);
  double *want = logits_of (oracle, &sample, smx_wide_dtype (dtype));
  int64_t count = sample.sizes.B * sample.sizes.T * sample.sizes.V;
  double error = trial_error (got, want, count);
  double allowed = trial_module_tolerance (sample.op, dtype, false, count);
  free (got);
  free (want);
  seqmix_context_destroy (oracle);
  if (!(error <= allowed))
    fprintf (stderr, "y has error %.3g, above %.3g\n", error, allowed);
  return error <= allowed;
}

static void
count_work (const struct decoder *decoder, struct measurement *measured)
{
  seqmix_context *context = decoder->context;
  const seqmix_tensor *x = &decoder->args.x;
  const char *name;
  for (int64_t i = 0;
       (name = seqmix_module_parameter_name (decoder->model, i)); i++)
    {
      seqmix_tensor view;
      require (context,
               seqmix_module_parameter (context, decoder->model, name, &view));
      measured->weight_bytes += smx_bytes (&view);
      measured->flops
          += 2.0 * (double)(smx_elements (&view) * smx_elements (x));
    }
  int64_t state_bytes
      = x->shape[0] * seqmix_state_size (decoder->model)
        * smx_dtype_size (smx_wide_dtype (decoder->args.y.dtype));
  measured->least_traffic = measured->weight_bytes + 2 * state_bytes;
  measured->bytes
      = smx_bytes (&decoder->args.y) + seqmix_workspace_held (context);
}

int
measure_model (const struct stopwatch *watch,
               const struct bench_case *bench_case, seqmix_dtype dtype,
               struct measurement passes[2])
{
  if (!check_sample (watch->context, *bench_case, dtype))
    return 0;
  /* A context of its own, whose workspace no other case has grown.  */
  seqmix_context *context
      = open_device (device_of (watch->context).name, dtype);
  struct stopwatch own = stopwatch_create (context);
  struct decoder decoder = decoder_create (context, bench_case, dtype);
  /* Enough that the time to queue them is not hidden behind the flush.  */
  decoder.calls = own.is_gpu ? 32 : 2;
  double ms = median_time (&own, &(struct work){ decode, &decoder, 0 });
  passes[0] = (struct measurement){ .ms = ms / (double)decoder.calls,
                                    .path = seqmix_last_path (context) };
  count_work (&decoder, &passes[0]);
  decoder_destroy (&decoder);
  stopwatch_destroy (&own);
  seqmix_context_destroy (context);
  return 1;
}
