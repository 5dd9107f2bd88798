/* The folders of transformers and mamba_ssm, in the forms that they take.
   known_answers.c judges the logits.  */

#include "drafts.h"

static seqmix_context *context;

static seqmix_module *
load_known (const char *name, const seqmix_load_options *options)
{
  char *folder = known_folder (name);
  seqmix_module *module = load (context, folder, options);
  free (folder);
  return module;
}

/* Whether DRAFT loads as the checkpoint NAME does.  */
static bool
is_like (struct draft *draft, const char *name)
{
  draft_write (draft);
  seqmix_module *want = load_known (name, NULL), *got;
  seqmix_status status = seqmix_module_load (context, DRAFT, NULL, &got);
  if (status != SEQMIX_OK)
    tap_note ("%s", seqmix_last_error (context));
  bool like = status == SEQMIX_OK && same_modules (context, got, want);
  seqmix_module_destroy (got);
  seqmix_module_destroy (want);
  return like;
}

static void
test_spellings (void)
{
  static const struct
  {
    const char *what, *base, *old, *new;
  } cases[] = {
    { "a bare Infinity", "hf-mamba2", "\"time_step_limit\"",
      "\"time_step_limit\": [0, Infinity], \"was\"" },
    { "no limit", "hf-mamba2", "\"time_step_limit\"", "\"was\"" },
    { "a byte-order mark", "hf-mamba2", "{", "\357\273\277{" },
    { "swish for silu", "hf-mamba2", "silu", "swish" },
    { "CRLF", "mamba2", "\n", "\r\n" },
    { "2.0 for 2", "mamba2", "\"n_layer\": 2", "\"n_layer\": 2.0" },
    { "unknown keys", "mamba3", "{",
      "{\"a\": {\"b\": [NaN, null, -Infinity, 1e999]}, \"\303\251\": "
      "\"it's\"," },
    { "null for a default", "mamba2", "\"d_state\"",
      "\"d_ssm\": null, \"dt_limit\": null, \"d_state\"" },
    { "d_ssm = E", "mamba2", "\"d_state\"", "\"d_ssm\": 64, \"d_state\"" },
    { "nothing on ties", "hf-mamba2", "\"tie_word_embeddings\"", "\"was\"" },
    { "mamba_ssm's keys left in", "hf-mamba2", "{",
      "{\"d_model\": 48, \"ssm_cfg\": {}," },
    { "a model_type added", "mamba2", "{", "{\"model_type\": \"mamba2\"," },
  };
  for (size_t i = 0; i < SMX_COUNT_OF (cases); i++)
    {
      struct draft draft = draft_from (cases[i].base);
      draft_edit (&draft, cases[i].old, cases[i].new);
      tap_ok (is_like (&draft, cases[i].base), "a config with %s",
              cases[i].what);
    }
}

static struct configs
configs_with (const char *base, const char *old, const char *new)
{
  struct draft draft = draft_from (base);
  draft_edit (&draft, old, new);
  draft_write (&draft);
  seqmix_module *module = load (context, DRAFT, NULL);
  struct configs configs = configs_of (context, module);
  seqmix_module_destroy (module);
  return configs;
}

static void
test_options (void)
{
  struct configs got = configs_with (
      "mamba2", "\"d_state\"",
      "\"dt_limit\": [0.01, 0.5], \"norm_before_gate\": true, \"d_state\"");
  tap_ok (got.layer.dt_min == 0.01 && got.layer.dt_max == 0.5
              && !got.layer.gate_first && got.layer.norm_groups == 2
              && got.model.vocabulary == 64,
          "mamba_ssm's limits, norm and padded vocabulary");
  got = configs_with ("mamba3", "0.0001", "0.25");
  tap_ok (got.layer.a_floor == 0.25 && got.layer.rotary_pairs == 4
              && got.model.mlp_width == 128
              && got.layer.a_activation == SEQMIX_ACTIVATION_HEAVY_TAIL,
          "its A_floor, rotation, MLP and activation");
  got = configs_with ("hf-mamba2", "1e-05", "0.125");
  tap_ok (got.layer.eps == 0.125 && got.layer.dtype == SEQMIX_F32,
          "transformers' epsilon");

  seqmix_load_options options;
  seqmix_load_options_init (&options, sizeof options);
  options.dtype = SEQMIX_BF16;
  options.norm_groups = 1;
  options.gate_first = 0;
  seqmix_module *module = load_known ("mamba2", &options);
  got = configs_of (context, module);
  seqmix_module_destroy (module);
  seqmix_load_options_init (&options, sizeof options);
  options.a_activation = SEQMIX_ACTIVATION_SOFTPLUS;
  module = load_known ("mamba3", &options);
  tap_ok (got.layer.dtype == SEQMIX_BF16 && got.layer.norm_groups == 1
              && !got.layer.gate_first
              && configs_of (context, module).layer.a_activation
                     == SEQMIX_ACTIVATION_SOFTPLUS,
          "the caller overrides the defaults");
  seqmix_module_destroy (module);
}

static void
test_ties (void)
{
  const char *embedding = "backbone.embeddings.weight";
  struct draft draft = draft_from ("hf-mamba2");
  draft_rename (&draft, embedding, "lm_head.weight");
  tap_ok (is_like (&draft, "hf-mamba2"),
          "a tied head stored as lm_head alone");
  draft = draft_from ("hf-mamba2");
  draft_copy (&draft.weights, "lm_head.weight",
              draft_tensor (&draft, embedding), SEQMIX_F64);
  tap_ok (is_like (&draft, "hf-mamba2"), "a tied head stored twice");
  draft = draft_from ("hf-mamba2");
  draft_rename (&draft, embedding, "backbone.embedding.weight");
  tap_ok (is_like (&draft, "hf-mamba2"),
          "the other kind's name for the embedding");
}

/* Each parameter must be exactly what the file has.  */
static void
test_type (seqmix_dtype dtype)
{
  struct draft original = draft_from ("hf-mamba2"), draft = original;
  struct smx_safetensors want = { 0 };
  draft.weights = want;
  for (size_t i = 0; i < original.weights.tensor_count; i++)
    {
      const struct smx_stored_tensor *stored = &original.weights.tensors[i];
      draft_copy (
          &want, stored->name,
          draft_copy (&draft.weights, stored->name, &stored->tensor, dtype),
          SEQMIX_F32);
    }
  draft_write (&draft);
  seqmix_module *got = load (context, DRAFT, NULL);
  write_tensors (DRAFT "/model.safetensors", &want);
  seqmix_module *widened = load (context, DRAFT "/", NULL);
  tap_ok (same_modules (context, got, widened), "weights in %s",
          seqmix_dtype_name (dtype));
  seqmix_module_destroy (got);
  seqmix_module_destroy (widened);
  smx_safetensors_clear (&want);
  smx_safetensors_clear (&original.weights);
}

static void
test_sources (void)
{
  struct draft draft = draft_from ("mamba3");
  draft_write (&draft);
  seqmix_module *want = load (context, DRAFT, NULL);
  seqmix_module *got = load (context, DRAFT "/model.safetensors", NULL);
  tap_ok (same_modules (context, got, want),
          "the file of weights stands for its folder");
  seqmix_module_destroy (got);

  /* One more space makes the header's length odd, and so all the data's.  */
  size_t bytes;
  char *file = read_bytes (DRAFT "/model.safetensors", &bytes);
  char *odd = zeroed ((int64_t)bytes + 1, 1);
  uint64_t length;
  memcpy (&length, file, 8);
  memcpy (odd, file, 8 + length);
  odd[8 + length] = ' ';
  memcpy (odd + 9 + length, file + 8 + length, bytes - 8 - length);
  length++;
  memcpy (odd, &length, 8);
  REQUIRE (seqmix_module_load_memory (context, odd, bytes + 1, draft.config,
                                      NULL, &got));
  memset (odd, 0, bytes);
  tap_ok (same_modules (context, got, want),
          "a buffer in memory, with unaligned data");
  free (odd);
  free (file);
  seqmix_module_destroy (got);
  seqmix_module_destroy (want);
}

/* As PyTorch would leave it: the tensors, and a config with no vocabulary.  */
static void
test_series (void)
{
  struct recipe recipe = plain_recipe (SEQMIX_F32, 2);
  seqmix_module *want;
  REQUIRE (create_module (context, &recipe, &want));
  REQUIRE (seqmix_module_save (context, want, DRAFT "/model.safetensors"));
  struct draft draft
      = { .config
          = "{\"d_model\": 12, \"n_layer\": 2, \"ssm_cfg\": "
            "{\"layer\": \"Mamba2\", \"d_state\": 5, \"headdim\": 6}}" };
  struct smx_path path = { .name = DRAFT "/model.safetensors" };
  struct smx_safetensors saved;
  must (smx_safetensors_read (&path, &saved) == SEQMIX_OK, path.message);
  for (size_t i = 0; i < saved.tensor_count; i++)
    draft_copy (&draft.weights, saved.tensors[i].name,
                &saved.tensors[i].tensor, SEQMIX_F32);
  draft_write (&draft);
  seqmix_module *got = load (context, DRAFT, NULL);
  tap_ok (same_modules (context, got, want),
          "a model of series, with mamba_ssm's config");
  seqmix_module_destroy (got);
  seqmix_module_destroy (want);
  smx_safetensors_clear (&saved);
}

int
main (void)
{
  char scratch[] = "scratch-XXXXXX";
  enter_scratch (scratch);
  context = tap_context ("cpu");
  test_spellings ();
  test_options ();
  test_ties ();
  for (seqmix_dtype dtype = SEQMIX_F64; dtype <= SEQMIX_F16; dtype++)
    test_type (dtype);
  test_sources ();
  test_series ();
  seqmix_context_destroy (context);
  draft_remove ();
  leave_scratch (scratch);
  return tap_done ();
}
