/* What `seqmix apply' can run.  */

#ifndef SRC_APPLY_H
#define SRC_APPLY_H

#include "job.h"

void apply_operator (struct job *job, const struct smx_operator *op);

#endif
