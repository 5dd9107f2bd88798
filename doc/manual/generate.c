/* Usage: generate CHECKPOINT TOKEN...
   Continues the tokens, each time with the likeliest one.  */

#include <stdio.h>
#include <stdlib.h>

#include <seqmix.h>

static seqmix_context *context;

static void
check (seqmix_status status)
{
  if (status == SEQMIX_OK)
    return;
  fprintf (stderr, "%s\n", seqmix_last_error (context));
  exit (EXIT_FAILURE);
}

int
main (int argc, char **argv)
{
  if (argc < 3)
    return EXIT_FAILURE;
  seqmix_module *model;
  seqmix_model_config config;
  seqmix_model_config_init (&config, sizeof config);
  check (seqmix_context_create ("auto", &context));
  check (seqmix_module_load (context, argv[1], NULL, &model));
  check (seqmix_module_config (context, model, &config, NULL));

  int64_t token = 0, shape[] = { 1, 1, config.vocabulary };
  float *logits = calloc ((size_t)config.vocabulary, sizeof *logits);
  seqmix_module_args args;
  seqmix_module_args_init (&args, sizeof args);
  args.x = seqmix_host_tensor (&token, SEQMIX_I64, 2, shape);
  args.y = seqmix_host_tensor (logits, SEQMIX_F32, 3, shape);
  check (seqmix_state_create (context, model, 1, &args.state_in));
  args.state_out = args.state_in;
  for (int i = 2; i < argc + 12; i++)
    {
      if (i < argc)
        token = strtoll (argv[i], NULL, 10);
      else
        printf ("%lld\n", (long long)token);
      check (seqmix_module_forward (context, model, &args, NULL));
      token = 0;
      for (int64_t other = 1; other < config.vocabulary; other++)
        if (logits[other] > logits[token])
          token = other;
    }

  free (logits);
  seqmix_state_destroy (args.state_in);
  seqmix_module_destroy (model);
  seqmix_context_destroy (context);
  return EXIT_SUCCESS;
}
