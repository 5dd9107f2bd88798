/* What `seqmix apply' can run.  */

#ifndef SRC_APPLY_H
#define SRC_APPLY_H

#include "job.h"

struct layer
{
  const char *name;
  /* Fills in CONFIG from the attributes and the parameters' shapes.  */
  void (*configure) (const struct job *job, seqmix_layer_config *config);
};

/* Ends with a null name.  */
extern const struct layer layers[];

void apply_operator (struct job *job, const struct smx_operator *op);
void apply_layer (struct job *job, const struct layer *layer);

#endif
