/* seqmix's own files: what they keep, the format's first version, and that a
   failed save loses nothing.  */

#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "drafts.h"

#define SAVED "saved.safetensors"

static seqmix_context *context;

static bool
survives (const struct recipe *recipe)
{
  seqmix_module *want, *from_memory;
  REQUIRE (create_module (context, recipe, &want));
  REQUIRE (seqmix_module_save (context, want, SAVED));
  seqmix_module *got = load (context, SAVED, NULL);
  size_t bytes;
  char *data = read_bytes (SAVED, &bytes);
  REQUIRE (seqmix_module_load_memory (context, data, bytes,
                                      recipe->model.blocks ? "{}" : NULL, NULL,
                                      &from_memory));
  bool same = same_modules (context, got, want)
              && same_modules (context, from_memory, want);
  free (data);
  seqmix_module_destroy (from_memory);
  seqmix_module_destroy (got);
  seqmix_module_destroy (want);
  return same;
}

static void
test_round_trips (void)
{
  bool good = true;
  for (int i = 0; i < 16 * RIG_LAST_MIXER; i++)
    {
      struct recipe recipe
          = random_recipe (1 + i / 16, 1 + i % 4, (uint64_t)i, 2);
      if (i % 2)
        recipe = with_extras (recipe, i / 2);
      recipe.layer.seed = INT64_MAX - i;
      good &= survives (&recipe);
    }
  tap_ok (good, "random modules keep their configs and parameters");
  struct recipe large = with_extras (plain_recipe (SEQMIX_F32, 1), 2);
  large.model.vocabulary = 100003;
  large.layer.dt_max = 0.1;
  tap_ok (survives (&large),
          "and so does one whose tensors take several pieces");
}

/* Whether SAVED has the tensors of FIXTURE.  */
static bool
same_tensors (const char *fixture)
{
  struct smx_safetensors old, new;
  struct smx_path path = { .name = fixture };
  must (smx_safetensors_read (&path, &old) == SEQMIX_OK, path.message);
  path.name = SAVED;
  must (smx_safetensors_read (&path, &new) == SEQMIX_OK, path.message);
  bool same = old.tensor_count == new.tensor_count;
  for (size_t i = 0; same && i < old.tensor_count; i++)
    {
      const seqmix_tensor *want = &old.tensors[i].tensor;
      const seqmix_tensor *got
          = smx_safetensors_tensor (&new, old.tensors[i].name);
      same = got && got->dtype == want->dtype && smx_same_shape (got, want)
             && memcmp (got->handle, want->handle, (size_t)smx_bytes (want))
                    == 0;
    }
  smx_safetensors_clear (&old);
  smx_safetensors_clear (&new);
  return same;
}

static char *
fixture (const char *name, const char *kind)
{
  char relative[128];
  snprintf (relative, sizeof relative,
            "tests/checkpoints/version-1/%s-%s.safetensors", name, kind);
  return under ("top_srcdir", relative);
}

/* The next output tells whether the files still mean the same.  */
static bool
continues_as_then (const seqmix_module *module, seqmix_state *state,
                   const char *file)
{
  struct smx_safetensors then;
  struct smx_path path = { .name = file };
  must (smx_safetensors_read (&path, &then) == SEQMIX_OK, path.message);
  seqmix_module_args args;
  seqmix_module_args_init (&args, sizeof args);
  args.x = *smx_safetensors_tensor (&then, "x");
  args.y = *smx_safetensors_tensor (&then, "y");
  args.state_in = state;
  double *want = fetch (context, &args.y);
  fill (context, &args.y, NAN);
  REQUIRE (seqmix_module_forward (context, module, &args, NULL));
  double *got = fetch (context, &args.y);
  bool good = trial_error (got, want, smx_elements (&args.y)) < 1e-4;
  free (got);
  free (want);
  smx_safetensors_clear (&then);
  return good;
}

static void
test_version_1 (const char *name)
{
  char *files[] = { fixture (name, "module"), fixture (name, "optimizer"),
                    fixture (name, "state"), fixture (name, "next") };
  seqmix_module *module = load (context, files[0], NULL);
  seqmix_optimizer *optimizer;
  seqmix_state *state;
  REQUIRE (seqmix_optimizer_load (context, module, files[1], &optimizer));
  REQUIRE (seqmix_state_load (context, module, files[2], &state));
  REQUIRE (seqmix_module_save (context, module, SAVED));
  bool good = same_tensors (files[0]);
  REQUIRE (seqmix_optimizer_save (context, optimizer, SAVED));
  good &= same_tensors (files[1]) && seqmix_optimizer_steps (optimizer) == 3;
  REQUIRE (seqmix_state_save (context, state, SAVED));
  good &= same_tensors (files[2])
          && continues_as_then (module, state, files[3]);
  tap_ok (good, "files of format version 1 open whole: %s", name);
  seqmix_state_destroy (state);
  seqmix_optimizer_destroy (optimizer);
  seqmix_module_destroy (module);
  for (size_t i = 0; i < SMX_COUNT_OF (files); i++)
    free (files[i]);
}

static void
change_metadatum (const char *key, const char *value)
{
  struct smx_safetensors content;
  struct smx_path path = { .name = SAVED };
  must (smx_safetensors_read (&path, &content) == SEQMIX_OK, path.message);
  for (size_t i = 0; i < content.metadata_count; i++)
    if (strcmp (content.metadata[i].key, key) == 0)
      {
        free (content.metadata[i].value);
        content.metadata[i].value = strdup (value);
      }
  write_tensors (SAVED, &content);
  smx_safetensors_clear (&content);
}

static void
test_refusals (const seqmix_module *module, const seqmix_module *stranger)
{
  const seqmix_status format = SEQMIX_ERROR_FORMAT,
                      unsupported = SEQMIX_ERROR_UNSUPPORTED;
  seqmix_module *loaded;
  seqmix_state *state;
  seqmix_optimizer *optimizer;
  REQUIRE (seqmix_module_save (context, module, SAVED));
  REFUSES (seqmix_state_load (context, module, SAVED, &state), format,
           "its content is \"module\", not \"state\"");
  change_metadatum ("seqmix.config", "{\"width\": 12, \"experts\": 8}");
  REFUSES (seqmix_module_load (context, SAVED, NULL, &loaded), unsupported,
           "seqmix.config.experts is 8, but this seqmix has no such field");
  change_metadatum ("seqmix.config", "{\"mixer\": \"mamba9\"}");
  REFUSES (seqmix_module_load (context, SAVED, NULL, &loaded), unsupported,
           "mixer is \"mamba9\"");
  change_metadatum ("seqmix.config",
                    "{\"mixers\": 3, \"other_mixers\": [{}, 7]}");
  REFUSES (seqmix_module_load (context, SAVED, NULL, &loaded), format,
           "must list an object for each mixer after the first");
  change_metadatum ("seqmix.config",
                    "{\"mixers\": 2, \"other_mixers\": [{\"blocks\": 1}]}");
  REFUSES (seqmix_module_load (context, SAVED, NULL, &loaded), unsupported,
           "other_mixers.blocks is 1, but this seqmix has no such field");
  change_metadatum ("seqmix.config", "{\"mixers\": 1000000000000}");
  REFUSES (seqmix_module_load (context, SAVED, NULL, &loaded), format,
           "mixers is 1000000000000, not from 0 to 4096");
  change_metadatum ("seqmix.version", "2");
  REFUSES (seqmix_module_load (context, SAVED, NULL, &loaded), unsupported,
           "it has format version 2");

  REQUIRE (seqmix_state_create (context, module, 3, &state));
  REQUIRE (seqmix_state_save (context, state, SAVED));
  REFUSES (seqmix_state_save (context, state, "no/such"), SEQMIX_ERROR_FILE,
           "no/such: cannot create");
  REFUSES (seqmix_state_save (context, state, NULL), SEQMIX_ERROR_ARGUMENT,
           "path is null");
  seqmix_state_destroy (state);
  REFUSES (seqmix_state_load (context, stranger, SAVED, &state), format,
           "mixer.history has shape [3,3,34], but must be [3,3,36]");

  REQUIRE (seqmix_optimizer_create (context, module, &optimizer));
  REQUIRE (seqmix_optimizer_save (context, optimizer, SAVED));
  seqmix_optimizer_destroy (optimizer);
  REFUSES (seqmix_optimizer_load (context, stranger, SAVED, &optimizer),
           format, "in_proj.weight.exp_avg has shape");
  change_metadatum ("seqmix.steps", "-1");
  REFUSES (seqmix_optimizer_load (context, module, SAVED, &optimizer), format,
           "seqmix.steps is not a count");
  tap_ok (!loaded && !state && !optimizer, "and each leaves null");

  REQUIRE (seqmix_state_create (context, module, 0, &state));
  REQUIRE (seqmix_state_save (context, state, SAVED));
  seqmix_state_destroy (state);
  REQUIRE (seqmix_state_load (context, module, SAVED, &state));
  tap_ok (state && seqmix_state_sequences (state) == 0,
          "a state of no sequences is kept too");
  seqmix_state_destroy (state);
}

/* A limit on the size of files stops the save half-way: with an error like a
   full disk's if the signal is ignored, and otherwise by killing it.  */
static void
test_interruption (const seqmix_module *old, const seqmix_module *new,
                   bool killed)
{
  REQUIRE (seqmix_module_save (context, old, SAVED));
  fflush (stdout);
  pid_t child = fork ();
  if (child == 0)
    {
      signal (SIGXFSZ, killed ? SIG_DFL : SIG_IGN);
      setrlimit (RLIMIT_CORE, &(struct rlimit){ 0, 0 });
      setrlimit (RLIMIT_FSIZE, &(struct rlimit){ 4000, 4000 });
      _exit (seqmix_module_save (context, new, SAVED) == SEQMIX_ERROR_FILE
             && strstr (seqmix_last_error (context), SAVED ": cannot write"));
    }
  int status = 0;
  must (child > 0 && waitpid (child, &status, 0) == child, "run a child");
  glob_t left;
  bool tidy = glob (".seqmix-*", 0, NULL, &left) != 0;
  for (size_t i = 0; i < left.gl_pathc; i++)
    unlink (left.gl_pathv[i]);
  globfree (&left);
  seqmix_module *kept = load (context, SAVED, NULL);
  tap_ok ((killed ? WIFSIGNALED (status) : WEXITSTATUS (status) == 1 && tidy)
              && same_modules (context, kept, old),
          "a save that %s leaves the old file whole",
          killed ? "is killed" : "runs out of room");
  seqmix_module_destroy (kept);
}

int
main (void)
{
  char scratch[] = "scratch-XXXXXX";
  enter_scratch (scratch);
  /* It starts no threads, which a child would lack.  */
  context = tap_context ("oracle");
  test_round_trips ();
  for (seqmix_mixer mixer = 1; mixer <= RIG_LAST_FORM; mixer++)
    test_version_1 (mixer_name (mixer));
  test_version_1 ("mixed");

  seqmix_module *module, *stranger;
  struct recipe recipe = plain_recipe (SEQMIX_F32, 1);
  REQUIRE (create_module (context, &recipe, &module));
  recipe.layer.state_size++;
  REQUIRE (create_module (context, &recipe, &stranger));
  test_refusals (module, stranger);
  test_interruption (module, stranger, false);
  test_interruption (module, stranger, true);
  seqmix_module_destroy (module);
  seqmix_module_destroy (stranger);
  seqmix_context_destroy (context);
  unlink (SAVED);
  leave_scratch (scratch);
  return tap_done ();
}
