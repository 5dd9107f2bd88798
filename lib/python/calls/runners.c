/* Runs a call on PyTorch's stream, threads and memory.  */

#include "python/calls/calls.h"

/* cudaStreamLegacy, which PyTorch calls 0.  */
#define DEFAULT_STREAM ((char *)1)

/* A context that holds no memory between calls.  */
struct runner
{
  struct runner *next;
  PyObject *context;
  seqmix_context *handle;
  long gpu, threads;
  bool batch_invariant;
  char *stream, *workspace; /* as they were last given to the context */
  int64_t workspace_bytes;
};

/* The latest first.  Any thread takes any of them.  So autograd's thread finds
   the context that the forward pass made, which matters in the capture of a
   CUDA graph, where none can be made.  */
static struct runner *idle;
static bool batch_invariant;

static struct runner *
open_runner (long gpu, long threads)
{
  struct runner opened = { .gpu = gpu,
                           .threads = threads,
                           .batch_invariant = batch_invariant,
                           .stream = DEFAULT_STREAM,
                           .workspace_bytes = -1 };
  char *handle;
  opened.context = PyObject_CallFunction (runtime.open_context, "lli", gpu,
                                          threads, opened.batch_invariant);
  if (!opened.context)
    return NULL;
  if (take_address (PyObject_GetAttrString (opened.context, "_address"),
                    &handle))
    {
      opened.handle = (seqmix_context *)handle;
      struct runner *runner = malloc (sizeof *runner);
      if (runner)
        return memcpy (runner, &opened, sizeof opened);
      PyErr_NoMemory ();
    }
  Py_DECREF (opened.context);
  return NULL;
}

static struct runner *
take_runner (long gpu)
{
  long threads = 0;
  if (gpu == ON_CPU
      && !take_long (PyObject_CallNoArgs (runtime.threads), &threads))
    return NULL;
  for (struct runner **link = &idle; *link; link = &(*link)->next)
    {
      struct runner *runner = *link;
      if (runner->gpu == gpu && runner->threads == threads
          && runner->batch_invariant == batch_invariant)
        {
          *link = runner->next;
          return runner;
        }
    }
  return open_runner (gpu, threads);
}

static bool
succeeded (const struct runner *runner, seqmix_status status)
{
  if (status == SEQMIX_OK)
    return true;
  PyObject *error
      = PyObject_CallMethod (runner->context, "_error", "i", (int)status);
  if (error)
    PyErr_SetObject ((PyObject *)Py_TYPE (error), error);
  Py_XDECREF (error);
  return false;
}

static bool
follow_stream (struct runner *runner)
{
  char *stream;
  if (!take_address (
          PyObject_CallFunction (runtime.current_stream, "l", runner->gpu),
          &stream))
    return false;
  if (!stream)
    stream = DEFAULT_STREAM;
  if (stream != runner->stream
      && !succeeded (runner, runtime.set_stream (runner->handle, stream)))
    return false;
  runner->stream = stream;
  return true;
}

static seqmix_status
run_in (struct runner *runner, char *workspace, int64_t bytes,
        const char *name, const void *args, const void *grads)
{
  if (workspace != runner->workspace || bytes != runner->workspace_bytes)
    {
      seqmix_status status
          = runtime.workspace_supply (runner->handle, workspace, bytes);
      if (status != SEQMIX_OK)
        return status;
      runner->workspace = workspace;
      runner->workspace_bytes = bytes;
    }
  return runtime.call (runner->handle, name, args, grads);
}

/* False only if PyTorch fails.  The library's failure is left in *STATUS.  */
static bool
try_call (struct runner *runner, const struct launch *launch, int64_t bytes,
          const void *args, const void *grads, seqmix_status *status)
{
  PyObject *memory = NULL;
  char *workspace = NULL;
  if (bytes > 0)
    {
      memory = PyObject_CallFunction (launch->empty, "(L)(i)O",
                                      (long long)bytes
                                          + SEQMIX_WORKSPACE_ALIGNMENT,
                                      1, runtime.byte_dtype);
      if (!memory || !address_of (memory, &workspace))
        {
          Py_XDECREF (memory);
          return false;
        }
      workspace += -(uintptr_t)workspace % SEQMIX_WORKSPACE_ALIGNMENT;
    }
  PyThreadState *thread = PyEval_SaveThread ();
  *status = run_in (runner, workspace, bytes, launch->name, args, grads);
  PyEval_RestoreThread (thread);
  /* PyTorch reuses the memory in the stream's order.  */
  Py_XDECREF (memory);
  return true;
}

static bool
run_on (struct runner *runner, struct launch *launch, const void *args,
        const void *grads)
{
  seqmix_status status;
  int64_t bytes = launch->workspace_bytes;
  if ((runner->gpu != ON_CPU && !follow_stream (runner))
      || !try_call (runner, launch, bytes, args, grads, &status))
    return false;
  if (status != SEQMIX_ERROR_MEMORY)
    return succeeded (runner, status);

  /* Nothing was written.  Offsets and indices can change what is needed.  */
  PyThreadState *thread = PyEval_SaveThread ();
  status = runtime.workspace_size (runner->handle, launch->name, args, grads,
                                   &bytes);
  PyEval_RestoreThread (thread);
  if (!succeeded (runner, status)
      || !try_call (runner, launch, bytes, args, grads, &status)
      || !succeeded (runner, status))
    return false;
  launch->workspace_bytes = bytes;
  return true;
}

bool
launch_call (struct launch *launch, const void *args, const void *grads)
{
  struct runner *runner = take_runner (launch->gpu);
  if (!runner)
    return false;
  bool ran = run_on (runner, launch, args, grads);
  runner->next = idle;
  idle = runner;
  return ran;
}

PyObject *
latest_context (PyObject *module, PyObject *gpu)
{
  (void)module;
  long index;
  if (!take_long (Py_NewRef (gpu), &index))
    return NULL;
  for (const struct runner *runner = idle; runner; runner = runner->next)
    if (runner->gpu == index)
      return Py_NewRef (runner->context);
  return Py_NewRef (Py_None);
}

PyObject *
set_batch_invariant (PyObject *module, PyObject *enabled)
{
  (void)module;
  bool before = batch_invariant;
  batch_invariant = enabled == Py_True;
  return PyBool_FromLong (before);
}
