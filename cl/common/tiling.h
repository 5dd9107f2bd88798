/* The tiles of the chunked scans, which follow from the device.  OpenCL builds
   each kernel for the device's SMX_DEVICE_CLASS; CUDA's are all large.  */

#ifndef SMX_CL_COMMON_TILING_H
#define SMX_CL_COMMON_TILING_H

#include "cl/common/view.h"

/* A GPU is large if its work-groups have this much.  */
#define SMX_LARGE_LOCAL_BYTES 32768
#define SMX_LARGE_GROUP_SIZE 128

#define SMX_LARGE_GPU 0
#define SMX_SMALL_GPU 1
#define SMX_CPU 2
/* Intel's GPUs, where a work-item has 128 registers at most.  */
#define SMX_LEAN_GPU 3

#define SMX_FEW_REGISTERS(class)                                              \
  ((class) == SMX_CPU || (class) == SMX_LEAN_GPU)

/* The work-items that share a tile.  */
#define SMX_TILE_THREADS 64

/* The length of a chunk, and the side of a tile.  A work-item's share of the
   larger takes 64 registers.  */
#define SMX_TILE(class, dtype)                                                \
  (SMX_FEW_REGISTERS (class) || (dtype) == SMX_F64 ? 32 : 64)

/* The work-items of delta_state_passing, and the columns that one of
   delta_ut_transform owns.  */
#define SMX_PASS_THREADS(class) ((class) == SMX_LARGE_GPU ? 128 : 64)
#define SMX_SOLVE_COLUMNS(class) ((class) == SMX_LARGE_GPU ? 2 : 1)

#if defined SMX_IN_KERNEL && !defined SMX_DEVICE_CLASS
#define SMX_DEVICE_CLASS SMX_LARGE_GPU
#endif

/* Whether a kernel's work-item has room for only 128 reals.  */
#if defined __AMDGCN__ && TYPE == SMX_F64
#define LEAN 1
#elif defined SMX_IN_KERNEL
#define LEAN (SMX_DEVICE_CLASS == SMX_LEAN_GPU)
#endif

#endif
