/* Finds a device's matrix instructions, and checks them against plain
   arithmetic before their first use.  The verdict is kept on the disk, for
   that driver and that source.  If they fail, the plain kernels run.  */

#include <stdio.h>
#include <stdlib.h>

#include "cl/plugin/opencl.h"
#include "gpu/common/mma.h"

/* Of cl_nv_device_attribute_query and cl_intel_required_subgroup_size.  */
#define COMPUTE_CAPABILITY_MAJOR_NV 0x4000
#define SUB_GROUP_SIZES_INTEL 0x4108

static const char *const names[] = {
  [SMX_NO_MMA] = "none",    [SMX_MMA_SYNC] = "mma.sync",
  [SMX_MFMA] = "mfma",      [SMX_WMMA_11] = "wmma11",
  [SMX_WMMA_12] = "wmma12", [SMX_DPAS_16] = "dpas16",
  [SMX_DPAS_8] = "dpas8",
};

struct choice
{
  int mma; /* negative: the environment names none that we know */
  bool emulated;
  bool scans; /* they take the scans too, and not only the products */
};

enum verdict
{
  UNCHECKED,
  PASSED,
  NOT_BUILT,
  DISAGREED
};

static bool
starts_with (const char *text, const char *start)
{
  return strncmp (text, start, strlen (start)) == 0;
}

static bool
has_extension (cl_device_id device, const char *name)
{
  char list[16384] = "";
  clGetDeviceInfo (device, CL_DEVICE_EXTENSIONS, sizeof list - 1, list, NULL);
  return strstr (list, name);
}

static int
instructions_of (cl_device_id device)
{
  cl_ulong local_bytes = 0;
  clGetDeviceInfo (device, CL_DEVICE_LOCAL_MEM_SIZE, sizeof local_bytes,
                   &local_bytes, NULL);
  if (local_bytes < SMX_MMA_LOCAL_BYTES)
    return SMX_NO_MMA;
  char name[256] = "";
  clGetDeviceInfo (device, CL_DEVICE_NAME, sizeof name - 1, name, NULL);
  if (starts_with (name, "gfx90a") || starts_with (name, "gfx94")
      || starts_with (name, "gfx95"))
    return SMX_MFMA;
  if (starts_with (name, "gfx11"))
    return SMX_WMMA_11;
  if (starts_with (name, "gfx120"))
    return SMX_WMMA_12;
  if (has_extension (device, "cl_intel_subgroup_matrix_multiply_accumulate"))
    {
      /* The extension takes the least size of subgroup.  */
      size_t sizes[8] = { 0 };
      clGetDeviceInfo (device, SUB_GROUP_SIZES_INTEL, sizeof sizes, sizes,
                       NULL);
      for (size_t i = 0; i < SMX_COUNT_OF (sizes); i++)
        if (sizes[i] == 8)
          return SMX_DPAS_8;
      return SMX_DPAS_16;
    }
  cl_uint major = 0;
  if (has_extension (device, "cl_nv_device_attribute_query"))
    clGetDeviceInfo (device, COMPUTE_CAPABILITY_MAJOR_NV, sizeof major, &major,
                     NULL);
  return major >= 8 ? SMX_MMA_SYNC : SMX_NO_MMA;
}

/* Intel's GPUs have too few registers for the scans, which would keep their
   fragments in memory.  They run there only if the user names dpas16.  */
static struct choice
choice_for (cl_device_id device)
{
  static const char prefix[] = "emulated-";
  const char *wanted = secure_getenv ("SEQMIX_OPENCL_MMA");
  if (!wanted || !*wanted)
    {
      int mma = instructions_of (device);
      return (struct choice){ mma, false,
                              mma != SMX_DPAS_16 && mma != SMX_DPAS_8 };
    }
  struct choice choice
      = { SMX_COUNT_OF (names), starts_with (wanted, prefix), false };
  wanted += choice.emulated ? strlen (prefix) : 0;
  while (--choice.mma >= 0 && strcmp (wanted, names[choice.mma]) != 0)
    continue;
  choice.scans = choice.mma != SMX_DPAS_8;
  return choice;
}

static uint64_t
key_of (cl_device_id device, struct choice choice)
{
  char name[32];
  snprintf (name, sizeof name, "verdict %d %d", choice.mma, choice.emulated);
  return smx_cl_cache_key (device, smx_cl_find_source ("mma_check")->text,
                           name);
}

static enum verdict
cached_verdict (uint64_t key)
{
  size_t bytes = 0;
  unsigned char *data = smx_cl_cache_read (key, &bytes);
  enum verdict verdict = data && *data <= DISAGREED ? *data : UNCHECKED;
  free (data);
  return verdict;
}

void
smx_cl_describe_mma (cl_device_id device, char *text, size_t size)
{
  static const char *const phrases[][2]
      = { [UNCHECKED] = { "with", " if it passes its check" },
          [PASSED] = { "with", "" },
          [NOT_BUILT] = { "plain kernels:", " does not build" },
          [DISAGREED] = { "plain kernels:", " computes wrongly" } };
  struct choice choice = choice_for (device);
  if (choice.mma <= SMX_NO_MMA)
    return;
  enum verdict verdict = cached_verdict (key_of (device, choice));
  snprintf (text, size, ", %s %s%s%s%s", phrases[verdict][0],
            choice.emulated ? "emulated-" : "", names[choice.mma],
            verdict > PASSED || choice.scans ? "" : " for products only",
            phrases[verdict][1]);
}

enum
{
  MOST_ITEMS = SMX_MMA_ITEMS (SMX_MFMA),
  SPACE_BYTES = SMX_MMA_SUBGROUPS * 2 * 256 * 2
};

/* Fails only if the device could not be asked.  */
static seqmix_status
check_type (struct smx_cl *cl, seqmix_dtype dtype, void *const *handles,
            enum verdict *verdict)
{
  struct smx_device *device = &cl->gpu.device;
  const seqmix_tensor passes
      = smx_dense (handles[0], SEQMIX_OPENCL, SEQMIX_I32, 0, NULL);
  const seqmix_tensor space
      = smx_dense (handles[1], SEQMIX_OPENCL, dtype, 0, NULL);
  struct smx_mma_check_params p = { .seed = 16 * (int64_t)dtype };
  struct smx_launch launch
      = { .kernel = "mma_check",
          .dtype = dtype,
          .groups = 1,
          .group_size = (int64_t)SMX_MMA_ITEMS (cl->gpu.limits.mma),
          .buffers = { &passes, &space },
          SMX_PARAMS (p) };
  int32_t counts[MOST_ITEMS];
  SMX_TRY (smx_cl_fill (device, handles[0], 0, sizeof counts));
  seqmix_status status = smx_gpu_launch (&cl->gpu, NULL, &launch);
  if (status != SEQMIX_OK)
    {
      *verdict = NOT_BUILT;
      return status == SEQMIX_ERROR_MEMORY ? status : SEQMIX_OK;
    }
  SMX_TRY (smx_cl_download (device, counts, handles[0], 0, sizeof counts));
  *verdict = PASSED;
  for (int i = 0; i < launch.group_size; i++)
    if (counts[i] != SMX_MMA_CHECKS)
      *verdict = DISAGREED;
  return SEQMIX_OK;
}

static seqmix_status
check (struct smx_cl *cl, enum verdict *verdict)
{
  struct smx_device *device = &cl->gpu.device;
  void *handles[2] = { NULL, NULL };
  seqmix_status status
      = smx_cl_allocate (device, MOST_ITEMS * sizeof (int32_t), &handles[0]);
  if (status == SEQMIX_OK)
    status = smx_cl_allocate (device, SPACE_BYTES, &handles[1]);
  if (status == SEQMIX_OK)
    status = check_type (cl, SEQMIX_BF16, handles, verdict);
  if (status == SEQMIX_OK && *verdict == PASSED)
    status = check_type (cl, SEQMIX_F16, handles, verdict);
  for (int i = 0; i < 2; i++)
    if (handles[i])
      smx_cl_release (device, handles[i]);
  return status;
}

seqmix_status
smx_cl_choose_mma (struct smx_cl *cl)
{
  struct smx_gpu_limits *limits = &cl->gpu.limits;
  struct choice choice = choice_for (cl->id);
  if (choice.mma < 0)
    return SMX_FAIL (&cl->gpu.device, SEQMIX_ERROR_ARGUMENT,
                     "SEQMIX_OPENCL_MMA names no matrix instructions");
  if (choice.mma == SMX_NO_MMA)
    return SEQMIX_OK;
  limits->mma = choice.mma;
  cl->emulates_mma = choice.emulated;
  uint64_t key = key_of (cl->id, choice);
  enum verdict verdict = cached_verdict (key);
  if (verdict == UNCHECKED)
    {
      SMX_TRY (check (cl, &verdict));
      smx_cl_cache_write (key, &(unsigned char){ verdict }, 1);
    }
  if (verdict != PASSED)
    {
      limits->mma = SMX_NO_MMA;
      cl->emulates_mma = false;
      return SEQMIX_OK;
    }
  /* An emulation takes a GPU's chunks too.  */
  limits->is_cpu = false;
  limits->is_lean |= choice.mma == SMX_DPAS_8;
  if (choice.scans)
    limits->mma_dtypes
        = SEQMIX_DTYPE_BIT (SEQMIX_BF16) | SEQMIX_DTYPE_BIT (SEQMIX_F16);
  /* f32 takes six products for one, which is known to pay only here.  */
  if (choice.mma == SMX_MMA_SYNC)
    limits->mma_dtypes |= SEQMIX_DTYPE_BIT (SEQMIX_F32);
  return SEQMIX_OK;
}
