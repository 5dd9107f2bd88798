/* Host memory, for the built-in backends and for staging.  These have the
   signatures and contracts of the members of smx_backend.  */

#ifndef SMX_HOST_H
#define SMX_HOST_H

#include "backend/backend.h"

seqmix_status smx_host_count (const struct smx_services *services,
                              struct smx_error *error, int *count);
seqmix_status smx_host_allocate (struct smx_device *device, int64_t bytes,
                                 void **handle);
void smx_host_release (struct smx_device *device, void *handle);
seqmix_status smx_host_fill (struct smx_device *device, void *handle, int byte,
                             int64_t bytes);
/* Cannot fail.  */
seqmix_status smx_host_copy (struct smx_device *device,
                             const seqmix_tensor *to,
                             const seqmix_tensor *from, bool add);

/* host_rows.c */
seqmix_status smx_host_move_rows (struct smx_device *device,
                                  const struct smx_move *move);
/* The same for the sequences [FIRST, END).  */
void smx_host_move_some (struct smx_device *device,
                         const struct smx_move *move, int64_t first,
                         int64_t end);

#endif
