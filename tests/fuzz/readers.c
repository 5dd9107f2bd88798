/* libFuzzer's target for the reader that SEQMIX_FUZZ_READER names.  The script
   `run' lays out the files that it expects in the current folder.  */

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "formats/safetensors.h"

int LLVMFuzzerTestOneInput (const uint8_t *data, size_t size);

static seqmix_context *context;

static void
require (bool condition)
{
  if (!condition)
    abort ();
}

/* A file can be refused, but only as a file, by name, and leaving nothing.  */
static void
judge (seqmix_status status, const void *object)
{
  require ((status == SEQMIX_OK) == (object != NULL));
  require (status == SEQMIX_OK || status == SEQMIX_ERROR_FORMAT
           || status == SEQMIX_ERROR_UNSUPPORTED
           || status == SEQMIX_ERROR_FILE);
  require (status == SEQMIX_OK
           || strstr (seqmix_last_error (context), "load"));
}

static void
write_file (const char *name, const void *data, size_t size)
{
  FILE *file = fopen (name, "wb");
  require (file && fwrite (data, 1, size, file) == size && fclose (file) == 0);
}

static void
load_module (const char *path)
{
  seqmix_module *module;
  seqmix_status status = seqmix_module_load (context, path, NULL, &module);
  judge (status, module);
  seqmix_module_destroy (module);
}

static void
load_restart (const char *path)
{
  static seqmix_module *module;
  if (!module)
    require (seqmix_module_load (context, "module", NULL, &module)
             == SEQMIX_OK);
  seqmix_state *state;
  seqmix_status status = seqmix_state_load (context, module, path, &state);
  judge (status, state);
  seqmix_state_destroy (state);
  seqmix_optimizer *optimizer;
  status = seqmix_optimizer_load (context, module, path, &optimizer);
  judge (status, optimizer);
  seqmix_optimizer_destroy (optimizer);
}

static void
fuzz_safetensors (const uint8_t *data, size_t size)
{
  struct smx_path path = { .name = "input" };
  struct smx_safetensors content;
  write_file (path.name, data, size);
  bool readable = smx_safetensors_read (&path, &content) == SEQMIX_OK;
  smx_safetensors_clear (&content);

  seqmix_module *module;
  seqmix_status status
      = seqmix_module_load_memory (context, data, size, NULL, NULL, &module);
  judge (status, module);
  seqmix_module_destroy (module);
  if (!readable)
    return;
  seqmix_layer_config config;
  seqmix_layer_config_init (&config, sizeof config);
  status = seqmix_layer_load (context, path.name,
                              size % 2 ? "" : "backbone.layers.0.mixer",
                              &config, NULL, &module);
  judge (status, module);
  seqmix_module_destroy (module);
  load_restart (path.name);
}

static void
fuzz_index (const uint8_t *data, size_t size)
{
  write_file ("folder/model.safetensors.index.json", data, size);
  load_module ("folder");
}

static void
fuzz_config (const uint8_t *data, size_t size)
{
  write_file ("folder/config.json", data, size);
  const char *weights = memmem (data, size, "d_model", strlen ("d_model"))
                            ? "../tokens"
                            : "../series";
  unlink ("folder/model.safetensors");
  require (symlink (weights, "folder/model.safetensors") == 0);
  load_module ("folder");
}

int
LLVMFuzzerTestOneInput (const uint8_t *data, size_t size)
{
  const char *reader = getenv ("SEQMIX_FUZZ_READER");
  require (
      reader
      && (context || seqmix_context_create ("cpu", &context) == SEQMIX_OK));
  if (strcmp (reader, "safetensors") == 0)
    fuzz_safetensors (data, size);
  else if (strcmp (reader, "index") == 0)
    fuzz_index (data, size);
  else
    fuzz_config (data, size);
  return 0;
}
