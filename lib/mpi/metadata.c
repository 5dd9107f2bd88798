/* Metadata travels as one run of strings: a key, its text, and so on.  */

#include "mpi/metadata.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* Returns the bytes.  If RUN is null, it only counts them.  */
static int64_t
pack (const seqmix_module *module, char *run)
{
  int64_t bytes = 0;
  const char *key;
  for (int64_t i = 0; (key = seqmix_module_metadata_key (module, i)); i++)
    {
      const char *text = seqmix_module_metadata (module, key);
      if (run)
        stpcpy (stpcpy (run + bytes, key) + 1, text);
      bytes += (int64_t)(strlen (key) + strlen (text) + 2);
    }
  return bytes;
}

static seqmix_status
unpack (seqmix_context *context, seqmix_module *module, const char *run,
        int64_t bytes)
{
  const char *key;
  while ((key = seqmix_module_metadata_key (module, 0)))
    SMX_MPI_TRY (seqmix_module_set_metadata (context, module, key, NULL));
  for (int64_t done = 0; done < bytes;)
    {
      key = run + done;
      const char *text = key + strlen (key) + 1;
      SMX_MPI_TRY (seqmix_module_set_metadata (context, module, key, text));
      done = text + strlen (text) + 1 - run;
    }
  return SEQMIX_OK;
}

/* The caller frees *RUN.  */
static seqmix_status
send_run (struct smx_mpi_collective *call, seqmix_module *module, void **run)
{
  bool is_root = call->rank == call->root;
  int64_t bytes = pack (module, NULL);
  SMX_MPI_TRY (smx_mpi_bcast (call, call->root, &bytes, sizeof bytes));
  if (bytes >= INT_MAX)
    return SMX_MPI_REFUSE (call, "the metadata has 2 GiB or more");
  SMX_MPI_TRY (
      smx_mpi_agree (call, smx_mpi_allocate (call, (size_t)bytes + 1, run)));
  if (is_root)
    pack (module, *run);
  SMX_MPI_TRY (smx_mpi_bcast (call, call->root, *run, (size_t)bytes));
  return smx_mpi_agree (
      call, is_root ? SEQMIX_OK : unpack (call->context, module, *run, bytes));
}

seqmix_status
smx_mpi_send_metadata (struct smx_mpi_collective *call, seqmix_module *module)
{
  void *run = NULL;
  seqmix_status status = send_run (call, module, &run);
  free (run);
  return status;
}
