/* Failures, memory and devices, for every command.  */

#include "tool.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__ ((format (printf, 1, 0))) static void
complain (const char *format, va_list values)
{
  fflush (stdout);
  fputs ("seqmix: ", stderr);
  vfprintf (stderr, format, values);
  fputc ('\n', stderr);
}

void
fail (const char *format, ...)
{
  va_list values;
  va_start (values, format);
  complain (format, values);
  va_end (values);
  exit (EXIT_FAILURE);
}

void
fail_usage (const char *format, ...)
{
  va_list values;
  va_start (values, format);
  complain (format, values);
  va_end (values);
  fputs ("Try 'seqmix --help' for more information.\n", stderr);
  exit (EXIT_USAGE);
}

void
require (const seqmix_context *context, seqmix_status status)
{
  if (status != SEQMIX_OK)
    fail ("%s",
          context ? seqmix_last_error (context) : seqmix_status_name (status));
}

void *
allocate (size_t count, size_t size)
{
  void *memory = calloc (count ? count : 1, size);
  if (!memory)
    fail ("out of host memory");
  return memory;
}

seqmix_context *
open_device (const char *device, seqmix_dtype dtype)
{
  seqmix_context_options options;
  seqmix_context_options_init (&options, sizeof options);
  options.required_dtypes = dtype ? SEQMIX_DTYPE_BIT (dtype) : 0;
  seqmix_context *context;
  seqmix_status status
      = seqmix_context_create_with (device, &options, &context);
  require (context, status);
  return context;
}

seqmix_device_info
device_of (const seqmix_context *context)
{
  seqmix_device_info info;
  seqmix_device_info_init (&info, sizeof info);
  require (NULL, seqmix_context_device (context, &info));
  return info;
}
