/* The caller's signal handlers survive drivers that start at the same time. */

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "../tap.h"
#include "core/context/services.h"

static pthread_barrier_t meeting;

static bool
is_callers (void)
{
  struct sigaction action;
  return sigaction (SIGUSR1, NULL, &action) == 0
         && action.sa_handler == SIG_DFL;
}

static seqmix_status
replace_handler (void *unused)
{
  (void)unused;
  signal (SIGUSR1, SIG_IGN);
  return SEQMIX_ERROR_DEVICE;
}

static seqmix_status
nest (void *unused)
{
  replace_handler (unused);
  return smx_keeping_signals (replace_handler, unused);
}

/* Enters while the first thread's driver has its handler in place, and leaves
   after that thread.  */
static seqmix_status
outlast (void *unused)
{
  pthread_barrier_wait (&meeting);
  pthread_barrier_wait (&meeting);
  return replace_handler (unused);
}

static void *
second_thread (void *unused)
{
  smx_keeping_signals (outlast, unused);
  return NULL;
}

static seqmix_status
start_second (void *thread)
{
  replace_handler (NULL);
  if (pthread_create (thread, NULL, second_thread, NULL) != 0)
    return SEQMIX_ERROR_MEMORY;
  pthread_barrier_wait (&meeting);
  return SEQMIX_OK;
}

static void
ignore (int number)
{
  (void)number;
}

static seqmix_status
start_other_driver (void *unused)
{
  (void)unused;
  signal (SIGSEGV, ignore);
  return SEQMIX_OK;
}

static seqmix_status
start_intel_driver (void *unused)
{
  (void)unused;
  char path[4096];
  const char *top = getenv ("top_builddir");
  snprintf (path, sizeof path, "%s/tests/core/.libs/libigdrcl.so",
            top ? top : ".");
  void *driver = dlopen (path, RTLD_NOW);
  void *symbol = driver ? dlsym (driver, "start_driver") : NULL;
  if (!symbol)
    tap_bail_out ("%s", dlerror ());
  void (*start) (void);
  memcpy (&start, &symbol, sizeof start);
  start ();
  return SEQMIX_OK;
}

/* The handler of SIGSEGV after WORK, which found the default.  */
static sighandler_t
handler_after (seqmix_status (*work) (void *))
{
  signal (SIGSEGV, SIG_DFL);
  smx_keeping_signals (work, NULL);
  return signal (SIGSEGV, SIG_DFL);
}

static void
test_intel_driver (void)
{
  tap_ok (handler_after (start_other_driver) == SIG_DFL,
          "a driver's handler of SIGSEGV is removed");
  tap_ok (handler_after (start_intel_driver) != SIG_DFL && is_callers (),
          "Intel's stays, for that signal alone");
  tap_ok (handler_after (start_other_driver) == SIG_DFL,
          "and later handlers of others are removed again");
}

int
main (void)
{
  signal (SIGUSR1, SIG_DFL);
  tap_ok (smx_keeping_signals (nest, NULL) == SEQMIX_ERROR_DEVICE
              && is_callers (),
          "nested calls put the handler back, and pass the status on");
  pthread_t thread;
  pthread_barrier_init (&meeting, NULL, 2);
  bool started = smx_keeping_signals (start_second, &thread) == SEQMIX_OK;
  if (started)
    {
      pthread_barrier_wait (&meeting);
      pthread_join (thread, NULL);
    }
  pthread_barrier_destroy (&meeting);
  tap_ok (started && is_callers (), "so do calls that overlap in two threads");
  test_intel_driver ();
  return tap_done ();
}
