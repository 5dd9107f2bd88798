/* Passes a module's parameters or gradients through host memory, a part at a
   time.  So MPI never sees a device's memory, nor a count too large for an
   int.  */

#ifndef SEQMIX_MPI_STAGE_H
#define SEQMIX_MPI_STAGE_H

#include "mpi/collective.h"

struct smx_mpi_stage
{
  bool of_gradients;
  bool read, written; /* on this rank */
  /* Collective.  Turns the COUNT elements read into those to write.  */
  seqmix_status (*exchange) (struct smx_mpi_collective *call,
                             const struct smx_mpi_stage *stage, int64_t count);

  seqmix_tensor
      *runs; /* to free; one axis each, and end to end they are all */
  int64_t length,
      part_length; /* the elements of all, and of the longest part */
  void *buffer;    /* the caller's, with room for that */
};

/* Collective.  Fills in the runs and the lengths.  STATUS is this rank's so
   far, and MODULE is used only if that is SEQMIX_OK.  */
seqmix_status smx_mpi_find_runs (struct smx_mpi_collective *call,
                                 seqmix_status status, seqmix_module *module,
                                 struct smx_mpi_stage *stage);

/* Collective.  */
seqmix_status smx_mpi_run_stage (struct smx_mpi_collective *call,
                                 const struct smx_mpi_stage *stage);

#endif
