#include "drafts.h"

#include <glob.h>
#include <sys/stat.h>

char *
known_folder (const char *name)
{
  char relative[128];
  snprintf (relative, sizeof relative, "tests/tool/vectors/model-%s", name);
  return under ("top_srcdir", relative);
}

char *
read_bytes (const char *path, size_t *bytes)
{
  struct stat about;
  FILE *file = fopen (path, "rb");
  must (file && fstat (fileno (file), &about) == 0, "open a file");
  *bytes = (size_t)about.st_size;
  char *data = zeroed (about.st_size, 1);
  must (fread (data, 1, *bytes, file) == *bytes && fclose (file) == 0,
        "read a file");
  return data;
}

void
write_text (const char *path, const char *text)
{
  FILE *file = fopen (path, "wb");
  must (file && fputs (text, file) >= 0 && fclose (file) == 0, "write a file");
}

void
write_tensors (const char *path, const struct smx_safetensors *content)
{
  struct smx_path file = { .name = path };
  must (smx_safetensors_write (&file, content) == SEQMIX_OK, file.message);
}

struct draft
draft_from (const char *name)
{
  struct draft draft = { 0 };
  char *folder = known_folder (name), file[4096];
  size_t bytes;
  snprintf (file, sizeof file, "%s/config.json", folder);
  char *config = read_bytes (file, &bytes);
  snprintf (draft.config, sizeof draft.config, "%s", config);
  snprintf (file, sizeof file, "%s/model.safetensors", folder);
  struct smx_path path = { .name = file };
  must (smx_safetensors_read (&path, &draft.weights) == SEQMIX_OK,
        path.message);
  free (config);
  free (folder);
  return draft;
}

void
draft_edit (struct draft *draft, const char *old, const char *new)
{
  char *place = strstr (draft->config, old);
  must (place, "find what is to be replaced in a config");
  const char *rest = place + strlen (old);
  memmove (place + strlen (new), rest, strlen (rest) + 1);
  for (; *new; new ++)
    *place++ = *new;
}

const seqmix_tensor *
draft_tensor (const struct draft *draft, const char *name)
{
  const seqmix_tensor *tensor = smx_safetensors_tensor (&draft->weights, name);
  must (tensor, "find a tensor of a draft");
  return tensor;
}

void
draft_rename (struct draft *draft, const char *from, const char *to)
{
  struct smx_safetensors *weights = &draft->weights;
  struct smx_stored_tensor *stored = weights->tensors;
  while (&stored->tensor != draft_tensor (draft, from))
    stored++;
  free (stored->name);
  stored->name = to ? strdup (to) : NULL;
  if (to)
    return;
  free (stored->tensor.handle);
  *stored = weights->tensors[--weights->tensor_count];
}

const seqmix_tensor *
draft_copy (struct smx_safetensors *to, const char *name,
            const seqmix_tensor *from, int dtype)
{
  seqmix_tensor source = *from; /* which adding may move */
  const seqmix_tensor *copy = smx_safetensors_add_tensor (
      to, name, dtype, source.rank, source.shape);
  must (copy, "allocate");
  for (int64_t i = 0; i < smx_elements (copy); i++)
    smx_store (copy->handle, dtype, i,
               smx_load (source.handle, source.dtype, i));
  return copy;
}

void
draft_remove (void)
{
  glob_t files;
  if (glob (DRAFT "/*", 0, NULL, &files) == 0)
    for (size_t i = 0; i < files.gl_pathc; i++)
      unlink (files.gl_pathv[i]);
  globfree (&files);
  rmdir (DRAFT);
}

void
draft_write (struct draft *draft)
{
  draft_remove ();
  must (mkdir (DRAFT, 0777) == 0, "make a folder");
  write_text (DRAFT "/config.json", draft->config);
  write_tensors (DRAFT "/model.safetensors", &draft->weights);
  smx_safetensors_clear (&draft->weights);
}

seqmix_module *
load (seqmix_context *context, const char *path,
      const seqmix_load_options *options)
{
  seqmix_module *module;
  REQUIRE (seqmix_module_load (context, path, options, &module));
  return module;
}

static bool
same_parameters (seqmix_context *context, const seqmix_module *a,
                 const seqmix_module *b)
{
  for (int64_t i = 0;; i++)
    {
      const char *name = seqmix_module_parameter_name (a, i);
      const char *other = seqmix_module_parameter_name (b, i);
      if (!name || !other || strcmp (name, other) != 0)
        return !name && !other;
      seqmix_tensor left, right;
      REQUIRE (seqmix_module_parameter (context, a, name, &left));
      REQUIRE (seqmix_module_parameter (context, b, name, &right));
      double *ours = fetch (context, &left), *theirs = fetch (context, &right);
      bool same = smx_same_shape (&left, &right)
                  && memcmp (ours, theirs,
                             (size_t)smx_elements (&left) * sizeof *ours)
                         == 0;
      free (ours);
      free (theirs);
      if (!same)
        return false;
    }
}

struct configs
configs_of (seqmix_context *context, const seqmix_module *module)
{
  struct configs configs;
  seqmix_model_config_init (&configs.model, sizeof configs.model);
  seqmix_layer_config_init (&configs.layer, sizeof configs.layer);
  REQUIRE (
      seqmix_module_config (context, module, &configs.model, &configs.layer));
  return configs;
}

bool
same_modules (seqmix_context *context, const seqmix_module *a,
              const seqmix_module *b)
{
  /* As words, since defaults are NaN.  */
  union
  {
    struct configs configs;
    int64_t words[sizeof (struct configs) / sizeof (int64_t)];
  } ours = { configs_of (context, a) }, theirs = { configs_of (context, b) };
  return memcmp (ours.words, theirs.words, sizeof ours.words) == 0
         && same_parameters (context, a, b);
}
