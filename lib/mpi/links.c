#include "mpi/links.h"

#include <stdlib.h>

enum tag
{
  STATES,
  END
};

struct links
{
  struct smx_mpi_collective *call;
  MPI_Comm comm;  /* a duplicate, so that the caller's messages never match */
  int from, to;   /* MPI_PROC_NULL past the ends */
  bool has_ended; /* the end mark has arrived */
  bool is_out_of_step; /* with the messages of FROM */
  void *spare;         /* room for one that is not wanted */
};

static int
piece_of (int64_t bytes)
{
  return bytes < SMX_MPI_STAGE_BYTES ? (int)bytes : SMX_MPI_STAGE_BYTES;
}

static int
send_states (void *data, int side, const void *buffer, int64_t bytes)
{
  const struct links *links = data;
  (void)side;
  for (int64_t done = 0; done < bytes; done += SMX_MPI_STAGE_BYTES)
    SMX_MPI_TRY (smx_mpi_check (links->call,
                                MPI_Send ((const char *)buffer + done,
                                          piece_of (bytes - done), MPI_BYTE,
                                          links->to, STATES, links->comm)));
  return SEQMIX_OK;
}

/* Receives the next message in BUFFER if it is states of BYTES, and otherwise
   drops it.  */
static seqmix_status
receive_piece (struct links *links, void *buffer, int bytes)
{
  MPI_Status message;
  int count;
  SMX_MPI_TRY (smx_mpi_check (links->call, MPI_Probe (links->from, MPI_ANY_TAG,
                                                      links->comm, &message)));
  SMX_MPI_TRY (
      smx_mpi_check (links->call, MPI_Get_count (&message, MPI_BYTE, &count)));
  links->has_ended = message.MPI_TAG == END;
  links->is_out_of_step |= count != bytes;
  return smx_mpi_check (
      links->call,
      MPI_Recv (count == bytes ? buffer : links->spare, count, MPI_BYTE,
                links->from, message.MPI_TAG, links->comm, MPI_STATUS_IGNORE));
}

static int
receive_states (void *data, int side, void *buffer, int64_t bytes)
{
  struct links *links = data;
  (void)side;
  for (int64_t done = 0; done < bytes && !links->is_out_of_step;
       done += SMX_MPI_STAGE_BYTES)
    SMX_MPI_TRY (
        receive_piece (links, (char *)buffer + done, piece_of (bytes - done)));
  return links->is_out_of_step;
}

static seqmix_status
end_links (struct links *links)
{
  SMX_MPI_TRY (smx_mpi_check (
      links->call, MPI_Send (NULL, 0, MPI_BYTE, links->to, END, links->comm)));
  while (links->from != MPI_PROC_NULL && !links->has_ended)
    SMX_MPI_TRY (receive_piece (links, NULL, 0));
  return smx_mpi_check (links->call, MPI_Comm_free (&links->comm));
}

static int
rank_at (const struct smx_mpi_collective *call, int side)
{
  int rank = call->rank + side;
  return rank >= 0 && rank < call->size ? rank : MPI_PROC_NULL;
}

static seqmix_status
run (struct links *links,
     seqmix_status (*pass) (void *, const seqmix_neighbors *), void *data)
{
  struct smx_mpi_collective *call = links->call;
  SMX_MPI_TRY (smx_mpi_check (call, MPI_Comm_dup (call->comm, &links->comm)));
  seqmix_neighbors neighbors;
  seqmix_neighbors_init (&neighbors, sizeof neighbors);
  neighbors.has_previous = call->rank > 0;
  neighbors.has_next = call->rank < call->size - 1;
  neighbors.send = send_states;
  neighbors.receive = receive_states;
  neighbors.data = links;
  seqmix_status status = pass (data, &neighbors);
  /* A rank that missed its states leaves the message to the cause.  */
  if (links->is_out_of_step)
    status = SEQMIX_OK;
  SMX_MPI_TRY (end_links (links));
  SMX_MPI_TRY (smx_mpi_agree (call, status));
  return smx_mpi_agree (
      call, links->is_out_of_step ? SMX_MPI_REFUSE (
                call, "its pass differs from that of rank %d", links->from)
                                  : SEQMIX_OK);
}

seqmix_status
smx_mpi_run_linked (struct smx_mpi_collective *call, seqmix_status status,
                    bool backward,
                    seqmix_status (*pass) (void *data,
                                           const seqmix_neighbors *neighbors),
                    void *data)
{
  struct links links = { .call = call,
                         .from = rank_at (call, backward ? 1 : -1),
                         .to = rank_at (call, backward ? -1 : 1) };
  if (status == SEQMIX_OK)
    status = smx_mpi_allocate (call, SMX_MPI_STAGE_BYTES, &links.spare);
  status = smx_mpi_agree (call, status);
  if (status == SEQMIX_OK)
    status = run (&links, pass, data);
  free (links.spare);
  return status;
}
