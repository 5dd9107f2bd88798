/* OpenCL's error codes, as statuses and messages.  */

#include "cl/plugin/opencl.h"

#define NAMED(code)                                                           \
  {                                                                           \
    code, #code                                                               \
  }

const char *
smx_cl_error_name (cl_int code)
{
  static const struct
  {
    cl_int code;
    const char *name;
  } names[] = {
    NAMED (CL_DEVICE_NOT_FOUND),
    NAMED (CL_DEVICE_NOT_AVAILABLE),
    NAMED (CL_COMPILER_NOT_AVAILABLE),
    NAMED (CL_MEM_OBJECT_ALLOCATION_FAILURE),
    NAMED (CL_OUT_OF_RESOURCES),
    NAMED (CL_OUT_OF_HOST_MEMORY),
    NAMED (CL_BUILD_PROGRAM_FAILURE),
    NAMED (CL_MISALIGNED_SUB_BUFFER_OFFSET),
    NAMED (CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST),
    NAMED (CL_INVALID_VALUE),
    NAMED (CL_INVALID_DEVICE),
    NAMED (CL_INVALID_CONTEXT),
    NAMED (CL_INVALID_COMMAND_QUEUE),
    NAMED (CL_INVALID_MEM_OBJECT),
    NAMED (CL_INVALID_BINARY),
    NAMED (CL_INVALID_BUILD_OPTIONS),
    NAMED (CL_INVALID_PROGRAM_EXECUTABLE),
    NAMED (CL_INVALID_KERNEL_NAME),
    NAMED (CL_INVALID_ARG_INDEX),
    NAMED (CL_INVALID_ARG_VALUE),
    NAMED (CL_INVALID_ARG_SIZE),
    NAMED (CL_INVALID_KERNEL_ARGS),
    NAMED (CL_INVALID_WORK_GROUP_SIZE),
    NAMED (CL_INVALID_WORK_ITEM_SIZE),
    NAMED (CL_INVALID_OPERATION),
    NAMED (CL_INVALID_BUFFER_SIZE),
    NAMED (CL_INVALID_GLOBAL_WORK_SIZE),
  };
  for (size_t i = 0; i < SMX_COUNT_OF (names); i++)
    if (names[i].code == code)
      return names[i].name;
  return "an error";
}

seqmix_status
smx_cl_check (struct smx_cl *cl, cl_int code, const char *what)
{
  if (code == CL_SUCCESS)
    return SEQMIX_OK;
  bool memory = code == CL_MEM_OBJECT_ALLOCATION_FAILURE
                || code == CL_OUT_OF_HOST_MEMORY;
  return SMX_FAIL (
      &cl->gpu.device, memory ? SEQMIX_ERROR_MEMORY : SEQMIX_ERROR_DEVICE,
      "%s failed with %s (%d)", what, smx_cl_error_name (code), code);
}
