/* A driver whose kernels take smaller work-groups than its device does.  The
   program stands in for two of the loader's functions.  */

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>

#include "../trials.h"

#define EXPORTED __attribute__ ((visibility ("default")))

enum
{
  MOST_ITEMS = 32
};

static bool heeds_required_size;
static int queries, large_launches;

static void
find_real (const char *name, void *function)
{
  void *loader = dlopen ("libOpenCL.so.1", RTLD_NOW);
  void *symbol = dlsym (loader, name);
  memcpy (function, &symbol, sizeof symbol);
  dlclose (loader);
}

static size_t
most_items (cl_kernel kernel)
{
  __typeof__ (clGetKernelWorkGroupInfo) *real;
  find_real ("clGetKernelWorkGroupInfo", &real);
  size_t required[3] = { 0 };
  real (kernel, NULL, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof required,
        required, NULL);
  return heeds_required_size && *required ? *required : MOST_ITEMS;
}

EXPORTED cl_int
clGetKernelWorkGroupInfo (cl_kernel kernel, cl_device_id device,
                          cl_kernel_work_group_info param_name,
                          size_t param_value_size, void *param_value,
                          size_t *param_value_size_ret)
{
  __typeof__ (clGetKernelWorkGroupInfo) *real;
  find_real ("clGetKernelWorkGroupInfo", &real);
  cl_int code = real (kernel, device, param_name, param_value_size,
                      param_value, param_value_size_ret);
  if (param_name == CL_KERNEL_WORK_GROUP_SIZE)
    {
      *(size_t *)param_value = most_items (kernel);
      queries++;
    }
  return code;
}

EXPORTED cl_int
clEnqueueNDRangeKernel (cl_command_queue command_queue, cl_kernel kernel,
                        cl_uint work_dim, const size_t *global_work_offset,
                        const size_t *global_work_size,
                        const size_t *local_work_size,
                        cl_uint num_events_in_wait_list,
                        const cl_event *event_wait_list, cl_event *event)
{
  __typeof__ (clEnqueueNDRangeKernel) *real;
  find_real ("clEnqueueNDRangeKernel", &real);
  if (*local_work_size > most_items (kernel))
    return CL_INVALID_WORK_GROUP_SIZE;
  large_launches += *local_work_size > MOST_ITEMS;
  return real (command_queue, kernel, work_dim, global_work_offset,
               global_work_size, local_work_size, num_events_in_wait_list,
               event_wait_list, event);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  struct trial_problem problem = typical_problem (&smx_squared_error_operator,
                                                  SEQMIX_F32, false, 2, 90);
  struct tally tally = { 0 };
  heeds_required_size = true;
  large_launches = 0;
  check_problem (&tally, context, &problem);
  int before = queries;
  check_problem (&tally, context, &problem);
  report_tally (&tally, device, "a kernel is built again for its size");
  tap_ok (large_launches > 0 && queries == before, "%s: and only once",
          device->name);

  seqmix_context *other = tap_context (device->name);
  struct trial trial;
  start_trial (&trial, other, &problem);
  heeds_required_size = false;
  tap_ok (!trial_run (&trial)
              && refused_with (other, trial.status, SEQMIX_ERROR_UNSUPPORTED,
                               "for at most 32"),
          "%s: where that does not help, the message has the limit",
          device->name);
  trial_destroy (&trial);
  seqmix_context_destroy (other);
}

int
main (void)
{
  tap_each_device ("opencl", test_device);
  return tap_done ();
}
