/* Tensors as planners and kernels both see them.  This file, and each
   params.h, compiles as C, OpenCL C and CUDA.  Such structs hold only 64-bit
   members and pairs of 32-bit ones, so that all three lay them out alike.  */

#ifndef SMX_CL_COMMON_VIEW_H
#define SMX_CL_COMMON_VIEW_H

#ifndef SMX_IN_KERNEL
#include <stdint.h>
#endif

/* The values of seqmix_dtype, for the preprocessor.  */
#define SMX_F64 1
#define SMX_F32 2
#define SMX_BF16 3
#define SMX_F16 4
#define SMX_I32 6

/* The most work-items in a group of a kernel that does not fix the number.  */
#define SMX_MAX_GROUP_SIZE 256

/* Where a tensor lies in its buffer, in elements.  */
struct smx_view
{
  int64_t dtype; /* 0: absent, and the buffer is a null pointer */
  int64_t offset;
  int64_t stride[4];
};

/* The same without the type, and with just so many axes, for kernels that have
   many tensors.  The buffer of an absent one is null.  */

struct smx_view1
{
  int64_t offset, stride[1];
};

struct smx_view2
{
  int64_t offset, stride[2];
};

struct smx_view3
{
  int64_t offset, stride[3];
};

struct smx_view4
{
  int64_t offset, stride[4];
};

struct smx_view5
{
  int64_t offset, stride[5];
};

/* The most tokens of a sequence in a step.  */
#define SMX_STEP_TOKENS 8

/* A step's indices and snapshots, and the COUNT slots that its states have. */
struct smx_slots
{
  int64_t offset, stride;
  struct smx_view2 snapshots;
  int32_t dtype; /* 0: absent, and each sequence has the slot of its number */
  int32_t snapshot_dtype, count, tokens;
};

/* Variants of a step's kernel, and the entries of its state that move at once:
   see states.h.  */
#define SMX_BF16_STATE 2
#define SMX_F16_STATE 3
#define SMX_ONE_TOKEN 4
#define SMX_IS_NARROW(variant)                                                \
  ((variant) == SMX_BF16_STATE || (variant) == SMX_F16_STATE)
#define SMX_STEP_WIDTH(variant) (SMX_IS_NARROW (variant) ? 8 : 4)

/* A number of the wide type, as bits: a device may have no double.  */
typedef uint64_t smx_real_bits;

#endif
