#include "mpi/team.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

seqmix_status
smx_mpi_fail (struct smx_mpi_team *team, seqmix_status status,
              const char *format, ...)
{
  va_list values;
  va_start (values, format);
  vsnprintf (team->problem, sizeof team->problem, format, values);
  va_end (values);
  return status;
}

seqmix_status
smx_mpi_allocate (struct smx_mpi_team *team, size_t bytes, void **memory)
{
  *memory = calloc (bytes, 1);
  return *memory ? SEQMIX_OK
                 : smx_mpi_fail (team, SEQMIX_ERROR_MEMORY,
                                 "no host memory for %zu bytes", bytes);
}

seqmix_status
smx_mpi_check (struct smx_mpi_team *team, int code)
{
  if (code == MPI_SUCCESS)
    return SEQMIX_OK;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length;
  MPI_Error_string (code, text, &length);
  return smx_mpi_fail (team, SEQMIX_ERROR_DEVICE, "MPI failed: %s", text);
}

seqmix_status
smx_mpi_tell (struct smx_mpi_team *team, int from, void *data, size_t bytes)
{
  return smx_mpi_check (
      team, MPI_Bcast (data, (int)bytes, MPI_BYTE, from, team->comm));
}

seqmix_status
smx_mpi_agree (struct smx_mpi_team *team, seqmix_status status)
{
  int own = status == SEQMIX_OK ? team->size : team->rank, first;
  SMX_MPI_TRY (smx_mpi_check (
      team, MPI_Allreduce (&own, &first, 1, MPI_INT, MPI_MIN, team->comm)));
  if (first == team->size)
    return SEQMIX_OK;
  struct
  {
    seqmix_status status;
    char cause[sizeof team->problem];
  } failure = { .status = status };
  snprintf (failure.cause, sizeof failure.cause, "%s",
            *team->problem ? team->problem
                           : seqmix_last_error (team->context));
  SMX_MPI_TRY (smx_mpi_tell (team, first, &failure, sizeof failure));
  return smx_mpi_fail (team, failure.status, "rank %d: %s", first,
                       failure.cause);
}

bool
smx_mpi_running (void)
{
  int initialized = 0, finalized = 0;
  MPI_Initialized (&initialized);
  MPI_Finalized (&finalized);
  return initialized && !finalized;
}

/* These are the refusals that cannot be shared.  */
static seqmix_status
find_place (struct smx_mpi_team *team)
{
  if (!smx_mpi_running ())
    return SMX_MPI_REFUSE (team, "MPI is not initialised, or is finalised");
  /* Open MPI turns an unknown Fortran handle into zero.  */
  if (team->comm == MPI_COMM_NULL || team->comm == (MPI_Comm)0)
    return SMX_MPI_REFUSE (team, "the communicator is null");
  int two_groups;
  SMX_MPI_TRY (
      smx_mpi_check (team, MPI_Comm_test_inter (team->comm, &two_groups)));
  if (two_groups)
    return SMX_MPI_REFUSE (team, "the communicator is an intercommunicator");
  SMX_MPI_TRY (smx_mpi_check (team, MPI_Comm_rank (team->comm, &team->rank)));
  return smx_mpi_check (team, MPI_Comm_size (team->comm, &team->size));
}

/* What decides the messages that a rank will send.  */
struct intent
{
  char version[32], subject[32];
  int root;
};

static seqmix_status
check_intent (struct smx_mpi_team *team, const struct intent *own,
              const struct intent *first)
{
  if (strcmp (own->version, first->version) != 0)
    return SMX_MPI_REFUSE (team, "it runs seqmix %s, but rank 0 runs %s",
                           own->version, first->version);
  if (strcmp (own->subject, first->subject) != 0)
    return SMX_MPI_REFUSE (team, "it called %s, but rank 0 called %s",
                           own->subject, first->subject);
  if (own->root < 0 || own->root >= team->size)
    return SMX_MPI_REFUSE (team, "root is %d, not from 0 to %d", own->root,
                           team->size - 1);
  if (own->root != first->root)
    return SMX_MPI_REFUSE (team, "root is %d, but %d on rank 0", own->root,
                           first->root);
  return SEQMIX_OK;
}

seqmix_status
smx_mpi_join (struct smx_mpi_team *team)
{
  fegetenv (&team->callers);
  fesetenv (FE_DFL_ENV);
  SMX_MPI_TRY (find_place (team));
  struct intent own = { .root = team->root };
  snprintf (own.version, sizeof own.version, "%s", seqmix_version ());
  snprintf (own.subject, sizeof own.subject, "%s", team->subject);
  struct intent first = own;
  SMX_MPI_TRY (smx_mpi_tell (team, 0, &first, sizeof first));
  return smx_mpi_agree (team, check_intent (team, &own, &first));
}

seqmix_status
smx_mpi_leave (struct smx_mpi_team *team, seqmix_status status)
{
  if (status != SEQMIX_OK && team->context)
    {
      char message[sizeof team->problem + 64];
      snprintf (message, sizeof message, "%s: %s", team->subject,
                team->problem);
      seqmix_set_error (team->context, status, message);
    }
  fesetenv (&team->callers);
  return status;
}
