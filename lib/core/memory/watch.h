/* Buffers whose owner must know when a call has written to them.  A view does
   not say whose memory it shows, and any context may write it, so they are
   found by address, in one list for the process.  */

#ifndef SMX_WATCH_H
#define SMX_WATCH_H

#include "core/context/context.h"

struct smx_watch
{
  const seqmix_tensor *buffer; /* flat; null while it is not watched */
  int64_t start;               /* the number of its first element */
  void *owner;
  /* CONTEXT has queued a write to some of the elements [FIRST, END).  */
  seqmix_status (*written) (seqmix_context *context, void *owner,
                            int64_t first, int64_t end);
};

/* *WATCH becomes SETTINGS, and must stay in place until it is stopped.  */
seqmix_status smx_watch_start (seqmix_context *context,
                               struct smx_watch *watch,
                               struct smx_watch settings);
/* Before the buffer is freed.  Accepts a WATCH of zeros.  */
void smx_watch_stop (struct smx_watch *watch);

/* To be called after each write to a caller's TENSOR, which may be absent.  */
seqmix_status smx_note_write (seqmix_context *context,
                              const seqmix_tensor *tensor);

#endif
