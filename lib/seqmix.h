/* seqmix: recurrent sequence mixers for CPUs and GPUs.
   SPDX-License-Identifier: Apache-2.0

   Structs here hold only 64-bit members, or pairs of narrower ones, so they
   have no padding and map directly to Fortran's interoperable types.  Those
   that start with `size' only ever grow: fill them with their _init function
   before setting any field.  */

#ifndef SEQMIX_H
#define SEQMIX_H

#include <stddef.h>
#include <stdint.h>

/* clang-format off */
#ifdef __cplusplus
#define SEQMIX_BEGIN_DECLS extern "C" {
#define SEQMIX_END_DECLS }
#else
#define SEQMIX_BEGIN_DECLS
#define SEQMIX_END_DECLS
#endif
/* clang-format on */

SEQMIX_BEGIN_DECLS

#define SEQMIX_VERSION_MAJOR 0
#define SEQMIX_VERSION_MINOR 2
#define SEQMIX_VERSION_PATCH 0

/* The version of the library that is running, as "MAJOR.MINOR.PATCH".  */
const char *seqmix_version (void);

typedef enum seqmix_status
{
  SEQMIX_OK = 0,
  SEQMIX_ERROR_ARGUMENT = 1,    /* refused before anything was written */
  SEQMIX_ERROR_UNSUPPORTED = 2, /* valid, but beyond this device or release */
  SEQMIX_ERROR_NO_DEVICE = 3,
  SEQMIX_ERROR_MEMORY = 4,
  SEQMIX_ERROR_DEVICE = 5,    /* the driver or the hardware failed */
  SEQMIX_ERROR_FILE = 6,      /* a file cannot be read or written */
  SEQMIX_ERROR_FORMAT = 7,    /* a file's content is wrong */
  SEQMIX_ERROR_NOT_FINITE = 8 /* a step was skipped, and nothing changed */
} seqmix_status;

const char *seqmix_status_name (seqmix_status status);

/* Tensors.  */

typedef enum seqmix_dtype
{
  SEQMIX_F64 = 1,
  SEQMIX_F32 = 2,
  SEQMIX_BF16 = 3,
  SEQMIX_F16 = 4,
  SEQMIX_I64 = 5,
  SEQMIX_I32 = 6
} seqmix_dtype;

/* A set of types is the sum of their bits.  */
#define SEQMIX_DTYPE_BIT(dtype) ((int64_t)1 << (dtype))

/* The size in bytes, or 0 for an unknown type.  */
size_t seqmix_dtype_size (seqmix_dtype dtype);
/* "f64", "f32", "bf16", "f16", "i64", "i32", or "unknown".  */
const char *seqmix_dtype_name (seqmix_dtype dtype);
/* The reverse; 0 for an unknown name.  */
seqmix_dtype seqmix_dtype_from_name (const char *name);

typedef enum seqmix_memory
{
  SEQMIX_ABSENT = 0,
  SEQMIX_HOST = 1,
  SEQMIX_CUDA = 2,
  SEQMIX_OPENCL = 3
} seqmix_memory;

#define SEQMIX_MAX_RANK 6

/* A borrowed view.  All zeros is an absent tensor.  */
typedef struct seqmix_tensor
{
  void *handle; /* host pointer, CUDA pointer or cl_mem */
  void *reserved_handle;
  int64_t offset; /* bytes from the handle to element (0, ..., 0) */
  int32_t memory; /* a seqmix_memory */
  int32_t dtype;  /* a seqmix_dtype */
  int32_t rank;
  int32_t reserved_flags;
  int64_t shape[SEQMIX_MAX_RANK];
  int64_t strides[SEQMIX_MAX_RANK]; /* in elements; may be negative */
  int64_t reserved[3];              /* every reserved field must be zero */
} seqmix_tensor;

/* Views with the last axis contiguous.  These three cannot report: given bad
   arguments, they return a view of rank -1, which every call refuses.  */
seqmix_tensor seqmix_host_tensor (const void *data, seqmix_dtype dtype,
                                  int rank, const int64_t *shape);
seqmix_tensor seqmix_dense_tensor (const void *handle, seqmix_memory memory,
                                   seqmix_dtype dtype, int rank,
                                   const int64_t *shape);
/* COUNT indices of AXIS, from START.  */
seqmix_tensor seqmix_slice (const seqmix_tensor *tensor, int axis,
                            int64_t start, int64_t count);

/* Devices.  */

typedef struct seqmix_device_info
{
  int64_t size;
  int64_t usable;
  int64_t is_gpu;
  int64_t dtypes; /* the floating-point types that it computes in */
  char name[32];  /* as seqmix_context_create takes it */
  char description[160];
  char problem[320];     /* why it is not usable */
  int64_t is_integrated; /* a GPU that shares the host's memory */
  /* The rest are zero or empty where they are not known.  */
  int64_t memory_bytes, largest_buffer_bytes;
  char driver[160];     /* its name and versions */
  char pci_address[16]; /* such as "0000:3b:00.0" */
} seqmix_device_info;

void seqmix_device_info_init (seqmix_device_info *info, size_t size);
/* Opens every plugin.  A backend without a device counts as one device that
   is not usable.  */
int seqmix_device_count (void);
seqmix_status seqmix_device_query (int index, seqmix_device_info *info);

/* Contexts.  One thread uses a context at a time.  */

typedef struct seqmix_context seqmix_context;

typedef struct seqmix_context_options
{
  int64_t size;
  void *cuda_stream;        /* the caller's cudaStream_t, or null */
  void *opencl_queue;       /* the caller's in-order queue, or null */
  int64_t threads;          /* on the CPU; 0: as OpenMP decides */
  int64_t allow_tf32;       /* 0 or 1 */
  int64_t required_dtypes;  /* a set of types */
  int64_t poison_workspace; /* 1: fill it with NaN before each call */
  /* 1: a sequence gets the same bits whatever else is in the batch.  */
  int64_t batch_invariant;
  /* About what a module's call without a tape holds at a time; 0: 128 MiB, or
     1 GiB on a GPU.  */
  int64_t activation_bytes;
} seqmix_context_options;

void seqmix_context_options_init (seqmix_context_options *options,
                                  size_t size);

/* DEVICE is "auto" (or null), "oracle", "cpu", "opencl[:N]" or "cuda[:N]".
   On failure *CONTEXT holds only the message, and must still be
   destroyed.  */
seqmix_status seqmix_context_create (const char *device,
                                     seqmix_context **context);
seqmix_status
seqmix_context_create_with (const char *device,
                            const seqmix_context_options *options,
                            seqmix_context **context);
void seqmix_context_destroy (seqmix_context *context);

/* The message of the latest call that failed.  Never null.  */
const char *seqmix_last_error (const seqmix_context *context);
/* For libraries built on this one: makes MESSAGE the context's last error, and
   returns STATUS.  */
seqmix_status seqmix_set_error (seqmix_context *context, seqmix_status status,
                                const char *message);
/* The kernels that the latest operator, layer or model ran on, such as
   "chunked", "step" or "tensor-core".  */
const char *seqmix_last_path (const seqmix_context *context);
seqmix_status seqmix_context_device (const seqmix_context *context,
                                     seqmix_device_info *info);
/* A line for each device that the probe passed over, with the reason.  */
const char *seqmix_context_passed_over (const seqmix_context *context);
/* The cudaStream_t or cl_command_queue; null on the CPU.  */
void *seqmix_context_stream (const seqmix_context *context);
/* Queues later calls on a cudaStream_t of the context's device, or if STREAM
   is null, on the one that it began with.  */
seqmix_status seqmix_context_set_stream (seqmix_context *context,
                                         void *stream);

/* A dense tensor of zeros in the device's memory.  */
seqmix_status seqmix_tensor_allocate (seqmix_context *context,
                                      seqmix_dtype dtype, int rank,
                                      const int64_t *shape,
                                      seqmix_tensor *tensor);
/* Leaves *TENSOR absent.  An absent tensor is ignored.  */
seqmix_status seqmix_tensor_free (seqmix_context *context,
                                  seqmix_tensor *tensor);
/* Between equal shapes, in host or device memory, with any strides. Converts
   between floating-point types.  */
seqmix_status seqmix_copy (seqmix_context *context, const seqmix_tensor *to,
                           const seqmix_tensor *from);
seqmix_status seqmix_synchronize (seqmix_context *context);

/* On CUDA, record the calls up to seqmix_timer_stop in a graph and time one
   launch of that, without the gaps between kernel launches.  */
#define SEQMIX_TIMER_GRAPH 1

/* Times the calls in between by the device's clock.  Stopping waits.  */
seqmix_status seqmix_timer_start (seqmix_context *context, int flags);
seqmix_status seqmix_timer_stop (seqmix_context *context,
                                 double *milliseconds);

/* Operators.  The manual gives their formulas.

   Sizes: B batch, T time, S sequences, C channels, H heads, G groups.
   `?' marks an optional tensor.  Per-token tensors have the call's type,
   which is that of the first one; `*' marks those that may also be f32 in a
   16-bit call.  States and parameters are f32, or f64 in an f64 call.
   `offsets' is i64 or i32.  Bad ones are refused in host memory, and in a
   GPU's make every result NaN.  A state's NAME_out may be the very same view
   as its NAME_in; outputs overlap nothing else.

   Forward, `state' and `history' may be bf16 or f16, unless the call is f64.

   With `state_indices', the states have any number of slots in place of S, and
   each NAME_out is its NAME_in or absent.  Sequence s continues the slot
   state_indices[s], and after token t its state is also written to the slot
   snapshot_indices[b,t].  Both are i64 or i32, and only for forward.  A slot
   that does not exist is refused in host memory.  In a GPU's it is left alone,
   and its sequence's outputs are NaN.

   NAME_backward takes the forward's inputs in ARGS.  In GRADS it reads the
   gradients of outputs (absent: zero) and overwrites those of inputs
   (absent: not wanted).  */

/* In place of a slot: no snapshot; or a sequence whose outputs are zeros.  */
typedef enum seqmix_slot
{
  SEQMIX_SKIP = -1
} seqmix_slot;

typedef enum seqmix_activation
{
  SEQMIX_ACTIVATION_NONE = 1,
  SEQMIX_ACTIVATION_SILU = 2,
  SEQMIX_ACTIVATION_SIGMOID = 3,
  SEQMIX_ACTIVATION_SOFTPLUS = 4,
  SEQMIX_ACTIVATION_HEAVY_TAIL = 5
} seqmix_activation;

typedef struct seqmix_conv_args
{
  int64_t size;
  seqmix_tensor x;                /* [B,T,C] */
  seqmix_tensor weight;           /* [C,W] */
  seqmix_tensor bias;             /* [C]? */
  seqmix_tensor offsets;          /* [S+1]? */
  seqmix_tensor history_in;       /* [S,W-1,C]? */
  seqmix_tensor y;                /* [B,T,C] */
  seqmix_tensor history_out;      /* [S,W-1,C]? */
  int64_t activation;             /* silu, or none */
  seqmix_tensor state_indices;    /* [S]? */
  seqmix_tensor snapshot_indices; /* [B,T]? */
} seqmix_conv_args;

void seqmix_conv_init (seqmix_conv_args *args, size_t size);
seqmix_status seqmix_conv (seqmix_context *context,
                           const seqmix_conv_args *args);
seqmix_status seqmix_conv_backward (seqmix_context *context,
                                    const seqmix_conv_args *args,
                                    const seqmix_conv_args *grads);

typedef struct seqmix_gated_norm_args
{
  int64_t size;
  seqmix_tensor x;      /* [B,T,C] */
  seqmix_tensor z;      /* [B,T,C]? */
  seqmix_tensor weight; /* [C] or [C/groups] */
  seqmix_tensor y;      /* [B,T,C] */
  int64_t groups;       /* 1 */
  int64_t gate_first;   /* 0 */
  int64_t activation;   /* silu, or sigmoid */
  double eps;           /* 1e-5 */
} seqmix_gated_norm_args;

void seqmix_gated_norm_init (seqmix_gated_norm_args *args, size_t size);
seqmix_status seqmix_gated_norm (seqmix_context *context,
                                 const seqmix_gated_norm_args *args);
seqmix_status seqmix_gated_norm_backward (seqmix_context *context,
                                          const seqmix_gated_norm_args *args,
                                          const seqmix_gated_norm_args *grads);

typedef struct seqmix_rotary_args
{
  int64_t size;
  seqmix_tensor q;     /* [B,T,H,N] */
  seqmix_tensor k;     /* [B,T,H,N] */
  seqmix_tensor angle; /* [B,T,H,R]*, with 2R <= N */
  seqmix_tensor q_out; /* [B,T,H,N] */
  seqmix_tensor k_out; /* [B,T,H,N] */
} seqmix_rotary_args;

void seqmix_rotary_init (seqmix_rotary_args *args, size_t size);
seqmix_status seqmix_rotary (seqmix_context *context,
                             const seqmix_rotary_args *args);
seqmix_status seqmix_rotary_backward (seqmix_context *context,
                                      const seqmix_rotary_args *args,
                                      const seqmix_rotary_args *grads);

typedef struct seqmix_mamba1_scan_args
{
  int64_t size;
  seqmix_tensor x;             /* [B,T,C] */
  seqmix_tensor dt;            /* [B,T,C]* */
  seqmix_tensor dt_bias;       /* [C]? */
  seqmix_tensor a_log;         /* [C,N] */
  seqmix_tensor b;             /* [B,T,G,N] */
  seqmix_tensor c;             /* [B,T,G,N] */
  seqmix_tensor d;             /* [C]? */
  seqmix_tensor z;             /* [B,T,C]? */
  seqmix_tensor offsets;       /* [S+1]? */
  seqmix_tensor state_in;      /* [S,C,N]? */
  seqmix_tensor y;             /* [B,T,C] */
  seqmix_tensor state_out;     /* [S,C,N]? */
  int64_t dt_activated;        /* 0; 1: dt + dt_bias needs no softplus */
  int64_t a_activated;         /* 0; 1: a_log holds A, which is -exp (a_log) */
  seqmix_tensor state_indices; /* [S]? */
  seqmix_tensor snapshot_indices; /* [B,T]? */
} seqmix_mamba1_scan_args;

void seqmix_mamba1_scan_init (seqmix_mamba1_scan_args *args, size_t size);
seqmix_status seqmix_mamba1_scan (seqmix_context *context,
                                  const seqmix_mamba1_scan_args *args);
seqmix_status
seqmix_mamba1_scan_backward (seqmix_context *context,
                             const seqmix_mamba1_scan_args *args,
                             const seqmix_mamba1_scan_args *grads);

typedef struct seqmix_mamba2_scan_args
{
  int64_t size;
  seqmix_tensor x;             /* [B,T,H,P] */
  seqmix_tensor dt;            /* [B,T,H]* */
  seqmix_tensor dt_bias;       /* [H]? */
  seqmix_tensor a_log;         /* [H] */
  seqmix_tensor b;             /* [B,T,G,N] */
  seqmix_tensor c;             /* [B,T,G,N] */
  seqmix_tensor d;             /* [H]? or [H,P]? */
  seqmix_tensor z;             /* [B,T,H,P]? */
  seqmix_tensor offsets;       /* [S+1]? */
  seqmix_tensor state_in;      /* [S,H,P,N]? */
  seqmix_tensor y;             /* [B,T,H,P] */
  seqmix_tensor state_out;     /* [S,H,P,N]? */
  double dt_min;               /* 0 */
  double dt_max;               /* infinity */
  int64_t dt_activated;        /* 0; 1: softplus is left out */
  int64_t a_activated;         /* 0; 1: a_log holds A, which is -exp (a_log) */
  seqmix_tensor state_indices; /* [S]? */
  seqmix_tensor snapshot_indices; /* [B,T]? */
} seqmix_mamba2_scan_args;

void seqmix_mamba2_scan_init (seqmix_mamba2_scan_args *args, size_t size);
seqmix_status seqmix_mamba2_scan (seqmix_context *context,
                                  const seqmix_mamba2_scan_args *args);
seqmix_status
seqmix_mamba2_scan_backward (seqmix_context *context,
                             const seqmix_mamba2_scan_args *args,
                             const seqmix_mamba2_scan_args *grads);

typedef struct seqmix_mamba3_scan_args
{
  int64_t size;
  seqmix_tensor x;                /* [B,T,H,P] */
  seqmix_tensor dt;               /* [B,T,H]* */
  seqmix_tensor dt_bias;          /* [H]? */
  seqmix_tensor a;                /* [B,T,H]* */
  seqmix_tensor trap;             /* [B,T,H]* */
  seqmix_tensor angle;            /* [B,T,R]* or [B,T,H,R]*, with 2R <= N */
  seqmix_tensor b;                /* [B,T,G,N] */
  seqmix_tensor c;                /* [B,T,G,N] */
  seqmix_tensor b_bias;           /* [H,N]? */
  seqmix_tensor c_bias;           /* [H,N]? */
  seqmix_tensor d;                /* [H]? or [H,P]? */
  seqmix_tensor z;                /* [B,T,H,P]? */
  seqmix_tensor offsets;          /* [S+1]? */
  seqmix_tensor state_in;         /* [S,H,P,N]? */
  seqmix_tensor phase_in;         /* [S,H,R]? */
  seqmix_tensor last_k_in;        /* [S,H,N]? */
  seqmix_tensor last_x_in;        /* [S,H,P]? */
  seqmix_tensor y;                /* [B,T,H,P] */
  seqmix_tensor state_out;        /* [S,H,P,N]? */
  seqmix_tensor phase_out;        /* [S,H,R]? */
  seqmix_tensor last_k_out;       /* [S,H,N]? */
  seqmix_tensor last_x_out;       /* [S,H,P]? */
  int64_t a_activation;           /* softplus, or heavy_tail */
  double a_floor;                 /* 1e-4 */
  int64_t activated;              /* 1: dt is the step, and a the log decay */
  seqmix_tensor state_indices;    /* [S]? */
  seqmix_tensor snapshot_indices; /* [B,T]? */
} seqmix_mamba3_scan_args;

void seqmix_mamba3_scan_init (seqmix_mamba3_scan_args *args, size_t size);
seqmix_status seqmix_mamba3_scan (seqmix_context *context,
                                  const seqmix_mamba3_scan_args *args);
seqmix_status
seqmix_mamba3_scan_backward (seqmix_context *context,
                             const seqmix_mamba3_scan_args *args,
                             const seqmix_mamba3_scan_args *grads);

typedef struct seqmix_mimo_scan_args
{
  int64_t size;
  seqmix_tensor x;                /* [B,T,H,P] */
  seqmix_tensor dt;               /* [B,T,H]* */
  seqmix_tensor dt_bias;          /* [H]? */
  seqmix_tensor a;                /* [B,T,H]* */
  seqmix_tensor trap;             /* [B,T,H]* */
  seqmix_tensor angle;            /* [B,T,R]* or [B,T,H,R]*, with 2R <= N */
  seqmix_tensor b;                /* [B,T,M,G,N], with M up to 16 and N even */
  seqmix_tensor c;                /* [B,T,M,G,N] */
  seqmix_tensor b_bias;           /* [H,M,N]? */
  seqmix_tensor c_bias;           /* [H,M,N]? */
  seqmix_tensor mimo_x;           /* [H,M,P] */
  seqmix_tensor mimo_z;           /* [H,M,P]?; absent: ones */
  seqmix_tensor mimo_o;           /* [H,M,P] */
  seqmix_tensor norm_weight;      /* [H,P]?; absent: no norm */
  seqmix_tensor d;                /* [H]? or [H,P]? */
  seqmix_tensor z;                /* [B,T,H,P]? */
  seqmix_tensor offsets;          /* [S+1]? */
  seqmix_tensor state_in;         /* [S,H,P,N]? */
  seqmix_tensor phase_in;         /* [S,H,R]? */
  seqmix_tensor last_k_in;        /* [S,M,H,N]? */
  seqmix_tensor last_x_in;        /* [S,H,P]? */
  seqmix_tensor y;                /* [B,T,H,P] */
  seqmix_tensor state_out;        /* [S,H,P,N]? */
  seqmix_tensor phase_out;        /* [S,H,R]? */
  seqmix_tensor last_k_out;       /* [S,M,H,N]? */
  seqmix_tensor last_x_out;       /* [S,H,P]? */
  int64_t a_activation;           /* softplus, or heavy_tail */
  double a_floor;                 /* 1e-4 */
  int64_t activated;              /* 1: dt is the step, and a the log decay */
  double eps;                     /* 1e-5 */
  seqmix_tensor state_indices;    /* [S]? */
  seqmix_tensor snapshot_indices; /* [B,T]? */
} seqmix_mimo_scan_args;

void seqmix_mimo_scan_init (seqmix_mimo_scan_args *args, size_t size);
seqmix_status seqmix_mimo_scan (seqmix_context *context,
                                const seqmix_mimo_scan_args *args);
seqmix_status seqmix_mimo_scan_backward (seqmix_context *context,
                                         const seqmix_mimo_scan_args *args,
                                         const seqmix_mimo_scan_args *grads);

typedef struct seqmix_kalman_gain_args
{
  int64_t size;
  seqmix_tensor k;                /* [B,T,H,K] */
  seqmix_tensor log_decay;        /* [B,T,H,K]* */
  seqmix_tensor omega;            /* [B,T,H,K]* */
  seqmix_tensor r;                /* [B,T,H]* */
  seqmix_tensor log_info_scale;   /* [H]? */
  seqmix_tensor offsets;          /* [S+1]? */
  seqmix_tensor variance_in;      /* [S,H,K] */
  seqmix_tensor kappa;            /* [B,T,H,K]* */
  seqmix_tensor variance_out;     /* [S,H,K]? */
  double info_scale;              /* NaN: K */
  seqmix_tensor state_indices;    /* [S]? */
  seqmix_tensor snapshot_indices; /* [B,T]? */
} seqmix_kalman_gain_args;

void seqmix_kalman_gain_init (seqmix_kalman_gain_args *args, size_t size);
seqmix_status seqmix_kalman_gain (seqmix_context *context,
                                  const seqmix_kalman_gain_args *args);
seqmix_status
seqmix_kalman_gain_backward (seqmix_context *context,
                             const seqmix_kalman_gain_args *args,
                             const seqmix_kalman_gain_args *grads);

typedef struct seqmix_delta_scan_args
{
  int64_t size;
  seqmix_tensor q;         /* [B,T,G,K] */
  seqmix_tensor k;         /* [B,T,G,K] */
  seqmix_tensor v;         /* [B,T,H,V] */
  seqmix_tensor log_decay; /* [B,T,H,K]* or [B,T,H]* */
  seqmix_tensor kappa;     /* [B,T,H,K]*, or else */
  seqmix_tensor beta;      /* [B,T,H]* */
  seqmix_tensor offsets;   /* [S+1]? */
  seqmix_tensor state_in;  /* [S,H,K,V]? */
  seqmix_tensor y;         /* [B,T,H,V] */
  seqmix_tensor state_out; /* [S,H,K,V]? */
  double scale;            /* NaN: 1/sqrt (K) */
  double qk_norm_eps;      /* 0: q and k are not normalised */
  /* With a_log, log_decay is raw.  With u = log_decay + dt_bias, the scan uses
     -exp (a_log) softplus (u), or -decay_bound sigmoid (exp (a_log) u).  */
  seqmix_tensor a_log;   /* [H]? */
  seqmix_tensor dt_bias; /* [H,K]? or [H]?, as log_decay has its channels */
  double decay_bound;    /* 0: none, so the first form */
  double beta_max; /* 0: none; else the scan uses beta_max sigmoid (beta) */
  seqmix_tensor state_indices;    /* [S]? */
  seqmix_tensor snapshot_indices; /* [B,T]? */
} seqmix_delta_scan_args;

void seqmix_delta_scan_init (seqmix_delta_scan_args *args, size_t size);
seqmix_status seqmix_delta_scan (seqmix_context *context,
                                 const seqmix_delta_scan_args *args);
seqmix_status seqmix_delta_scan_backward (seqmix_context *context,
                                          const seqmix_delta_scan_args *args,
                                          const seqmix_delta_scan_args *grads);

typedef struct seqmix_isotropic_gain_args
{
  int64_t size;
  seqmix_tensor retention;        /* [B,T,H,K] */
  seqmix_tensor omega;            /* [B,T,H]* */
  seqmix_tensor r;                /* [B,T,H]* */
  seqmix_tensor a_log;            /* [H] */
  seqmix_tensor dt_bias;          /* [H,K] */
  seqmix_tensor precision;        /* [H] */
  seqmix_tensor offsets;          /* [S+1]? */
  seqmix_tensor variance_in;      /* [S,H]?; a 0 starts from precision */
  seqmix_tensor beta;             /* [B,T,H]* */
  seqmix_tensor variance_out;     /* [S,H]? */
  double omega_min;               /* 0 */
  double r_min;                   /* 0.01 */
  double info_scale;              /* NaN: K */
  seqmix_tensor state_indices;    /* [S]? */
  seqmix_tensor snapshot_indices; /* [B,T]? */
} seqmix_isotropic_gain_args;

void seqmix_isotropic_gain_init (seqmix_isotropic_gain_args *args,
                                 size_t size);
seqmix_status seqmix_isotropic_gain (seqmix_context *context,
                                     const seqmix_isotropic_gain_args *args);
seqmix_status
seqmix_isotropic_gain_backward (seqmix_context *context,
                                const seqmix_isotropic_gain_args *args,
                                const seqmix_isotropic_gain_args *grads);

typedef struct seqmix_kdn_scan_args
{
  int64_t size;
  seqmix_tensor q;              /* [B,T,H,K] */
  seqmix_tensor k;              /* [B,T,H,K] */
  seqmix_tensor v;              /* [B,T,H,V] */
  seqmix_tensor retention;      /* [B,T,H,K]* */
  seqmix_tensor omega;          /* [B,T,H,K]* */
  seqmix_tensor r;              /* [B,T,H]* */
  seqmix_tensor a_log;          /* [H] */
  seqmix_tensor dt_bias;        /* [H,K] */
  seqmix_tensor precision;      /* [H]; only for a variance that is new */
  seqmix_tensor log_info_scale; /* [H]? */
  seqmix_tensor offsets;        /* [S+1]? */
  seqmix_tensor state_in;       /* [S,H,K,V]? */
  seqmix_tensor variance_in;    /* [S,H,K]? */
  seqmix_tensor y;              /* [B,T,H,V] */
  seqmix_tensor state_out;      /* [S,H,K,V]? */
  seqmix_tensor variance_out;   /* [S,H,K]? */
  double omega_min;             /* 0 */
  double r_min;                 /* 0.01 */
  double info_scale;            /* NaN: K */
  double scale;                 /* NaN: 1/sqrt (K) */
  /* 0.  With 1, each 0 in variance_in starts from precision, as if absent, and
     variance_out is at least FLT_MIN.  */
  int64_t zero_is_new;
  seqmix_tensor state_indices;    /* [S]? */
  seqmix_tensor snapshot_indices; /* [B,T]? */
} seqmix_kdn_scan_args;

void seqmix_kdn_scan_init (seqmix_kdn_scan_args *args, size_t size);
seqmix_status seqmix_kdn_scan (seqmix_context *context,
                               const seqmix_kdn_scan_args *args);
seqmix_status seqmix_kdn_scan_backward (seqmix_context *context,
                                        const seqmix_kdn_scan_args *args,
                                        const seqmix_kdn_scan_args *grads);

/* The next three are means, over the targets that are not NaN, of weight times
   a term; or 0 if there is none.  Here it is (prediction - target)^2.  */
typedef struct seqmix_squared_error_args
{
  int64_t size;
  seqmix_tensor prediction; /* [B,T,C] */
  seqmix_tensor target;     /* [B,T,C]* */
  seqmix_tensor loss;       /* rank 0; f32, or f64 in an f64 call */
  seqmix_tensor weight;     /* [B,T,C]*?; absent: ones */
} seqmix_squared_error_args;

void seqmix_squared_error_init (seqmix_squared_error_args *args, size_t size);
seqmix_status seqmix_squared_error (seqmix_context *context,
                                    const seqmix_squared_error_args *args);
seqmix_status
seqmix_squared_error_backward (seqmix_context *context,
                               const seqmix_squared_error_args *args,
                               const seqmix_squared_error_args *grads);

/* The term is -log of the normal density of target, whose standard deviation
   is exp (log_scale).  */
typedef struct seqmix_gaussian_nll_args
{
  int64_t size;
  seqmix_tensor mean;      /* [B,T,C] */
  seqmix_tensor log_scale; /* [B,T,C]* */
  seqmix_tensor target;    /* [B,T,C]* */
  seqmix_tensor weight;    /* [B,T,C]*? */
  seqmix_tensor loss;      /* rank 0 */
} seqmix_gaussian_nll_args;

void seqmix_gaussian_nll_init (seqmix_gaussian_nll_args *args, size_t size);
seqmix_status seqmix_gaussian_nll (seqmix_context *context,
                                   const seqmix_gaussian_nll_args *args);
seqmix_status
seqmix_gaussian_nll_backward (seqmix_context *context,
                              const seqmix_gaussian_nll_args *args,
                              const seqmix_gaussian_nll_args *grads);

/* With e = target - prediction, the term is max (level e, (level - 1) e).  One
   of levels outside [0, 1] is refused in host memory, and gives NaN from a
   device's.  */
typedef struct seqmix_quantile_loss_args
{
  int64_t size;
  seqmix_tensor prediction; /* [B,T,C] */
  seqmix_tensor target;     /* [B,T,C]* */
  seqmix_tensor levels;     /* [B,T,C]*?; absent: level */
  seqmix_tensor weight;     /* [B,T,C]*? */
  seqmix_tensor loss;       /* rank 0 */
  double level;             /* 0.5 */
} seqmix_quantile_loss_args;

void seqmix_quantile_loss_init (seqmix_quantile_loss_args *args, size_t size);
seqmix_status seqmix_quantile_loss (seqmix_context *context,
                                    const seqmix_quantile_loss_args *args);
seqmix_status
seqmix_quantile_loss_backward (seqmix_context *context,
                               const seqmix_quantile_loss_args *args,
                               const seqmix_quantile_loss_args *grads);

/* The mean of -log softmax (logits)[target] over the targets that are not
   ignored, or 0 if there is none.  Any other target outside [0, C) is refused
   in host memory, and gives NaN from a device's.  */
typedef struct seqmix_cross_entropy_args
{
  int64_t size;
  seqmix_tensor logits; /* [B,T,C] */
  seqmix_tensor target; /* [B,T]; i64 or i32, with no gradient */
  seqmix_tensor loss;   /* rank 0; f32, or f64 in an f64 call */
  int64_t ignore_index; /* -100 */
} seqmix_cross_entropy_args;

void seqmix_cross_entropy_init (seqmix_cross_entropy_args *args, size_t size);
seqmix_status seqmix_cross_entropy (seqmix_context *context,
                                    const seqmix_cross_entropy_args *args);
seqmix_status
seqmix_cross_entropy_backward (seqmix_context *context,
                               const seqmix_cross_entropy_args *args,
                               const seqmix_cross_entropy_args *grads);

/* Any of the above by NAME, such as "conv": forward if GRADS is null, else
   backward.  */
seqmix_status seqmix_call (seqmix_context *context, const char *name,
                           const void *args, const void *grads);

/* The device memory that this seqmix_call would borrow from the context.
   Checks the arguments and runs nothing.  */
seqmix_status seqmix_workspace_size (seqmix_context *context, const char *name,
                                     const void *args, const void *grads,
                                     int64_t *bytes);
/* Grows the workspace now, so that later calls need not.  */
seqmix_status seqmix_workspace_reserve (seqmix_context *context,
                                        int64_t bytes);
/* Makes the caller's BYTES of device memory the workspace.  HANDLE is aligned
   to SEQMIX_WORKSPACE_ALIGNMENT, or is a cl_mem.  A call that needs more
   writes nothing, and returns SEQMIX_ERROR_MEMORY.  */
seqmix_status seqmix_workspace_supply (seqmix_context *context, void *handle,
                                       int64_t bytes);
#define SEQMIX_WORKSPACE_ALIGNMENT 256
/* Frees the workspace, or gives it back.  It then grows on demand again.  */
seqmix_status seqmix_workspace_release (seqmix_context *context);
/* All the device memory that the context holds for its own use.  */
int64_t seqmix_workspace_held (const seqmix_context *context);

/* Segments: stretches of the same sequences, which run in parallel.  NAME,
   ARGS and GRADS are a valid seqmix_call on one segment, of an operator with
   states.  None of these four writes its outputs.

   A summary tells what the segment does to any first states.  It is in host
   memory, has one axis, and is f32, or f64 in an f64 call.  It is made and
   applied in round 0.  Only kdn_scan has two: round 0 is for its variance, and
   round 1, which needs the segment's true variance_in, for its state.  */

seqmix_status seqmix_summary_size (seqmix_context *context, const char *name,
                                   const void *args, int64_t *size);
seqmix_status seqmix_summarize (seqmix_context *context, const char *name,
                                const void *args, int64_t round,
                                const seqmix_tensor *summary);
/* Takes the round's states from _in to _out, or with GRADS, their gradients
   from _out to _in.  SUMMARY may be of another segment than ARGS.  */
seqmix_status seqmix_apply_summary (seqmix_context *context, const char *name,
                                    const void *args, const void *grads,
                                    int64_t round,
                                    const seqmix_tensor *summary);

/* A segment's place in a chain.  With offsets, which must be in host memory,
   its first sequence continues the last one of the previous segment.  */
typedef struct seqmix_neighbors
{
  int64_t size;
  int64_t has_previous, has_next; /* 0 or 1 */
  /* SIDE is -1 for the previous segment and 1 for the next.  Both may wait for
     it, and return 0 on success.  */
  int (*send) (void *data, int side, const void *buffer, int64_t bytes);
  int (*receive) (void *data, int side, void *buffer, int64_t bytes);
  void *data;
} seqmix_neighbors;

void seqmix_neighbors_init (seqmix_neighbors *neighbors, size_t size);
/* Every segment calls this, and then seqmix_call.  It overwrites the _in
   states of ARGS with the true ones, or backward, the gradients of the _out
   states. A segment with two neighbours needs SUMMARY, which forward writes
   and backward reads.  */
seqmix_status seqmix_exchange_states (seqmix_context *context,
                                      const char *name, const void *args,
                                      const void *grads,
                                      const seqmix_neighbors *neighbors,
                                      const seqmix_tensor *summary);

/* Layers and models, together called modules.  D is the width.  Every create
   function leaves null on failure, and every destroy function accepts it.
   Objects and their context may be destroyed in any order.  */

typedef struct seqmix_module seqmix_module;       /* parameters, gradients */
typedef struct seqmix_state seqmix_state;         /* recurrent states */
typedef struct seqmix_tape seqmix_tape;           /* what backward needs */
typedef struct seqmix_optimizer seqmix_optimizer; /* AdamW's moments */

typedef enum seqmix_mixer
{
  SEQMIX_MIXER_MAMBA2 = 1,
  SEQMIX_MIXER_MAMBA3 = 2,
  SEQMIX_MIXER_KDN = 3,
  SEQMIX_MIXER_GDN = 4, /* Gated DeltaNet */
  SEQMIX_MIXER_KDA = 5,
  SEQMIX_MIXER_MAMBA1 = 6
} seqmix_mixer;

/* Whose names and shapes the parameters of a Gated DeltaNet or KDA layer have.
   All compute the same.  */
typedef enum seqmix_layout
{
  SEQMIX_LAYOUT_FLA = 0, /* flash-linear-attention's, and OlmoHybrid's */
  SEQMIX_LAYOUT_QWEN3_NEXT = 1, /* these two are of Gated DeltaNet */
  SEQMIX_LAYOUT_QWEN3_5 = 2,
  SEQMIX_LAYOUT_KIMI_LINEAR = 3, /* and these two of KDA */
  SEQMIX_LAYOUT_GLM5_NEXT = 4
} seqmix_layout;

/* A field marked 1, 2 or 3 is for that Mamba, K for KDN, G for Gated DeltaNet
   and A for KDA.  With another mixer it must keep its default.  Mamba-1 has no
   heads.  */
typedef struct seqmix_layer_config
{
  int64_t size;
  int64_t mixer;         /* a seqmix_mixer; mamba2 */
  int64_t dtype;         /* f32 */
  int64_t seed;          /* of the initial values; 0 */
  int64_t width;         /* D; no default */
  int64_t heads;         /* H; 0: 2D/P, or (K,G,A) D/P */
  int64_t head_size;     /* P, or (K,G,A) K; 64 */
  int64_t state_size;    /* (1,2,3) N; 128 */
  int64_t groups;        /* (2,3) G; 1 */
  int64_t conv_width;    /* (1,2,K,G,A) W; 4 */
  int64_t conv_bias;     /* (1,2) 1 */
  int64_t in_proj_bias;  /* (1,2,3) 0 */
  int64_t out_proj_bias; /* (1,2,3) 0 */
  int64_t d_per_channel; /* (2,3) 0: the parameter D is [H]; 1: [H*P] */
  int64_t gate_first;    /* (2) 1 */
  int64_t norm_groups;   /* (2) 0: G */
  double eps;            /* 1e-5 */
  double dt_min;         /* (2) 0 */
  double dt_max;         /* (2) infinity */
  int64_t rotary_pairs;  /* (3) R; -1: N/4, rounded down */
  int64_t output_norm;   /* (3) 0; 1: a gated norm follows the scan */
  int64_t a_activation;  /* (3) softplus, or heavy_tail */
  double a_floor;        /* (3) 1e-4 */
  double omega_min;      /* (K) 0 */
  double r_min;          /* (K) 0.01 */
  double info_scale;     /* (K) NaN: K */
  double scale;          /* (K) NaN: 1/sqrt (K) */
  int64_t omit_norm;     /* (2) 0; 1: z gates the scan, and no norm follows */
  double in_multiplier;  /* (2) of in_proj's input; 0: none */
  double z_multiplier;   /* (2) these five, of its output's slices; 0: none */
  double x_multiplier;
  double b_multiplier;
  double c_multiplier;
  double dt_multiplier;
  int64_t mimo_rank;       /* (3) M; 0: the single-input form */
  int64_t value_size;      /* (K,G,A) V; 0: K */
  int64_t key_heads;       /* (G,A) G; 0: H */
  double beta_max;         /* (G,A) up to 2; 0: 1 */
  double decay_bound;      /* (A) 0: the log decay has no bound */
  int64_t gate_activation; /* (G) 0: silu; or sigmoid */
  int64_t omit_gate;       /* (G) 0; 1: the norm has no gate */
  int64_t omit_conv;       /* (G,A) 0; 1: silu stands for the convolution */
  int64_t layout;          /* (G,A) a seqmix_layout; fla */
  int64_t converted;  /* (G,A) 0; 1: named as in transformers' own modules */
  int64_t inner_size; /* (1) E; 0: 2D */
  int64_t dt_rank;    /* (1) R; 0: D/16, rounded up */
  double inner_eps;   /* (1) of norms of dt, b and c; 0: there are none */
  int64_t inner_norm_weights; /* (1) 0; 1: those norms have weights */
  int64_t isotropic;          /* (K) 0: the diagonal form */
} seqmix_layer_config;

/* A model of series has inputs and outputs; one of tokens, a vocabulary.  */
typedef struct seqmix_model_config
{
  int64_t size;
  int64_t blocks;     /* 1 */
  int64_t inputs;     /* features of a token; 0 */
  int64_t outputs;    /* 0 */
  int64_t vocabulary; /* 0 */
  int64_t tied_head;  /* 0; 1: the embedding is also lm_head */
  int64_t mlp_width;  /* 0: the blocks have no MLP */
  int64_t fla_names;  /* 0; 1: flash-linear-attention's, not mamba_ssm's */
  int64_t mixers;     /* 0; or how many layer configs the blocks cycle over */
  /* 0; 1: x and y are in physical units, by the parameters input_mean,
     input_scale, output_mean and output_scale, which are never trained.  */
  int64_t standardize;
  int64_t nan_is_missing; /* 0; 1: a NaN in x is a gap */
  double dropout;         /* 0; the rate, on each mixer's and MLP's output */
} seqmix_model_config;

void seqmix_layer_config_init (seqmix_layer_config *config, size_t size);
void seqmix_model_config_init (seqmix_model_config *config, size_t size);
/* Sets the fields of CONFIG that follow from the shapes of a layer's
   parameters, given its mixer and, for Mamba-2, its groups.  TENSORS[i] is
   called NAMES[i], and only its shape is read.  Those whose names do not start
   with PREFIX, which may be null, are ignored.  */
seqmix_status seqmix_layer_config_from_shapes (
    seqmix_context *context, const char *prefix, const char *const *names,
    const seqmix_tensor *tensors, int64_t count, seqmix_layer_config *config);

seqmix_status seqmix_layer_create (seqmix_context *context,
                                   const seqmix_layer_config *config,
                                   seqmix_module **module);
/* LAYER describes each block's mixer, and gives the type, seed and eps.  */
seqmix_status seqmix_model_create (seqmix_context *context,
                                   const seqmix_model_config *config,
                                   const seqmix_layer_config *layer,
                                   seqmix_module **module);
/* LAYERS is an array of CONFIG->mixers configs, of one size, width and type.
   Block i has number i mod that count.  The first gives the seed, and the eps
   of the norms between the mixers.  */
seqmix_status seqmix_model_create_mixed (seqmix_context *context,
                                         const seqmix_model_config *config,
                                         const seqmix_layer_config *layers,
                                         seqmix_module **module);
/* A copy that cannot be trained.  It has no gradients, and holds its matrices
   once, in the module's type.  */
seqmix_status seqmix_module_for_inference (seqmix_context *context,
                                           const seqmix_module *module,
                                           seqmix_module **copy);
void seqmix_module_destroy (seqmix_module *module);
/* The configs that would create it again, with the defaults worked out.  Each
   is null or has been through its _init.  A layer has 0 blocks.  */
seqmix_status seqmix_module_config (seqmix_context *context,
                                    const seqmix_module *module,
                                    seqmix_model_config *config,
                                    seqmix_layer_config *layer);
/* That LAYER is the first block's.  This gives any BLOCK's, from 0.  */
seqmix_status seqmix_module_block_config (seqmix_context *context,
                                          const seqmix_module *module,
                                          int64_t block,
                                          seqmix_layer_config *layer);

/* Parameters and gradients are f32, or f64 in an f64 module, and have the
   names and shapes of the authors' PyTorch modules.  A null NAME means all
   of them as one flat array.  A 16-bit module for inference has no such array,
   and its matrices have its own type.  Nor has a module that passes the
   device's largest buffer.  */

/* Null past the last.  */
const char *seqmix_module_parameter_name (const seqmix_module *module,
                                          int64_t index);
/* A view to read or write.  What a seqmix function writes there takes effect.
   After any other write, call seqmix_module_set_parameter with the view as
   VALUE.  */
seqmix_status seqmix_module_parameter (seqmix_context *context,
                                       const seqmix_module *module,
                                       const char *name, seqmix_tensor *view);
seqmix_status seqmix_module_set_parameter (seqmix_context *context,
                                           seqmix_module *module,
                                           const char *name,
                                           const seqmix_tensor *value);
/* A view to read or write.  */
seqmix_status seqmix_module_gradient (seqmix_context *context,
                                      seqmix_module *module, const char *name,
                                      seqmix_tensor *view);
seqmix_status seqmix_module_zero_gradients (seqmix_context *context,
                                            seqmix_module *module);
/* Scales the gradients down to a norm of at most MAX_NORM, or if their norm is
   not finite, zeroes and marks them.  The mark lasts until they are zeroed or
   a step has reported it.  NORM, null or of rank 0, gets the norm they had. */
seqmix_status seqmix_module_clip_gradients (seqmix_context *context,
                                            seqmix_module *module,
                                            double max_norm,
                                            const seqmix_tensor *norm);
/* Waits for the device.  SEQMIX_ERROR_NOT_FINITE if the gradients are not
   finite, or are marked.  */
seqmix_status seqmix_module_check_gradients (seqmix_context *context,
                                             seqmix_module *module);

/* With FLAG 0, freezes the parameters whose names start with PREFIX, or all if
   that is null, and zeroes their gradients.  Backward, clipping and AdamW then
   pass over them.  Any other FLAG undoes that.  */
seqmix_status seqmix_module_set_trainable (seqmix_context *context,
                                           seqmix_module *module,
                                           const char *prefix, int flag);
/* 1 if there is a parameter INDEX that can be trained, and otherwise 0.  */
int seqmix_module_trainable (const seqmix_module *module, int64_t index);

/* A lineage identifies a model through training, saving and casting.  It is a
   hash of the weights that the module was loaded with, or that it has when the
   lineage is first needed: here, to save it, or for a state or an optimiser.
   Setting 0 has it derived anew.  */
seqmix_status seqmix_module_lineage (seqmix_context *context,
                                     const seqmix_module *module,
                                     int64_t *lineage);
seqmix_status seqmix_module_set_lineage (seqmix_context *context,
                                         seqmix_module *module,
                                         int64_t lineage);

/* Metadata is UTF-8 text, by key, that is saved and loaded with the module.  A
   null TEXT removes KEY.  "format" and "seqmix.*" are refused.  */
seqmix_status seqmix_module_set_metadata (seqmix_context *context,
                                          seqmix_module *module,
                                          const char *key, const char *text);
/* Null if there is none.  It lasts until KEY is set again.  */
const char *seqmix_module_metadata (const seqmix_module *module,
                                    const char *key);
/* Null past the last.  */
const char *seqmix_module_metadata_key (const seqmix_module *module,
                                        int64_t index);

/* The states of SEQUENCES new sequences.  */
seqmix_status seqmix_state_create (seqmix_context *context,
                                   const seqmix_module *module,
                                   int64_t sequences, seqmix_state **state);

typedef struct seqmix_state_options
{
  int64_t size;
  int64_t dtype; /* of the tensors called state; 0: as the rest; bf16, f16 */
  int64_t capacity; /* sequences to have room for; 0: no more than there are */
} seqmix_state_options;

void seqmix_state_options_init (seqmix_state_options *options, size_t size);
seqmix_status seqmix_state_create_with (seqmix_context *context,
                                        const seqmix_module *module,
                                        int64_t sequences,
                                        const seqmix_state_options *options,
                                        seqmix_state **state);
/* Adds new sequences, or drops the last ones.  Past its capacity, the state
   moves to memory half as large again, and views of it are no longer valid. */
seqmix_status seqmix_state_resize (seqmix_context *context,
                                   seqmix_state *state, int64_t sequences);
void seqmix_state_destroy (seqmix_state *state);
/* 0 if STATE is null.  */
int64_t seqmix_state_sequences (const seqmix_state *state);
seqmix_status seqmix_state_reset (seqmix_context *context,
                                  seqmix_state *state);
/* Null past the last.  */
const char *seqmix_state_name (const seqmix_state *state, int64_t index);
/* A view to read or write.  */
seqmix_status seqmix_state_tensor (seqmix_context *context,
                                   const seqmix_state *state, const char *name,
                                   seqmix_tensor *view);

/* INDICES, in host memory, choose COUNT sequences, counting from 0.  Null
   means 0, 1, and so on.  */

seqmix_status seqmix_state_reset_sequences (seqmix_context *context,
                                            seqmix_state *state,
                                            const int64_t *indices,
                                            int64_t count);
/* TO[TO_INDICES[i]] = FROM[FROM_INDICES[i]].  TO_INDICES has no repeats.  TO
   may be FROM: all is read before anything is written.  */
seqmix_status seqmix_state_copy (seqmix_context *context, seqmix_state *to,
                                 const int64_t *to_indices,
                                 const seqmix_state *from,
                                 const int64_t *from_indices, int64_t count);
/* TO[i] = FROM[INDICES[i]].  */
seqmix_status seqmix_state_gather (seqmix_context *context, seqmix_state *to,
                                   const seqmix_state *from,
                                   const int64_t *indices, int64_t count);
/* TO[INDICES[i]] = FROM[i].  */
seqmix_status seqmix_state_scatter (seqmix_context *context, seqmix_state *to,
                                    const seqmix_state *from,
                                    const int64_t *indices, int64_t count);

/* The numbers in one sequence's state; 0 if MODULE is null.  */
int64_t seqmix_state_size (const seqmix_module *module);
/* ARRAY is [S, that size], in any floating-point type; the state's own loses
   nothing.  A row has the tensors in the order of seqmix_state_name.  */
seqmix_status seqmix_state_export (seqmix_context *context,
                                   const seqmix_state *state,
                                   const seqmix_tensor *array);
seqmix_status seqmix_state_import (seqmix_context *context,
                                   seqmix_state *state,
                                   const seqmix_tensor *array);

seqmix_status seqmix_tape_create (seqmix_context *context, seqmix_tape **tape);
void seqmix_tape_destroy (seqmix_tape *tape);

/* x and y have the module's type, but tokens are i64 or i32.  One outside the
   vocabulary is refused in host memory, and gives NaN from a device's.  The y
   of a 16-bit module may be f32, and so may x with standardize or
   nan_is_missing.  Without a tape, y may be absent, and last_only and the
   indices serve; those are as for operators.  */
typedef struct seqmix_module_args
{
  int64_t size;
  seqmix_tensor x;             /* [B,T,D], [B,T,inputs], or tokens [B,T] */
  seqmix_tensor offsets;       /* [S+1]? */
  seqmix_tensor y;             /* [B,T,D], [B,T,outputs] or [B,T,vocabulary] */
  seqmix_state *state_in;      /* null: new sequences */
  seqmix_state *state_out;     /* null: not wanted; may be state_in */
  seqmix_tensor state_indices; /* [S]? */
  seqmix_tensor snapshot_indices; /* [B,T]? */
  int64_t last_only; /* 0; 1: y is [S,1,...], for each sequence's last token */
  /* A model's dropout applies if this is above 0, and a token's mask follows
     from it and the token's counter.  Where there is a tape, such a model
     refuses 0; SEQMIX_SKIP is no dropout.  */
  int64_t dropout_seed;
  seqmix_tensor dropout_counters; /* [B,T]?; i64 or i32; absent: b T + t */
  int64_t recompute; /* 0; 1: a tape keeps only the input of each block */
} seqmix_module_args;

void seqmix_module_args_init (seqmix_module_args *args, size_t size);
/* TAPE, unless null, records all that backward needs.  */
seqmix_status seqmix_module_forward (seqmix_context *context,
                                     const seqmix_module *module,
                                     const seqmix_module_args *args,
                                     seqmix_tape *tape);
/* Adds to the parameters' gradients.  Reads GRADS->y and GRADS->state_out,
   and overwrites GRADS->x and GRADS->state_in; each may be absent.  TAPE must
   have been recorded by MODULE since its parameters last changed.  */
seqmix_status seqmix_module_backward (seqmix_context *context,
                                      seqmix_module *module,
                                      const seqmix_tape *tape,
                                      const seqmix_module_args *grads);
/* The same for one segment.  state_in is ignored for a sequence that comes
   from the previous one, and so is the gradient of state_out for one that goes
   on.  A failure may come after some results have been written.  */
seqmix_status seqmix_segment_forward (seqmix_context *context,
                                      const seqmix_module *module,
                                      const seqmix_module_args *args,
                                      seqmix_tape *tape,
                                      const seqmix_neighbors *neighbors);
seqmix_status seqmix_segment_backward (seqmix_context *context,
                                       seqmix_module *module,
                                       const seqmix_tape *tape,
                                       const seqmix_module_args *grads,
                                       const seqmix_neighbors *neighbors);

typedef struct seqmix_adamw_config
{
  int64_t size;
  double learning_rate; /* 1e-3 */
  double beta1;         /* 0.9 */
  double beta2;         /* 0.999 */
  double eps;           /* 1e-8 */
  double weight_decay;  /* 0.01 */
} seqmix_adamw_config;

void seqmix_adamw_config_init (seqmix_adamw_config *config, size_t size);
seqmix_status seqmix_optimizer_create (seqmix_context *context,
                                       const seqmix_module *module,
                                       seqmix_optimizer **optimizer);
void seqmix_optimizer_destroy (seqmix_optimizer *optimizer);
/* Those taken so far; 0 if OPTIMIZER is null.  */
int64_t seqmix_optimizer_steps (const seqmix_optimizer *optimizer);
/* If the gradients are not finite, are marked, or are too large to square,
   changes nothing and returns SEQMIX_ERROR_NOT_FINITE.  It waits for the
   device to know that, so a CUDA graph cannot capture it.  */
seqmix_status seqmix_adamw_step (seqmix_context *context,
                                 seqmix_module *module,
                                 seqmix_optimizer *optimizer,
                                 const seqmix_adamw_config *config);

/* Checkpoints.  Every load function leaves null on failure.  */

/* States 0 in a load option of type double, where 0 is "not stated".  */
typedef enum seqmix_stated
{
  SEQMIX_STATED_ZERO = -1
} seqmix_stated;

/* States what a checkpoint does not say, and overrides what it does.  A field
   that keeps its default is not stated.  Null states nothing.  */
typedef struct seqmix_load_options
{
  int64_t size;
  int64_t dtype;        /* 0: f32, or the type of a module that seqmix saved */
  int64_t norm_groups;  /* (2) 0 */
  int64_t gate_first;   /* (2) -1; or 0, or 1 */
  int64_t a_activation; /* (3) 0; or softplus, or heavy_tail */
  int64_t any_lineage; /* 0; 1: accept a state or optimiser of another model */
  /* As in seqmix_layer_config, but each has the default 0.  */
  int64_t groups;
  double eps;
  double dt_min;
  double dt_max;
  double a_floor;
  double omega_min;
  double r_min;
  double info_scale;
  double scale;
  double in_multiplier;
  double z_multiplier;
  double x_multiplier;
  double b_multiplier;
  double c_multiplier;
  double dt_multiplier;
  int64_t key_heads;
  double beta_max;
  double decay_bound;
  int64_t gate_activation;
  double inner_eps;
  int64_t inference; /* 0; 1: as from seqmix_module_for_inference */
} seqmix_load_options;

void seqmix_load_options_init (seqmix_load_options *options, size_t size);

/* PATH is a folder that transformers, mamba_ssm or flash-linear-attention
   saved, or a file that seqmix_module_save wrote.  */
seqmix_status seqmix_module_load (seqmix_context *context, const char *path,
                                  const seqmix_load_options *options,
                                  seqmix_module **module);
/* DATA holds one safetensors file, and is not needed afterwards.  CONFIG is
   the text of its config.json, or null if seqmix wrote the file.  */
seqmix_status seqmix_module_load_memory (seqmix_context *context,
                                         const void *data, size_t bytes,
                                         const char *config,
                                         const seqmix_load_options *options,
                                         seqmix_module **module);
/* The layer whose tensors' names start with PREFIX, in any safetensors file or
   checkpoint folder.  A checkpoint with a config that seqmix knows needs
   nothing more.  For any other, OPTIONS must state what shapes cannot tell,
   and the refusal names it.  CONFIG is usually null.  Otherwise it describes a
   file that has no config, and its fields that differ from their defaults
   override one that has.  */
seqmix_status seqmix_layer_load (seqmix_context *context, const char *path,
                                 const char *prefix,
                                 const seqmix_layer_config *config,
                                 const seqmix_load_options *options,
                                 seqmix_module **module);
/* Each makes a new object for MODULE, from a file that its _save wrote.  */
seqmix_status seqmix_state_load (seqmix_context *context,
                                 const seqmix_module *module, const char *path,
                                 seqmix_state **state);
seqmix_status seqmix_optimizer_load (seqmix_context *context,
                                     const seqmix_module *module,
                                     const char *path,
                                     seqmix_optimizer **optimizer);
/* Those two refuse the file of another lineage than MODULE's.  These accept it
   with any_lineage, the one option that they use.  */
seqmix_status seqmix_state_load_with (seqmix_context *context,
                                      const seqmix_module *module,
                                      const char *path,
                                      const seqmix_load_options *options,
                                      seqmix_state **state);
seqmix_status seqmix_optimizer_load_with (seqmix_context *context,
                                          const seqmix_module *module,
                                          const char *path,
                                          const seqmix_load_options *options,
                                          seqmix_optimizer **optimizer);

/* Each writes one safetensors file.  Whatever happens, PATH holds either all
   of it or what it held before.  */
seqmix_status seqmix_module_save (seqmix_context *context,
                                  const seqmix_module *module,
                                  const char *path);
seqmix_status seqmix_state_save (seqmix_context *context,
                                 const seqmix_state *state, const char *path);
seqmix_status seqmix_optimizer_save (seqmix_context *context,
                                     const seqmix_optimizer *optimizer,
                                     const char *path);

/* Tables describe the structs of arguments, configs and options, so that tools
   and other languages' bindings need not read this header.  */

typedef struct seqmix_table_info
{
  int64_t size;
  int64_t is_operator; /* 1: seqmix_call takes the name */
  int64_t bytes;       /* of the struct */
  int64_t field_count; /* after its size */
  char name[32];       /* as in seqmix_NAME_init: "conv", "layer_config" */
} seqmix_table_info;

typedef enum seqmix_field_kind
{
  SEQMIX_FIELD_TENSOR = 1,
  SEQMIX_FIELD_POINTER = 2,
  SEQMIX_FIELD_REAL = 3,    /* a double */
  SEQMIX_FIELD_INTEGER = 4, /* an int64_t, as are all that follow */
  SEQMIX_FIELD_FLAG = 5,
  SEQMIX_FIELD_DTYPE = 6,
  SEQMIX_FIELD_MIXER = 7,
  SEQMIX_FIELD_ACTIVATION = 8
} seqmix_field_kind;

typedef enum seqmix_role
{
  SEQMIX_ROLE_INPUT = 1,
  SEQMIX_ROLE_STATE_IN = 2,
  SEQMIX_ROLE_OFFSETS = 3,
  SEQMIX_ROLE_INDICES = 4, /* an input that has no gradient */
  SEQMIX_ROLE_OUTPUT = 5,
  SEQMIX_ROLE_STATE_OUT = 6,
  SEQMIX_ROLE_SLOTS = 7 /* state_indices and snapshot_indices */
} seqmix_role;

typedef enum seqmix_types_allowed
{
  SEQMIX_TYPES_CALL = 1,        /* the first tensor's */
  SEQMIX_TYPES_CALL_OR_F32 = 2, /* that, or f32 in a 16-bit call */
  SEQMIX_TYPES_WIDE = 3,        /* f32, or f64 in an f64 call */
  SEQMIX_TYPES_INDEX = 4,       /* i64 or i32 */
  SEQMIX_TYPES_WIDE_OR_16 = 5   /* wide; forward, 16 bits in place of f32 */
} seqmix_types_allowed;

/* What does not apply to the field's kind is zero.  */
typedef struct seqmix_field_info
{
  int64_t size;
  int64_t offset;   /* in the struct, in bytes */
  int64_t kind;     /* a seqmix_field_kind */
  int64_t role;     /* a seqmix_role */
  int64_t types;    /* a seqmix_types_allowed */
  int64_t optional; /* 1: the tensor may be absent */
  int64_t choices;  /* bit V is set for each named value V that is allowed */
  int64_t mixers;   /* bit M is set for each mixer M that takes the field */
  double initial;   /* the default; NaN or out of range: not stated */
  double least;     /* the range, inclusive */
  double most;
  char name[32];
  char shape[64]; /* "S,W-1,C", or "H|H,P" for either of two */
} seqmix_field_info;

void seqmix_table_info_init (seqmix_table_info *info, size_t size);
void seqmix_field_info_init (seqmix_field_info *info, size_t size);
int seqmix_table_count (void);
seqmix_status seqmix_table_query (int index, seqmix_table_info *info);
/* Of the table named TABLE, in the struct's order.  SEQMIX_ERROR_ARGUMENT past
   the last.  */
seqmix_status seqmix_field_query (const char *table, int index,
                                  seqmix_field_info *info);
/* Such as "silu" or "kdn".  Null if KIND has no such value.  */
const char *seqmix_choice_name (seqmix_field_kind kind, int64_t value);

SEQMIX_END_DECLS

#endif
