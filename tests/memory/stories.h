/* Programs that use the library while one allocation fails.  A call that runs
   out of memory is simply made again, so a story must end with the same
   numbers as if none had.  Stories allocate nothing themselves.  */

#ifndef TESTS_STORIES_H
#define TESTS_STORIES_H

#include "../layers/rig.h"
#include "../tool/scratch.h"

struct story
{
  seqmix_context *context;
  seqmix_mixer mixer;
  const char *folder; /* of a checkpoint */
  /* What happened.  */
  int refusals;      /* calls that ran out of memory, and said so */
  char problem[600]; /* empty unless something else went wrong */
  uint64_t digest;   /* of the results' bits */
};

typedef void story_teller (struct story *story);

/* An operator with strided tensors and offsets in host memory.  */
story_teller tell_operator;
/* Training, decoding and moves of states, with a model of tokens.  */
story_teller tell_training;
/* Saving and loading all three kinds of file, in the current folder.  */
story_teller tell_restart;
/* Loading FOLDER, and a layer from it.  */
story_teller tell_loading;

/* Whether the call that gave STATUS should be made again.  */
bool story_retries (struct story *story, seqmix_status status,
                    const char *call);

/* Whether STORY went as CLEAN did.  Notes it if not.  ALLOCATION failed.  */
bool story_agrees (const struct story *story, const struct story *clean,
                   long allocation);

#endif
