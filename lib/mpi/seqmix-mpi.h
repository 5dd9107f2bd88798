/* seqmix-mpi: one model trained by several MPI ranks.
   SPDX-License-Identifier: Apache-2.0

   Every function is collective: all the ranks of COMM call it, in the same
   order.  If it fails on one, it returns that rank's status on all of them,
   and seqmix_last_error names the rank and the cause.  */

#ifndef SEQMIX_MPI_H
#define SEQMIX_MPI_H

#include <mpi.h>
#include <seqmix.h>

SEQMIX_BEGIN_DECLS

/* As seqmix_context_create_with, but "auto", "cuda" and "opencl" deal a node's
   GPUs out to its ranks in turn.  On failure *CONTEXT holds only the message,
   and must still be destroyed.  */
seqmix_status seqmix_mpi_context_create (const char *device,
                                         const seqmix_context_options *options,
                                         MPI_Comm comm,
                                         seqmix_context **context);

/* Gives every rank the parameters and the lineage of ROOT's module.  On the
   others, *MODULE is either a module of the same configs, but for the seed, or
   null, to get a new one.  A null one stays null on failure.  */
seqmix_status seqmix_mpi_broadcast (seqmix_context *context,
                                    seqmix_module **module, int root,
                                    MPI_Comm comm);

/* Replaces the gradients by their weighted mean over the ranks, with the same
   bits on each.  For a loss that is a mean, WEIGHT is this rank's count of
   targets.  A rank of weight 0 adds nothing, not even NaN; if all have weight
   0, the mean is zero.  If another rank's gradients are not finite, or are
   marked so, the mean has a NaN, and all skip the step.  Frozen parameters
   must be the same on each, and are left out.  */
seqmix_status seqmix_mpi_allreduce_gradients (seqmix_context *context,
                                              seqmix_module *module,
                                              double weight, MPI_Comm comm);

/* The same for other languages: COMM is the handle that Fortran uses.  */
seqmix_status
seqmix_mpi_context_create_f (const char *device,
                             const seqmix_context_options *options, int comm,
                             seqmix_context **context);
seqmix_status seqmix_mpi_broadcast_f (seqmix_context *context,
                                      seqmix_module **module, int root,
                                      int comm);
seqmix_status seqmix_mpi_allreduce_gradients_f (seqmix_context *context,
                                                seqmix_module *module,
                                                double weight, int comm);

SEQMIX_END_DECLS

#endif
