/* What a caller states in a seqmix_load_options.  */

#ifndef SMX_OPTIONS_H
#define SMX_OPTIONS_H

#include "core/checks/check.h"
#include "layers/spec.h"

/* The options that are in no mixer's table.  */
extern const struct smx_attribute_spec smx_general_options[3];

/* Checks GIVEN, which may be null, and copies it to OPTIONS.  */
seqmix_status smx_read_load_options (seqmix_context *context,
                                     const seqmix_load_options *given,
                                     seqmix_load_options *options);
bool smx_is_stated (const seqmix_load_options *options,
                    const struct smx_field *field);
/* Sets the fields that OPTIONS state, in those of the COUNT LAYERS whose
   mixers have them.  One at least must.  */
seqmix_status smx_apply_options (seqmix_context *context,
                                 const seqmix_load_options *options,
                                 seqmix_layer_config *layers, int64_t count);

#endif
