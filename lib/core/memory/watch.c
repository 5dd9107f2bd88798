/* The watched buffers, as a tree in the order of their addresses.  */

#include "core/memory/watch.h"

#include <pthread.h>
#include <search.h>

#include "core/checks/check.h"

static void *tree;
static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;

static void
lock_tree (void)
{
  pthread_rwlock_wrlock (&lock);
}

static void
unlock_tree (void)
{
  pthread_rwlock_unlock (&lock);
}

/* After fork, the child's thread does not own the lock, so cannot release it.
 */
static void
renew_lock (void)
{
  pthread_rwlock_init (&lock, NULL);
}

__attribute__ ((constructor)) static void
prepare_for_forks (void)
{
  pthread_atfork (lock_tree, unlock_tree, renew_lock);
}

/* The addresses [first, end) that TENSOR spans.  */
struct range
{
  uint64_t first, end;
};

static struct range
range_of (const seqmix_tensor *tensor)
{
  struct smx_span span = smx_span_of (tensor);
  return (struct range){ smx_address (tensor) + (uint64_t)span.first,
                         smx_address (tensor) + (uint64_t)span.end };
}

/* Overlapping ranges compare equal, so that a view finds the buffer it lies
 * in.  */
static int
by_address (const void *first, const void *second)
{
  const seqmix_tensor *a = ((const struct smx_watch *)first)->buffer;
  const seqmix_tensor *b = ((const struct smx_watch *)second)->buffer;
  if (a->memory != b->memory)
    return a->memory < b->memory ? -1 : 1;
  if (!smx_same_address_space (a, b))
    return (uintptr_t)a->handle < (uintptr_t)b->handle ? -1 : 1;
  struct range in_a = range_of (a), in_b = range_of (b);
  return (in_a.first >= in_b.end) - (in_b.first >= in_a.end);
}

seqmix_status
smx_watch_start (seqmix_context *context, struct smx_watch *watch,
                 struct smx_watch settings)
{
  *watch = settings;
  lock_tree ();
  bool added = tsearch (watch, &tree, by_address) != NULL;
  unlock_tree ();
  if (added)
    return SEQMIX_OK;
  watch->buffer = NULL;
  return smx_fail (context, SEQMIX_ERROR_MEMORY,
                   "no host memory for the list of modules");
}

void
smx_watch_stop (struct smx_watch *watch)
{
  if (!watch->buffer)
    return;
  lock_tree ();
  tdelete (watch, &tree, by_address);
  unlock_tree ();
  watch->buffer = NULL;
}

seqmix_status
smx_note_write (seqmix_context *context, const seqmix_tensor *tensor)
{
  if (!smx_present (tensor) || smx_elements (tensor) == 0)
    return SEQMIX_OK;
  seqmix_tensor room;
  tensor = smx_in_root_buffer (context, tensor, &room);
  pthread_rwlock_rdlock (&lock);
  struct smx_watch *const *node
      = tfind (&(struct smx_watch){ .buffer = tensor }, &tree, by_address);
  const struct smx_watch *watch = node ? *node : NULL;
  unlock_tree ();
  if (!watch)
    return SEQMIX_OK;
  struct range written = range_of (tensor);
  uint64_t start = smx_address (watch->buffer);
  int64_t size = (int64_t)seqmix_dtype_size (watch->buffer->dtype);
  return watch->written (
      context, watch->owner,
      watch->start + (int64_t)(written.first - start) / size,
      watch->start + smx_ceil_div ((int64_t)(written.end - start), size));
}
