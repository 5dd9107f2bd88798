/* A module's metadata.  */

#include <stdlib.h>

#include "layers/module.h"

#define OWN_PREFIX "seqmix."

enum
{
  MOST_KEYS = 1 << 16
};

static bool
is_own_key (const char *key)
{
  return strcmp (key, "format") == 0
         || strncmp (key, OWN_PREFIX, strlen (OWN_PREFIX)) == 0;
}

/* The empty key comes last, since in Fortran it ends the list.  */
static int
by_key (const void *first, const void *second)
{
  const struct smx_metadatum *a = first, *b = second;
  return *a->key && *b->key ? strcmp (a->key, b->key) : !*a->key - !*b->key;
}

/* Among the first COUNT.  Null if there is none.  */
static struct smx_metadatum *
find (const struct smx_metadata *metadata, size_t count, const char *key)
{
  struct smx_metadatum wanted = { .key = (char *)key };
  return count
             ? bsearch (&wanted, metadata->items, count, sizeof wanted, by_key)
             : NULL;
}

static void
free_item (struct smx_metadatum item)
{
  free (item.key);
  free (item.value);
}

static bool
make_room (struct smx_metadata *metadata, size_t more)
{
  struct smx_metadatum *items
      = realloc (metadata->items, (metadata->count + more) * sizeof *items);
  if (items)
    metadata->items = items;
  return items != NULL;
}

/* There is room.  */
static bool
append (struct smx_metadata *metadata, const char *key, const char *text)
{
  struct smx_metadatum item = { strdup (key), strdup (text) };
  if (!item.key || !item.value)
    {
      free_item (item);
      return false;
    }
  metadata->items[metadata->count++] = item;
  return true;
}

bool
smx_merge_metadata (struct smx_metadata *metadata,
                    const struct smx_metadatum *items, size_t count)
{
  size_t sorted = metadata->count;
  bool complete = count == 0 || make_room (metadata, count);
  for (size_t i = 0; complete && i < count; i++)
    if (!is_own_key (items[i].key) && !find (metadata, sorted, items[i].key))
      complete = append (metadata, items[i].key, items[i].value);
  if (metadata->count > sorted)
    qsort (metadata->items, metadata->count, sizeof *items, by_key);
  return complete;
}

void
smx_clear_metadata (struct smx_metadata *metadata)
{
  for (size_t i = 0; i < metadata->count; i++)
    free_item (metadata->items[i]);
  free (metadata->items);
  *metadata = (struct smx_metadata){ 0 };
}

/* The bytes of the character at TEXT, or 0 if that is not UTF-8, which has no
   overlong forms or surrogates.  */
static int
character_length (const unsigned char *text)
{
  static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
  if (*text < 0x80)
    return 1;
  if (*text < 0xc0 || *text >= 0xf8)
    return 0;
  int length = 2 + (*text >= 0xe0) + (*text >= 0xf0);
  uint32_t code = *text & (0x7fU >> length);
  for (int i = 1; i < length; i++)
    {
      if ((text[i] & 0xc0) != 0x80)
        return 0;
      code = code << 6 | (text[i] & 0x3f);
    }
  bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code < least[length] || code > 0x10ffff || is_surrogate ? 0 : length;
}

/* Other readers would refuse the whole file.  */
static seqmix_status
check_utf8 (seqmix_context *context, const char *name, const char *text)
{
  for (size_t at = 0; text[at];)
    {
      int length = character_length ((const unsigned char *)text + at);
      if (!length)
        return SMX_REFUSE (context, "%s is not UTF-8 at byte %zu", name, at);
      at += (size_t)length;
    }
  return SEQMIX_OK;
}

static bool
insert (struct smx_metadata *metadata, const char *key, const char *text)
{
  if (!make_room (metadata, 1) || !append (metadata, key, text))
    return false;
  struct smx_metadatum *place = &metadata->items[metadata->count - 1];
  struct smx_metadatum added = *place;
  for (; place > metadata->items && by_key (place - 1, &added) > 0; place--)
    *place = place[-1];
  *place = added;
  return true;
}

/* TEXT may be ITEM's own.  */
static bool
replace (struct smx_metadatum *item, const char *text)
{
  char *copy = strdup (text);
  if (!copy)
    return false;
  free (item->value);
  item->value = copy;
  return true;
}

static void
remove_item (struct smx_metadata *metadata, struct smx_metadatum *item)
{
  free_item (*item);
  const struct smx_metadatum *last = &metadata->items[--metadata->count];
  memmove (item, item + 1, (size_t)(last - item) * sizeof *item);
}

static seqmix_status
set_metadata (seqmix_context *context, seqmix_module *module, const char *key,
              const char *text)
{
  SMX_TRY (smx_check_module (context, module));
  if (!key)
    return SMX_REFUSE (context, "key is null");
  if (is_own_key (key))
    return SMX_REFUSE (context, "the key format, and those that start "
                                "with \"" OWN_PREFIX "\", are seqmix's own");
  struct smx_metadata *metadata = &module->metadata;
  struct smx_metadatum *item = find (metadata, metadata->count, key);
  if (!text)
    {
      if (item)
        remove_item (metadata, item);
      return SEQMIX_OK;
    }
  SMX_TRY (check_utf8 (context, "key", key));
  SMX_TRY (check_utf8 (context, "text", text));
  if (!item && metadata->count >= MOST_KEYS)
    return SMX_REFUSE (context, "the module has reached the limit of %d keys",
                       MOST_KEYS);
  if (item ? replace (item, text) : insert (metadata, key, text))
    return SEQMIX_OK;
  return smx_fail (context, SEQMIX_ERROR_MEMORY,
                   "no host memory for the metadata");
}

seqmix_status
seqmix_module_set_metadata (seqmix_context *context, seqmix_module *module,
                            const char *key, const char *text)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "module_set_metadata", &callers));
  return smx_leave (context, &callers,
                    set_metadata (context, module, key, text));
}

const char *
seqmix_module_metadata (const seqmix_module *module, const char *key)
{
  const struct smx_metadatum *item
      = module && key ? find (&module->metadata, module->metadata.count, key)
                      : NULL;
  return item ? item->value : NULL;
}

const char *
seqmix_module_metadata_key (const seqmix_module *module, int64_t index)
{
  return module && index >= 0 && index < (int64_t)module->metadata.count
             ? module->metadata.items[index].key
             : NULL;
}
