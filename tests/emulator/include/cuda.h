/* Stands in for the types of CUDA's driver.  The plugin finds its functions by
   name.  */

#ifndef SMX_EMULATOR_CUDA_H
#define SMX_EMULATOR_CUDA_H

#include <stdint.h>

typedef struct emulated_context *CUcontext;
typedef struct emulated_stream *CUstream;
typedef uintptr_t CUdeviceptr;

typedef enum
{
  CUDA_SUCCESS,
  CUDA_ERROR_INVALID_VALUE
} CUresult;

typedef enum
{
  CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
  CU_POINTER_ATTRIBUTE_IS_MANAGED,
  CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
  CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
  CU_POINTER_ATTRIBUTE_RANGE_SIZE
} CUpointer_attribute;

enum
{
  CU_MEMORYTYPE_DEVICE = 2
};

#endif
