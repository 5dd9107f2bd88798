/* Runs mma_check, compiled for the host with instructions.h, with a thread for
   each work-item.  The argument is its SMX_MMA.  Exits with 0 if all its
   checks pass.  */

#include <pthread.h>
#include <stdlib.h>

#include "cl/mma/params.h"

enum
{
  MOST_ITEMS = SMX_MMA_ITEMS (SMX_MFMA)
};

/* The kernel, and what it calls.  */
void mma_check (int32_t *passes, uint16_t *space,
                struct smx_mma_check_params p);
size_t thread_number (void);
void wait_for_group (void);
float *shared_operands (int subgroup, int which);

static _Thread_local size_t local_id;
static pthread_barrier_t barrier;
static int32_t passes[MOST_ITEMS];

size_t
thread_number (void)
{
  return local_id;
}

void
wait_for_group (void)
{
  pthread_barrier_wait (&barrier);
}

float *
shared_operands (int subgroup, int which)
{
  static float operands[SMX_MMA_SUBGROUPS][2][256];
  return operands[subgroup][which];
}

static void *
work_item (void *own_passes)
{
  static _Alignas(16) uint16_t space[SMX_MMA_SUBGROUPS * 2 * 256];
  local_id = (size_t)((int32_t *)own_passes - passes);
  mma_check (passes, space, (struct smx_mma_check_params){ 1 });
  return NULL;
}

int
main (int argc, char **argv)
{
  long mma = argc > 1 ? strtol (argv[1], NULL, 10) : SMX_MMA_SYNC;
  int items = SMX_MMA_ITEMS (mma);
  pthread_t threads[MOST_ITEMS];
  pthread_barrier_init (&barrier, NULL, (unsigned)items);
  for (int i = 0; i < items; i++)
    if (pthread_create (&threads[i], NULL, work_item, &passes[i]) != 0)
      return EXIT_FAILURE;
  int wrong = 0;
  for (int i = 0; i < items; i++)
    {
      pthread_join (threads[i], NULL);
      wrong += passes[i] != SMX_MMA_CHECKS;
    }
  return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
