/* How OpenCL's GPUs are described and chosen.  The program stands in for the
   loader, with devices that answer as the vendors' do, and run nothing.  */

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <signal.h>
#include <stdlib.h>

#include "../tap.h"
#include "core/context/context.h"
#include "gpu/gpu.h"

#define EXPORTED __attribute__ ((visibility ("default")))

enum
{
  PCI_BUS_INFO_KHR = 0x410F,
  INTEL = 0x8086,
  AMD = 0x1002,
  NVIDIA = 0x10DE
};

static struct gpu
{
  cl_uint vendor, unified, has_f64, times_out;
  cl_uint pci[4];
  const char *address;
  bool is_watched;
} gpus[] = {
  { INTEL, true, true, false, { 0, 0, 2, 0 }, "0000:00:02.0", true },
  { AMD, false, false, false, { 0, 0xc3, 0, 1 }, "0000:c3:00.1", true },
  { NVIDIA, false, false, false, { 1, 0x3b, 0, 0 }, "0001:3b:00.0", false },
  { NVIDIA, false, false, true, { 0 }, "", true },
  { INTEL, false, false, false, { 0, 3, 0, 0 }, "0000:03:00.0", true },
};

/* Of AMD's, once no more contexts are to be made.  */
static char amd_name[16];

static cl_int
answer (const void *value, size_t size, size_t room, void *to, size_t *written)
{
  if (to && room < size)
    return CL_INVALID_VALUE;
  if (to)
    memcpy (to, value, size);
  if (written)
    *written = size;
  return CL_SUCCESS;
}

#define ANSWER(value)                                                         \
  answer (&(value), sizeof (value), param_value_size, param_value,            \
          param_value_size_ret)

EXPORTED cl_int
clGetDeviceInfo (cl_device_id device, cl_device_info param_name,
                 size_t param_value_size, void *param_value,
                 size_t *param_value_size_ret)
{
  const struct gpu *gpu = (const void *)device;
  cl_device_topology_amd topology
      = { .pcie = { .type = CL_DEVICE_TOPOLOGY_TYPE_PCIE_AMD,
                    .bus = (cl_char)gpu->pci[1],
                    .function = (cl_char)gpu->pci[3] } };
  switch (param_name)
    {
    case CL_DEVICE_AVAILABLE:
    case CL_DEVICE_COMPILER_AVAILABLE:
    case CL_DEVICE_ENDIAN_LITTLE:
      return ANSWER ((cl_bool){ CL_TRUE });
    case CL_DEVICE_PLATFORM:
      return ANSWER ((void *){ device });
    case CL_DEVICE_TYPE:
      return ANSWER ((cl_device_type){ CL_DEVICE_TYPE_GPU });
    case CL_DEVICE_OPENCL_C_VERSION:
      return ANSWER ("OpenCL C 1.2");
    case CL_DEVICE_PROFILE:
      return ANSWER ("FULL_PROFILE");
    case CL_DRIVER_VERSION:
      return ANSWER ("24.7");
    case CL_DEVICE_GLOBAL_MEM_SIZE:
      return ANSWER ((cl_ulong){ (cl_ulong)16 << 30 });
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE:
      return ANSWER ((cl_ulong){ (cl_ulong)4 << 30 });
    case CL_DEVICE_DOUBLE_FP_CONFIG:
      return ANSWER ((cl_device_fp_config){ gpu->has_f64 });
    case CL_DEVICE_LOCAL_MEM_SIZE:
      return ANSWER ((cl_ulong){ 64 << 10 });
    case CL_DEVICE_NAME:
      return gpu->vendor == AMD ? ANSWER (amd_name) : CL_INVALID_VALUE;
    case CL_DEVICE_VENDOR_ID:
      return ANSWER (gpu->vendor);
    case CL_DEVICE_HOST_UNIFIED_MEMORY:
      return ANSWER (gpu->unified);
    case CL_DEVICE_KERNEL_EXEC_TIMEOUT_NV:
      return gpu->vendor == NVIDIA ? ANSWER (gpu->times_out)
                                   : CL_INVALID_VALUE;
    case CL_DEVICE_TOPOLOGY_AMD:
      return gpu->vendor == AMD ? ANSWER (topology) : CL_INVALID_VALUE;
    case PCI_BUS_INFO_KHR:
      return gpu->vendor != AMD && *gpu->address ? ANSWER (gpu->pci)
                                                 : CL_INVALID_VALUE;
    default:
      return CL_INVALID_VALUE;
    }
}

EXPORTED cl_int
clGetPlatformInfo (cl_platform_id platform, cl_platform_info param_name,
                   size_t param_value_size, void *param_value,
                   size_t *param_value_size_ret)
{
  (void)param_name;
  if (((const struct gpu *)(void *)platform)->vendor != INTEL)
    return ANSWER ("Other Graphics");
  return ANSWER ("Intel(R) OpenCL Graphics");
}

EXPORTED cl_int
clGetPlatformIDs (cl_uint num_entries, cl_platform_id *platforms,
                  cl_uint *num_platforms)
{
  (void)num_entries;
  signal (SIGSEGV, _Exit);
  signal (SIGBUS, _Exit);
  *platforms = NULL;
  *num_platforms = 1;
  return CL_SUCCESS;
}

EXPORTED cl_int
clGetDeviceIDs (cl_platform_id platform, cl_device_type device_type,
                cl_uint num_entries, cl_device_id *devices,
                cl_uint *num_devices)
{
  (void)platform, (void)device_type, (void)num_entries;
  *num_devices = SMX_COUNT_OF (gpus);
  for (cl_uint i = 0; i < *num_devices; i++)
    devices[i] = (void *)&gpus[i];
  return CL_SUCCESS;
}

/* A null context and queue are never used or released.  */

EXPORTED cl_context
clCreateContext (const cl_context_properties *properties, cl_uint num_devices,
                 const cl_device_id *devices,
                 void (*pfn_notify) (const char *, const void *, size_t,
                                     void *),
                 void *user_data, cl_int *errcode_ret)
{
  (void)properties, (void)num_devices, (void)devices, (void)pfn_notify,
      (void)user_data;
  *errcode_ret = CL_SUCCESS;
  return NULL;
}

EXPORTED cl_command_queue
clCreateCommandQueue (cl_context context, cl_device_id device,
                      cl_command_queue_properties properties,
                      cl_int *errcode_ret)
{
  (void)context, (void)device, (void)properties;
  *errcode_ret = CL_SUCCESS;
  return NULL;
}

static void
test_description (int index)
{
  char name[] = "opencl:0";
  name[7] = (char)('0' + index);
  seqmix_context *context = tap_context (name);
  seqmix_device_info info = device_of (context);
  tap_ok (info.is_integrated == gpus[index].unified
              && strcmp (info.pci_address, gpus[index].address) == 0
              && strstr (info.driver, "Graphics 24.7")
              && info.memory_bytes == (int64_t)16 << 30
              && info.largest_buffer_bytes == (int64_t)4 << 30,
          "%s is described as its driver says, at '%s'", name,
          info.pci_address);
  tap_ok ((smx_gpu_class ((struct smx_gpu *)context->device) == SMX_LEAN_GPU)
              == (gpus[index].vendor == INTEL),
          "%s has the tiles of its vendor", name);
  tap_ok ((context->device->longest_stretch > 0) == gpus[index].is_watched,
          "%s takes long sequences %s", name,
          gpus[index].is_watched ? "in stretches" : "whole");
  seqmix_context_destroy (context);
}

static void
test_choice (const char *asked, int64_t dtypes, const char *wanted,
             const char *reason)
{
  seqmix_context *context = tap_context_with (
      asked, (seqmix_context_options){ sizeof (seqmix_context_options),
                                       .required_dtypes = dtypes });
  if (strncmp (device_of (context).name, "cuda", 4) == 0)
    tap_skip (asked, "CUDA comes first");
  else
    tap_ok (strcmp (device_of (context).name, wanted) == 0
                && strstr (seqmix_context_passed_over (context), reason),
            "%s takes %s", asked, wanted);
  seqmix_context_destroy (context);
}

static void
test_matrix_units (const char *name, const char *ending)
{
  stpcpy (amd_name, name);
  seqmix_device_info info;
  seqmix_device_info_init (&info, sizeof info);
  for (int i = 0; strcmp (info.name, "opencl:1") != 0; i++)
    if (seqmix_device_query (i, &info) != SEQMIX_OK)
      break;
  const char *said = strrchr (info.description, ')');
  tap_ok (said && strcmp (said + 1, ending) == 0, "%s%s", name, ending);
}

int
main (void)
{
  unsetenv ("SEQMIX_DEVICE");
  for (int i = 0; i < (int)SMX_COUNT_OF (gpus); i++)
    test_description (i);
  tap_ok (signal (SIGSEGV, SIG_DFL) == _Exit
              && signal (SIGBUS, SIG_DFL) != _Exit,
          "beside an Intel card, the drivers' handler of SIGSEGV alone stays");
  test_choice ("opencl", 0, "opencl:1", "");
  test_choice ("auto", 0, "opencl:1", "opencl:0: it is integrated");
  test_choice ("auto", SEQMIX_DTYPE_BIT (SEQMIX_F64), "opencl:0",
               "opencl:3: it does not support f64");
  test_matrix_units ("gfx1030", "");
  test_matrix_units ("gfx942:xnack-", ", with mfma if it passes its check");
  test_matrix_units ("gfx1100", ", with wmma11 if it passes its check");
  test_matrix_units ("gfx1201", ", with wmma12 if it passes its check");
  return tap_done ();
}
