/* A folder of its own for a test that writes files.  */

#ifndef TESTS_TOOL_SCRATCH_H
#define TESTS_TOOL_SCRATCH_H

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../tap.h"

/* For set-up, like tap_require.  */
static inline void
must (bool done, const char *what)
{
  if (!done)
    tap_bail_out ("cannot %s", what);
}

/* NAME in the tree that the environment's VARIABLE names.  To be freed.  */
static inline char *
under (const char *variable, const char *name)
{
  const char *folder = getenv (variable);
  char *path = NULL;
  must (folder && asprintf (&path, "%s/%s", folder, name) > 0,
        "find the trees: set top_srcdir and top_builddir to absolute paths");
  return path;
}

/* Makes the folder, under the current one, and moves into it.  TEMPLATE is as
   for mkdtemp.  */
static inline void
enter_scratch (char *template)
{
  must (mkdtemp (template) && chdir (template) == 0, "make a scratch folder");
}

/* A test in itself, as the folder must be empty by now.  */
static inline void
leave_scratch (const char *name)
{
  tap_ok (chdir ("..") == 0 && rmdir (name) == 0, "no stray file is left");
}

#endif
