/* Copies one rank's module to the others.  */

#include <stdlib.h>

#include "mpi/configs.h"
#include "mpi/metadata.h"
#include "mpi/stage.h"

static seqmix_status
send_part (struct smx_mpi_collective *call, const struct smx_mpi_stage *stage,
           int64_t count)
{
  return smx_mpi_bcast (call, call->root, stage->buffer,
                        (size_t)count
                            * seqmix_dtype_size (stage->runs->dtype));
}

/* Collective.  */
static seqmix_status
prepare (struct smx_mpi_collective *call,
         const struct smx_mpi_configs *configs, seqmix_module **module,
         struct smx_mpi_stage *stage)
{
  seqmix_context *context = call->context;
  seqmix_status status = SEQMIX_OK;
  if (!*module)
    status
        = configs->model.blocks == 0
              ? seqmix_layer_create (context, &configs->layers->config, module)
              : seqmix_model_create_mixed (context, &configs->model,
                                           &configs->layers->config, module);
  SMX_MPI_TRY (smx_mpi_find_runs (call, status, *module, stage));
  size_t bytes
      = (size_t)stage->part_length * seqmix_dtype_size (stage->runs->dtype);
  return smx_mpi_agree (call, smx_mpi_allocate (call, bytes, &stage->buffer));
}

/* Collective.  Without the root's lineage, the other ranks could not load the
   optimiser that it saves.  */
static seqmix_status
send_lineage (struct smx_mpi_collective *call, seqmix_module *module)
{
  int64_t lineage = 0;
  SMX_MPI_TRY (smx_mpi_agree (
      call, call->rank == call->root
                ? seqmix_module_lineage (call->context, module, &lineage)
                : SEQMIX_OK));
  SMX_MPI_TRY (smx_mpi_bcast (call, call->root, &lineage, sizeof lineage));
  return smx_mpi_agree (
      call, seqmix_module_set_lineage (call->context, module, lineage));
}

/* May leave a new module in *MODULE, even on failure.  */
static seqmix_status
broadcast (struct smx_mpi_collective *call, seqmix_module **module)
{
  bool is_root = call->rank == call->root;
  struct smx_mpi_configs configs;
  struct smx_mpi_stage stage
      = { .read = is_root, .written = !is_root, .exchange = send_part };
  seqmix_status status
      = smx_mpi_match_configs (call, *module, is_root, &configs);
  if (status == SEQMIX_OK)
    status = prepare (call, &configs, module, &stage);
  free (configs.layers);
  if (status == SEQMIX_OK)
    status = smx_mpi_run_stage (call, &stage);
  free (stage.runs);
  free (stage.buffer);
  SMX_MPI_TRY (status);
  SMX_MPI_TRY (smx_mpi_send_metadata (call, *module));
  return send_lineage (call, *module);
}

seqmix_status
seqmix_mpi_broadcast (seqmix_context *context, seqmix_module **module,
                      int root, MPI_Comm comm)
{
  struct smx_mpi_collective call = {
    .context = context, .comm = comm, .subject = "mpi_broadcast", .root = root
  };
  seqmix_status status = smx_mpi_join (&call);
  if (status == SEQMIX_OK)
    status = smx_mpi_agree (
        &call, module ? SEQMIX_OK
                      : SMX_MPI_REFUSE (&call, "module's address is null"));
  if (status == SEQMIX_OK && module)
    {
      seqmix_module *filled = *module;
      status = broadcast (&call, &filled);
      if (status == SEQMIX_OK)
        *module = filled;
      else if (!*module)
        seqmix_module_destroy (filled);
    }
  return smx_mpi_leave (&call, status);
}
