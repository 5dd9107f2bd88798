/* For a device that it does not know, CLBlast assumes work-groups of 256 and
   32 KiB of local memory.  This replaces the tiles of a smaller one, and on
   PoCL's CPU those that are slow to compile.  */

#include "cl/plugin/opencl.h"

#include <clblast_c.h>

enum
{
  ASSUMED_GROUP_SIZE = 256,
  ASSUMED_LOCAL_BYTES = 32768,
  MOST_PARAMETERS = 16
};

struct tuning
{
  const char *kernel;
  struct
  {
    const char *name;
    size_t value;
  } parameters[MOST_PARAMETERS];
};

static seqmix_status
override (struct smx_cl *cl, const struct tuning *tuning)
{
  const char *names[MOST_PARAMETERS];
  size_t values[MOST_PARAMETERS], count = 0;
  for (; count < MOST_PARAMETERS && tuning->parameters[count].name; count++)
    {
      names[count] = tuning->parameters[count].name;
      values[count] = tuning->parameters[count].value;
    }
  CLBlastStatusCode code = CLBlastOverrideParameters (
      cl->id, tuning->kernel, CLBlastPrecisionSingle, count, names, values);
  if (code == CLBlastSuccess)
    code = CLBlastOverrideParameters (
        cl->id, tuning->kernel, CLBlastPrecisionDouble, count, names, values);
  return smx_cl_check (cl, code, "CLBlastOverrideParameters");
}

/* The four kernels for small products take most of the time to compile.  One
   element for each work-item leaves them little to unroll.  */
static seqmix_status
fit_cpu (struct smx_cl *cl)
{
  /* clang-format off */
  static const struct tuning direct =
    { "XgemmDirect", { { "KWID", 1 }, { "WGD", 8 },
                       { "MDIMAD", 8 }, { "MDIMCD", 8 },
                       { "NDIMBD", 8 }, { "NDIMCD", 8 },
                       { "PADA", 0 }, { "PADB", 0 },
                       { "VWMD", 1 }, { "VWND", 1 } } };
  /* clang-format on */
  return override (cl, &direct);
}

seqmix_status
smx_cl_fit_clblast (struct smx_cl *cl)
{
  const struct smx_gpu_limits *limits = &cl->gpu.limits;
  if (limits->group_size >= ASSUMED_GROUP_SIZE
      && limits->local_bytes >= ASSUMED_LOCAL_BYTES)
    return limits->is_cpu && smx_cl_is_pocl (cl->id) ? fit_cpu (cl)
                                                     : SEQMIX_OK;
  size_t side = 8; /* of a square work-group */
  while (side * side > (size_t)limits->group_size)
    side /= 2;
  /* clang-format off */
  const struct tuning tunings[] = {
    { "Xgemm", { { "GEMMK", 0 }, { "KREG", 1 }, { "KWG", 16 }, { "KWI", 2 },
                 { "MDIMA", side }, { "MDIMC", side }, { "MWG", 4 * side },
                 { "NDIMB", side }, { "NDIMC", side }, { "NWG", 4 * side },
                 { "SA", 0 }, { "SB", 0 }, { "STRM", 0 }, { "STRN", 0 },
                 { "VWM", 1 }, { "VWN", 1 } } },
    { "XgemmDirect", { { "KWID", 2 }, { "WGD", 2 * side },
                       { "MDIMAD", side }, { "MDIMCD", side },
                       { "NDIMBD", side }, { "NDIMCD", side },
                       { "PADA", 1 }, { "PADB", 1 },
                       { "VWMD", 1 }, { "VWND", 1 } } },
    { "Copy", { { "COPY_DIMX", side }, { "COPY_DIMY", side },
                { "COPY_VW", 1 }, { "COPY_WPT", 1 } } },
    { "Pad", { { "PAD_DIMX", side }, { "PAD_DIMY", side },
               { "PAD_WPTX", 1 }, { "PAD_WPTY", 1 } } },
    { "Transpose", { { "TRA_DIM", side }, { "TRA_PAD", 0 },
                     { "TRA_SHUFFLE", 0 }, { "TRA_WPT", 1 } } },
    { "Padtranspose", { { "PADTRA_PAD", 0 }, { "PADTRA_TILE", side },
                        { "PADTRA_WPT", 1 } } },
  };
  /* clang-format on */
  for (size_t i = 0; i < SMX_COUNT_OF (tunings); i++)
    SMX_TRY (override (cl, &tunings[i]));
  return SEQMIX_OK;
}
