/* Users' metadata: it stays text, and follows the module through files.  */

#include "drafts.h"

#define SAVED "saved.safetensors"
#define SET(key, text) seqmix_module_set_metadata (context, module, key, text)

static seqmix_context *context;

static const char *const texts[] = {
  "",
  " \"},\"seqmix.version\":\"2\\",
  "two\r\nlines\t\001\037\177 \\u0000 %s%n / ' ",
  "m\302\263/s \346\260\264 \360\237\214\247 \342\200\250 \364\217\277\277",
};

static bool
has (const seqmix_module *module, const char *key, const char *text)
{
  const char *found = seqmix_module_metadata (module, key);
  return found && strcmp (found, text) == 0;
}

static int64_t
count_keys (const seqmix_module *module)
{
  int64_t count = 0;
  while (seqmix_module_metadata_key (module, count))
    count++;
  return count;
}

/* Destroys MODULE.  */
static seqmix_module *
reloaded (seqmix_module *module)
{
  REQUIRE (seqmix_module_save (context, module, SAVED));
  seqmix_module_destroy (module);
  return load (context, SAVED, NULL);
}

static seqmix_module *
new_module (void)
{
  seqmix_module *module;
  struct recipe recipe = plain_recipe (SEQMIX_F32, 1);
  REQUIRE (create_module (context, &recipe, &module));
  return module;
}

static void
test_texts (void)
{
  enum
  {
    COUNT = sizeof texts / sizeof *texts
  };
  seqmix_module *module = new_module (), *copy;
  for (int i = 0; i < COUNT; i++)
    REQUIRE (SET (texts[i], texts[COUNT - 1 - i]));
  module = reloaded (reloaded (module));
  REQUIRE (seqmix_module_for_inference (context, module, &copy));
  seqmix_module_destroy (module);
  for (int i = 0; i < COUNT; i++)
    tap_ok (has (copy, texts[i], texts[COUNT - 1 - i]),
            "awkward key and text %d survive two saves and a copy", i);
  tap_ok (count_keys (copy) == COUNT
              && !seqmix_module_metadata (copy, "format")
              && !seqmix_module_metadata (copy, "seqmix.config"),
          "seqmix's own keys are not among them");
  seqmix_module_destroy (copy);
}

static void
test_editing (void)
{
  seqmix_module *module = new_module ();
  REQUIRE (SET ("c", "3"));
  REQUIRE (SET ("a", "old"));
  REQUIRE (SET ("b", "2"));
  REQUIRE (SET ("a", seqmix_module_metadata (module, "a") + 1));
  REQUIRE (SET (seqmix_module_metadata_key (module, 1), NULL));
  REQUIRE (SET ("never set", NULL));
  module = reloaded (module);
  tap_ok (count_keys (module) == 2 && has (module, "a", "ld")
              && has (module, "c", "3"),
          "texts are replaced and removed");
  tap_ok (!seqmix_module_metadata (NULL, "a")
              && !seqmix_module_metadata (module, NULL)
              && !seqmix_module_metadata_key (NULL, 0)
              && !seqmix_module_metadata_key (module, -1),
          "bad queries give null");

  static const char *const bad[]
      = { "a\351t",        "a\200",     "a\300\200",         "a\340\237\277",
          "a\355\240\200", "a\342\202", "a\364\220\200\200", "a\370\210\200" };
  for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
    REFUSES (SET ("a", bad[i]), SEQMIX_ERROR_ARGUMENT,
             "text is not UTF-8 at byte 1");
  REFUSES (SET ("\377", ""), SEQMIX_ERROR_ARGUMENT, "key is not UTF-8");
  REFUSES (SET (NULL, ""), SEQMIX_ERROR_ARGUMENT, "key is null");
  REFUSES (SET ("format", "np"), SEQMIX_ERROR_ARGUMENT, "seqmix's own");
  REFUSES (SET ("seqmix.config", NULL), SEQMIX_ERROR_ARGUMENT, "seqmix's own");
  REFUSES (seqmix_module_set_metadata (context, NULL, "a", ""),
           SEQMIX_ERROR_ARGUMENT, "module is null");
  tap_ok (count_keys (module) == 2 && has (module, "a", "ld"),
          "a refusal changes nothing");

  for (int i = 2; i < 1 << 16; i++)
    {
      char key[16];
      snprintf (key, sizeof key, "key %05d", i);
      REQUIRE (SET (key, key + 4));
    }
  REFUSES (SET ("one more", ""), SEQMIX_ERROR_ARGUMENT, "limit of 65536 keys");
  REQUIRE (SET ("a", "new"));
  module = reloaded (module);
  tap_ok (count_keys (module) == 1 << 16 && has (module, "key 54321", "54321"),
          "as many as that are saved");
  seqmix_module_destroy (module);
}

static void
test_foreign (void)
{
  struct draft draft = draft_from ("mamba2");
  must (smx_safetensors_add_metadatum (&draft.weights, "license", "CC0"),
        "no memory");
  draft_write (&draft);
  seqmix_module *model = reloaded (load (context, DRAFT, NULL)), *layer;
  REQUIRE (seqmix_layer_load (context, DRAFT, "backbone.layers.0.mixer.", NULL,
                              NULL, &layer));
  tap_ok (has (model, "license", "CC0") && has (layer, "license", "CC0"),
          "another program's metadata stays with a model, and with a layer");
  seqmix_module_destroy (layer);
  seqmix_module_destroy (model);
  draft_remove ();
}

static void
test_shards (void)
{
  struct draft draft = draft_from ("mamba2");
  struct smx_safetensors shards[2] = { 0 };
  const char *names[]
      = { draft.weights.tensors[0].name, draft.weights.tensors[1].name };
  static const char *const files[] = { "one", "two" };
  for (size_t i = 0; i < draft.weights.tensor_count; i++)
    draft_copy (&shards[i > 0], draft.weights.tensors[i].name,
                &draft.weights.tensors[i].tensor, SEQMIX_F32);
  for (int i = 0; i < 2; i++)
    {
      must (smx_safetensors_add_metadatum (&shards[i], files[i], "own")
                && smx_safetensors_add_metadatum (&shards[i], "all", files[i]),
            "no memory");
      write_tensors (files[i], &shards[i]);
      smx_safetensors_clear (&shards[i]);
    }
  char index[512];
  snprintf (index, sizeof index,
            "{\"weight_map\": {\"%s\": \"one\", \"%s\": \"two\"}}", names[0],
            names[1]);
  write_text ("x.index.json", index);
  write_text ("config.json", draft.config);
  smx_safetensors_clear (&draft.weights);
  seqmix_module *model = load (context, "x.index.json", NULL);
  tap_ok (has (model, "one", "own") && has (model, "two", "own")
              && has (model, "all", "two"),
          "shards pool theirs, and the last one named prevails");
  seqmix_module_destroy (model);
  unlink ("one");
  unlink ("two");
  unlink ("x.index.json");
  unlink ("config.json");
}

int
main (void)
{
  char scratch[] = "scratch-XXXXXX";
  enter_scratch (scratch);
  context = tap_context ("oracle");
  test_texts ();
  test_editing ();
  test_foreign ();
  test_shards ();
  seqmix_context_destroy (context);
  unlink (SAVED);
  leave_scratch (scratch);
  return tap_done ();
}
