/* Fails each allocation of host memory in turn.  The call must say so, leak
   nothing, change nothing, and leave the context usable.  */

#include "heap.h"
#include "scenarios.h"

/* Not json-c, OpenMP's runtime or a GPU's driver, which do not survive it.  */
static const char *const with_files[] = { "libseqmix.", "/libc.", NULL };
static const char *const with_plugin[] = { "libseqmix.", "/opencl.so", NULL };

static struct heap_report
run (scenario_function *function, struct scenario *scenario,
     const char *device, const char *const *libraries, long victim)
{
  heap_watch (libraries, victim);
  while (scenario_retries (scenario,
                           seqmix_context_create (device, &scenario->context),
                           "creating a context"))
    seqmix_context_destroy (scenario->context);
  function (scenario);
  seqmix_context_destroy (scenario->context);
  return heap_unwatch ();
}

static void
test_scenario (const char *device, const char *what,
               scenario_function *function, struct scenario start,
               const char *const *libraries)
{
  /* The first run also makes what a process keeps, such as a plugin.  */
  struct scenario clean = start;
  run (function, &clean, device, libraries, -1);
  bool good = scenario_agrees (&clean, &clean, -1);
  long victim = 0, refusals = 0;
  for (; good; victim++)
    {
      struct scenario scenario = start;
      struct heap_report report
          = run (function, &scenario, device, libraries, victim);
      good = scenario_agrees (&scenario, &clean, victim) && report.leaks == 0;
      if (report.leaks)
        tap_note ("allocation %ld: %ld blocks leak", victim, report.leaks);
      refusals += scenario.refusals;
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
  test_scenario (device->name, "an operator", run_operator,
                 (struct scenario){ 0 }, with_plugin);
}

static void
test_modules (seqmix_context *context, const seqmix_device_info *device)
{
  (void)context;
  for (seqmix_mixer mixer = 1; mixer <= RIG_LAST_FORM; mixer++)
    test_scenario (device->name, mixer_name (mixer), run_training,
                   (struct scenario){ .mixer = mixer }, with_plugin);
}

static void
test_files (void)
{
  test_scenario ("cpu", "a restart", run_restart,
                 (struct scenario){ .mixer = SEQMIX_MIXER_MAMBA2 },
                 with_files);
  char *folder = under ("top_srcdir",
                        "tests/tool/vectors/model-hf-mamba2-sharded-bf16");
  test_scenario ("cpu", "a folder of shards", run_loading,
                 (struct scenario){ .folder = folder }, with_files);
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
