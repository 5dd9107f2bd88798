/* PoCL and LLVM install signal handlers of their own when they start.
   Those are taken out again, but not that of Intel's GPU driver.  */

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

#include "core/context/services.h"

static const int signals[]
    = { SIGHUP,  SIGINT,  SIGQUIT, SIGILL,  SIGTRAP, SIGABRT,
        SIGBUS,  SIGFPE,  SIGUSR1, SIGSEGV, SIGUSR2, SIGPIPE,
        SIGALRM, SIGTERM, SIGCHLD, SIGXCPU, SIGXFSZ, SIGSYS };

/* Handlers belong to the process, and so does this record.  Only the first of
   overlapping calls takes it, since a later one might see a driver's handlers.
   The lock is not held during the work, which takes other locks.  */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int calls;
static struct sigaction callers[SMX_COUNT_OF (signals)];

/* Intel's driver moves shared memory to the host in its handler of SIGSEGV,
   and passes other faults to the handler before.  The program, or another
   library, may use such memory.  */
static bool
must_stay (int number, const struct sigaction *action)
{
  static const char driver[] = "libigdrcl";
  Dl_info owner;
  void *handler;
  memcpy (&handler, &action->sa_handler, sizeof handler);
  return number == SIGSEGV && dladdr (handler, &owner)
         && strncmp (basename (owner.dli_fname), driver, strlen (driver)) == 0;
}

void
smx_keep_fault_handler (void)
{
  pthread_mutex_lock (&lock);
  for (size_t i = 0; i < SMX_COUNT_OF (signals); i++)
    if (signals[i] == SIGSEGV)
      sigaction (SIGSEGV, NULL, &callers[i]);
  pthread_mutex_unlock (&lock);
}

/* A forked child has none of the threads that were in a call.  */
static void
forget_calls (void)
{
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  calls = 0;
}

__attribute__ ((constructor)) static void
watch_forks (void)
{
  pthread_atfork (NULL, NULL, forget_calls);
}

seqmix_status
smx_keeping_signals (seqmix_status (*work) (void *), void *data)
{
  pthread_mutex_lock (&lock);
  if (calls++ == 0)
    for (size_t i = 0; i < SMX_COUNT_OF (signals); i++)
      sigaction (signals[i], NULL, &callers[i]);
  pthread_mutex_unlock (&lock);

  seqmix_status status = work (data);

  pthread_mutex_lock (&lock);
  for (size_t i = 0; i < SMX_COUNT_OF (signals); i++)
    {
      struct sigaction now;
      sigaction (signals[i], NULL, &now);
      if (now.sa_handler == callers[i].sa_handler)
        continue;
      if (must_stay (signals[i], &now))
        callers[i] = now;
      else
        sigaction (signals[i], &callers[i], NULL);
    }
  calls--;
  pthread_mutex_unlock (&lock);
  return status;
}
