/* Fails each allocation of host memory in turn.  The call must say so, leak
   nothing, change nothing, and leave the context usable.  */

#include "heap.h"
#include "stories.h"

/* Not json-c, OpenMP's runtime or a GPU's driver, which do not survive it.  */
static const char *const with_files[] = { "libseqmix.", "/libc.", NULL };
static const char *const with_plugin[] = { "libseqmix.", "/opencl.so", NULL };

static struct heap_report
tell (story_teller *teller, struct story *story, const char *device,
      const char *const *libraries, long victim)
{
  heap_watch (libraries, victim);
  while (story_retries (story, seqmix_context_create (device, &story->context),
                        "creating a context"))
    seqmix_context_destroy (story->context);
  teller (story);
  seqmix_context_destroy (story->context);
  return heap_unwatch ();
}

static void
test_story (const char *device, const char *what, story_teller *teller,
            struct story start, const char *const *libraries)
{
  /* The first run also makes what a process keeps, such as a plugin.  */
  struct story clean = start;
  tell (teller, &clean, device, libraries, -1);
  bool good = story_agrees (&clean, &clean, -1);
  long victim = 0, refusals = 0;
  for (; good; victim++)
    {
      struct story story = start;
      struct heap_report report
          = tell (teller, &story, device, libraries, victim);
      good = story_agrees (&story, &clean, victim) && report.leaks == 0;
      if (report.leaks)
        tap_note ("allocation %ld: %ld blocks leak", victim, report.leaks);
      refusals += story.refusals;
      if (!report.failed)
        break;
    }
  tap_ok (good && refusals > 0,
          "%s: %s: %ld allocations fail in turn, %ld of them needed", device,
          what, victim, refusals);
}

static void
test_operator (seqmix_context *context, const seqmix_device_info *device)
{
  (void)context;
  test_story (device->name, "an operator", tell_operator, (struct story){ 0 },
              with_plugin);
}

static void
test_modules (seqmix_context *context, const seqmix_device_info *device)
{
  (void)context;
  for (seqmix_mixer mixer = 1; mixer <= RIG_LAST_MIXER; mixer++)
    test_story (device->name, mixer_name (mixer), tell_training,
                (struct story){ .mixer = mixer }, with_plugin);
}

static void
test_files (void)
{
  test_story ("cpu", "a restart", tell_restart,
              (struct story){ .mixer = SEQMIX_MIXER_MAMBA2 }, with_files);
  char *folder = under ("top_srcdir",
                        "tests/tool/vectors/model-hf-mamba2-sharded-bf16");
  test_story ("cpu", "a folder of shards", tell_loading,
              (struct story){ .folder = folder }, with_files);
  free (folder);
}

int
main (void)
{
  if (!heap_is_watchable ())
    {
      tap_skip ("failing allocations", "it needs the GNU C library");
      return tap_done ();
    }
  char scratch[] = "scratch-XXXXXX";
  enter_scratch (scratch);
  tap_each_device (NULL, test_operator);
  tap_each_device ("oracle,cpu", test_modules);
  test_files ();
  leave_scratch (scratch);
  return tap_done ();
}
