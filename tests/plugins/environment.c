/* The program stands in for a loader that cuts up its list of drivers where it
   lies in the environment.  */

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdlib.h>
#include <string.h>

#include "../tap.h"

static const char variable[] = "OCL_ICD_FILENAMES";
static int cuts;

__attribute__ ((visibility ("default"))) cl_int
clGetPlatformIDs (cl_uint num_entries, cl_platform_id *platforms,
                  cl_uint *num_platforms)
{
  (void)num_entries;
  (void)platforms;
  for (char *rest = getenv (variable); rest; cuts++)
    strsep (&rest, ":");
  *num_platforms = 0;
  return CL_SUCCESS;
}

int
main (void)
{
  static const char drivers[] = "first.so:second.so:third.so";
  setenv (variable, drivers, 1);
  seqmix_context *context;
  seqmix_status status = seqmix_context_create ("opencl", &context);
  const char *left = getenv (variable);
  tap_ok (refused_with (context, status, SEQMIX_ERROR_NO_DEVICE, "platform")
              && cuts > 0 && left && strcmp (left, drivers) == 0,
          "child processes would find every driver");
  seqmix_context_destroy (context);
  return tap_done ();
}
