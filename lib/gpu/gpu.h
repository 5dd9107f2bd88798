/* The host code that both GPU plugins link: planners, which turn a call into
   launches of the kernels in cl/, and what they need from a plugin.  */

#ifndef SMX_GPU_H
#define SMX_GPU_H

#include "backend/backend.h"

#include "cl/common/tiling.h"

SEQMIX_BEGIN_DECLS

struct smx_gpu_limits
{
  int64_t local_bytes;   /* of a work-group */
  int64_t group_size;    /* the most work-items in one; a power of two */
  int64_t compute_units; /* or multiprocessors */
  bool is_lean;          /* see SMX_LEAN_GPU */
  bool is_gpu, is_cpu;   /* a simulator is neither */
  bool has_f64;
  int mma;            /* its matrix instructions: see cl/mma/params.h */
  int64_t mma_dtypes; /* the types whose scans use them */
};

/* The first member of a plugin's struct for an open device.  */
struct smx_gpu
{
  struct smx_device device;
  struct smx_gpu_limits limits;
  int64_t *table; /* host memory: see smx_gpu_begin_table */
  int64_t table_capacity;
};

#define SMX_MAX_BUFFERS 24

/* The kernel's arguments are the buffers, in order, and then the struct of
   parameters by value.  Grids and work-groups have one dimension.  */
struct smx_launch
{
  const char *kernel;
  seqmix_dtype dtype; /* its TYPE */
  int variant;        /* its VARIANT */
  int64_t groups;     /* up to 2^31 - 1; with none, nothing runs */
  int64_t group_size;
  /* Its groups may all be resident at once, and run long.  Launched before the
     last kernel has ended, they would crowd the compute units that it leaves
     first.  */
  bool waits_for_room;
  /* The list ends at the first null.  An absent tensor is a null pointer in
     the kernel; any other needs its smx_gpu_offset added.  */
  const seqmix_tensor *buffers[SMX_MAX_BUFFERS];
  const void *params;
  size_t params_size;
};

/* From the start of the kernel's buffer to element (0, ..., 0).  */
static inline int64_t
smx_gpu_offset (const seqmix_tensor *tensor)
{
  int64_t size = smx_dtype_size (tensor->dtype);
  return size ? tensor->offset / size : 0;
}

/* For a tensor of rank up to 4, or an absent one.  */
static inline struct smx_view
smx_gpu_view (const seqmix_tensor *tensor)
{
  struct smx_view view = { tensor->dtype, smx_gpu_offset (tensor), { 0 } };
  for (int axis = 0; axis < tensor->rank && axis < 4; axis++)
    view.stride[axis] = tensor->strides[axis];
  return view;
}

static inline struct smx_slots
smx_gpu_slots (const struct smx_call *call)
{
  const seqmix_tensor *snapshots = &call->snapshots;
  struct smx_slots slots
      = { smx_gpu_offset (&call->indices),
          call->indices.strides[0],
          { smx_gpu_offset (snapshots),
            { snapshots->strides[0], snapshots->strides[1] } },
          (int32_t)call->indices.dtype,
          (int32_t)snapshots->dtype,
          (int32_t)call->sizes.L,
          (int32_t)call->sizes.T };
  return slots;
}

/* VALUE for real_of, in a kernel of DTYPE.  */
static inline smx_real_bits
smx_gpu_real (seqmix_dtype dtype, double value)
{
  smx_real_bits bits = smx_float_bits ((float)value);
  if (dtype == SEQMIX_F64)
    memcpy (&bits, &value, sizeof bits);
  return bits;
}

/* The largest group size up to WANTED, a power of two, that the device
   takes.  */
static inline int64_t
smx_gpu_group_size (const struct smx_gpu *gpu, int64_t wanted)
{
  return smx_min (wanted, gpu->limits.group_size);
}

/* One of those in tiling.h.  */
static inline int
smx_gpu_class (const struct smx_gpu *gpu)
{
  const struct smx_gpu_limits *limits = &gpu->limits;
  if (limits->is_cpu)
    return SMX_CPU;
  /* The scans on matrix units need the larger tile.  */
  if (limits->is_lean && !limits->mma_dtypes)
    return SMX_LEAN_GPU;
  return limits->local_bytes >= SMX_LARGE_LOCAL_BYTES
                 && limits->group_size >= SMX_LARGE_GROUP_SIZE
             ? SMX_LARGE_GPU
             : SMX_SMALL_GPU;
}

static inline int64_t
smx_gpu_tile (const struct smx_gpu *gpu, seqmix_dtype dtype)
{
  return SMX_TILE (smx_gpu_class (gpu), dtype);
}

/* Whether the last axis is contiguous and can be moved COUNT elements at a
   time, from aligned addresses, as load4 does.  True if absent.  */
bool smx_gpu_rows_aligned (const seqmix_tensor *tensor, int64_t count);

/* The functions that take a CALL queue nothing while it is measuring, so a
   planner runs the same code both times.  */

seqmix_status smx_gpu_launch (struct smx_gpu *gpu, const struct smx_call *call,
                              const struct smx_launch *launch);

/* As the backend's copy.  An absent TO is ignored.  */
seqmix_status smx_gpu_assign (struct smx_gpu *gpu, const struct smx_call *call,
                              const seqmix_tensor *to,
                              const seqmix_tensor *from, bool add);

/* Takes *TABLE, i64 [COUNT], from the scratch, and lends host memory for its
   entries.  Fill that, then send it before beginning another.  */
seqmix_status smx_gpu_begin_table (struct smx_gpu *gpu, struct smx_call *call,
                                   int64_t count, seqmix_tensor *table,
                                   int64_t **entries);
/* Can be captured in a graph.  Otherwise a table of thousands of entries waits
   for the device.  */
seqmix_status smx_gpu_send_table (struct smx_gpu *gpu,
                                  const struct smx_call *call,
                                  const seqmix_tensor *table);

/* A planner runs a call, forward or backward, and sets its path.  */
typedef seqmix_status smx_gpu_planner (struct smx_gpu *gpu,
                                       struct smx_call *call);

/* For a plugin's struct smx_backend.  */
seqmix_status smx_gpu_run (struct smx_device *device, struct smx_call *call);
seqmix_status smx_gpu_copy (struct smx_device *device, const seqmix_tensor *to,
                            const seqmix_tensor *from, bool add);
seqmix_status smx_gpu_move_rows (struct smx_device *device,
                                 const struct smx_move *move);
seqmix_status smx_gpu_send (struct smx_device *device,
                            const seqmix_tensor *table, const int64_t *values);
bool smx_gpu_takes_step (struct smx_device *device,
                         const struct smx_call *call);
bool smx_gpu_steps_in_place (struct smx_device *device,
                             const struct smx_call *call, bool has_snapshots);
void smx_gpu_close (struct smx_gpu *gpu);

/* Each plugin defines the rest.  */

/* The launch has been checked against the limits.  */
seqmix_status smx_plugin_launch (struct smx_gpu *gpu,
                                 const struct smx_launch *launch,
                                 int buffer_count);
/* An address that is aligned as TENSOR's handle is.  */
uint64_t smx_plugin_base (const seqmix_tensor *tensor);
/* The driver's own copy, of BYTES from element (0, ..., 0) on.  */
seqmix_status smx_plugin_move (struct smx_gpu *gpu, const seqmix_tensor *to,
                               const seqmix_tensor *from, int64_t bytes);
smx_gpu_planner smx_plugin_gemm;

SEQMIX_END_DECLS

#endif
