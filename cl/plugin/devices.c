/* Lists the devices of all platforms, and attaches a context to one.  */

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "cl/plugin/opencl.h"

#include <CL/cl_ext.h>

enum
{
  MOST_PLATFORMS = 32,
  MOST_DEVICES = 128,
  PCI_BUS_INFO_KHR = 0x410F, /* older headers lack it */
  NVIDIA = 0x10DE,
  INTEL = 0x8086,
  /* The longest walk of a work-group, under a watchdog.  That is 256 chunks,
     so i915's 0.64 s allow each 2.5 ms.  */
  WATCHED_TOKENS = 16384
};

/* The plugin's only mutable globals.  Each entry is written once.  All our
   contexts on a device share one cl_context, which is never released: CLBlast
   would keep every one that it saw, and compile again for each.  */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cl_uint device_count;
static cl_device_id devices[MOST_DEVICES];
static seqmix_device_info descriptions[MOST_DEVICES];
static cl_context shared_contexts[MOST_DEVICES];

seqmix_status
smx_cl_exclusively (struct smx_cl *cl, bool keep_signals,
                    seqmix_status (*work) (void *), void *data)
{
  pthread_mutex_lock (&lock);
  seqmix_status status
      = keep_signals ? cl->gpu.device.services->keeping_signals (work, data)
                     : work (data);
  pthread_mutex_unlock (&lock);
  return status;
}

/* A property of 32 or 64 bits; 0 if the device does not know it.  */
static int64_t
number (cl_device_id device, cl_device_info property)
{
  union
  {
    cl_uint narrow;
    cl_ulong wide;
  } value = { .wide = 0 };
  size_t size = 0;
  clGetDeviceInfo (device, property, sizeof value, &value, &size);
  return size == sizeof value.narrow ? value.narrow : (int64_t)value.wide;
}

struct text
{
  char text[256];
};

static struct text
text_of (cl_device_id device, cl_device_info property)
{
  struct text value = { "" };
  clGetDeviceInfo (device, property, sizeof value.text - 1, value.text, NULL);
  return value;
}

static cl_platform_id
platform_of (cl_device_id device)
{
  cl_platform_id platform = NULL;
  clGetDeviceInfo (device, CL_DEVICE_PLATFORM, sizeof (cl_platform_id),
                   &platform, NULL);
  return platform;
}

static struct text
platform_name (cl_device_id device)
{
  struct text name = { "" };
  clGetPlatformInfo (platform_of (device), CL_PLATFORM_NAME,
                     sizeof name.text - 1, name.text, NULL);
  return name;
}

bool
smx_cl_is_pocl (cl_device_id device)
{
  return strcmp (platform_name (device).text, "Portable Computing Language")
         == 0;
}

static struct smx_gpu_limits
limits_of (cl_device_id device)
{
  size_t sizes[16] = { 1 };
  clGetDeviceInfo (device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof sizes, sizes,
                   NULL);
  int64_t most = smx_min (number (device, CL_DEVICE_MAX_WORK_GROUP_SIZE),
                          (int64_t)sizes[0]);
  /* A simulator claims to be of every type.  */
  int64_t type = number (device, CL_DEVICE_TYPE)
                 & (CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_CPU);
  struct smx_gpu_limits limits = {
    .local_bytes = number (device, CL_DEVICE_LOCAL_MEM_SIZE),
    .group_size = 1,
    .compute_units = number (device, CL_DEVICE_MAX_COMPUTE_UNITS),
    .is_lean = type == CL_DEVICE_TYPE_GPU
               && number (device, CL_DEVICE_VENDOR_ID) == INTEL,
    .is_gpu = type == CL_DEVICE_TYPE_GPU,
    .is_cpu = type == CL_DEVICE_TYPE_CPU,
    .has_f64 = number (device, CL_DEVICE_DOUBLE_FP_CONFIG) != 0,
  };
  while (limits.group_size * 2 <= most)
    limits.group_size *= 2;
  return limits;
}

/* Null if there is none.  */
static const char *
problem_of (cl_device_id device)
{
  static const char oldest[] = "OpenCL C 1.2";
  if (!number (device, CL_DEVICE_AVAILABLE))
    return "the driver says that it is not available";
  if (!number (device, CL_DEVICE_COMPILER_AVAILABLE))
    return "its driver has no compiler";
  if (strncmp (text_of (device, CL_DEVICE_OPENCL_C_VERSION).text, oldest,
               strlen (oldest))
      < 0)
    return "it lacks OpenCL C 1.2";
  if (strcmp (text_of (device, CL_DEVICE_PROFILE).text, "FULL_PROFILE") != 0)
    return "it has only the embedded profile";
  if (!number (device, CL_DEVICE_ENDIAN_LITTLE)
      != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__))
    return "its byte order is not the host's";
  return NULL;
}

/* From cl_khr_pci_bus_info, or else cl_amd_device_attribute_query, which has
   no domain.  A driver refuses a query that it does not know.  */
static void
describe_address (cl_device_id device, char *text, size_t size)
{
  static const char format[] = "%04x:%02x:%02x.%x";
  cl_uint pci[4]; /* domain, bus, device, function */
  cl_device_topology_amd amd;
  if (!clGetDeviceInfo (device, PCI_BUS_INFO_KHR, sizeof pci, pci, NULL))
    snprintf (text, size, format, pci[0], pci[1], pci[2], pci[3]);
  else if (!clGetDeviceInfo (device, CL_DEVICE_TOPOLOGY_AMD, sizeof amd, &amd,
                             NULL)
           && amd.raw.type == CL_DEVICE_TOPOLOGY_TYPE_PCIE_AMD)
    snprintf (text, size, format, 0U, (cl_uchar)amd.pcie.bus,
              (cl_uchar)amd.pcie.device, (cl_uchar)amd.pcie.function);
}

static void
describe_hardware (cl_device_id device, seqmix_device_info *info)
{
  info->is_integrated
      = info->is_gpu && number (device, CL_DEVICE_HOST_UNIFIED_MEMORY);
  info->memory_bytes = number (device, CL_DEVICE_GLOBAL_MEM_SIZE);
  info->largest_buffer_bytes = number (device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  snprintf (info->driver, sizeof info->driver, "%.50s %.50s, %.55s",
            platform_name (device).text,
            text_of (device, CL_DRIVER_VERSION).text,
            text_of (device, CL_DEVICE_VERSION).text);
  describe_address (device, info->pci_address, sizeof info->pci_address);
}

static seqmix_device_info
description_of (cl_device_id device)
{
  struct text platform = platform_name (device);
  const char *problem = problem_of (device);
  struct smx_gpu_limits limits = limits_of (device);
  seqmix_device_info info = { .size = sizeof info,
                              .usable = !problem,
                              .is_gpu = limits.is_gpu,
                              .dtypes = SMX_FLOAT_DTYPES };
  if (!limits.has_f64)
    info.dtypes &= ~SEQMIX_DTYPE_BIT (SEQMIX_F64);
  snprintf (info.description, sizeof info.description, "%.70s (%.40s)",
            text_of (device, CL_DEVICE_NAME).text, platform.text);
  snprintf (info.problem, sizeof info.problem, "%s", problem ? problem : "");
  describe_hardware (device, &info);
  return info;
}

/* Khronos's loader, which comes with CUDA, cuts this variable at its colons,
   in place.  The caller's child processes would find only the first driver. */
static cl_uint
list_platforms (cl_platform_id *platforms)
{
  char *drivers = getenv ("OCL_ICD_FILENAMES");
  size_t length = drivers ? strlen (drivers) : 0;
  cl_uint count = 0;
  cl_int code = clGetPlatformIDs (MOST_PLATFORMS, platforms, &count);
  for (size_t i = 0; i < length; i++)
    if (!drivers[i])
      drivers[i] = ':';
  return code == CL_SUCCESS ? count : 0;
}

/* The core calls this once, before anything else.  */
seqmix_status
smx_cl_count (const struct smx_services *services, struct smx_error *error,
              int *count)
{
  cl_platform_id platforms[MOST_PLATFORMS];
  cl_uint platform_count = list_platforms (platforms);
  if (platform_count == 0)
    return services->fail (error, SEQMIX_ERROR_NO_DEVICE,
                           "no OpenCL platform is installed");
  cl_uint total = 0;
  for (int i = 0; i < smx_min (platform_count, MOST_PLATFORMS); i++)
    {
      cl_uint found = 0;
      if (clGetDeviceIDs (platforms[i], CL_DEVICE_TYPE_ALL,
                          MOST_DEVICES - total, devices + total, &found)
          == CL_SUCCESS)
        total = (cl_uint)smx_min (total + found, MOST_DEVICES);
    }
  if (total == 0)
    return services->fail (error, SEQMIX_ERROR_NO_DEVICE,
                           "no OpenCL platform has a device (PoCL has none if "
                           "it cannot write its cache)");
  for (cl_uint i = 0; i < total; i++)
    descriptions[i] = description_of (devices[i]);
  device_count = total;
  *count = (int)total;
  return SEQMIX_OK;
}

void
smx_cl_describe (int index, seqmix_device_info *info)
{
  *info = descriptions[index];
  size_t length = strlen (info->description);
  smx_cl_describe_mma (devices[index], info->description + length,
                       sizeof info->description - length);
}

/* A sub-device counts as its root.  Negative if it is not listed.  */
static int
index_of (cl_device_id device)
{
  while (device)
    {
      for (cl_uint i = 0; i < device_count; i++)
        if (devices[i] == device)
          return (int)i;
      cl_device_id parent = NULL;
      clGetDeviceInfo (device, CL_DEVICE_PARENT_DEVICE, sizeof (cl_device_id),
                       &parent, NULL);
      device = parent;
    }
  return -1;
}

static seqmix_status
adopt_queue (struct smx_cl *cl, cl_command_queue queue)
{
  struct smx_device *device = &cl->gpu.device;
  cl_command_queue_properties properties = 0;
  if (clGetCommandQueueInfo (queue, CL_QUEUE_PROPERTIES, sizeof properties,
                             &properties, NULL)
      || clGetCommandQueueInfo (queue, CL_QUEUE_DEVICE, sizeof (cl_device_id),
                                &cl->id, NULL)
      || clGetCommandQueueInfo (queue, CL_QUEUE_CONTEXT, sizeof (cl_context),
                                &cl->context, NULL))
    return SMX_FAIL (device, SEQMIX_ERROR_ARGUMENT,
                     "opencl_queue is not a command queue");
  if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
    return SMX_FAIL (device, SEQMIX_ERROR_ARGUMENT,
                     "opencl_queue is out of order, but must be in order");
  int index = index_of (cl->id);
  if (index < 0 || (device->index >= 0 && device->index != index))
    return SMX_FAIL (device, SEQMIX_ERROR_ARGUMENT,
                     "opencl_queue belongs to another device");
  /* The queue keeps its context alive.  */
  SMX_TRY (
      smx_cl_check (cl, clRetainCommandQueue (queue), "clRetainCommandQueue"));
  device->index = index;
  cl->queue = queue;
  cl->profiling = properties & CL_QUEUE_PROFILING_ENABLE;
  return SEQMIX_OK;
}

static seqmix_status
create_queue (void *data)
{
  struct smx_cl *cl = data;
  int index = cl->gpu.device.index;
  cl_int code = CL_SUCCESS;
  cl->id = devices[index];
  cl_context_properties properties[]
      = { CL_CONTEXT_PLATFORM, (cl_context_properties)platform_of (cl->id),
          0 };
  if (!shared_contexts[index])
    shared_contexts[index]
        = clCreateContext (properties, 1, &cl->id, NULL, NULL, &code);
  SMX_TRY (smx_cl_check (cl, code, "clCreateContext"));
  cl->context = shared_contexts[index];
  cl->profiling = true;
  cl->queue = clCreateCommandQueue (cl->context, cl->id,
                                    CL_QUEUE_PROFILING_ENABLE, &code);
  return smx_cl_check (cl, code, "clCreateCommandQueue");
}

/* Only NVIDIA's driver says whether it ends a long kernel.  */
static bool
may_have_watchdog (const struct smx_cl *cl)
{
  cl_bool times_out = CL_TRUE;
  if (number (cl->id, CL_DEVICE_VENDOR_ID) == NVIDIA)
    clGetDeviceInfo (cl->id, CL_DEVICE_KERNEL_EXEC_TIMEOUT_NV,
                     sizeof times_out, &times_out, NULL);
  return cl->gpu.limits.is_gpu && times_out;
}

seqmix_status
smx_cl_attach (struct smx_cl *cl)
{
  struct smx_device *device = &cl->gpu.device;
  SMX_TRY (device->options.opencl_queue
               ? adopt_queue (cl, device->options.opencl_queue)
               : smx_cl_exclusively (cl, false, create_queue, cl));
  device->stream = cl->queue;
  cl->gpu.limits = limits_of (cl->id);
  int64_t largest = smx_max (number (cl->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
                             SMX_SCRATCH_ALIGNMENT);
  device->largest_buffer = largest - largest % SMX_SCRATCH_ALIGNMENT;
  device->memory_bytes
      = smx_max (number (cl->id, CL_DEVICE_GLOBAL_MEM_SIZE), largest);
  device->longest_stretch = may_have_watchdog (cl) ? WATCHED_TOKENS : 0;
  cl->sub_buffer_alignment
      = smx_max (number (cl->id, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8,
                 SMX_SCRATCH_ALIGNMENT);
  return SEQMIX_OK;
}
