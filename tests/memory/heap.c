#include "heap.h"

#include <errno.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

enum
{
  MOST_RANGES = 16,
  MOST_BLOCKS = 1 << 14
};

struct range
{
  uintptr_t start, end;
};

static _Thread_local bool watching;

static struct
{
  struct range ranges[MOST_RANGES];
  int range_count;
  long victim;
  void *blocks[MOST_BLOCKS]; /* the first report.leaks are live */
  struct heap_report report;
} watch;

static int
add_ranges (struct dl_phdr_info *object, size_t size, void *libraries)
{
  (void)size;
  bool chosen = !*object->dlpi_name;
  for (const char *const *name = libraries; *name; name++)
    chosen |= strstr (object->dlpi_name, *name) != NULL;
  for (int i = 0; chosen && i < object->dlpi_phnum; i++)
    {
      const ElfW (Phdr) *segment = &object->dlpi_phdr[i];
      uintptr_t start = object->dlpi_addr + segment->p_vaddr;
      if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X)
          && watch.range_count < MOST_RANGES)
        watch.ranges[watch.range_count++]
            = (struct range){ start, start + segment->p_memsz };
    }
  return 0;
}

void
heap_watch (const char *const *libraries, long index)
{
  watch.range_count = 0;
  watch.victim = index;
  watch.report = (struct heap_report){ 0 };
  dl_iterate_phdr (add_ranges, (void *)libraries);
  watching = true;
}

struct heap_report
heap_unwatch (void)
{
  watching = false;
  return watch.report;
}

bool
heap_is_watchable (void)
{
#ifdef __GLIBC__
  return true;
#else
  return false;
#endif
}

#ifdef __GLIBC__

/* These may run before a sanitizer has started.  */
#define EARLY __attribute__ ((no_sanitize ("address", "undefined")))

/* The real function: AddressSanitizer's, if that is linked.  */
#define DECLARE_REAL(type, name, ...)                                         \
  type libc_##name (__VA_ARGS__) __asm__("__libc_" #name);                    \
  type asan_##name (__VA_ARGS__) __asm__("__interceptor_" #name)              \
      __attribute__ ((weak))
#define REAL(name) (asan_##name ? asan_##name : libc_##name)

DECLARE_REAL (void *, malloc, size_t);
DECLARE_REAL (void *, calloc, size_t, size_t);
DECLARE_REAL (void *, realloc, void *, size_t);
DECLARE_REAL (void *, memalign, size_t, size_t);
DECLARE_REAL (void, free, void *);

enum verdict
{
  IGNORE,
  TRACK,
  FAIL
};

EARLY static enum verdict
judge (const void *caller)
{
  for (int i = 0; watching && i < watch.range_count; i++)
    {
      const struct range *range = &watch.ranges[i];
      if ((uintptr_t)caller < range->start || (uintptr_t)caller >= range->end)
        continue;
      if (watch.report.allocations++ != watch.victim)
        return TRACK;
      watch.report.failed = true;
      errno = ENOMEM;
      return FAIL;
    }
  return IGNORE;
}

EARLY static void *
track (enum verdict verdict, void *block)
{
  if (verdict == TRACK && block)
    {
      if (watch.report.leaks == MOST_BLOCKS)
        abort ();
      watch.blocks[watch.report.leaks++] = block;
    }
  return block;
}

EARLY static void
forget (const void *block)
{
  for (long i = watching ? watch.report.leaks : 0; block && i-- > 0;)
    if (watch.blocks[i] == block)
      {
        watch.blocks[i] = watch.blocks[--watch.report.leaks];
        return;
      }
}

#define CALLER __builtin_return_address (0)

EARLY void *
malloc (size_t size)
{
  enum verdict verdict = judge (CALLER);
  return verdict == FAIL ? NULL : track (verdict, REAL (malloc) (size));
}

EARLY void *
calloc (size_t nmemb, size_t size)
{
  enum verdict verdict = judge (CALLER);
  return verdict == FAIL ? NULL : track (verdict, REAL (calloc) (nmemb, size));
}

EARLY void *
aligned_alloc (size_t alignment, size_t size)
{
  enum verdict verdict = judge (CALLER);
  return verdict == FAIL ? NULL
                         : track (verdict, REAL (memalign) (alignment, size));
}

EARLY void *
realloc (void *ptr, size_t size)
{
  enum verdict verdict = judge (CALLER);
  if (verdict == FAIL)
    return NULL;
  forget (ptr);
  return track (verdict, REAL (realloc) (ptr, size));
}

/* So that its caller is judged, not the C library.  */
EARLY char *
strdup (const char *s)
{
  enum verdict verdict = judge (CALLER);
  size_t size = strlen (s) + 1;
  char *copy = verdict == FAIL ? NULL : track (verdict, REAL (malloc) (size));
  return copy ? memcpy (copy, s, size) : NULL;
}

EARLY void
free (void *ptr)
{
  forget (ptr);
  REAL (free) (ptr);
}

#endif
