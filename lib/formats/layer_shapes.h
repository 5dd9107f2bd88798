/* A layer's sizes, from the shapes of its stored parameters.  */

#ifndef SMX_LAYER_SHAPES_H
#define SMX_LAYER_SHAPES_H

#include "formats/file.h"

struct smx_stored_layer
{
  struct smx_path *path;
  const char *prefix; /* of the parameters' names, for messages */
  /* The tensor of the parameter NAME, or null.  Only its shape is used.  */
  const seqmix_tensor *(*find) (const void *owner, const char *name);
  const void *owner;
};

/* Sets all that shapes can tell in CONFIG, given its mixer and groups.  */
seqmix_status smx_sizes_from_shapes (const struct smx_stored_layer *layer,
                                     seqmix_layer_config *config);

#endif
