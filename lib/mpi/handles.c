/* The functions that take Fortran's handle of a communicator.  */

#include "mpi/collective.h"

/* MPI_Comm_f2c may abort unless MPI is running.  */
static MPI_Comm
communicator (int handle)
{
  return smx_mpi_running () ? MPI_Comm_f2c ((MPI_Fint)handle) : MPI_COMM_NULL;
}

seqmix_status
seqmix_mpi_context_create_f (const char *device,
                             const seqmix_context_options *options, int comm,
                             seqmix_context **context)
{
  return seqmix_mpi_context_create (device, options, communicator (comm),
                                    context);
}

seqmix_status
seqmix_mpi_broadcast_f (seqmix_context *context, seqmix_module **module,
                        int root, int comm)
{
  return seqmix_mpi_broadcast (context, module, root, communicator (comm));
}

seqmix_status
seqmix_mpi_allreduce_gradients_f (seqmix_context *context,
                                  seqmix_module *module, double weight,
                                  int comm)
{
  return seqmix_mpi_allreduce_gradients (context, module, weight,
                                         communicator (comm));
}

seqmix_status
seqmix_mpi_sum_gradients_f (seqmix_context *context, seqmix_module *module,
                            int comm)
{
  return seqmix_mpi_sum_gradients (context, module, communicator (comm));
}

seqmix_status
seqmix_mpi_forward_f (seqmix_context *context, const seqmix_module *module,
                      const seqmix_module_args *args, seqmix_tape *tape,
                      int comm)
{
  return seqmix_mpi_forward (context, module, args, tape, communicator (comm));
}

seqmix_status
seqmix_mpi_backward_f (seqmix_context *context, seqmix_module *module,
                       const seqmix_tape *tape,
                       const seqmix_module_args *grads, int comm)
{
  return seqmix_mpi_backward (context, module, tape, grads,
                              communicator (comm));
}
