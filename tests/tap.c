#include "tap.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int tests, failures;

__attribute__ ((format (printf, 1, 0))) static void
finish_line (const char *format, va_list values)
{
  vprintf (format, values);
  putchar ('\n');
  fflush (stdout);
}

bool
tap_ok (bool passed, const char *format, ...)
{
  failures += !passed;
  printf ("%s %d - ", passed ? "ok" : "not ok", ++tests);
  va_list values;
  va_start (values, format);
  finish_line (format, values);
  va_end (values);
  return passed;
}

void
tap_skip (const char *what, const char *reason)
{
  tap_ok (true, "%s # SKIP %s", what, reason);
}

void
tap_note (const char *format, ...)
{
  fputs ("# ", stdout);
  va_list values;
  va_start (values, format);
  finish_line (format, values);
  va_end (values);
}

/* CLBlast would otherwise release its programs during exit, when Oclgrind has
   already freed memory that it writes to in every call.  */
static void
clear_clblast (void)
{
  void *library = dlopen ("libclblast.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void *symbol = library ? dlsym (library, "CLBlastClearCache") : NULL;
  int (*clear) (void);
  memcpy (&clear, &symbol, sizeof symbol);
  if (clear)
    clear ();
}

int
tap_done (void)
{
  /* plugins/oclgrind.sh has this set.  */
  if (getenv ("OCLGRIND_MAX_ERRORS"))
    clear_clblast ();
  printf ("1..%d\n", tests);
  return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

void
tap_bail_out (const char *format, ...)
{
  fputs ("Bail out! ", stdout);
  va_list values;
  va_start (values, format);
  finish_line (format, values);
  va_end (values);
  exit (EXIT_FAILURE);
}

void
tap_require (seqmix_context *context, seqmix_status status)
{
  if (status != SEQMIX_OK)
    tap_bail_out ("%s", seqmix_last_error (context));
}

void *
zeroed (int64_t count, size_t size)
{
  void *memory = calloc ((size_t)count + 1, size);
  if (!memory)
    tap_bail_out ("out of memory");
  return memory;
}

seqmix_context *
tap_context_with (const char *device, seqmix_context_options options)
{
  options.poison_workspace = 1;
  seqmix_context *context;
  seqmix_status status
      = seqmix_context_create_with (device, &options, &context);
  tap_require (context, status);
  return context;
}

seqmix_context *
tap_context (const char *device)
{
  return tap_context_with (
      device,
      (seqmix_context_options){ .size = sizeof (seqmix_context_options) });
}

seqmix_context *
tap_cpu_context (int threads)
{
  return tap_context_with (
      "cpu", (seqmix_context_options){ .size = sizeof (seqmix_context_options),
                                       .threads = threads });
}

seqmix_device_info
device_of (const seqmix_context *context)
{
  seqmix_device_info device;
  seqmix_device_info_init (&device, sizeof device);
  seqmix_status status = seqmix_context_device (context, &device);
  if (status != SEQMIX_OK)
    tap_bail_out ("a context has no device: %s", seqmix_last_error (context));
  return device;
}

bool
supports (const seqmix_device_info *device, seqmix_dtype dtype)
{
  return device->dtypes & SEQMIX_DTYPE_BIT (dtype);
}

/* Whether LIST has the backend of DEVICE, which is like "cuda:0".  */
static bool
lists_backend (const char *list, const char *device)
{
  size_t wanted = strcspn (device, ":");
  while (*list)
    {
      size_t length = strcspn (list, ", ");
      if (length == wanted && strncmp (list, device, wanted) == 0)
        return true;
      list += length + (list[length] != '\0');
    }
  return false;
}

bool
tap_is_wanted (const char *device)
{
  const char *only = getenv ("SEQMIX_TEST_ONLY");
  return !only || !*only || lists_backend (only, device);
}

bool
tap_is_required (const char *device)
{
  const char *required = getenv ("SEQMIX_TEST_REQUIRE");
  return required && lists_backend (required, device);
}

static seqmix_device_info
device_info (int index)
{
  seqmix_device_info info;
  seqmix_device_info_init (&info, sizeof info);
  tap_require (NULL, seqmix_device_query (index, &info));
  return info;
}

static bool
backend_is_usable (const char *device)
{
  for (int index = 0; index < seqmix_device_count (); index++)
    {
      seqmix_device_info other = device_info (index);
      if (other.usable
          && strncmp (other.name, device, strcspn (device, ":")) == 0)
        return true;
    }
  return false;
}

bool
tap_is_full (void)
{
  const char *full = getenv ("SEQMIX_TEST_FULL");
  return full && strcmp (full, "1") == 0;
}

/* OpenCL on a CPU takes minutes to compile the kernels for each type.  */
static void
narrow_types (seqmix_device_info *device)
{
  if (!device->is_gpu && lists_backend ("opencl", device->name)
      && !tap_is_full ())
    device->dtypes &= SEQMIX_DTYPE_BIT (SEQMIX_F32);
}

void
tap_each_device (const char *backends,
                 void (*test) (seqmix_context *context,
                               const seqmix_device_info *device))
{
  for (int index = 0; index < seqmix_device_count (); index++)
    {
      seqmix_device_info device = device_info (index);
      if ((backends && !lists_backend (backends, device.name))
          || !tap_is_wanted (device.name))
        continue;
      if (device.usable)
        {
          seqmix_context *context = tap_context (device.name);
          narrow_types (&device);
          test (context, &device);
          seqmix_context_destroy (context);
        }
      else if (tap_is_required (device.name)
               && !backend_is_usable (device.name))
        tap_ok (false, "%s is required: %s", device.name, device.problem);
      else
        tap_skip (device.name, device.problem);
    }
}

bool
refused_with (const seqmix_context *context, seqmix_status status,
              seqmix_status wanted, const char *text)
{
  if (status == wanted && strstr (seqmix_last_error (context), text))
    return true;
  tap_note ("%s: %s", seqmix_status_name (status),
            status == SEQMIX_OK ? "" : seqmix_last_error (context));
  return false;
}
