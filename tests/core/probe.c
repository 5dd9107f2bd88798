/* Creating contexts.  The library looks for plugins once, so each test has a
   process of its own.  */

#include <fenv.h>
#include <link.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../trials.h"

/* Whether creating a context on NAME gives STATUS, and TEXT in the device's
   name or else in the message.  */
static bool
gives (const char *name, const seqmix_context_options *options,
       seqmix_status status, const char *text)
{
  seqmix_context *context;
  bool passed = seqmix_context_create_with (name, options, &context) == status;
  if (passed)
    passed = strstr (
        status ? seqmix_last_error (context) : device_of (context).name, text);
  if (!passed)
    tap_note ("%s: %s", name ? name : "null", seqmix_last_error (context));
  seqmix_context_destroy (context);
  return passed;
}

static bool
names_are_obeyed (void)
{
  static const char *const unknown[]
      = { "gpu", "", "cpu:0", "cuda:", "opencl:-1", "opencl:1x", "CPU" };
  bool passed = gives ("cpu", NULL, SEQMIX_OK, "cpu")
                && gives ("oracle", NULL, SEQMIX_OK, "oracle")
                && gives ("opencl:999", NULL, SEQMIX_ERROR_NO_DEVICE, "opencl")
                && gives ("cuda:999", NULL, SEQMIX_ERROR_NO_DEVICE, "cuda");
  for (size_t i = 0; i < SMX_COUNT_OF (unknown); i++)
    passed &= gives (unknown[i], NULL, SEQMIX_ERROR_NO_DEVICE, "none of");
  return passed;
}

static bool
variable_replaces_auto (void)
{
  setenv ("SEQMIX_DEVICE", "oracle", 1);
  bool passed = gives ("auto", NULL, SEQMIX_OK, "oracle")
                && gives (NULL, NULL, SEQMIX_OK, "oracle")
                && gives ("cpu", NULL, SEQMIX_OK, "cpu");
  setenv ("SEQMIX_DEVICE", "abacus", 1);
  return passed
         && gives ("auto", NULL, SEQMIX_ERROR_NO_DEVICE, "SEQMIX_DEVICE");
}

static bool
runs_without_plugins (void)
{
  setenv ("SEQMIX_PLUGIN_PATH", "/nonexistent", 1);
  seqmix_context *context = tap_context ("auto");
  const char *passed_over = seqmix_context_passed_over (context);
  struct tally tally = { 0 };
  struct trial_problem problem
      = typical_problem (&smx_mamba2_scan_operator, SEQMIX_F32, false, 2, 9);
  check_problem (&tally, context, &problem);
  bool passed = strcmp (device_of (context).name, "cpu") == 0
                && strstr (passed_over, "cuda: ")
                && strstr (passed_over, "opencl.so is not installed")
                && tally.failures == 0;
  seqmix_context_destroy (context);
  return passed && seqmix_device_count () == 4
         && gives ("opencl", NULL, SEQMIX_ERROR_NO_DEVICE, "/nonexistent")
         && gives ("cuda", NULL, SEQMIX_ERROR_NO_DEVICE, "cuda");
}

/* The list is in the probe's order, but for OpenCL's integrated GPUs.  */
static bool
probe_takes_first_gpu (void)
{
  seqmix_device_info info, integrated = { 0 };
  seqmix_device_info_init (&info, sizeof info);
  int count = seqmix_device_count ();
  for (int index = 0; index < count; index++)
    {
      tap_require (NULL, seqmix_device_query (index, &info));
      if (!info.usable && !*info.problem)
        return false;
      if (info.usable && info.is_integrated
          && strncmp (info.name, "cuda", 4) != 0)
        integrated = integrated.usable ? integrated : info;
      else if (info.usable && (info.is_gpu || strcmp (info.name, "cpu") == 0))
        break;
    }
  if (!info.is_gpu && integrated.usable)
    info = integrated;
  return gives ("auto", NULL, SEQMIX_OK, info.name)
         && seqmix_device_query (count, &info) == SEQMIX_ERROR_NO_DEVICE
         && seqmix_device_query (-1, &info) == SEQMIX_ERROR_ARGUMENT
         && seqmix_device_query (0, NULL) == SEQMIX_ERROR_ARGUMENT;
}

static int
is_gpu_software (struct dl_phdr_info *object, size_t size, void *data)
{
  (void)size, (void)data;
  const char *file = basename (object->dlpi_name);
  return strcasestr (file, "opencl") || strstr (file, "cuda");
}

static bool
cpu_opens_no_plugin (void)
{
  return gives ("cpu", NULL, SEQMIX_OK, "cpu")
         && !dl_iterate_phdr (is_gpu_software, NULL);
}

static void
handler (int number)
{
  _exit (number);
}

static bool
host_is_left_alone (void)
{
  static const int signals[] = { SIGUSR1, SIGFPE, SIGSEGV, SIGINT };
  struct sigaction action = { .sa_handler = handler };
  for (size_t i = 0; i < SMX_COUNT_OF (signals); i++)
    sigaction (signals[i], &action, NULL);
  feenableexcept (FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
  int traps = fegetexcept ();
  bool passed = gives ("auto", NULL, SEQMIX_OK, "");
  seqmix_device_info info;
  seqmix_device_info_init (&info, sizeof info);
  for (int index = 0; seqmix_device_query (index, &info) == SEQMIX_OK; index++)
    {
      passed &= !info.usable || gives (info.name, NULL, SEQMIX_OK, info.name);
      /* That driver keeps a handler of its own.  */
      if (info.is_gpu && strstr (info.driver, "Intel"))
        sigaction (SIGSEGV, &action, NULL);
    }
  for (size_t i = 0; i < SMX_COUNT_OF (signals); i++)
    passed &= sigaction (signals[i], NULL, &action) == 0
              && action.sa_handler == handler;
  return passed && fegetexcept () == traps;
}

static bool
options_are_checked (void)
{
  enum
  {
    SIZE = sizeof (seqmix_context_options)
  };
  static int stream;
  static const struct
  {
    seqmix_context_options options;
    const char *name;
  } bad[] = {
    { { .size = 0 }, "size" },
    { { SIZE, .threads = -1 }, "threads" },
    { { SIZE, .allow_tf32 = 2 }, "allow_tf32" },
    { { SIZE, .poison_workspace = 2 }, "poison_workspace" },
    { { SIZE, .required_dtypes = SEQMIX_F64 }, "required_dtypes" },
    { { SIZE, .cuda_stream = &stream }, "cuda_stream" },
    { { SIZE, .opencl_queue = &stream }, "opencl_queue" },
  };
  seqmix_context_options older
      = { offsetof (seqmix_context_options, threads), .threads = -1 };
  seqmix_context_options every_type
      = { SIZE, .required_dtypes = SMX_FLOAT_DTYPES };
  bool passed = gives ("cpu", &older, SEQMIX_OK, "cpu")
                && gives ("auto", &every_type, SEQMIX_OK, "");
  for (size_t i = 0; i < SMX_COUNT_OF (bad); i++)
    passed
        &= gives ("cpu", &bad[i].options, SEQMIX_ERROR_ARGUMENT, bad[i].name);
  return passed;
}

static bool
failed_context_is_inert (void)
{
  seqmix_context *context;
  seqmix_conv_args args;
  seqmix_conv_init (&args, sizeof args);
  bool passed = seqmix_context_create ("abacus", &context) != SEQMIX_OK
                && seqmix_conv (context, &args) == SEQMIX_ERROR_NO_DEVICE
                && seqmix_synchronize (context) == SEQMIX_ERROR_NO_DEVICE
                && strstr (seqmix_last_error (context), "abacus")
                && !seqmix_context_stream (context);
  seqmix_context_destroy (context);
  seqmix_context_destroy (NULL);
  return passed && *seqmix_last_error (NULL)
         && seqmix_context_create ("cpu", NULL) == SEQMIX_ERROR_ARGUMENT;
}

static void
test_apart (bool (*test) (void), const char *what)
{
  pid_t child = fork ();
  if (child == 0)
    _exit (!test ());
  int status = -1;
  tap_ok (child > 0 && waitpid (child, &status, 0) == child && status == 0,
          "%s", what);
}

int
main (void)
{
  unsetenv ("SEQMIX_DEVICE");
  test_apart (names_are_obeyed, "a named device is used or refused");
  test_apart (variable_replaces_auto, "SEQMIX_DEVICE replaces auto alone");
  test_apart (runs_without_plugins, "with no plugin, auto runs on the CPU");
  test_apart (probe_takes_first_gpu, "auto is the first GPU, or else the CPU");
  test_apart (cpu_opens_no_plugin, "the CPU needs no GPU software");
  test_apart (host_is_left_alone, "signal handlers and traps are kept");
  test_apart (options_are_checked, "options are checked");
  test_apart (failed_context_is_inert, "a failed context keeps its message");
  return tap_done ();
}
