/* JSON through json-c, refusing what that would misread in silence.  */

#ifndef SMX_STRICT_JSON_H
#define SMX_STRICT_JSON_H

#include <json.h>

#include "formats/file.h"

/* TEXT has LENGTH bytes and then a null character.  It must be one object,
   with no key repeated.  The caller releases *OBJECT, also on failure.  */
seqmix_status smx_parse_json (struct smx_path *path, const char *text,
                              int length, json_object **object);

/* Whether VALUE is a list of at most CAPACITY integers that are not negative
   and that json-c has not saturated.  */
bool smx_json_sizes (const json_object *value, int capacity, int64_t *sizes,
                     int *count);

/* Null unless VALUE is a string with no null character inside.  */
const char *smx_json_text (json_object *value);

#endif
