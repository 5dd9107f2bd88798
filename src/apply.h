/* What `seqmix apply' can run.  */

#ifndef SRC_APPLY_H
#define SRC_APPLY_H

#include "job.h"

struct layer
{
  const char *name;
  seqmix_mixer mixer;
  const struct smx_attribute_spec *attributes;
  size_t attribute_count;
};

/* Ends with a null name.  */
extern const struct layer layers[];

void apply_operator (struct job *job, const struct smx_operator *op);
void apply_layer (struct job *job, const struct layer *layer);
void apply_model (struct job *job, const char *checkpoint);

#endif
