/* seqmix.torch._calls: what a repeated call from PyTorch does, where Python
   would take longer than a small call's kernels.

   It uses Python's stable ABI, and links against neither PyTorch nor
   libseqmix.  _runtime.py hands it their functions.  The GIL guards all that
   is static, and is released only while the library runs.  */

#ifndef SMX_PYTHON_CALLS_H
#define SMX_PYTHON_CALLS_H

#define Py_LIMITED_API 0x030a0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>

#include "seqmix.h"

/* In place of a GPU's index.  */
#define ON_CPU (-1)

/* _calls.pyi describes these.  */
struct runtime
{
  PyObject *data_ptr, *part_of, *byte_dtype;
  PyObject *current_gpu, *on_gpu, *current_stream, *threads, *open_context;
  seqmix_status (*call) (seqmix_context *, const char *, const void *,
                         const void *);
  seqmix_status (*workspace_size) (seqmix_context *, const char *,
                                   const void *, const void *, int64_t *);
  seqmix_status (*workspace_supply) (seqmix_context *, void *, int64_t);
  seqmix_status (*set_stream) (seqmix_context *, void *);
};

extern struct runtime runtime;

/* What a plan keeps for running its calls.  */
struct launch
{
  const char *name;
  int gpu;
  PyObject *empty;         /* allocates on that device */
  int64_t workspace_bytes; /* the most that a call has needed */
};

/* These consume NUMBER, which may be null after an exception.  All functions
   here that return false or null have set one.  */
bool take_address (PyObject *number, char **address);
bool take_long (PyObject *number, long *value);

static inline bool
address_of (PyObject *tensor, char **address)
{
  return take_address (
      PyObject_CallFunctionObjArgs (runtime.data_ptr, tensor, NULL), address);
}

/* runners.c.  LAUNCH's GPU is the current one.  */
bool launch_call (struct launch *launch, const void *args, const void *grads);
PyObject *latest_context (PyObject *module, PyObject *gpu);
PyObject *set_batch_invariant (PyObject *module, PyObject *enabled);

/* plan.c */
PyObject *compile_plan (PyObject *module, PyObject *arguments);

#endif
