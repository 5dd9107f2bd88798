/* Every function that fills a struct gives an older program the start of what
   it gives a new one, and writes no further.  */

#include "../tool/scratch.h"
#include "cut.h"
#include "operators/list.h"

enum
{
  MOST_WORDS = 1024
};

static seqmix_context *context;
static seqmix_module *model;

typedef seqmix_status filler (void *room, size_t size);

static void
test (const char *name, filler *fill, size_t whole_size)
{
  int64_t garbage[MOST_WORDS], whole[MOST_WORDS] = { (int64_t)whole_size };
  must (whole_size <= sizeof whole, "hold the struct");
  memset (garbage, 0xA5, sizeof garbage);
  bool passed = fill (whole, whole_size) == SEQMIX_OK;
  for (size_t size = 8; size < whole_size; size += 8)
    {
      int64_t *shorter = cut (garbage, size);
      if (fill (shorter, size) != SEQMIX_OK || *shorter != (int64_t)size
          || memcmp (shorter + 1, whole + 1, size - 8) != 0)
        {
          tap_note ("wrong at %zu bytes", size);
          passed = false;
        }
      free_cut (shorter, size);
    }
  tap_ok (passed, "%s fills each shorter struct", name);
}

#define EACH_INIT(X)                                                          \
  X (device_info, seqmix_device_info)                                         \
  X (context_options, seqmix_context_options)                                 \
  X (layer_config, seqmix_layer_config)                                       \
  X (model_config, seqmix_model_config)                                       \
  X (module_args, seqmix_module_args)                                         \
  X (neighbors, seqmix_neighbors)                                             \
  X (adamw_config, seqmix_adamw_config)                                       \
  X (load_options, seqmix_load_options)

#define DEFINE_INIT(name, type)                                               \
  static seqmix_status init_##name (void *room, size_t size)                  \
  {                                                                           \
    *(int64_t *)room = -1;                                                    \
    seqmix_##name##_init (room, size);                                        \
    return SEQMIX_OK;                                                         \
  }
EACH_INIT (DEFINE_INIT)
#define DEFINE_OPERATOR_INIT(name, NAME)                                      \
  DEFINE_INIT (name, seqmix_##name##_args)
SMX_PUBLIC_OPERATORS (DEFINE_OPERATOR_INIT)

/* These four leave the size to the struct.  */

static seqmix_status
query_last_device (void *room, size_t size)
{
  (void)size;
  return seqmix_device_query (seqmix_device_count () - 1, room);
}

static seqmix_status
query_context (void *room, size_t size)
{
  (void)size;
  return seqmix_context_device (context, room);
}

static seqmix_status
query_model (void *room, size_t size)
{
  (void)size;
  return seqmix_module_config (context, model, room, NULL);
}

static seqmix_status
query_layer (void *room, size_t size)
{
  (void)size;
  return seqmix_module_config (context, model, NULL, room);
}

int
main (void)
{
#define TEST_INIT(name, type)                                                 \
  test ("seqmix_" #name "_init", init_##name, sizeof (type));
  EACH_INIT (TEST_INIT)
#define TEST_OPERATOR_INIT(name, NAME) TEST_INIT (name, seqmix_##name##_args)
  SMX_PUBLIC_OPERATORS (TEST_OPERATOR_INIT)

  context = tap_context ("cpu");
  char *folder = under ("top_srcdir", "tests/tool/vectors/model-mamba2");
  tap_require (context, seqmix_module_load (context, folder, NULL, &model));
  test ("seqmix_device_query", query_last_device, sizeof (seqmix_device_info));
  test ("seqmix_context_device", query_context, sizeof (seqmix_device_info));
  test ("seqmix_module_config, for the model,", query_model,
        sizeof (seqmix_model_config));
  test ("seqmix_module_config, for the layer,", query_layer,
        sizeof (seqmix_layer_config));
  free (folder);
  seqmix_module_destroy (model);
  seqmix_context_destroy (context);

  char version[32];
  snprintf (version, sizeof version, "%d.%d.%d", SEQMIX_VERSION_MAJOR,
            SEQMIX_VERSION_MINOR, SEQMIX_VERSION_PATCH);
  tap_ok (strcmp (version, seqmix_version ()) == 0,
          "the header's version is the library's");
  return tap_done ();
}
