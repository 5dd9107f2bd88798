/* What the core offers to backends, with no context at hand.  */

#ifndef SMX_SERVICES_H
#define SMX_SERVICES_H

#include "backend/backend.h"

/* error.c */
extern const struct smx_services smx_services;

/* signals.c: keeping_signals of struct smx_services.  Calls may nest, and
 * overlap.  */
seqmix_status smx_keeping_signals (seqmix_status (*work) (void *), void *data);
/* Inside such a call: the present handler of SIGSEGV is to stay.  */
void smx_keep_fault_handler (void);

#endif
