/* A library to preload under Oclgrind's check for uninitialised values.  When
   the host changes a part of a buffer, Oclgrind forgets that the rest holds
   anything, so this rewrites the whole instead.  Global memory then always
   counts as initialised, and the trials' NaN shows what is not.  */

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__ ((visibility ("default")))

/* Puts COUNT copies of PATTERN at OFFSET.  */
static cl_int
rewrite (cl_command_queue queue, cl_mem buffer, size_t offset,
         const void *pattern, size_t pattern_size, size_t count,
         cl_event *event)
{
  __typeof__ (&clEnqueueWriteBuffer) write_buffer;
  void *symbol = dlsym (RTLD_NEXT, "clEnqueueWriteBuffer");
  memcpy (&write_buffer, &symbol, sizeof symbol);
  size_t size = 0;
  clGetMemObjectInfo (buffer, CL_MEM_SIZE, sizeof size, &size, NULL);
  if (offset + count * pattern_size > size || size == 0)
    return CL_INVALID_VALUE;
  char *whole = malloc (size);
  if (!whole)
    return CL_OUT_OF_HOST_MEMORY;
  cl_int code = clEnqueueReadBuffer (queue, buffer, CL_TRUE, 0, size, whole, 0,
                                     NULL, NULL);
  for (size_t i = 0; i < count; i++)
    memcpy (whole + offset + i * pattern_size, pattern, pattern_size);
  if (code == CL_SUCCESS)
    code = write_buffer (queue, buffer, CL_TRUE, 0, size, whole, 0, NULL,
                         event);
  free (whole);
  return code;
}

/* The plugin's queues run in order, and it waits for no events.  */
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

EXPORTED cl_int
clEnqueueWriteBuffer (cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                      size_t offset, size_t size, const void *from,
                      cl_uint waits, const cl_event *awaited, cl_event *event)
{
  (void)blocking, (void)waits, (void)awaited;
  return rewrite (queue, buffer, offset, from, size, 1, event);
}

EXPORTED cl_int
clEnqueueFillBuffer (cl_command_queue queue, cl_mem buffer,
                     const void *pattern, size_t pattern_size, size_t offset,
                     size_t size, cl_uint waits, const cl_event *awaited,
                     cl_event *event)
{
  (void)waits, (void)awaited;
  return rewrite (queue, buffer, offset, pattern, pattern_size,
                  size / pattern_size, event);
}

EXPORTED cl_int
clEnqueueCopyBuffer (cl_command_queue queue, cl_mem from, cl_mem to,
                     size_t from_offset, size_t to_offset, size_t size,
                     cl_uint waits, const cl_event *awaited, cl_event *event)
{
  void *part = malloc (size);
  if (!part)
    return CL_OUT_OF_HOST_MEMORY;
  cl_int code = clEnqueueReadBuffer (queue, from, CL_TRUE, from_offset, size,
                                     part, waits, awaited, NULL);
  if (code == CL_SUCCESS)
    code = rewrite (queue, to, to_offset, part, size, 1, event);
  free (part);
  return code;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
