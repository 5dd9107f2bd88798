/* The weighted mean of the ranks' gradients, or their sum.

   MPI_Allreduce promises neither the same bits on every rank nor an order of
   summation.  So each part is cut into a piece for each rank, which collects
   that piece from all, sums it in f64 in the order of the ranks, and sends the
   result back.  That moves no more data than a ring does.  */

#include <math.h>
#include <stdlib.h>

#include "mpi/configs.h"
#include "mpi/stage.h"

/* A piece is a whole number of these, so that the loops vectorise.  */
enum
{
  BLOCK = 64
};

struct reduction
{
  struct smx_mpi_stage stage; /* first, so that it leads here */
  void *pieces;               /* this rank's piece, from every rank */
  void *shares;               /* a double for each rank */
  bool sums;                  /* then the weights are the shares */
};

static size_t
piece_length (const struct smx_mpi_collective *call, int64_t count)
{
  int64_t round = (int64_t)call->size * BLOCK;
  return (size_t)((count + round - 1) / round * BLOCK);
}

static void
add_block (double *restrict sum, double share, const void *values, bool f64)
{
  if (f64)
    for (int i = 0; i < BLOCK; i++)
      sum[i] += share * ((const double *)values)[i];
  else
    for (int i = 0; i < BLOCK; i++)
      sum[i] += share * ((const float *)values)[i];
}

static void
store_block (void *values, const double *restrict sum, bool f64)
{
  if (f64)
    for (int i = 0; i < BLOCK; i++)
      ((double *)values)[i] = sum[i];
  else
    for (int i = 0; i < BLOCK; i++)
      ((float *)values)[i] = (float)sum[i];
}

/* Leaves the mean of the pieces, each of BYTES, in the first.  */
static void
average_pieces (const struct reduction *reduction, int ranks, size_t bytes)
{
  const double *shares = reduction->shares;
  char *pieces = reduction->pieces;
  bool f64 = reduction->stage.runs->dtype == SEQMIX_F64;
  size_t step = BLOCK * (f64 ? sizeof (double) : sizeof (float));
  for (size_t at = 0; at < bytes; at += step)
    {
      double sum[BLOCK] = { 0 };
      for (int rank = 0; rank < ranks; rank++)
        if (shares[rank] > 0)
          add_block (sum, shares[rank], pieces + (size_t)rank * bytes + at,
                     f64);
      store_block (pieces + at, sum, f64);
    }
}

static seqmix_status
average_part (struct smx_mpi_collective *call,
              const struct smx_mpi_stage *stage, int64_t count)
{
  const struct reduction *reduction = (const struct reduction *)stage;
  int bytes = (int)(piece_length (call, count)
                    * seqmix_dtype_size (stage->runs->dtype));
  SMX_MPI_TRY (smx_mpi_check (
      call, MPI_Alltoall (stage->buffer, bytes, MPI_BYTE, reduction->pieces,
                          bytes, MPI_BYTE, call->comm)));
  average_pieces (reduction, call->size, (size_t)bytes);
  return smx_mpi_check (call, MPI_Allgather (reduction->pieces, bytes,
                                             MPI_BYTE, stage->buffer, bytes,
                                             MPI_BYTE, call->comm));
}

static seqmix_status
prepare (struct smx_mpi_collective *call, double weight,
         struct reduction *reduction)
{
  size_t ranks = (size_t)call->size;
  SMX_MPI_TRY (
      smx_mpi_allocate (call, ranks * sizeof (double), &reduction->shares));
  if (!isfinite (weight) || weight < 0)
    return SMX_MPI_REFUSE (
        call, "weight is %g, but must be finite and at least 0", weight);
  size_t bytes = ranks * piece_length (call, reduction->stage.part_length)
                 * seqmix_dtype_size (reduction->stage.runs->dtype);
  SMX_MPI_TRY (smx_mpi_allocate (call, bytes, &reduction->stage.buffer));
  return smx_mpi_allocate (call, bytes, &reduction->pieces);
}

/* Collective.  Each rank's part of the total weight.  */
static seqmix_status
find_shares (struct smx_mpi_collective *call, double weight, bool sums,
             double *shares)
{
  SMX_MPI_TRY (
      smx_mpi_check (call, MPI_Allgather (&weight, 1, MPI_DOUBLE, shares, 1,
                                          MPI_DOUBLE, call->comm)));
  double total = 0;
  for (int rank = 0; rank < call->size; rank++)
    total += shares[rank];
  if (isinf (total))
    return SMX_MPI_REFUSE (call, "the sum of the weights overflows");
  for (int rank = 0; rank < call->size && total > 0 && !sums; rank++)
    shares[rank] /= total;
  return SEQMIX_OK;
}

/* Clipping may have zeroed and marked this rank's gradients, and it would then
   skip the step alone.  So a rank without a SHARE loses its mark, and one with
   a share tells the others, by a NaN that reaches the mean.  */
static seqmix_status
spread_mark (seqmix_context *context, seqmix_module *module, double share,
             const seqmix_tensor *run)
{
  if (share == 0)
    return seqmix_module_zero_gradients (context, module);
  seqmix_status status = seqmix_module_check_gradients (context, module);
  if (status != SEQMIX_ERROR_NOT_FINITE)
    return status;
  static const float not_a_number = NAN;
  seqmix_tensor first = seqmix_slice (run, 0, 0, 1);
  seqmix_tensor value
      = seqmix_host_tensor (&not_a_number, SEQMIX_F32, 1, first.shape);
  return seqmix_copy (context, &first, &value);
}

/* Collective.  The ranks' modules have the same parameters.  */
static seqmix_status
match_frozen (struct smx_mpi_collective *call, const seqmix_module *module)
{
  seqmix_status status = SEQMIX_OK;
  char roots[1024];
  const int count = sizeof roots;
  for (int64_t first = 0; seqmix_module_parameter_name (module, first);
       first += count)
    {
      for (int i = 0; i < count; i++)
        roots[i] = (char)seqmix_module_trainable (module, first + i);
      SMX_MPI_TRY (smx_mpi_bcast (call, call->root, roots, sizeof roots));
      for (int i = 0; i < count && status == SEQMIX_OK; i++)
        if (roots[i] != seqmix_module_trainable (module, first + i))
          status = SMX_MPI_REFUSE (
              call, "the modules differ: %s is %s, but not on rank %d",
              seqmix_module_parameter_name (module, first + i),
              roots[i] ? "frozen" : "trainable", call->root);
    }
  return smx_mpi_agree (call, status);
}

static seqmix_status
reduce (struct smx_mpi_collective *call, seqmix_module *module, double weight,
        struct reduction *reduction)
{
  struct smx_mpi_configs configs;
  SMX_MPI_TRY (smx_mpi_join (call));
  seqmix_status matched = smx_mpi_match_configs (call, module, true, &configs);
  free (configs.layers);
  SMX_MPI_TRY (matched);
  SMX_MPI_TRY (smx_mpi_find_runs (call, SEQMIX_OK, module, &reduction->stage));
  SMX_MPI_TRY (match_frozen (call, module));
  SMX_MPI_TRY (smx_mpi_agree (call, prepare (call, weight, reduction)));
  double *shares = reduction->shares;
  SMX_MPI_TRY (find_shares (call, weight, reduction->sums, shares));
  SMX_MPI_TRY (smx_mpi_agree (call, spread_mark (call->context, module,
                                                 shares[call->rank],
                                                 reduction->stage.runs)));
  return smx_mpi_run_stage (call, &reduction->stage);
}

static seqmix_status
serve (struct smx_mpi_collective call, seqmix_module *module, double weight,
       bool sums)
{
  struct reduction reduction = { .stage = { .of_gradients = true,
                                            .read = true,
                                            .written = true,
                                            .exchange = average_part },
                                 .sums = sums };
  seqmix_status status = reduce (&call, module, weight, &reduction);
  free (reduction.stage.runs);
  free (reduction.stage.buffer);
  free (reduction.pieces);
  free (reduction.shares);
  return smx_mpi_leave (&call, status);
}

seqmix_status
seqmix_mpi_allreduce_gradients (seqmix_context *context, seqmix_module *module,
                                double weight, MPI_Comm comm)
{
  struct smx_mpi_collective call = { .context = context,
                                     .comm = comm,
                                     .subject = "mpi_allreduce_gradients" };
  return serve (call, module, weight, false);
}

seqmix_status
seqmix_mpi_sum_gradients (seqmix_context *context, seqmix_module *module,
                          MPI_Comm comm)
{
  struct smx_mpi_collective call
      = { .context = context, .comm = comm, .subject = "mpi_sum_gradients" };
  return serve (call, module, 1, true);
}
