/* A kind of layer: its fields, how to recognise it, and how to run it.  */

#ifndef SMX_MIXER_H
#define SMX_MIXER_H

#include "layers/graph.h"

#define SMX_MOST_KEPT 16

/* One layer's share of a pass.  Each mixer numbers the three arrays.  */
struct smx_layer
{
  const struct smx_mixer *mixer;
  const struct smx_entry *parameters, *states;
  seqmix_tensor kept[SMX_MOST_KEPT];
};

struct smx_mixer
{
  const char *name;
  /* Beside those that every mixer has.  */
  const struct smx_field *fields;
  size_t field_count;
  bool has_no_heads; /* and so neither heads nor head_size */
  /* A parameter of one of these names shows that a layer is of this kind,
     unless it also has a sign of a mixer that is later in SMX_MIXERS.  */
  const char *signs[3];
  const char *needed; /* if not null, one that it must have as well */
  /* Sets the fields whose origin is SMX_SHAPES, given the others.  */
  void (*read_shapes) (struct smx_shapes *shapes, seqmix_layer_config *config);
  /* Optional.  Sets those of them that only choose the parameters' names,
     which no other program's config does.  */
  void (*read_layout) (struct smx_shapes *shapes, seqmix_layer_config *config);

  int parameter_count, state_count;
  /* Works out the defaults that depend on other fields, and checks how the
     fields relate.  Each is known to be in its range.  */
  seqmix_status (*complete) (seqmix_context *context,
                             seqmix_layer_config *config);
  void (*declare) (const seqmix_layer_config *config,
                   struct smx_entry *parameters, struct smx_entry *states);
  /* Takes the activations from the kept region, or their gradients from the
     temporary one.  */
  void (*take_activations) (struct smx_pass *pass, struct smx_region *region,
                            seqmix_tensor *rows);
  void (*build_graph) (const struct smx_graph *graph);
};

#define SMX_DECLARE_MIXER(NAME, name) extern const struct smx_mixer smx_##name;
SMX_MIXERS (SMX_DECLARE_MIXER)

/* For `complete': where heads is 0, they have the width's channels in all, or
   TWICE that many.  Then checks that GROUPS, called NAME, divides them, unless
   it is 0.  */
seqmix_status smx_complete_heads (seqmix_context *context,
                                  seqmix_layer_config *config, bool twice,
                                  const char *name, int64_t groups);

/* graph.c.  A model's branch has a NORM.  X is then room for its result, and Y
   is added to.  Without Y, forward only fills the activations.  */
seqmix_status smx_layer_forward (struct smx_pass *pass,
                                 const struct smx_layer *layer,
                                 const struct smx_norm *norm, seqmix_tensor x,
                                 seqmix_tensor y);
seqmix_status smx_layer_backward (struct smx_pass *pass,
                                  const struct smx_layer *layer,
                                  seqmix_tensor x, seqmix_tensor dy,
                                  seqmix_tensor dx);

/* The entry of a parameter with one axis and no weight decay.  */
struct smx_entry smx_vector_entry (const char *name, int64_t length,
                                   enum smx_initial initial);

/* That of a state, with the shape that one sequence has.  The one that is
   called "state" is the large one.  */
#define SMX_STATE_ENTRY(title, axes, ...)                                     \
  ((struct smx_entry){ .name = { title },                                     \
                       .kind = SMX_RECURRENT,                                 \
                       .narrow = strcmp (title, "state") == 0,                \
                       .rank = (axes),                                        \
                       .shape = { __VA_ARGS__ } })

#endif
