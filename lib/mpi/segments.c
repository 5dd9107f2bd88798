/* A module's passes, with time cut into a segment for each rank.  */

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "mpi/configs.h"
#include "mpi/links.h"

/* The spare words carry the fields that a later libseqmix may add.  */
union args
{
  seqmix_module_args own;
  int64_t words[256];
};

struct pass
{
  struct smx_mpi_collective call;
  const seqmix_module *module;
  seqmix_module *trained;
  seqmix_tape *recording;
  const seqmix_tape *tape;
  const seqmix_module_args *args;
  union args segment; /* ARGS with this rank's part of the offsets */
  void *offsets;      /* the whole batch's, as i64; null if there are none */
  void *counters;     /* of dropout, if the caller gives none */
};

/* What the ranks must have in common.  */
struct batch
{
  int64_t B, sequences; /* the second is 0 unless they are packed */
  uint64_t checksum;    /* of the offsets */
};

static seqmix_status
join (struct pass *pass)
{
  struct smx_mpi_configs configs;
  SMX_MPI_TRY (smx_mpi_join (&pass->call));
  seqmix_status status
      = smx_mpi_match_configs (&pass->call, pass->module, true, &configs);
  free (configs.layers);
  return status;
}

static seqmix_status
fetch_offsets (struct pass *pass, struct batch *batch)
{
  struct smx_mpi_collective *call = &pass->call;
  const seqmix_module_args *args = &pass->segment.own;
  const seqmix_tensor *given = &args->offsets;
  if (args->state_in || args->state_out)
    return smx_mpi_fail (
        call, SEQMIX_ERROR_UNSUPPORTED,
        "packed sequences take neither state_in nor state_out");
  if ((given->dtype != SEQMIX_I64 && given->dtype != SEQMIX_I32)
      || given->rank != 1 || given->shape[0] < 2
      || given->shape[0] > INT32_MAX)
    return SMX_MPI_REFUSE (call, "offsets must be i64 or i32, with one axis "
                                 "and at least one sequence");
  int64_t count = given->shape[0];
  SMX_MPI_TRY (smx_mpi_allocate (call, (size_t)count * sizeof (int64_t) * 2,
                                 &pass->offsets));
  int64_t *offsets = pass->offsets;
  void *fetched = offsets + count;
  seqmix_tensor copy
      = seqmix_host_tensor (fetched, (seqmix_dtype)given->dtype, 1, &count);
  SMX_MPI_TRY (seqmix_copy (call->context, &copy, given));
  batch->sequences = count - 1;
  for (int64_t s = 0; s < count; s++)
    {
      offsets[s] = given->dtype == SEQMIX_I32 ? ((int32_t *)fetched)[s]
                                              : ((int64_t *)fetched)[s];
      if (s == 0 ? offsets[0] != 0 : offsets[s] < offsets[s - 1])
        return SMX_MPI_REFUSE (call, "offsets must ascend from 0");
      batch->checksum
          = (batch->checksum ^ (uint64_t)offsets[s]) * 0x100000001b3;
    }
  return SEQMIX_OK;
}

static seqmix_status
read_batch (struct pass *pass, struct batch *batch)
{
  const seqmix_module_args *args = pass->args;
  const seqmix_tensor *x = &pass->segment.own.x;
  if (!args || args->size < (int64_t)offsetof (seqmix_module_args, state_in)
      || args->size > (int64_t)sizeof pass->segment)
    return SMX_MPI_REFUSE (&pass->call,
                           "args is null or not initialised, or in Fortran, a "
                           "state has not been created");
  memcpy (&pass->segment, args, (size_t)args->size);
  if (x->memory == SEQMIX_ABSENT || x->rank < 2 || x->shape[1] < 0
      || x->shape[1] > INT64_MAX / pass->call.size)
    return SMX_MPI_REFUSE (&pass->call, "x must have the axes B and T");
  batch->B = x->shape[0];
  return pass->segment.own.offsets.memory == SEQMIX_ABSENT
             ? SEQMIX_OK
             : fetch_offsets (pass, batch);
}

/* The last sequence that starts at TOKEN or before it.  */
static int64_t
sequence_at (const int64_t *offsets, int64_t sequences, int64_t token)
{
  int64_t s = 0;
  while (s + 1 < sequences && offsets[s + 1] <= token)
    s++;
  return s;
}

/* Neighbours share the sequence at their boundary.  If it starts just there,
   the earlier rank has none of its tokens.  */
static void
narrow_offsets (struct pass *pass, int64_t sequences, int64_t start)
{
  int64_t *offsets = pass->offsets, T = pass->segment.own.x.shape[1];
  int64_t first = sequence_at (offsets, sequences, start);
  int64_t count = sequence_at (offsets, sequences, start + T) - first + 2;
  for (int64_t i = 0; i < count; i++)
    {
      int64_t offset = offsets[first + i] - start;
      offsets[i] = offset < 0 ? 0 : offset > T ? T : offset;
    }
  pass->segment.own.offsets
      = seqmix_host_tensor (offsets, SEQMIX_I64, 1, &count);
}

/* Each token gets the counter that it has in the whole batch, or every rank
   would repeat the same masks.  */
static seqmix_status
number_tokens (struct pass *pass, int64_t start, int64_t tokens)
{
  seqmix_module_args *args = &pass->segment.own;
  int64_t B = args->x.shape[0], T = args->x.shape[1];
  if (args->dropout_seed <= 0 || args->dropout_counters.memory != SEQMIX_ABSENT
      || B <= 0 || T == 0)
    return SEQMIX_OK;
  if (B > INT64_MAX / (int64_t)sizeof (int64_t) / tokens)
    return SMX_MPI_REFUSE (&pass->call, "x has too many tokens");
  SMX_MPI_TRY (smx_mpi_allocate (
      &pass->call, (size_t)(B * T) * sizeof (int64_t), &pass->counters));
  int64_t *counters = pass->counters;
  for (int64_t i = 0; i < B * T; i++)
    counters[i] = i / T * tokens + start + i % T;
  args->dropout_counters
      = seqmix_host_tensor (counters, SEQMIX_I64, 2, args->x.shape);
  return SEQMIX_OK;
}

static seqmix_status
check_batch (struct pass *pass, const struct batch *own,
             const struct batch *first, int64_t tokens)
{
  struct smx_mpi_collective *call = &pass->call;
  const int64_t *offsets = pass->offsets;
  if (own->B != first->B)
    return SMX_MPI_REFUSE (call, "B is %" PRId64 ", but %" PRId64 " on rank 0",
                           own->B, first->B);
  if (own->sequences != first->sequences || own->checksum != first->checksum)
    return SMX_MPI_REFUSE (call,
                           "its offsets differ from those of rank 0, but "
                           "each must have those of the whole batch");
  if (offsets && offsets[own->sequences] != tokens)
    return SMX_MPI_REFUSE (call,
                           "offsets end at %" PRId64 ", but the ranks have "
                           "%" PRId64 " tokens in all",
                           offsets[own->sequences], tokens);
  return SEQMIX_OK;
}

static seqmix_status
run_forward (void *data, const seqmix_neighbors *neighbors)
{
  const struct pass *pass = data;
  return seqmix_segment_forward (pass->call.context, pass->module,
                                 &pass->segment.own, pass->recording,
                                 neighbors);
}

static seqmix_status
forward (struct pass *pass)
{
  struct smx_mpi_collective *call = &pass->call;
  struct batch own = { 0 };
  SMX_MPI_TRY (join (pass));
  SMX_MPI_TRY (smx_mpi_agree (call, read_batch (pass, &own)));
  struct batch first = own;
  int64_t T = pass->segment.own.x.shape[1], end, tokens;
  SMX_MPI_TRY (smx_mpi_bcast (call, 0, &first, sizeof first));
  SMX_MPI_TRY (smx_mpi_check (
      call, MPI_Scan (&T, &end, 1, MPI_INT64_T, MPI_SUM, call->comm)));
  tokens = end;
  SMX_MPI_TRY (smx_mpi_bcast (call, call->size - 1, &tokens, sizeof tokens));
  seqmix_status status = check_batch (pass, &own, &first, tokens);
  if (status == SEQMIX_OK && pass->offsets)
    narrow_offsets (pass, own.sequences, end - T);
  if (status == SEQMIX_OK)
    status = number_tokens (pass, end - T, tokens);
  return smx_mpi_run_linked (call, status, false, run_forward, pass);
}

seqmix_status
seqmix_mpi_forward (seqmix_context *context, const seqmix_module *module,
                    const seqmix_module_args *args, seqmix_tape *tape,
                    MPI_Comm comm)
{
  struct pass pass = {
    .call = { .context = context, .comm = comm, .subject = "mpi_forward" },
    .module = module,
    .recording = tape,
    .args = args,
  };
  seqmix_status status = forward (&pass);
  free (pass.offsets);
  free (pass.counters);
  return smx_mpi_leave (&pass.call, status);
}

static seqmix_status
run_backward (void *data, const seqmix_neighbors *neighbors)
{
  const struct pass *pass = data;
  return seqmix_segment_backward (pass->call.context, pass->trained,
                                  pass->tape, pass->args, neighbors);
}

seqmix_status
seqmix_mpi_backward (seqmix_context *context, seqmix_module *module,
                     const seqmix_tape *tape, const seqmix_module_args *grads,
                     MPI_Comm comm)
{
  struct pass pass = {
    .call = { .context = context, .comm = comm, .subject = "mpi_backward" },
    .module = module,
    .trained = module,
    .tape = tape,
    .args = grads,
  };
  seqmix_status status = join (&pass);
  if (status == SEQMIX_OK)
    status
        = smx_mpi_run_linked (&pass.call, status, true, run_backward, &pass);
  return smx_mpi_leave (&pass.call, status);
}
