/* The module's functions, and the search for a call that was made before.  */

#include "python/calls/calls.h"

/* Each has a bit in a mask.  */
#define MOST_TENSORS 62

struct runtime runtime;

bool
take_address (PyObject *number, char **address)
{
  if (!number)
    return false;
  *address = PyLong_AsVoidPtr (number);
  Py_DECREF (number);
  return *address || !PyErr_Occurred ();
}

bool
take_long (PyObject *number, long *value)
{
  if (!number)
    return false;
  *value = PyLong_AsLong (number);
  Py_DECREF (number);
  return *value != -1 || !PyErr_Occurred ();
}

/* For "O&": an address becomes a pointer to a function.  */
static int
as_function (PyObject *number, void *function)
{
  char *address;
  if (!take_address (Py_NewRef (number), &address))
    return 0;
  memcpy (function, &address, sizeof address);
  return 1;
}

/* For "O&": the object is kept for good.  */
static int
keep (PyObject *object, void *place)
{
  *(PyObject **)place = Py_NewRef (object);
  return 1;
}

static PyObject *
bind (PyObject *module, PyObject *arguments)
{
  (void)module;
  struct runtime *r = &runtime;
  if (!PyArg_ParseTuple (arguments, "O&O&O&O&O&O&O&O&O&O&O&O&", keep,
                         &r->data_ptr, keep, &r->part_of, keep, &r->byte_dtype,
                         keep, &r->current_gpu, keep, &r->on_gpu, keep,
                         &r->current_stream, keep, &r->threads, keep,
                         &r->open_context, as_function, &r->call, as_function,
                         &r->workspace_size, as_function, &r->workspace_supply,
                         as_function, &r->set_stream))
    return NULL;
  return Py_NewRef (Py_None);
}

/* TENSORS without the Nones, and in *MASK a bit for each that is left.  */
static PyObject *
those_present (PyObject *tensors, long *mask)
{
  PyObject *items[MOST_TENSORS];
  Py_ssize_t total = PyTuple_Size (tensors), count = 0;
  if (total < 0)
    return NULL;
  if (total > MOST_TENSORS)
    return PyErr_Format (PyExc_ValueError, "%zd tensors are too many", total);
  *mask = 0;
  for (Py_ssize_t i = 0; i < total; i++)
    if ((items[count] = PyTuple_GetItem (tensors, i)) != Py_None)
      {
        *mask |= 1L << i;
        count++;
      }
  PyObject *present = PyTuple_New (count);
  for (Py_ssize_t i = 0; present && i < count; i++)
    PyTuple_SetItem (present, i, Py_NewRef (items[i]));
  return present;
}

static PyObject *
call_first_match (PyObject *entries, long mask, PyObject *present)
{
  for (Py_ssize_t i = 0; i < PyTuple_Size (entries); i++)
    {
      PyObject *entry = PyTuple_GetItem (entries, i);
      if (PyLong_AsLong (PyTuple_GetItem (entry, 0)) != mask)
        continue;
      PyObject *answer
          = PyObject_Call (PyTuple_GetItem (entry, 1), present, NULL);
      if (!answer)
        return NULL;
      bool matches = answer == Py_True;
      Py_DECREF (answer);
      if (matches)
        return PyObject_Call (PyTuple_GetItem (entry, 2), present, NULL);
    }
  return Py_NewRef (Py_None);
}

static PyObject *
repeat (PyObject *module, PyObject *arguments)
{
  (void)module;
  PyObject *cache, *key, *tensors;
  if (!PyArg_UnpackTuple (arguments, "repeat", 3, 3, &cache, &key, &tensors))
    return NULL;
  /* Another thread may drop them from the cache while the call runs.  */
  PyObject *entries = Py_XNewRef (PyDict_GetItemWithError (cache, key));
  if (!entries)
    return PyErr_Occurred () ? NULL : Py_NewRef (Py_None);
  long mask = 0;
  PyObject *present = those_present (tensors, &mask);
  PyObject *results
      = present ? call_first_match (entries, mask, present) : NULL;
  Py_XDECREF (present);
  Py_DECREF (entries);
  return results;
}

static PyMethodDef functions[]
    = { { "bind", bind, METH_VARARGS, NULL },
        { "compile_plan", compile_plan, METH_VARARGS, NULL },
        { "latest_context", latest_context, METH_O, NULL },
        { "repeat", repeat, METH_VARARGS, NULL },
        { "set_batch_invariant", set_batch_invariant, METH_O, NULL },
        { 0 } };

static PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "_calls",
                                  .m_size = -1, .m_methods = functions };

PyMODINIT_FUNC PyInit__calls (void);

PyMODINIT_FUNC
PyInit__calls (void)
{
  return PyModule_Create (&definition);
}
