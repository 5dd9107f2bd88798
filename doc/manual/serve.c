/* Usage: serve CHECKPOINT PROMPT...
   Each prompt is a request, of tokens with commas between them, and gets as
   many more as it has.  A few are served at a time, each in a slot of one
   state: when one ends, the next takes its slot.  */

#include <stdio.h>
#include <stdlib.h>

#include <seqmix.h>

enum
{
  SLOTS = 3,
  LONGEST_PROMPT = 256
};

static seqmix_context *context;
static seqmix_module *model;
static seqmix_state *state;
static int64_t vocabulary;
static float *logits; /* [SLOTS,vocabulary] */

static void
check (seqmix_status status)
{
  if (status == SEQMIX_OK)
    return;
  fprintf (stderr, "%s\n", seqmix_last_error (context));
  exit (EXIT_FAILURE);
}

/* Takes B sequences of T tokens through their SLOTS, and gives the likeliest
   token to follow each.  */
static void
advance (const int64_t *tokens, int64_t B, int64_t T, const int64_t *slots,
         int64_t *next)
{
  seqmix_module_args args;
  seqmix_module_args_init (&args, sizeof args);
  args.x = seqmix_host_tensor (tokens, SEQMIX_I64, 2, (int64_t[]){ B, T });
  args.y = seqmix_host_tensor (logits, SEQMIX_F32, 3,
                               (int64_t[]){ B, 1, vocabulary });
  args.last_only = 1;
  args.state_in = args.state_out = state;
  args.state_indices = seqmix_host_tensor (slots, SEQMIX_I64, 1, &B);
  check (seqmix_module_forward (context, model, &args, NULL));
  for (int64_t b = 0; b < B; b++)
    {
      const float *row = logits + b * vocabulary;
      next[b] = 0;
      for (int64_t other = 1; other < vocabulary; other++)
        if (row[other] > row[next[b]])
          next[b] = other;
    }
}

/* Reads PROMPT into a new sequence in SLOT, and returns its length.  */
static int
admit (char *prompt, int64_t slot, int64_t *next)
{
  int64_t tokens[LONGEST_PROMPT];
  int length = 0;
  do
    tokens[length++] = strtoll (prompt, &prompt, 10);
  while (length < LONGEST_PROMPT && *prompt++ == ',');
  check (seqmix_state_reset_sequences (context, state, &slot, 1));
  advance (tokens, 1, length, &slot, next);
  return length;
}

int
main (int argc, char **argv)
{
  if (argc < 3)
    return EXIT_FAILURE;
  seqmix_load_options options;
  seqmix_load_options_init (&options, sizeof options);
  options.inference = 1;
  seqmix_model_config config;
  seqmix_model_config_init (&config, sizeof config);
  check (seqmix_context_create ("auto", &context));
  check (seqmix_module_load (context, argv[1], &options, &model));
  check (seqmix_module_config (context, model, &config, NULL));
  check (seqmix_state_create (context, model, SLOTS, &state));
  vocabulary = config.vocabulary;
  logits = calloc ((size_t)(SLOTS * vocabulary), sizeof *logits);

  int64_t tokens[SLOTS] = { 0 }, slots[SLOTS];
  int request[SLOTS], left[SLOTS] = { 0 };
  for (int admitted = 0, busy = 1; busy || admitted < argc - 2;)
    {
      busy = 0;
      for (int i = 0; i < SLOTS; i++)
        {
          if (left[i] == 0 && admitted < argc - 2)
            {
              request[i] = ++admitted;
              left[i] = admit (argv[1 + admitted], i, &tokens[i]);
            }
          if (left[i] > 0)
            printf ("request %d: %lld\n", request[i], (long long)tokens[i]);
          left[i] -= left[i] > 0;
          slots[i] = left[i] > 0 ? i : SEQMIX_SKIP;
          busy += left[i] > 0;
        }
      if (busy)
        advance (tokens, SLOTS, 1, slots, tokens);
    }

  free (logits);
  seqmix_state_destroy (state);
  seqmix_module_destroy (model);
  seqmix_context_destroy (context);
  return EXIT_SUCCESS;
}
