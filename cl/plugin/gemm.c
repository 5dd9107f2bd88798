/* The matrix product, by CLBlast.  It has no bf16, and its f16 sums in f16, so
   without matrix units 16-bit matrices pass through f32 scratch.  Only its
   GEMM is called, which does not read c when beta is 0, and is one program for
   each precision.  */

#include "cl/plugin/opencl.h"

#include <clblast_c.h>

#include "gpu/blas.h"
#include "gpu/common/mma.h"

struct job
{
  struct smx_cl *cl;
  struct smx_blas_product product;
  bool f64, accumulate;
  size_t temporary_bytes;
  cl_mem temporary;
};

static CLBlastTranspose
transpose_of (const struct smx_blas_matrix *matrix)
{
  return matrix->transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

/* Runs of CLBlast's arguments.  */
#define SIZES(p)                                                              \
  CLBlastLayoutColMajor, transpose_of (&(p)->a), transpose_of (&(p)->b),      \
      (size_t)(p)->m, (size_t)(p)->n, (size_t)(p)->k
#define PLACE(matrix)                                                         \
  (size_t) smx_gpu_offset ((matrix).tensor), (size_t)(matrix).leading
#define MATRIX(matrix) (matrix).tensor->handle, PLACE (matrix)

static seqmix_status
measure_temporary (struct job *job)
{
  struct smx_cl *cl = job->cl;
  const struct smx_blas_product *p = &job->product;
  return smx_cl_check (
      cl,
      (job->f64 ? CLBlastDGemmTempBufferSize : CLBlastSGemmTempBufferSize) (
          SIZES (p), PLACE (p->a), PLACE (p->b), PLACE (p->c), &cl->queue,
          &job->temporary_bytes),
      "CLBlast's GemmTempBufferSize");
}

/* The caller may change CLBlast's tuning at any time, so each product checks
   it.  The unsafe kernel always needs a temporary, for the transpose of c.  */
static seqmix_status
tune_and_measure (void *data)
{
  struct job *job = data;
  struct smx_cl *cl = job->cl;
  if (!cl->used_clblast)
    SMX_TRY (smx_cl_fit_clblast (cl));
  cl->used_clblast = true;
  SMX_TRY (measure_temporary (job));
  if (job->temporary_bytes == 0)
    return SEQMIX_OK;
  SMX_TRY (smx_cl_avoid_unequal_tiles (cl, job->f64));
  return measure_temporary (job);
}

static seqmix_status
multiply (void *data)
{
  struct job *job = data;
  const struct smx_blas_product *p = &job->product;
  cl_command_queue *queue = &job->cl->queue;
  CLBlastStatusCode code
      = job->f64 ? CLBlastDgemmWithTempBuffer (
            SIZES (p), 1, MATRIX (p->a), MATRIX (p->b), job->accumulate,
            MATRIX (p->c), queue, NULL, job->temporary)
                 : CLBlastSgemmWithTempBuffer (SIZES (p), 1, MATRIX (p->a),
                                               MATRIX (p->b), job->accumulate,
                                               MATRIX (p->c), queue, NULL,
                                               job->temporary);
  return smx_cl_check (job->cl, code, "CLBlast's GEMM");
}

/* A context's first product of each precision may build the program.  After
   that, PoCL's cache has it for good.  */
static seqmix_status
build_and_multiply (void *data)
{
  const struct job *job = data;
  struct smx_cl *cl = job->cl;
  if (cl->has_multiplied[job->f64])
    return multiply (data);
  int lock = smx_cl_lock_build (
      cl->id, smx_cl_cache_key (cl->id, "CLBlast", job->f64 ? "f64" : "f32"));
  seqmix_status status = multiply (data);
  smx_cl_unlock_build (lock);
  cl->has_multiplied[job->f64] = status == SEQMIX_OK;
  return status;
}

/* CLBlast indexes with an int.  */
static bool
within_reach (const seqmix_tensor *tensor)
{
  return tensor->offset + smx_span_of (tensor).end
         <= INT32_MAX * smx_dtype_size (tensor->dtype);
}

/* TENSOR if CLBlast can take it, else scratch that is laid out the same way
   round.  */
static seqmix_tensor
stand_in (struct smx_call *call, const seqmix_tensor *tensor)
{
  if (!smx_is_16_bit (tensor->dtype) && within_reach (tensor))
    return *tensor;
  seqmix_tensor twin = smx_take (&call->scratch, smx_wide_dtype (call->dtype),
                                 2, tensor->shape);
  if (!smx_blas_runs_along (tensor, 1))
    {
      twin.strides[0] = 1;
      twin.strides[1] = twin.shape[0];
    }
  return twin;
}

/* TO = FROM, unless it stands for itself.  */
static seqmix_status
transfer (struct smx_gpu *gpu, const struct smx_call *call,
          const seqmix_tensor *to, const seqmix_tensor *from)
{
  return smx_same_view (to, from)
             ? SEQMIX_OK
             : smx_gpu_assign (gpu, call, to, from, false);
}

struct matrices
{
  seqmix_tensor a, b, c;
};

/* CLBlast pads matrices in a temporary, which must start a buffer.  So that
   is taken first.  */
static seqmix_tensor
take_scratch (struct smx_call *call, const smx_gemm_args *args,
              const struct job *job, struct matrices *matrices)
{
  int64_t room = smx_ceil_div ((int64_t)job->temporary_bytes
                                   + job->cl->sub_buffer_alignment,
                               sizeof (float));
  seqmix_tensor space = smx_take (&call->scratch, SEQMIX_F32, 1, &room);
  matrices->a = stand_in (call, &args->a);
  matrices->b = stand_in (call, &args->b);
  matrices->c = stand_in (call, &args->c);
  return space;
}

/* A new sub-buffer costs NVIDIA's driver milliseconds.  Only a call with
   tensors in host memory, which lie before SPACE, needs one.  */
static seqmix_status
multiply_in (struct job *job, const seqmix_tensor *space)
{
  struct smx_cl *cl = job->cl;
  bool is_inside = job->temporary_bytes > 0 && space->offset > 0;
  job->temporary = space->handle;
  if (is_inside)
    {
      cl_buffer_region region
          = { (size_t)smx_round_up (space->offset, cl->sub_buffer_alignment),
              job->temporary_bytes };
      cl_int code;
      job->temporary
          = clCreateSubBuffer (space->handle, CL_MEM_READ_WRITE,
                               CL_BUFFER_CREATE_TYPE_REGION, &region, &code);
      SMX_TRY (smx_cl_check (cl, code, "clCreateSubBuffer"));
    }
  /* Any call may compile: another context may have cleared the cache.  */
  seqmix_status status
      = smx_cl_exclusively (cl, true, build_and_multiply, job);
  if (is_inside)
    clReleaseMemObject (job->temporary);
  return status;
}

static seqmix_status
multiply_piece (struct smx_gpu *gpu, struct smx_call *call,
                const smx_gemm_args *args)
{
  struct job job = { .cl = (struct smx_cl *)gpu,
                     .f64 = call->dtype == SEQMIX_F64,
                     .accumulate = args->accumulate };
  /* The temporary's size depends on which matrices start a buffer, but not on
     where the others lie.  It is largest if no stand-in does.  */
  struct matrices m;
  struct smx_scratch untouched = call->scratch;
  call->scratch = smx_new_scratch (SEQMIX_OPENCL, SMX_TOO_MUCH);
  take_scratch (call, args, &job, &m);
  job.product = smx_blas_product (&m.a, &m.b, &m.c);
  SMX_TRY (smx_cl_exclusively (job.cl, false, tune_and_measure, &job));
  call->scratch = untouched;
  seqmix_tensor space = take_scratch (call, args, &job, &m);
  job.product = smx_blas_product (&m.a, &m.b, &m.c);
  if (!within_reach (&m.a) || !within_reach (&m.b) || !within_reach (&m.c)
      || (int64_t)job.temporary_bytes > INT32_MAX * smx_dtype_size (m.c.dtype))
    return SMX_FAIL (&gpu->device, SEQMIX_ERROR_UNSUPPORTED,
                     "CLBlast cannot address a workspace of 2^31 elements");
  call->path = "clblast";
  SMX_TRY (transfer (gpu, call, &m.a, &args->a));
  SMX_TRY (transfer (gpu, call, &m.b, &args->b));
  if (args->accumulate)
    SMX_TRY (transfer (gpu, call, &m.c, &args->c));
  if (!call->measuring)
    SMX_TRY (multiply_in (&job, &space));
  return transfer (gpu, call, &args->c, &m.c);
}

/* The sizes of the pieces that the product is cut into.  Each matrix of a
   piece may have a stand-in and a padded copy.  All six would fit in one
   buffer, and stay within CLBlast's reach.  */
static struct smx_sizes
piece_sizes (const struct smx_device *device, const struct smx_call *call)
{
  const int64_t padding = 128, shares = 8;
  int64_t room
      = device->largest_buffer / smx_dtype_size (smx_wide_dtype (call->dtype));
  int64_t most
      = smx_max (smx_min (room, INT32_MAX) / shares, padding * padding);
  struct smx_sizes piece = call->sizes;
  for (;;)
    {
      int64_t M = smx_round_up (piece.M, padding);
      int64_t N = smx_round_up (piece.N, padding);
      int64_t K = smx_round_up (piece.K, padding);
      if (smx_max (smx_product (K, smx_max (M, N)), smx_product (M, N))
          <= most)
        return piece;
      int64_t *longest = M >= N && M >= K ? &piece.M
                         : N >= K         ? &piece.N
                                          : &piece.K;
      *longest = smx_round_up (smx_ceil_div (*longest, 2), padding);
    }
}

/* At most ROWS by COLUMNS of MATRIX, from ROW and COLUMN on.  */
static seqmix_tensor
block_of (const seqmix_tensor *matrix, int64_t row, int64_t rows,
          int64_t column, int64_t columns)
{
  return smx_slice (
      smx_slice (*matrix, 0, row, smx_min (rows, matrix->shape[0] - row)), 1,
      column, smx_min (columns, matrix->shape[1] - column));
}

seqmix_status
smx_plugin_gemm (struct smx_gpu *gpu, struct smx_call *call)
{
  const smx_gemm_args *args = call->args;
  const struct smx_sizes *all = &call->sizes;
  /* A call that is only measured could have any number of pieces.  */
  if (smx_max (smx_max (smx_bytes (&args->a), smx_bytes (&args->b)),
               smx_bytes (&args->c))
      > gpu->device.largest_buffer)
    return SMX_FAIL (&gpu->device, SEQMIX_ERROR_MEMORY,
                     "a matrix is larger than any buffer of the device");
  if (gpu->limits.mma && smx_is_16_bit (call->dtype))
    return smx_gpu_mma_gemm (gpu, call);
  struct smx_sizes piece = piece_sizes (&gpu->device, call);
  int64_t start = call->scratch.used, end = start;
  for (int64_t m = 0; m < all->M; m += piece.M)
    for (int64_t n = 0; n < all->N; n += piece.N)
      for (int64_t k = 0; k < all->K; k += piece.K)
        {
          smx_gemm_args part
              = { sizeof part, block_of (&args->a, m, piece.M, k, piece.K),
                  block_of (&args->b, k, piece.K, n, piece.N),
                  block_of (&args->c, m, piece.M, n, piece.N),
                  args->accumulate || k > 0 };
          call->scratch.used = start;
          SMX_TRY (multiply_piece (gpu, call, &part));
          end = smx_max (end, call->scratch.used);
        }
  call->scratch.used = end;
  return SEQMIX_OK;
}

static seqmix_status
clear_cache (void *data)
{
  (void)data;
  CLBlastClearCache ();
  return SEQMIX_OK;
}

/* CLBlast's programs would keep a caller's cl_context alive for ever.  */
void
smx_cl_release_clblast (struct smx_cl *cl)
{
  if (cl->used_clblast && cl->gpu.device.options.opencl_queue)
    smx_cl_exclusively (cl, false, clear_cache, NULL);
}
