/* A caller's own CUDA stream and memory, and capture in graphs.  */

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture.h"
#include "interop.h"
#include "products.h"

static void
reset_cells (float *cells, cudaStream_t stream)
{
  require (cudaMemcpyAsync (cells, first_cells, sizeof first_cells,
                            cudaMemcpyHostToDevice, stream));
}

static float
read_loss (const float *cells, cudaStream_t stream)
{
  float loss = NAN;
  require (cudaMemcpyAsync (&loss, cells + LOSS, sizeof loss,
                            cudaMemcpyDeviceToHost, stream));
  require (cudaStreamSynchronize (stream));
  return loss;
}

static void
test_in_place (seqmix_context *context, cudaStream_t stream, float *cells)
{
  loss_args args = loss_in (cells, SEQMIX_CUDA);
  reset_cells (cells, stream);
  tap_require (context, run_loss (context, &args));
  tap_ok (read_loss (cells, stream) == right_loss
              && seqmix_context_stream (context) == stream,
          "%s: the caller's memory is used in place, in the stream's order",
          device_of (context).name);
  test_timer (context, &args, 0);
  reset_cells (cells, stream);
  test_timer (context, &args, SEQMIX_TIMER_GRAPH);
  tap_ok (read_loss (cells, stream) == right_loss, "%s: a timed graph runs",
          device_of (context).name);
}

static void
test_other_stream (seqmix_context *context, cudaStream_t first, float *cells)
{
  cudaStream_t other;
  require (cudaStreamCreate (&other));
  require (cudaStreamSynchronize (first));
  REQUIRE (seqmix_context_set_stream (context, other));
  test_in_place (context, other, cells);
  bool right = multiplies (context);
  REQUIRE (seqmix_context_set_stream (context, NULL));
  require (cudaStreamDestroy (other));
  tap_ok (right && seqmix_context_stream (context) == first
              && multiplies (context),
          "%s: cuBLAS follows a change of stream, and back",
          device_of (context).name);
}

static void
test_refusals (seqmix_context *context, float *cells)
{
  float host[CELLS] = { 0 };
  loss_args args = loss_in (host, SEQMIX_CUDA);
  expect_refusal (context, &args, "prediction is labelled CUDA memory");
  args = loss_in (cells, SEQMIX_HOST);
  expect_refusal (context, &args, "prediction is labelled host memory");
  args = loss_in (cells, SEQMIX_CUDA);
  args.target.strides[1] = (int64_t)1 << 36;
  expect_refusal (context, &args, "target covers bytes");
}

/* Before a packed call's replay, its offsets change and the workspace is
   outgrown.  */
static void
check_replay (struct tally *tally, seqmix_context *context,
              const struct trial_problem *problem)
{
  cudaStream_t stream = seqmix_context_stream (context);
  struct trial trial;
  start_trial (&trial, context, problem);
  struct trial_snapshot direct = run_and_capture (&trial), replayed;
  begin_capture (stream);
  const char *name = problem->op->name;
  if (problem->backward)
    tap_require (context,
                 seqmix_call (context, name, &trial.args, &trial.grads));
  tap_require (context, seqmix_call (context, name, &trial.args, NULL));
  cudaGraphExec_t graph = end_capture (stream);

  require_trial (&trial, trial_fill (&trial));
  if (trial.offsets)
    {
      trial.offsets[1] = 0;
      tap_require (context, seqmix_workspace_reserve (
                                context, seqmix_workspace_held (context) + 1));
    }
  require (cudaGraphLaunch (graph, stream));
  require (cudaStreamSynchronize (stream));
  if (trial.offsets)
    trial.offsets[1] = problem->offsets[1];
  require_trial (&trial, trial_capture (&trial, &replayed));
  bool same = same_snapshots (problem->op, &direct, &replayed);
  require (cudaGraphExecDestroy (graph));
  trial_free_snapshot (problem->op, &direct);
  trial_free_snapshot (problem->op, &replayed);
  finish_trial (tally, &trial, same);
}

static void
check_packed_replay (struct tally *tally, seqmix_context *context,
                     struct trial_problem problem)
{
  static const int64_t offsets[] = { 0, 3, 3, 4, 200 };
  if (has_states (problem.op))
    pack_problem (&problem, offsets, SMX_COUNT_OF (offsets) - 1);
  /* A context keeps all that it outgrows, so a shared one would double.  */
  seqmix_context *own = tap_context (device_of (context).name);
  check_replay (tally, own, &problem);
  seqmix_context_destroy (own);
}

static void
check_changing_offsets (struct tally *tally, seqmix_context *context,
                        struct trial_problem problem)
{
  static const int64_t offsets[][5] = { { 0, 3, 3, 4, 200 },
                                        { 0, 65, 130, 199, 200 },
                                        { 0, 65, 64, 300, 200 },
                                        { 0, 0, 192, 200, 200 } };
  if (!has_states (problem.op))
    return;
  pack_problem (&problem, offsets[0], 4);
  problem.device_offsets = true;
  cudaStream_t stream = seqmix_context_stream (context);
  const char *name = problem.op->name;
  struct trial trial;
  start_trial (&trial, context, &problem);
  require_trial (&trial, trial_run (&trial));
  begin_capture (stream);
  tap_require (context,
               seqmix_call (context, name, &trial.args, &trial.grads));
  tap_require (context, seqmix_call (context, name, &trial.args, NULL));
  cudaGraphExec_t graph = end_capture (stream);
  bool passed = true;
  for (size_t i = 1; i < SMX_COUNT_OF (offsets); i++)
    {
      set_offsets (&trial, offsets[i]);
      set_results (&trial, 1);
      require (cudaGraphLaunch (graph, stream));
      if (i == 2)
        {
          passed &= results_are_nan (&trial);
          continue;
        }
      struct trial_snapshot want;
      require_trial (&trial, trial_expect (&trial, &want));
      passed &= trial_compare (&trial, &want);
      trial_free_snapshot (problem.op, &want);
    }
  require (cudaGraphExecDestroy (graph));
  finish_trial (tally, &trial, passed);
}

static void
test_capture (seqmix_context *context, const seqmix_device_info *device)
{
  struct tally tally = { 0 };
  struct trial_problem problem = product (SEQMIX_BF16, 64, 4096, 72);
  check_replay (&tally, context, &problem);
  report_tally (&tally, device, "a product is captured");
  each_typical (context, device, "a packed call is captured",
                check_packed_replay);
  each_typical (context, device, "a replay reads device offsets anew",
                check_changing_offsets);
}

/* None of these may ruin the capture.  */
static void
test_refusals_in_capture (seqmix_context *context, cudaStream_t stream,
                          float *cells)
{
  const char *words = "graph";
  float host[CELLS] = { 0 };
  loss_args staged = loss_in (host, SEQMIX_HOST);
  loss_args args = loss_in (cells, SEQMIX_CUDA);
  reset_cells (cells, stream);
  begin_capture (stream);
  seqmix_status grown = seqmix_workspace_reserve (
      context, seqmix_workspace_held (context) + 1);
  bool refused = refused_with (context, grown, SEQMIX_ERROR_UNSUPPORTED, words)
                 && refused_with (context, run_loss (context, &staged),
                                  SEQMIX_ERROR_UNSUPPORTED, words)
                 && refused_with (context, seqmix_synchronize (context),
                                  SEQMIX_ERROR_UNSUPPORTED, words);
  tap_require (context, run_loss (context, &args));
  cudaGraphExec_t graph = end_capture (stream);
  require (cudaGraphLaunch (graph, stream));
  tap_ok (refused && read_loss (cells, stream) == right_loss,
          "%s: growing, staging and waiting are refused during capture",
          device_of (context).name);
  require (cudaGraphExecDestroy (graph));
}

struct handed_over
{
  seqmix_context *context;
  float *cells, loss;
};

static void
hold_stream (void *unused)
{
  (void)unused;
  usleep (200000);
}

static void *
read_in_thread (void *data)
{
  struct handed_over *work = data;
  seqmix_tensor to = seqmix_host_tensor (&work->loss, SEQMIX_F32, 0, NULL);
  seqmix_tensor from = seqmix_dense_tensor (work->cells + LOSS, SEQMIX_CUDA,
                                            SEQMIX_F32, 0, NULL);
  tap_require (work->context, seqmix_copy (work->context, &to, &from));
  return NULL;
}

/* The first thread's call is still queued when the second reads its result. */
static void
test_stream_per_thread (float *cells)
{
  struct handed_over work = { NULL, cells, NAN };
  seqmix_context_options options;
  seqmix_context_options_init (&options, sizeof options);
  options.cuda_stream = cudaStreamPerThread;
  seqmix_status status
      = seqmix_context_create_with ("cuda", &options, &work.context);
  tap_require (work.context, status);
  loss_args args = loss_in (cells, SEQMIX_CUDA);
  tap_require (work.context, run_loss (work.context, &args));
  reset_cells (cells, cudaStreamPerThread);
  require (cudaLaunchHostFunc (cudaStreamPerThread, hold_stream, NULL));
  tap_require (work.context, run_loss (work.context, &args));
  pthread_t thread;
  tap_ok (pthread_create (&thread, NULL, read_in_thread, &work) == 0
              && pthread_join (thread, NULL) == 0 && work.loss == right_loss,
          "%s: with cudaStreamPerThread, a second thread follows the first",
          device_of (work.context).name);
  seqmix_context_destroy (work.context);
}

static void
test_device (seqmix_context *own, const seqmix_device_info *device)
{
  test_too_much_memory (own);
  int index = (int)strtol (strchr (device->name, ':') + 1, NULL, 10),
      count = 0;
  void *cells;
  cudaStream_t stream;
  require (cudaSetDevice (index));
  require (cudaMalloc (&cells, sizeof first_cells));
  require (cudaStreamCreateWithFlags (&stream, cudaStreamNonBlocking));

  /* Another device is current meanwhile, if there is one.  */
  require (cudaGetDeviceCount (&count));
  int other = (index + 1) % count, current = -1;
  require (cudaSetDevice (other));
  seqmix_context *context;
  seqmix_context_options options;
  seqmix_context_options_init (&options, sizeof options);
  options.cuda_stream = stream;
  options.poison_workspace = 1;
  seqmix_status status
      = seqmix_context_create_with ("cuda", &options, &context);
  tap_require (context, status);
  bool right = multiplies (context);
  require (cudaGetDevice (&current));
  tap_ok (right && current == other
              && strcmp (device_of (context).name, device->name) == 0,
          "%s: the stream chooses the device, and the current one stays",
          device->name);

  require (cudaSetDevice (index));
  test_in_place (context, stream, cells);
  test_other_stream (context, stream, cells);
  test_refusals (context, cells);
  test_refusals_in_capture (context, stream, cells);
  test_capture (context, device);
  seqmix_context_destroy (context);
  test_stream_per_thread (cells);
  require (cudaStreamDestroy (stream));
  require (cudaFree (cells));
}

int
main (void)
{
  tap_each_device ("cuda", test_device);
  return tap_done ();
}
