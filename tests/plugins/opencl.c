/* A caller's own OpenCL context, queue and buffers.  Two arguments ask instead
   for products that a simulator can run: "pad" for small ones that are padded
   or cut, and "large" for one of 900, whose results are not looked at.  */

#define CL_TARGET_OPENCL_VERSION 120
#include <clblast_c.h>
#include <malloc.h>
#include <time.h>

#include "interop.h"
#include "products.h"

struct caller
{
  cl_context cl;
  cl_command_queue queue;
  cl_mem buffer;
};

static cl_device_id
device_id_of (seqmix_context *context)
{
  cl_device_id id = NULL;
  clGetCommandQueueInfo (seqmix_context_stream (context), CL_QUEUE_DEVICE,
                         sizeof (cl_device_id), &id, NULL);
  return id;
}

/* The queue is null if the device lacks the PROPERTIES.  */
static struct caller
create_caller (cl_device_id id, cl_command_queue_properties properties)
{
  struct caller caller;
  caller.cl = clCreateContext (NULL, 1, &id, NULL, NULL, NULL);
  caller.queue = clCreateCommandQueue (caller.cl, id, properties, NULL);
  caller.buffer
      = clCreateBuffer (caller.cl, CL_MEM_COPY_HOST_PTR, sizeof first_cells,
                        (void *)first_cells, NULL);
  return caller;
}

static void
destroy_caller (struct caller *caller)
{
  clReleaseMemObject (caller->buffer);
  if (caller->queue)
    clReleaseCommandQueue (caller->queue);
  clReleaseContext (caller->cl);
}

static seqmix_status
adopt (const struct caller *caller, seqmix_context **context)
{
  seqmix_context_options options;
  seqmix_context_options_init (&options, sizeof options);
  options.opencl_queue = caller->queue;
  return seqmix_context_create_with ("opencl", &options, context);
}

static float
read_loss (cl_command_queue queue, cl_mem buffer)
{
  float loss = NAN;
  clEnqueueReadBuffer (queue, buffer, CL_TRUE, LOSS * sizeof loss, sizeof loss,
                       &loss, 0, NULL, NULL);
  return loss;
}

/* The queue is held up, so a call that waited or copied would never return. */
static void
test_in_place (seqmix_context *context, const struct caller *caller)
{
  loss_args args = loss_in (caller->buffer, SEQMIX_OPENCL);
  tap_require (context, run_loss (context, &args));
  cl_event gate = clCreateUserEvent (caller->cl, NULL);
  clEnqueueWriteBuffer (caller->queue, caller->buffer, CL_FALSE, 0,
                        sizeof first_cells, first_cells, 1, &gate, NULL);
  tap_require (context, run_loss (context, &args));
  clSetUserEventStatus (gate, CL_COMPLETE);
  tap_ok (read_loss (caller->queue, caller->buffer) == right_loss
              && seqmix_context_stream (context) == caller->queue,
          "%s: the caller's buffer is used in place, in the queue's order",
          device_of (context).name);
  clReleaseEvent (gate);
  test_timer (context, &args, 0);
}

static void
test_refusals (seqmix_context *own, seqmix_context *context,
               const struct caller *caller)
{
  loss_args args = loss_in (caller->buffer, SEQMIX_OPENCL);
  expect_refusal (own, &args, "prediction belongs to another OpenCL context");
  args.loss.offset += sizeof (float);
  expect_refusal (context, &args, "loss covers bytes 36 to 40");
  args = loss_in (caller->buffer, SEQMIX_OPENCL);
  args.prediction.strides[1] = -1;
  expect_refusal (context, &args, "prediction covers bytes -12 to 4");
}

static cl_mem
part_of (cl_mem buffer, size_t origin, size_t size)
{
  return clCreateSubBuffer (buffer, 0, CL_BUFFER_CREATE_TYPE_REGION,
                            &(cl_buffer_region){ origin, size }, NULL);
}

/* Three pages: the two sub-buffers share the middle one.  */
static void
test_sub_buffers (seqmix_context *context, const struct caller *caller)
{
  const size_t page = 4096;
  cl_mem whole = clCreateBuffer (caller->cl, 0, 3 * page, NULL, NULL);
  cl_mem low = part_of (whole, 0, 2 * page),
         high = part_of (whole, page, 2 * page);
  loss_args args = loss_in (high, SEQMIX_OPENCL);
  args.loss.handle = low;
  args.loss.offset = (int64_t)page;
  expect_refusal (context, &args, "loss is written, but overlaps prediction");
  args.loss.handle = whole;
  args.loss.offset += args.target.offset;
  expect_refusal (context, &args, "loss is written, but overlaps target");

  seqmix_tensor from
      = seqmix_dense_tensor (low, SEQMIX_OPENCL, SEQMIX_F32, 1, SHAPE (8));
  seqmix_tensor to = from;
  to.handle = high;
  from.offset = (int64_t)page - 28;
  bool right = refused_with (context, seqmix_copy (context, &to, &from),
                             SEQMIX_ERROR_ARGUMENT, "overlaps");
  args.loss.offset = (int64_t)page - 4;
  int64_t bytes;
  tap_ok (right
              && seqmix_workspace_size (context, "squared_error", &args, NULL,
                                        &bytes)
                     == SEQMIX_OK,
          "%s: one shared element is an overlap, and a neighbour is not",
          device_of (context).name);
  clReleaseMemObject (low);
  clReleaseMemObject (high);
  clReleaseMemObject (whole);
}

static void
test_out_of_order (cl_device_id id, const char *name)
{
  struct caller caller
      = create_caller (id, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  seqmix_context *context = NULL;
  if (caller.queue)
    {
      seqmix_status status = adopt (&caller, &context);
      tap_ok (
          refused_with (context, status, SEQMIX_ERROR_ARGUMENT, "in order"),
          "%s: an out-of-order queue is refused", name);
    }
  else
    tap_skip (name, "it has no out-of-order queues");
  seqmix_context_destroy (context);
  destroy_caller (&caller);
}

/* Every program, buffer and queue that leaked would hold one.  */
static cl_uint
references (cl_command_queue queue)
{
  cl_context cl = NULL;
  cl_uint count = 0;
  clFinish (queue);
  clGetCommandQueueInfo (queue, CL_QUEUE_CONTEXT, sizeof (cl_context), &cl,
                         NULL);
  clGetContextInfo (cl, CL_CONTEXT_REFERENCE_COUNT, sizeof count, &count,
                    NULL);
  return count;
}

/* A driver's threads may drop their last references a little late.  */
static bool
references_fall_to (cl_command_queue queue, cl_uint wanted)
{
  for (int tries = 0; tries < 12000 && references (queue) > wanted; tries++)
    nanosleep (&(struct timespec){ .tv_nsec = 5000000 }, NULL);
  return references (queue) <= wanted;
}

static int64_t
heap_bytes (void)
{
  struct mallinfo2 heap = mallinfo2 ();
  return (int64_t)(heap.uordblks + heap.hblkhd);
}

/* A program that stayed for each would take hundreds of kilobytes.  */
static void
test_many_contexts (seqmix_context *own, const char *name)
{
  bool right = multiplies (own);
  cl_uint before = references (seqmix_context_stream (own));
  int64_t halfway = 0;
  for (int i = 0; i < 200; i++)
    {
      if (i == 100)
        halfway = heap_bytes ();
      seqmix_context *context = tap_context (name);
      right &= multiplies (context);
      seqmix_context_destroy (context);
    }
  tap_ok (right && references_fall_to (seqmix_context_stream (own), before),
          "%s: 200 contexts leave nothing behind", name);
  int64_t growth = heap_bytes () - halfway;
  tap_ok (growth < 1 << 20, "%s: the last 100 add %jd bytes to the heap", name,
          (intmax_t)growth);
}

static void
test_device (seqmix_context *own, const seqmix_device_info *device)
{
  test_too_much_memory (own);
  test_many_contexts (own, device->name);
  test_out_of_order (device_id_of (own), device->name);

  struct caller caller = create_caller (device_id_of (own), 0);
  cl_uint before = references (caller.queue);
  seqmix_context *context;
  seqmix_status status = adopt (&caller, &context);
  tap_require (context, status);
  tap_ok (strcmp (device_of (context).name, device->name) == 0,
          "%s: the queue chooses the device", device->name);
  test_in_place (context, &caller);
  test_refusals (own, context, &caller);
  test_sub_buffers (context, &caller);
  bool right = multiplies (context);
  seqmix_context_destroy (context);
  tap_ok (right && references_fall_to (caller.queue, before),
          "%s: CLBlast lets go of the caller's context", device->name);
  destroy_caller (&caller);
}

static void
test_padding (seqmix_context *context, const seqmix_device_info *device)
{
  const char *parameter = "XGEMM_MIN_INDIRECT_SIZE";
  CLBlastOverrideParameters (device_id_of (context), "GemmRoutine",
                             CLBlastPrecisionSingle, 1, &parameter,
                             (size_t[]){ 8 });
  struct tally tally = { 0 };
  for (int round = 0; round < 4; round++)
    {
      struct trial_problem problem = round % 2
                                         ? product (SEQMIX_F32, 32, 32, 32)
                                         : product (SEQMIX_F32, 33, 9, 20);
      smx_gemm_args *attributes = (void *)&problem.attributes;
      attributes->accumulate = round / 2;
      problem.tensors[round % 3].layout = TRIAL_PERMUTED;
      /* These two put matrices in the workspace, beside the padded ones.  */
      problem.tensors[0].on_host = round == 0;
      if (round == 2)
        problem.dtype = SEQMIX_BF16;
      check_problem (&tally, context, &problem);
    }
  report_tally (&tally, device, "padded products");
}

/* Where a buffer holds 1 MiB, each size in turn is cut in two.  */
static void
test_pieces (seqmix_context *context, const seqmix_device_info *device)
{
  struct tally tally = { 0 };
  for (int round = 0; round < 4; round++)
    {
      int64_t sizes[] = { 3, 2, 5 };
      sizes[round % 3] = 300;
      struct trial_problem problem = product (
          round == 2 ? SEQMIX_BF16 : SEQMIX_F32, sizes[1], sizes[0], sizes[2]);
      smx_gemm_args *attributes = (void *)&problem.attributes;
      attributes->accumulate = round % 2;
      check_problem (&tally, context, &problem);
    }
  report_tally (&tally, device, "products in pieces");
}

/* CLBlast's own tiles for this size need work-groups of 256.  */
static void
test_large (seqmix_context *context, const seqmix_device_info *device)
{
  struct trial_problem problem = product (SEQMIX_F32, 900, 900, 900);
  struct tally tally = { 0 };
  struct trial trial;
  start_trial (&trial, context, &problem);
  finish_trial (&tally, &trial, trial_run (&trial));
  report_tally (&tally, device, "a product of 900 runs");
}

int
main (int argc, char **argv)
{
  if (argc == 1)
    tap_each_device ("opencl", test_device);
  else if (strcmp (argv[1], "large") == 0)
    tap_each_device ("opencl", test_large);
  else
    {
      tap_each_device ("opencl", test_pieces);
      tap_each_device ("opencl", test_padding);
    }
  return tap_done ();
}
