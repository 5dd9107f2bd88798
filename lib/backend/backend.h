/* What the core asks of a backend, built in or plugin.  */

#ifndef SMX_BACKEND_H
#define SMX_BACKEND_H

#include "operators/operator.h"
#include "operators/primitives.h"

SEQMIX_BEGIN_DECLS

/* Raise this with any change to this file or to the operators' structs, which
   plugins take to be whole.  */
#define SMX_BACKEND_VERSION 19

/* Returns from the enclosing function unless EXPRESSION is SEQMIX_OK.  */
#define SMX_TRY(expression)                                                   \
  do                                                                          \
    {                                                                         \
      seqmix_status smx_tried = (expression);                                 \
      if (smx_tried != SEQMIX_OK)                                             \
        return smx_tried;                                                     \
    }                                                                         \
  while (0)

struct smx_error
{
  const char *subject; /* what the message starts with, or null */
  char message[4096];  /* long enough for a compiler's log */
};

/* The core, as a plugin sees it.  */
struct smx_services
{
  /* Writes the message, and returns STATUS.  */
  seqmix_status (*fail) (struct smx_error *error, seqmix_status status,
                         const char *format, ...)
      __attribute__ ((format (printf, 3, 4)));
  /* Runs WORK, then puts back any signal handler that it replaced.  */
  seqmix_status (*keeping_signals) (seqmix_status (*work) (void *),
                                    void *data);
};

/* The first member of a backend's own struct for an open device, which the
   core allocates, zeroed, and frees.  */
struct smx_device
{
  const struct smx_backend *backend;
  const struct smx_services *services;
  struct smx_error *error;
  seqmix_context_options options;
  int index;    /* negative: open finds it from the caller's stream or queue */
  void *stream; /* set by open: the stream or queue */
  /* In bytes, and SMX_TOO_MUCH unless open lowers them.  The first is a
     multiple of SMX_SCRATCH_ALIGNMENT.  */
  int64_t largest_buffer, memory_bytes;
  /* 0, unless open sets it: the most tokens of a sequence that the backend
     gets in a call with states.  */
  int64_t longest_stretch;
};

#define SMX_FAIL(device, ...)                                                 \
  ((device)->services->fail ((device)->error, __VA_ARGS__))

#define SMX_SCRATCH_ALIGNMENT SEQMIX_WORKSPACE_ALIGNMENT
/* Where a count of bytes stops.  It is far past any memory, yet sums of such
   sizes do not overflow.  */
#define SMX_TOO_MUCH ((int64_t)1 << 60)

/* Hands out tensors from a row of buffers, of BUFFER_BYTES each.  Two tensors
   may thus have different handles.  */
struct smx_scratch
{
  void *const *buffers; /* null: it only counts */
  int64_t buffer_bytes;
  int memory;
  int64_t used;    /* from the start of the row, with the gaps */
  int64_t largest; /* tensor so far */
};

/* One that only counts, until it is given buffers.  */
static inline struct smx_scratch
smx_new_scratch (int memory, int64_t buffer_bytes)
{
  return (struct smx_scratch){ NULL, buffer_bytes, memory, 0, 0 };
}

/* Moves on to the next buffer, unless BYTES fit in what is left of this.  */
static inline void
smx_keep_together (struct smx_scratch *scratch, int64_t bytes)
{
  if (scratch->used % scratch->buffer_bytes + bytes > scratch->buffer_bytes)
    scratch->used = smx_round_up (scratch->used, scratch->buffer_bytes);
}

/* A dense tensor of arbitrary content.  */
static inline seqmix_tensor
smx_take (struct smx_scratch *scratch, int dtype, int rank,
          const int64_t *shape)
{
  seqmix_tensor tensor = smx_dense (NULL, scratch->memory, dtype, rank, shape);
  int64_t bytes = smx_min (smx_bytes (&tensor), SMX_TOO_MUCH);
  int64_t buffer = 0;
  /* The usual case divides nothing: a step takes dozens of tensors.  */
  if (scratch->used + bytes > scratch->buffer_bytes)
    {
      smx_keep_together (scratch, bytes);
      buffer = scratch->used / scratch->buffer_bytes;
    }
  if (scratch->buffers)
    tensor.handle = scratch->buffers[buffer];
  tensor.offset = scratch->used - buffer * scratch->buffer_bytes;
  scratch->largest = smx_max (scratch->largest, bytes);
  scratch->used
      = smx_min (scratch->used + smx_round_up (bytes, SMX_SCRATCH_ALIGNMENT),
                 SMX_TOO_MUCH);
  return tensor;
}

/* TENSOR as a backend gets it.  */
static inline seqmix_tensor
smx_simplified (seqmix_tensor tensor)
{
  if (!smx_present (&tensor) || smx_elements (&tensor) == 0)
    memset (&tensor, 0, sizeof tensor);
  for (int axis = 0; axis < SEQMIX_MAX_RANK; axis++)
    {
      if (axis >= tensor.rank)
        tensor.shape[axis] = 0;
      if (tensor.shape[axis] <= 1)
        tensor.strides[axis] = 0;
    }
  return tensor;
}

/* The most tokens of a sequence in a step.  */
#define SMX_MOST_STEP_TOKENS 8

/* One checked call.  It has at least one token, though a packed sequence may
   be empty.  Every tensor is in the backend's memory or absent, and one with
   no elements is absent.  An absent tensor is all zeros, and so are the
   strides of axes of length 1.  Backward, the outputs in ARGS are absent,
   any gradient may be, and a state's gradient may be wanted though the state
   is absent.

   The backend gets each call twice.  While MEASURING it takes its scratch,
   touches no memory and returns; then it takes the same again, and runs.  */
struct smx_call
{
  const struct smx_operator *op;
  seqmix_dtype dtype;
  struct smx_sizes sizes;
  const void *args;
  const void *grads; /* null: forward */
  /* [S+1] in host memory, or null.  The tensor in ARGS is absent.  */
  const int64_t *offsets;
  /* In their place: i64 or i32 [S+1] in a GPU's memory, or absent.  S is at
     least 1, but the values are unchecked.  smx_sequence_of does not serve. */
  seqmix_tensor device_offsets;
  /* Forward, not packed, and of one token, or of the few that takes_step has
     accepted.  Only then may a state's output be its input.  */
  bool step;
  /* Absent, but in a step that steps_in_place has accepted.  There it is each
     sequence's slot among the L of the states.  A sequence whose slot does not
     exist writes no state, and its outputs may be anything.  */
  seqmix_tensor indices;
  /* Likewise, [B,T]: a slot for the states after each token, if it exists.  */
  seqmix_tensor snapshots;
  /* Only in a layer's call may the gradient of an f32 input of a 16-bit call
     have the call's type.  */
  bool for_layer;
  /* Only the outgoing states are wanted, or backward, the gradients of the
     incoming ones.  The outputs have room, but may be left unwritten.  */
  bool states_only;
  bool measuring;
  struct smx_scratch scratch;
  const char *path; /* set by the backend: a literal that names the kernels */
};

/* Whether a call of kdn_scan needs no delta rule, but only the variance or its
   gradient.  */
static inline bool
smx_kdn_wants_only_variance (const struct smx_call *call)
{
  const seqmix_kdn_scan_args *args = (const seqmix_kdn_scan_args *)call->args;
  const seqmix_kdn_scan_args *grads
      = (const seqmix_kdn_scan_args *)call->grads;
  return call->states_only && !call->step
         && (grads
                 ? !smx_present (&grads->y) && !smx_present (&grads->state_out)
                       && !smx_present (&grads->state_in)
                 : !smx_present (&args->state_out));
}

/* Whether a backward call of kdn_scan needs no gradient of the gain.  */
static inline bool
smx_kdn_wants_only_dstate (const struct smx_call *call)
{
  const seqmix_kdn_scan_args *grads
      = (const seqmix_kdn_scan_args *)call->grads;
  return call->states_only && grads && !smx_present (&grads->variance_in);
}

/* The rows [start, start + length) of batch entry BATCH.  */
struct smx_sequence
{
  int64_t batch, start, length;
};

static inline struct smx_sequence
smx_sequence_of (const struct smx_call *call, int64_t index)
{
  struct smx_sequence sequence = { index, 0, call->sizes.T };
  if (call->offsets)
    {
      sequence.batch = 0;
      sequence.start = call->offsets[index];
      sequence.length = call->offsets[index + 1] - sequence.start;
    }
  return sequence;
}

enum smx_move_kind
{
  /* rows[s] = table[indices[s]], or zeros if there is no such row.  */
  SMX_GATHER,
  /* table[indices[s]] = rows[s], if that row is there, and so is the row
     guard[s].  The guard may be absent, and absent rows are zeros.  */
  SMX_SCATTER,
  /* In ROWS, [B,T,...], the tokens of a sequence whose index is SEQMIX_SKIP
     become zeros, and NaN if it is otherwise not one of the SLOTS.  */
  SMX_MASK,
  /* rows[s] = table[offsets[s+1] - 1], or NaN if the sequence is empty.  */
  SMX_LAST,
  /* Only on a GPU.  ROWS, i64 [S+1], gets the offsets of the COUNT tokens from
     START, of SLOTS in all; bad offsets stay bad.  indices[s] becomes s if the
     sequence has some of them, or else SEQMIX_SKIP.  */
  SMX_WINDOW
};

/* For S sequences.  All is in the backend's memory, with up to four axes.  */
struct smx_move
{
  enum smx_move_kind kind;
  seqmix_tensor table, rows;    /* of any floating-point types */
  seqmix_tensor indices, guard; /* [S] */
  seqmix_tensor offsets;        /* [S+1], or in a mask, absent */
  int64_t slots, start, count;
};

static inline int64_t
smx_moved_sequences (const struct smx_move *move)
{
  return (move->kind == SMX_LAST ? &move->rows : &move->indices)->shape[0];
}

/* Offsets and counts are in bytes.  Work on device memory is queued in
   order. Members marked `?' may be null.  */
struct smx_backend
{
  int version;
  seqmix_memory memory;
  size_t device_size;
  int64_t few_rows; /* the most for which gemv is quicker than gemm */

  /* Fails, with the reason, where there is no device.  */
  seqmix_status (*count) (const struct smx_services *services,
                          struct smx_error *error, int *count);
  /* Fills all but the size and the name.  */
  void (*describe) (int index, seqmix_device_info *info);
  seqmix_status (*open) (struct smx_device *device); /* ? */
  /* ?  Also called after open has failed.  */
  void (*close) (struct smx_device *device);

  /* Aligned to SMX_SCRATCH_ALIGNMENT.  Queued work may still be using what
     is released.  */
  seqmix_status (*allocate) (struct smx_device *device, int64_t bytes,
                             void **handle);
  void (*release) (struct smx_device *device, void *handle);
  /* The first BYTES of what allocate gave.  */
  seqmix_status (*fill) (struct smx_device *device, void *handle, int byte,
                         int64_t bytes);
  /* TO = FROM, or TO += FROM if ADD.  Both are in the backend's memory and
     of one shape, not empty, with any strides.  Their types are equal, or
     both floating-point.  An absent FROM is zero.  */
  seqmix_status (*copy) (struct smx_device *device, const seqmix_tensor *to,
                         const seqmix_tensor *from, bool add);
  /* There is something to move.  */
  seqmix_status (*move_rows) (struct smx_device *device,
                              const struct smx_move *move);
  seqmix_status (*run) (struct smx_device *device, struct smx_call *call);
  /* ?  Whether its kernels for steps take a call of these sizes and this type.
     If they do, they take fewer tokens too.  Null means those of one token. */
  bool (*takes_step) (struct smx_device *device, const struct smx_call *call);
  /* ?  Whether it can run this step with indices, with snapshots if it has
     them, and with its states in the types that they have.  Otherwise it gets
     wide copies.  */
  bool (*steps_in_place) (struct smx_device *device,
                          const struct smx_call *call, bool has_snapshots);

  /* The rest are null where the memory is the host's.  */

  /* Whether TENSOR, not empty, is in the kind of memory that it claims, on
     this device and inside its buffer, as far as the driver can tell.  */
  seqmix_status (*check_tensor) (struct smx_device *device, const char *name,
                                 const seqmix_tensor *tensor);
  /* ?  If a checked TENSOR's handle is a part of another buffer, gives the
     same view of that one.  */
  bool (*find_root) (const seqmix_tensor *tensor, seqmix_tensor *in_root);
  /* Both have finished with the host's memory when they return.  */
  seqmix_status (*upload) (struct smx_device *device, void *handle,
                           int64_t offset, const void *from, int64_t bytes);
  seqmix_status (*download) (struct smx_device *device, void *to, void *handle,
                             int64_t offset, int64_t bytes);
  /* Likewise, to a dense TO of i64.  It can be captured, and waits only for
     thousands of VALUES.  */
  seqmix_status (*send) (struct smx_device *device, const seqmix_tensor *to,
                         const int64_t *values);
  seqmix_status (*synchronize) (struct smx_device *device);
  /* ?  Null means the first stream.  If ORDERED, the new one waits for the
     work on the old.  */
  seqmix_status (*set_stream) (struct smx_device *device, void *stream,
                               bool ordered);
  /* ?  Whether work is being recorded in a graph instead of run.  */
  bool (*capturing) (struct smx_device *device);
  /* ?  Records what WORK queues, in place of running it.  Any device of that
     name can then replay the recording, and must forget it.  */
  seqmix_status (*record) (struct smx_device *device,
                           seqmix_status (*work) (void *), void *data,
                           void **recording);
  seqmix_status (*replay) (struct smx_device *device, void *recording);
  void (*forget) (struct smx_device *device, void *recording);
  seqmix_status (*timer_start) (struct smx_device *device, int flags);
  seqmix_status (*timer_stop) (struct smx_device *device,
                               double *milliseconds);
};

static inline struct smx_scratch
smx_counting_scratch (const struct smx_device *device)
{
  return smx_new_scratch (device->backend->memory, device->largest_buffer);
}

extern const struct smx_backend smx_oracle_backend, smx_cpu_backend;

/* A plugin's one export.  */
extern const struct smx_backend seqmix_plugin;

SEQMIX_END_DECLS

#endif
