/* For the file of an operator's table.  It defines ARGS as the operator's
   struct, and has the arrays `tensors' and, if there are any, `attributes'. */

#ifndef SMX_OPERATORS_TABLE_H
#define SMX_OPERATORS_TABLE_H

#include <float.h>
#include <inttypes.h>
#include <stdio.h>

#include "operators/operator.h"
#include "operators/primitives.h"

/* Members of a struct smx_operator.  */
/* clang-format off */
#define SMX_TABLE(title, ID)                                                  \
  .name = #title, .id = SMX_##ID, .args_size = sizeof (ARGS),                 \
  .tensors = tensors, .tensor_count = SMX_COUNT_OF (tensors)
#define SMX_ATTRIBUTES                                                        \
  .attributes = attributes, .attribute_count = SMX_COUNT_OF (attributes)
/* clang-format on */

#endif
