/* Copies the root's metadata to the other ranks.  */

#ifndef SMX_MPI_METADATA_H
#define SMX_MPI_METADATA_H

#include "mpi/collective.h"

/* Collective.  It replaces what their MODULE had.  */
seqmix_status smx_mpi_send_metadata (struct smx_mpi_collective *call,
                                     seqmix_module *module);

#endif
