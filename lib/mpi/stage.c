#include "mpi/stage.h"

static int64_t
least (int64_t a, int64_t b)
{
  return a < b ? a : b;
}

/* The parameter NAME or its gradient as one axis, or with null, all.  */
static seqmix_status
find_run (seqmix_context *context, seqmix_module *module, bool of_gradients,
          const char *name, seqmix_tensor *run)
{
  seqmix_tensor view;
  SMX_MPI_TRY (of_gradients
                   ? seqmix_module_gradient (context, module, name, &view)
                   : seqmix_module_parameter (context, module, name, &view));
  int64_t length = 1;
  for (int axis = 0; axis < view.rank; axis++)
    length *= view.shape[axis];
  *run
      = seqmix_dense_tensor (view.handle, view.memory, view.dtype, 1, &length);
  run->offset = view.offset;
  return SEQMIX_OK;
}

static seqmix_status
list_runs (struct smx_mpi_collective *call, seqmix_module *module,
           bool by_name, struct smx_mpi_stage *stage)
{
  int64_t count = 1;
  while (by_name && seqmix_module_parameter_name (module, count))
    count++;
  void *memory;
  SMX_MPI_TRY (
      smx_mpi_allocate (call, (size_t)count * sizeof *stage->runs, &memory));
  stage->runs = memory;
  seqmix_tensor *next = stage->runs;
  for (int64_t i = 0; i < count; i++)
    {
      SMX_MPI_TRY (find_run (
          call->context, module, stage->of_gradients,
          by_name ? seqmix_module_parameter_name (module, i) : NULL, next));
      if (!stage->of_gradients || seqmix_module_trainable (module, i))
        stage->length += next++->shape[0];
    }
  int64_t element = (int64_t)seqmix_dtype_size (stage->runs->dtype);
  stage->part_length = least (stage->length, SMX_MPI_STAGE_BYTES / element);
  return SEQMIX_OK;
}

static bool
has_frozen (const seqmix_module *module)
{
  int64_t first = 0;
  while (seqmix_module_trainable (module, first))
    first++;
  return seqmix_module_parameter_name (module, first) != NULL;
}

/* The flat array takes the fewest copies.  If it passes the largest buffer of
   any rank's device, or has frozen gradients, all go by the parameters'
   names.  */
seqmix_status
smx_mpi_find_runs (struct smx_mpi_collective *call, seqmix_status status,
                   seqmix_module *module, struct smx_mpi_stage *stage)
{
  int is_cut = false, any_is_cut = false;
  if (status == SEQMIX_OK)
    {
      seqmix_tensor flat;
      status
          = find_run (call->context, module, stage->of_gradients, NULL, &flat);
      is_cut = status == SEQMIX_ERROR_UNSUPPORTED
               || (status == SEQMIX_OK && stage->of_gradients
                   && has_frozen (module));
    }
  SMX_MPI_TRY (smx_mpi_agree (call, is_cut ? SEQMIX_OK : status));
  SMX_MPI_TRY (
      smx_mpi_check (call, MPI_Allreduce (&is_cut, &any_is_cut, 1, MPI_INT,
                                          MPI_LOR, call->comm)));
  return smx_mpi_agree (call, list_runs (call, module, any_is_cut, stage));
}

struct place
{
  const seqmix_tensor *run;
  int64_t start;
};

/* Copies COUNT elements between the buffer and *PLACE, which moves past them.
 */
static seqmix_status
copy_part (seqmix_context *context, const struct smx_mpi_stage *stage,
           struct place *place, int64_t count, bool to_host)
{
  seqmix_tensor buffer
      = seqmix_host_tensor (stage->buffer, stage->runs->dtype, 1, &count);
  for (int64_t done = 0, length; done < count; done += length)
    {
      if (place->start == place->run->shape[0])
        *place = (struct place){ place->run + 1, 0 };
      length = least (count - done, place->run->shape[0] - place->start);
      seqmix_tensor own = seqmix_slice (place->run, 0, place->start, length);
      seqmix_tensor host = seqmix_slice (&buffer, 0, done, length);
      SMX_MPI_TRY (to_host ? seqmix_copy (context, &host, &own)
                           : seqmix_copy (context, &own, &host));
      place->start += length;
    }
  return SEQMIX_OK;
}

seqmix_status
smx_mpi_run_stage (struct smx_mpi_collective *call,
                   const struct smx_mpi_stage *stage)
{
  struct place reading = { stage->runs, 0 }, writing = reading;
  seqmix_status status = SEQMIX_OK;
  for (int64_t start = 0; start < stage->length; start += stage->part_length)
    {
      int64_t count = least (stage->length - start, stage->part_length);
      if (stage->read && status == SEQMIX_OK)
        status = copy_part (call->context, stage, &reading, count, true);
      SMX_MPI_TRY (smx_mpi_agree (call, status));
      SMX_MPI_TRY (stage->exchange (call, stage, count));
      if (stage->written)
        status = copy_part (call->context, stage, &writing, count, false);
    }
  return smx_mpi_agree (call, status);
}
