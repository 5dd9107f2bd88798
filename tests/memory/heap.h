/* Stands in for malloc and its kin, to fail one call and to count what is not
   freed.  Only calls by this thread, from chosen libraries, take part.  */

#ifndef TESTS_HEAP_H
#define TESTS_HEAP_H

#include <stdbool.h>

struct heap_report
{
  long allocations, leaks;
  bool failed;
};

/* False where the C library cannot be stood in for.  */
bool heap_is_watchable (void);
/* Fails the allocation with that INDEX.  LIBRARIES, which ends with null, has
   parts of their files' names; the program itself always takes part.  */
void heap_watch (const char *const *libraries, long index);
struct heap_report heap_unwatch (void);

#endif
