/* The links of a chain of ranks, along which one pass sends its states.

   Each rank ends its messages with an end mark, whether or not it failed, and
   reads up to its neighbour's.  So no rank waits for one that has stopped.  */

#ifndef SEQMIX_MPI_LINKS_H
#define SEQMIX_MPI_LINKS_H

#include "mpi/collective.h"

/* Collective.  Takes this rank's STATUS so far.  If all are well, runs PASS on
   each, and agrees on the outcome.  Messages go to the higher ranks, or if
   BACKWARD, to the lower.  */
seqmix_status smx_mpi_run_linked (
    struct smx_mpi_collective *call, seqmix_status status, bool backward,
    seqmix_status (*pass) (void *data, const seqmix_neighbors *neighbors),
    void *data);

#endif
