/* A module with random inputs and parameters, and all its results as named
   f64 arrays on the host.  It uses the public interface alone.  */

#ifndef TESTS_RIG_H
#define TESTS_RIG_H

#include "../../src/trial/trial.h"
#include "../tap.h"

enum rig_layout
{
  RIG_DENSE,
  RIG_SLICED,       /* from wider rows, one element in */
  RIG_COLUMN_MAJOR, /* each channel is contiguous */
  RIG_TIME_MAJOR,   /* [T,B,C] in memory */
  RIG_REVERSED,     /* time runs backwards in memory */
  RIG_LAYOUTS
};

struct recipe
{
  seqmix_layer_config layer;
  seqmix_model_config model;     /* no blocks: a lone layer */
  seqmix_layer_config others[2]; /* the model's mixers after the first */
  int64_t B, T;
  int64_t packed, offsets[8]; /* the count of packed sequences, or 0 */
  bool device_offsets;
  bool carried;  /* with states in and out */
  bool in_place; /* which are then one object */
  bool on_host;
  bool f16_values; /* inputs use all the bits of f16, so bf16 rounds them */
  enum rig_layout layout;
};

#define RIG_LAST_MIXER SEQMIX_MIXER_MAMBA1
/* mixer_name and plain_recipe_of also take the forms that have operators of
   their own.  */
#define RIG_MIMO (RIG_LAST_MIXER + 1)
#define RIG_ISOTROPIC (RIG_LAST_MIXER + 2)
#define RIG_LAST_FORM RIG_ISOTROPIC

const char *mixer_name (seqmix_mixer mixer);

/* Such a mixer has no state_size.  */
static inline bool
is_delta_mixer (seqmix_mixer mixer)
{
  return mixer == SEQMIX_MIXER_KDN || mixer == SEQMIX_MIXER_GDN
         || mixer == SEQMIX_MIXER_KDA;
}

/* Small, with states, dense on the device; the first is of Mamba-2.  */
struct recipe plain_recipe (seqmix_dtype dtype, int64_t blocks);
struct recipe plain_recipe_of (seqmix_mixer mixer, seqmix_dtype dtype,
                               int64_t blocks);
struct recipe random_recipe (seqmix_mixer mixer, seqmix_dtype dtype,
                             uint64_t seed, int64_t most_tokens);
/* RECIPE's model, with an MLP if bit 0 of VARIANT is set, of tokens if bit 1
   is, and with a tied head if bit 2 is too.  */
struct recipe with_extras (struct recipe recipe, int variant);
void note_recipe (const struct recipe *recipe);
seqmix_status create_module (seqmix_context *context,
                             const struct recipe *recipe,
                             seqmix_module **module);

struct array
{
  const char *name;
  seqmix_tensor view; /* of the values */
  int64_t count;
  double *values;
  bool on_circle;        /* an outgoing phase */
  double rounding_error; /* 0 until rig_measure_rounding */
};

/* x or y; then the states, if carried; then, among inputs, the parameters.  */
struct bundle
{
  struct array items[128];
  int count;
  const struct smx_operator *scan; /* which sets the tolerance */
};

/* x, y or a gradient, inside a buffer of NaN.  */
struct tokens
{
  seqmix_tensor buffer, view;
  bool on_host;
};

struct rig
{
  seqmix_context *context;
  struct recipe recipe;
  seqmix_module *module;
  seqmix_tape *tape;
  seqmix_module_args args, grads;
  struct tokens x, y, dx, dy;
  int64_t *ids; /* a token model's input; its x has no channels */
  int states;
  struct bundle inputs, outputs, d_inputs, d_outputs;
};

/* Draws the inputs and the outputs' gradients from the recipe's seed.  They
   are exact in f16 and, without f16_values, in bf16, on any device.  */
struct rig *rig_create (seqmix_context *context, const struct recipe *recipe);
void rig_destroy (struct rig *rig);

/* Passes on a change to the offsets in the rig's recipe.  */
void rig_put_offsets (struct rig *rig);

/* Each of these is one part of the two below.  */
void rig_put_inputs (struct rig *rig);
void rig_get_outputs (struct rig *rig);
void rig_put_d_outputs (struct rig *rig);
void rig_get_d_inputs (struct rig *rig);

void rig_forward (struct rig *rig, bool taped);
void rig_backward (struct rig *rig);

/* After both passes in f64.  Finds the largest error that rounding x, dy and
   the matrices to DTYPE causes in each gradient, over a few draws of numbers
   that round to them.  Where terms cancel, no arithmetic can do better than
   that, so bundles_agree then allows it.  */
void rig_measure_rounding (struct rig *rig, seqmix_dtype dtype);

/* Element I of ARRAY; if a phase, in the turn nearest to that of OTHER.  */
double value_near (const struct array *array, const struct array *other,
                   int64_t i);
/* The manual's tolerance for layers.  Notes each array that is outside it.  */
bool bundles_agree (const struct bundle *got, const struct bundle *want,
                    seqmix_dtype dtype, bool are_gradients);
bool bundles_equal (const struct bundle *a, const struct bundle *b);

/* rig_tokens.c */

/* A dense copy of TENSOR, to be freed.  */
double *fetch (seqmix_context *context, const seqmix_tensor *tensor);
void fill (seqmix_context *context, const seqmix_tensor *tensor, double value);

struct tokens tokens_create (seqmix_context *context,
                             const struct recipe *recipe, int64_t channels);
void tokens_destroy (seqmix_context *context, struct tokens *tokens);
/* How many elements of the buffer are not NaN.  */
int64_t tokens_written (seqmix_context *context, const struct tokens *tokens);

/* These use the variables rig, or context and device.  */
#define RIG_REQUIRE(call) tap_require (rig->context, call)
#define DEVICE_REFUSES(call, text)                                            \
  tap_ok (refused_with (context, call, SEQMIX_ERROR_ARGUMENT, text),          \
          "%s: refuses: %s", device->name, text)

#endif
