/* Builds a kernel when a call first needs it in some type and variant,
   and launches kernels.  */

#include <stdio.h>
#include <stdlib.h>

#include "cl/plugin/opencl.h"

#include "cl/mma/params.h"

struct smx_cl_kernel
{
  struct smx_cl_kernel *next;
  const struct smx_cl_source *source;
  seqmix_dtype dtype;
  int variant;
  int64_t group_size; /* 0, or the one that the plugin had it built for */
  bool is_fixed;      /* it requires some size */
  int64_t most_items; /* of a work-group, as the driver says */
  cl_program program;
  cl_kernel kernel;
};

struct job
{
  struct smx_cl *cl;
  const struct smx_launch *launch;
  int buffer_count;
};

static cl_program
load_program (struct smx_cl *cl, uint64_t key, const char *options)
{
  size_t bytes;
  unsigned char *binary = smx_cl_cache_read (key, &bytes);
  if (!binary)
    return NULL;
  const unsigned char *binaries[] = { binary };
  cl_program program = clCreateProgramWithBinary (
      cl->context, 1, &cl->id, &bytes, binaries, NULL, NULL);
  free (binary);
  if (program && clBuildProgram (program, 1, &cl->id, options, NULL, NULL))
    {
      clReleaseProgram (program);
      return NULL;
    }
  return program;
}

static seqmix_status
report_log (struct smx_cl *cl, const struct smx_cl_kernel *entry, cl_int code)
{
  size_t bytes = 0;
  clGetProgramBuildInfo (entry->program, cl->id, CL_PROGRAM_BUILD_LOG, 0, NULL,
                         &bytes);
  char *log = calloc (bytes + 1, 1);
  if (log)
    clGetProgramBuildInfo (entry->program, cl->id, CL_PROGRAM_BUILD_LOG, bytes,
                           log, NULL);
  seqmix_status status = SMX_FAIL (
      &cl->gpu.device, SEQMIX_ERROR_DEVICE,
      "building the kernel %s failed with %s (%d):\n%s", entry->source->kernel,
      smx_cl_error_name (code), code, log ? log : "");
  free (log);
  return status;
}

/* From the disk, or the source.  PoCL compiles a kernel only when it is first
   launched, and is slow to read a file, so there kernels share a program.  */
static seqmix_status
obtain_program (struct smx_cl *cl, struct smx_cl_kernel *entry)
{
  const char *text = entry->source->text;
  bool is_pocl = smx_cl_is_pocl (cl->id);
  for (const struct smx_cl_kernel *other = cl->kernels; other && is_pocl;
       other = other->next)
    if (other->source->text == text && other->dtype == entry->dtype
        && other->variant == entry->variant
        && other->group_size == entry->group_size)
      {
        entry->program = other->program;
        clRetainProgram (entry->program);
        return SEQMIX_OK;
      }

  /* Without -w, some compilers print a count of warnings.  */
  char options[300];
  snprintf (options, sizeof options,
            "-cl-std=CL1.2 -w -DTYPE=%d -DVARIANT=%d -DSMX_DEVICE_CLASS=%d "
            "-DSMX_MMA=%d -DSMX_MMA_EMULATED=%d%s%s",
            (int)entry->dtype, entry->variant, smx_gpu_class (&cl->gpu),
            cl->gpu.limits.mma, cl->emulates_mma,
            is_pocl ? "" : " -DONE_KERNEL -DBUILD_",
            is_pocl ? "" : entry->source->kernel);
  /* From Xe-HPC on, a kernel can have twice the registers.  */
  if (cl->gpu.limits.mma == SMX_DPAS_16 && !cl->emulates_mma)
    stpcpy (options + strlen (options),
            " -DSMX_SUBGROUP_SIZE=16 -cl-intel-enable-auto-large-GRF-mode");
  size_t used = strlen (options);
  if (entry->group_size)
    snprintf (options + used, sizeof options - used, " -DSMX_GROUP_SIZE=%d",
              (int)entry->group_size);
  uint64_t key = smx_cl_cache_key (cl->id, text, options);
  /* PoCL has a cache of its own.  Without it, processes that load one binary
     would share a folder, which the first to finish removes.  */
  bool cached = !is_pocl;
  entry->program = cached ? load_program (cl, key, options) : NULL;
  if (entry->program)
    return SEQMIX_OK;

  cl_int code;
  entry->program
      = clCreateProgramWithSource (cl->context, 1, &text, NULL, &code);
  SMX_TRY (smx_cl_check (cl, code, "clCreateProgramWithSource"));
  int lock = smx_cl_lock_build (cl->id, key);
  code = clBuildProgram (entry->program, 1, &cl->id, options, NULL, NULL);
  smx_cl_unlock_build (lock);
  if (code == CL_OUT_OF_HOST_MEMORY)
    return smx_cl_check (cl, code, "clBuildProgram");
  if (code != CL_SUCCESS)
    return report_log (cl, entry, code);
  if (cached)
    smx_cl_cache_program (key, entry->program, cl->id);
  return SEQMIX_OK;
}

const struct smx_cl_source *
smx_cl_find_source (const char *kernel)
{
  const struct smx_cl_source *source = smx_cl_sources;
  while (source->kernel && strcmp (source->kernel, kernel) != 0)
    source++;
  return source->kernel ? source : NULL;
}

static seqmix_status
create_kernel (struct smx_cl *cl, const char *name,
               struct smx_cl_kernel *entry)
{
  entry->source = smx_cl_find_source (name);
  cl_int code = CL_INVALID_KERNEL_NAME;
  if (entry->source)
    {
      SMX_TRY (obtain_program (cl, entry));
      entry->kernel = clCreateKernel (entry->program, name, &code);
    }
  return smx_cl_check (cl, code, name);
}

static void
release_entry (struct smx_cl_kernel *entry)
{
  if (entry->kernel)
    clReleaseKernel (entry->kernel);
  if (entry->program)
    clReleaseProgram (entry->program);
  free (entry);
}

static seqmix_status
enqueue (const struct job *job, const struct smx_cl_kernel *entry)
{
  cl_kernel kernel = entry->kernel;
  const struct smx_launch *launch = job->launch;
  cl_int code = clSetKernelArg (kernel, (cl_uint)job->buffer_count,
                                launch->params_size, launch->params);
  for (int i = 0; i < job->buffer_count && code == CL_SUCCESS; i++)
    {
      const seqmix_tensor *tensor = launch->buffers[i];
      cl_mem buffer = smx_present (tensor) ? tensor->handle : NULL;
      code = clSetKernelArg (kernel, (cl_uint)i, sizeof (cl_mem), &buffer);
    }
  size_t local = (size_t)launch->group_size;
  size_t global = (size_t)launch->groups * local;
  if (code == CL_SUCCESS)
    code = clEnqueueNDRangeKernel (job->cl->queue, kernel, 1, NULL, &global,
                                   &local, 0, NULL, NULL);
  /* NVIDIA's driver takes more than it says, so the launch decides.  */
  if (code != CL_SUCCESS && launch->group_size > entry->most_items)
    return SMX_FAIL (&job->cl->gpu.device, SEQMIX_ERROR_UNSUPPORTED,
                     "%s needs work-groups of %zu, but the driver builds it "
                     "for at most %d (%s)",
                     launch->kernel, local, (int)entry->most_items,
                     smx_cl_error_name (code));
  return smx_cl_check (job->cl, code, launch->kernel);
}

/* Puts the new kernel first in the list.  */
static seqmix_status
add_kernel (struct smx_cl *cl, const struct smx_launch *launch,
            int64_t group_size)
{
  struct smx_cl_kernel *entry = malloc (sizeof *entry);
  if (!entry)
    return smx_cl_check (cl, CL_OUT_OF_HOST_MEMORY, launch->kernel);
  *entry = (struct smx_cl_kernel){ .next = cl->kernels,
                                   .dtype = launch->dtype,
                                   .variant = launch->variant,
                                   .group_size = group_size };
  seqmix_status status = create_kernel (cl, launch->kernel, entry);
  if (status != SEQMIX_OK)
    {
      release_entry (entry);
      return status;
    }
  size_t most = (size_t)cl->gpu.limits.group_size, required[3] = { 0 };
  clGetKernelWorkGroupInfo (entry->kernel, cl->id, CL_KERNEL_WORK_GROUP_SIZE,
                            sizeof most, &most, NULL);
  clGetKernelWorkGroupInfo (entry->kernel, cl->id,
                            CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof required,
                            required, NULL);
  entry->most_items = (int64_t)most;
  entry->is_fixed = *required != 0;
  cl->kernels = entry;
  return SEQMIX_OK;
}

static bool
takes_size (const struct smx_cl_kernel *entry, int64_t size)
{
  return entry->group_size ? size == entry->group_size
                           : entry->is_fixed || size <= entry->most_items;
}

/* A compiler may spend so many registers that a kernel takes smaller
   work-groups than the device does.  One that is told the size must make room
   for it.  */
static seqmix_status
first_launch (void *data)
{
  const struct job *job = data;
  struct smx_cl *cl = job->cl;
  SMX_TRY (add_kernel (cl, job->launch, 0));
  if (!takes_size (cl->kernels, job->launch->group_size))
    SMX_TRY (add_kernel (cl, job->launch, job->launch->group_size));
  return enqueue (job, cl->kernels);
}

seqmix_status
smx_plugin_launch (struct smx_gpu *gpu, const struct smx_launch *launch,
                   int buffer_count)
{
  struct job job = { (struct smx_cl *)gpu, launch, buffer_count };
  for (const struct smx_cl_kernel *entry = job.cl->kernels; entry;
       entry = entry->next)
    if (entry->dtype == launch->dtype && entry->variant == launch->variant
        && strcmp (entry->source->kernel, launch->kernel) == 0
        && takes_size (entry, launch->group_size))
      return enqueue (&job, entry);
  return smx_cl_exclusively (job.cl, true, first_launch, &job);
}

void
smx_cl_release_kernels (struct smx_cl *cl)
{
  while (cl->kernels)
    {
      struct smx_cl_kernel *entry = cl->kernels;
      cl->kernels = entry->next;
      release_entry (entry);
    }
}
