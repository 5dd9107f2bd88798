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
/* Likewise, but their sum.  */
seqmix_status seqmix_mpi_sum_gradients (seqmix_context *context,
                                        seqmix_module *module, MPI_Comm comm);

/* As seqmix_module_forward and seqmix_module_backward, with time cut across
   the ranks, in their order.  Each has any number of the tokens, even none,
   and the offsets of the whole batch.  The first rank's state_in counts, and
   the last one's state_out.  Each rank gets its share of the parameters'
   gradients, for seqmix_mpi_sum_gradients.  */
seqmix_status seqmix_mpi_forward (seqmix_context *context,
                                  const seqmix_module *module,
                                  const seqmix_module_args *args,
                                  seqmix_tape *tape, MPI_Comm comm);
seqmix_status seqmix_mpi_backward (seqmix_context *context,
                                   seqmix_module *module,
                                   const seqmix_tape *tape,
                                   const seqmix_module_args *grads,
                                   MPI_Comm comm);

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
seqmix_status seqmix_mpi_sum_gradients_f (seqmix_context *context,
                                          seqmix_module *module, int comm);
seqmix_status seqmix_mpi_forward_f (seqmix_context *context,
                                    const seqmix_module *module,
                                    const seqmix_module_args *args,
                                    seqmix_tape *tape, int comm);
seqmix_status seqmix_mpi_backward_f (seqmix_context *context,
                                     seqmix_module *module,
                                     const seqmix_tape *tape,
                                     const seqmix_module_args *grads,
                                     int comm);

SEQMIX_END_DECLS

#endif
