/* A layer's sizes, from the shapes of its stored parameters.  */

#include "formats/layer_shapes.h"

#include <inttypes.h>

/* After a failure, lengths read as 1 and the first message stays.  */
struct reading
{
  const struct smx_stored_layer *layer;
  seqmix_status status;
};

#define COMPLAIN(reading, ...)                                                \
  ((reading)->status                                                          \
   = (reading)->status != SEQMIX_OK                                           \
         ? (reading)->status                                                  \
         : SMX_MALFORMED ((reading)->layer->path, __VA_ARGS__))

static bool
has (const struct reading *reading, const char *name)
{
  return reading->layer->find (reading->layer->owner, name) != NULL;
}

/* Of AXIS of the parameter NAME, which has RANK axes.  */
static int64_t
length_of (struct reading *reading, const char *name, int rank, int axis)
{
  const char *prefix = reading->layer->prefix;
  const seqmix_tensor *tensor
      = reading->layer->find (reading->layer->owner, name);
  if (!tensor)
    COMPLAIN (reading, "%.200s%s is missing", prefix, name);
  else if (tensor->rank != rank)
    COMPLAIN (reading, "%.200s%s has rank %d, but must have rank %d", prefix,
              name, tensor->rank, rank);
  else if (tensor->shape[axis] < 1 || tensor->shape[axis] > INT32_MAX)
    COMPLAIN (reading, "%.200s%s has an axis of length %" PRId64, prefix, name,
              tensor->shape[axis]);
  return reading->status == SEQMIX_OK && tensor ? tensor->shape[axis] : 1;
}

/* What both Mambas have.  Returns E.  */
static int64_t
read_mamba (struct reading *reading, seqmix_layer_config *config)
{
  const char *prefix = reading->layer->prefix;
  int64_t E = length_of (reading, "out_proj.weight", 2, 1);
  int64_t H = length_of (reading, "dt_bias", 1, 0);
  if (E % H != 0)
    COMPLAIN (reading,
              "%.200sdt_bias has %" PRId64 " heads, which does not divide the "
              "%" PRId64 " columns of out_proj.weight",
              prefix, H, E);
  if (config->groups < 1 || config->groups > H)
    COMPLAIN (reading,
              "groups is %" PRId64 ", but %.200sdt_bias has %" PRId64 " heads",
              config->groups, prefix, H);
  config->width = length_of (reading, "out_proj.weight", 2, 0);
  config->heads = H;
  config->head_size = E / H;
  /* With heads of one channel, D has the same shape either way.  */
  int64_t skips = length_of (reading, "D", 1, 0);
  if (E != H)
    config->d_per_channel = skips != H;
  config->in_proj_bias = has (reading, "in_proj.bias");
  config->out_proj_bias = has (reading, "out_proj.bias");
  return E;
}

static void
read_mamba2 (struct reading *reading, seqmix_layer_config *config)
{
  int64_t E = read_mamba (reading, config), G = config->groups;
  int64_t channels = length_of (reading, "conv1d.weight", 3, 0);
  if (reading->status != SEQMIX_OK)
    return;
  if (channels <= E || (channels - E) % (2 * G) != 0)
    COMPLAIN (reading,
              "%.200sconv1d.weight has %" PRId64
              " channels, which is not E+2GN "
              "with E = %" PRId64 " and groups = %" PRId64,
              reading->layer->prefix, channels, E, G);
  config->state_size = (channels - E) / (2 * G);
  config->conv_width = length_of (reading, "conv1d.weight", 3, 2);
  config->conv_bias = has (reading, "conv1d.bias");
}

static void
read_mamba3 (struct reading *reading, seqmix_layer_config *config)
{
  int64_t E = read_mamba (reading, config), G = config->groups;
  int64_t N = length_of (reading, "B_norm.weight", 1, 0);
  int64_t rows = length_of (reading, "in_proj.weight", 2, 0);
  if (reading->status != SEQMIX_OK)
    return;
  int64_t rest = rows - 2 * E - 3 * config->heads;
  int64_t R = rest < 0 ? rest : rest - 2 * G * N;
  if (R < 0 || R > N / 2)
    COMPLAIN (reading,
              "%.200sin_proj.weight has %" PRId64 " rows, which is not "
              "2E+2GN+3H+R for any R up to N/2, with E = %" PRId64
              ", N = %" PRId64 ", H = %" PRId64 " and groups = %" PRId64,
              reading->layer->prefix, rows, E, N, config->heads, G);
  config->state_size = N;
  config->rotary_pairs = R;
  config->output_norm = has (reading, "norm.weight");
}

static void
read_kdn (struct reading *reading, seqmix_layer_config *config)
{
  config->width = length_of (reading, "o_proj.weight", 2, 0);
  config->heads = length_of (reading, "A_log", 1, 0);
  config->head_size = length_of (reading, "o_norm.weight", 1, 0);
  config->conv_width = length_of (reading, "q_conv1d.weight", 3, 2);
}

seqmix_status
smx_sizes_from_shapes (const struct smx_stored_layer *layer,
                       seqmix_layer_config *config)
{
  struct reading reading = { layer, SEQMIX_OK };
  if (config->mixer == SEQMIX_MIXER_MAMBA2)
    read_mamba2 (&reading, config);
  else if (config->mixer == SEQMIX_MIXER_MAMBA3)
    read_mamba3 (&reading, config);
  else
    read_kdn (&reading, config);
  return reading.status;
}
