/* The context, and the core's functions for the rest of the library.  */

#ifndef SMX_CONTEXT_H
#define SMX_CONTEXT_H

#include <fenv.h>
#include <stdatomic.h>

#include "core/context/services.h"

#define SMX_ARENA_BUFFERS 64

/* Memory of the device that only grows.  Each buffer but the last is the
   largest that the device allows.  A null ends them.  */
struct smx_arena
{
  void *buffers[SMX_ARENA_BUFFERS + 1];
  int64_t bytes;
  bool in_graph; /* a captured graph may refer to it */
  bool supplied; /* the caller's: it neither grows nor is freed */
};

/* The same in host memory, as one buffer.  */
struct smx_host_buffer
{
  void *data;
  int64_t bytes;
};

#define SMX_MOST_THREADS 4096

struct seqmix_context
{
  struct smx_device *device; /* null if creation failed */
  seqmix_device_info info;
  struct smx_error error;
  const char *path;
  char passed_over[1024];
  atomic_long references;
  int64_t serial;

  struct smx_arena workspace;     /* one operator's */
  struct smx_arena module_space;  /* a module's, between its operators */
  struct smx_arena probe_space;   /* for what a segment's summary takes */
  struct smx_retired *retired;    /* outgrown, but kept for graphs */
  struct smx_host_buffer packing; /* for strided transfers */
  struct smx_host_buffer offsets; /* a dense i64 copy */
  struct smx_host_buffer formula; /* a struct smx_formula's numbers */
  struct smx_host_buffer chosen;  /* a flag for each sequence of a state */
  struct smx_host_buffer fetched; /* offsets from a GPU */
  struct smx_host_buffer window;  /* those of a stretch */
  struct smx_host_buffer sent;    /* indices on their way to a GPU */
  struct smx_host_buffer part_indices; /* of a part of a module's call */
  struct smx_host_buffer stage_starts; /* in the tape of a backward pass */
  struct smx_host_buffer exchanged, probed; /* a segment's states */
  struct smx_host_buffer summary;           /* its summary, without a tape */

  bool timing;
  double timer_started;
};

/* error.c */

seqmix_status smx_fail (seqmix_context *context, seqmix_status status,
                        const char *format, ...)
    __attribute__ ((format (printf, 3, 4)));

/* The status is spelt out so that the compiler knows it for a failure.  */
#define SMX_REFUSE(context, ...)                                              \
  ((void)smx_fail (context, SEQMIX_ERROR_ARGUMENT, __VA_ARGS__),              \
   SEQMIX_ERROR_ARGUMENT)

/* context.c */

/* Saves the caller's floating-point modes and flags for fesetenv to restore,
   and sets the default ones.  */
void smx_hold_environment (fenv_t *callers);
/* A public function that computes or reaches a driver brackets its work with
   these two.  Entering refuses a context that is null or failed, makes SUBJECT
   the start of messages, and turns off the caller's floating-point traps.
   Leaving returns STATUS.  They do not nest.  */
seqmix_status smx_enter (seqmix_context *context, const char *subject,
                         fenv_t *callers);
seqmix_status smx_leave (seqmix_context *context, const fenv_t *callers,
                         seqmix_status status);

/* A number that no other context or module has had.  */
int64_t smx_new_serial (void);

/* An object that holds the context's memory takes a reference, and gives it
   back with seqmix_context_destroy.  */
seqmix_context *smx_retain (seqmix_context *context);

/* probe.c: opens the device called NAME, or the best one.  */
seqmix_status smx_open_device (seqmix_context *context, const char *name,
                               const seqmix_context_options *options);
void smx_close_device (seqmix_context *context);

/* sized.c: structs that start with their size.  */

/* Whether the caller's struct is there and looks initialised.  */
bool smx_has_size (const void *callers);
/* Fills the caller's struct of SIZE bytes from OURS.  */
void smx_export_struct (void *callers, size_t size, const void *ours,
                        size_t our_size);
/* Overlays OURS, which holds the defaults, with the caller's struct.  */
seqmix_status smx_import_struct (seqmix_context *context, const char *name,
                                 void *ours, size_t our_size,
                                 const void *callers);

/* arena.c */

/* Refuses a SCRATCH that has counted more than the device could ever give.  */
seqmix_status smx_check_scratch (seqmix_context *context,
                                 const struct smx_scratch *scratch);
/* Makes ARENA hold at least BYTES, of arbitrary content.  SCRATCH has counted
   them, or is new, and is moved to the arena's start.  */
seqmix_status smx_arena_reserve (seqmix_context *context,
                                 struct smx_arena *arena, int64_t bytes,
                                 struct smx_scratch *scratch);
/* Makes BUFFER hold at least BYTES, of arbitrary content.  */
seqmix_status smx_host_reserve (seqmix_context *context,
                                struct smx_host_buffer *buffer, int64_t bytes);
/* Memory that a graph may use is kept until the context goes.  */
void smx_arena_release (seqmix_context *context, struct smx_arena *arena);
void smx_release_retired (seqmix_context *context);
bool smx_capturing (const seqmix_context *context);

/* memory.c: as the public functions, for arguments known to be valid.  */

seqmix_status smx_allocate (seqmix_context *context, int dtype, int rank,
                            const int64_t *shape, seqmix_tensor *tensor);
void smx_free (seqmix_context *context, seqmix_tensor *tensor);
/* Either may be in host memory, or empty.  An absent FROM is zero.  May use
   the workspace.  */
seqmix_status smx_copy (seqmix_context *context, const seqmix_tensor *to,
                        const seqmix_tensor *from);
/* TO += FROM, both in the backend's memory.  */
seqmix_status smx_add (seqmix_context *context, const seqmix_tensor *to,
                       const seqmix_tensor *from);

/* There may be nothing to move.  */
seqmix_status smx_move_rows (seqmix_context *context,
                             const struct smx_move *move);

/* transfer.c: between any view of host memory and a dense tensor of the same
   shape in a GPU's, neither empty.  */

bool smx_needs_staging (const seqmix_context *context,
                        const seqmix_tensor *tensor);
/* Refuses the host tensor NAME during a capture.  */
seqmix_status smx_check_transfer (seqmix_context *context, const char *name);
/* Call this first, and the two below cannot run out of memory.  */
seqmix_status smx_prepare_transfer (seqmix_context *context, const char *name,
                                    const seqmix_tensor *host, int dtype);
seqmix_status smx_upload (seqmix_context *context, const seqmix_tensor *to,
                          const seqmix_tensor *host);
seqmix_status smx_download (seqmix_context *context, const seqmix_tensor *host,
                            const seqmix_tensor *from);

/* Likewise, for indices of one axis or two, and a TO of i64.  This seldom
   waits, and a graph can capture it.  */
seqmix_status smx_prepare_sending (seqmix_context *context, int64_t count);
seqmix_status smx_send_indices (seqmix_context *context,
                                const seqmix_tensor *to,
                                const seqmix_tensor *host);

/* call.c: checks and runs an operator, backward unless GRADS is null.  */
seqmix_status smx_run (seqmix_context *context, const struct smx_operator *op,
                       const void *args, const void *grads);
/* Forward, leaving the path of the latest scan for seqmix_last_path.  */
seqmix_status smx_run_quietly (seqmix_context *context,
                               const struct smx_operator *op,
                               const void *args);
/* The workspace that smx_run would need.  */
seqmix_status smx_measure (seqmix_context *context,
                           const struct smx_operator *op, const void *args,
                           const void *grads, int64_t *bytes);
/* Runs a layer's call, or with BYTES only measures its workspace.  */
seqmix_status smx_run_for_layer (seqmix_context *context,
                                 const struct smx_operator *op,
                                 const void *args, const void *grads,
                                 int64_t *bytes);
/* Quietly runs a call as a layer's, for its states or their gradients alone.
 */
seqmix_status smx_run_for_states (seqmix_context *context,
                                  const struct smx_operator *op,
                                  const void *args, const void *grads);
/* Fills OURS, a whole struct of OP, from the caller's, which is called NAME.
 */
seqmix_status smx_import_args (seqmix_context *context,
                               const struct smx_operator *op, const char *name,
                               void *ours, const void *callers);

/* entry_points.c: the public operator called NAME.  CONTEXT may be null.  */
seqmix_status smx_find_named (seqmix_context *context, const char *name,
                              const struct smx_operator **op);

#endif
