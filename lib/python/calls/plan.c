/* A call with all but its addresses worked out, as a function of its tensors.
   It trusts that they are laid out as the structs say.  */

#include "python/calls/calls.h"

/* Of the arguments and the gradients together.  */
#define MOST_BYTES 16384
#define MOST_OPERANDS 64

struct given
{
  Py_ssize_t position; /* among the function's arguments */
  Py_ssize_t place;    /* of its address, in bytes into the structs */
};

struct made
{
  Py_ssize_t place; /* -1: it is a pool */
  Py_ssize_t start; /* in bytes into the latest pool; -1: it is no part */
  PyObject *layout; /* the arguments that allocate it */
};

struct plan
{
  PyObject *source; /* compile_plan's arguments, which all here borrows */
  struct launch launch;
  const char *structs;
  Py_ssize_t bytes, grads_at, given_count, made_count, result_count;
  struct given given[MOST_OPERANDS];
  struct made made[MOST_OPERANDS];
  Py_ssize_t results[MOST_OPERANDS]; /* positions in MADE; -1: None */
};

static bool
fill_given (const struct plan *plan, PyObject *tensors, char *structs)
{
  for (Py_ssize_t i = 0; i < plan->given_count; i++)
    {
      char *address;
      PyObject *tensor = PyTuple_GetItem (tensors, plan->given[i].position);
      if (!tensor || !address_of (tensor, &address))
        return false;
      memcpy (structs + plan->given[i].place, &address, sizeof address);
    }
  return true;
}

static PyObject *
part_of (PyObject *pool, PyObject *layout)
{
  return PyObject_CallFunctionObjArgs (
      runtime.part_of, pool, PyTuple_GetItem (layout, 0),
      PyTuple_GetItem (layout, 1), PyTuple_GetItem (layout, 2), NULL);
}

/* The caller releases TENSORS, even after a failure.  */
static bool
fill_made (const struct plan *plan, PyObject **tensors, char *structs)
{
  PyObject *whole = NULL;
  char *first = NULL;
  for (Py_ssize_t i = 0; i < plan->made_count; i++)
    {
      const struct made *made = &plan->made[i];
      if (made->start >= 0)
        tensors[i] = part_of (whole, made->layout);
      else
        tensors[i] = whole
            = PyObject_Call (plan->launch.empty, made->layout, NULL);
      if (!tensors[i] || (made->start < 0 && !address_of (whole, &first)))
        return false;
      char *address = made->start > 0 ? first + made->start : first;
      if (made->place >= 0)
        memcpy (structs + made->place, &address, sizeof address);
    }
  return true;
}

static PyObject *
results_of (const struct plan *plan, PyObject *const *made)
{
  if (plan->result_count == 1)
    return Py_NewRef (made[plan->results[0]]);
  PyObject *results = PyTuple_New (plan->result_count);
  for (Py_ssize_t i = 0; results && i < plan->result_count; i++)
    PyTuple_SetItem (
        results, i,
        Py_NewRef (plan->results[i] < 0 ? Py_None : made[plan->results[i]]));
  return results;
}

static PyObject *run (PyObject *capsule, PyObject *tensors);
static PyMethodDef run_definition = { "run", run, METH_VARARGS, NULL };

static PyObject *
run (PyObject *capsule, PyObject *tensors)
{
  struct plan *plan = PyCapsule_GetPointer (capsule, NULL);
  long current = ON_CPU;
  if (plan->launch.gpu != ON_CPU
      && !take_long (PyObject_CallNoArgs (runtime.current_gpu), &current))
    return NULL;
  if (current != plan->launch.gpu)
    return PyObject_CallFunction (runtime.on_gpu, "iNO", plan->launch.gpu,
                                  PyCFunction_New (&run_definition, capsule),
                                  tensors);

  /* A copy, since other threads may run the same plan.  */
  _Alignas(seqmix_tensor) char structs[MOST_BYTES];
  PyObject *made[MOST_OPERANDS] = { 0 }, *results = NULL;
  memcpy (structs, plan->structs, (size_t)plan->bytes);
  if (fill_given (plan, tensors, structs) && fill_made (plan, made, structs)
      && launch_call (&plan->launch, structs,
                      plan->grads_at ? structs + plan->grads_at : NULL))
    results = results_of (plan, made);
  for (Py_ssize_t i = 0; i < plan->made_count; i++)
    Py_XDECREF (made[i]);
  return results;
}

static bool
parse (struct plan *plan, PyObject *arguments)
{
  PyObject *given, *made, *results;
  if (!PyArg_ParseTuple (arguments, "yiOy#nO!O!O!", &plan->launch.name,
                         &plan->launch.gpu, &plan->launch.empty,
                         &plan->structs, &plan->bytes, &plan->grads_at,
                         &PyTuple_Type, &given, &PyTuple_Type, &made,
                         &PyTuple_Type, &results))
    return false;
  plan->given_count = PyTuple_Size (given);
  plan->made_count = PyTuple_Size (made);
  plan->result_count = PyTuple_Size (results);
  if (plan->bytes > MOST_BYTES || plan->given_count > MOST_OPERANDS
      || plan->made_count > MOST_OPERANDS
      || plan->result_count > MOST_OPERANDS)
    {
      PyErr_Format (PyExc_ValueError, "%s has too many arguments",
                    plan->launch.name);
      return false;
    }
  for (Py_ssize_t i = 0; i < plan->given_count; i++)
    if (!PyArg_ParseTuple (PyTuple_GetItem (given, i), "nn",
                           &plan->given[i].position, &plan->given[i].place))
      return false;
  for (Py_ssize_t i = 0; i < plan->made_count; i++)
    if (!PyArg_ParseTuple (PyTuple_GetItem (made, i), "nnO!",
                           &plan->made[i].place, &plan->made[i].start,
                           &PyTuple_Type, &plan->made[i].layout))
      return false;
  for (Py_ssize_t i = 0; i < plan->result_count; i++)
    if (!PyArg_Parse (PyTuple_GetItem (results, i), "n", &plan->results[i]))
      return false;
  return true;
}

static void
destroy (PyObject *capsule)
{
  struct plan *plan = PyCapsule_GetPointer (capsule, NULL);
  Py_DECREF (plan->source);
  free (plan);
}

PyObject *
compile_plan (PyObject *module, PyObject *arguments)
{
  (void)module;
  struct plan *plan = calloc (1, sizeof *plan);
  if (!plan)
    return PyErr_NoMemory ();
  PyObject *capsule
      = parse (plan, arguments) ? PyCapsule_New (plan, NULL, destroy) : NULL;
  if (!capsule)
    {
      free (plan);
      return NULL;
    }
  plan->source = Py_NewRef (arguments);
  PyObject *function = PyCFunction_New (&run_definition, capsule);
  Py_DECREF (capsule);
  return function;
}
