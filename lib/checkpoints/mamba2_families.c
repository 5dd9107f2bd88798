/* The config.json of the families whose mixer is Mamba-2 or Mamba-3.  Each
   normalises each of its G groups, as the authors' kernels do.  */

#include "checkpoints/family_keys.h"

static void
read_dt_limit (struct smx_keys *keys, const char *key,
               seqmix_layer_config *layer)
{
  smx_key_reals (keys, key, 2, (double *[]){ &layer->dt_min, &layer->dt_max });
}

/* Of E channels, KEY gives either the heads or their size, which goes to
 *GIVEN.  Returns the other.  */
static int64_t
divide (struct smx_keys *keys, int64_t E, const char *key, int64_t fallback,
        int64_t *given)
{
  *given = smx_key_size (keys, key, fallback);
  if (E % *given != 0)
    {
      char reason[128];
      snprintf (reason, sizeof reason,
                "but must divide the %d channels (its default is %d)", (int)E,
                (int)fallback);
      smx_refuse_key (keys, SEQMIX_ERROR_FORMAT, key, reason);
    }
  return E / *given;
}

/* The keys that mamba_ssm and flash-linear-attention share.  */
static void
read_mamba3_options (struct smx_keys *keys, seqmix_layer_config *layer)
{
  if (smx_key_flag (keys, "is_mimo", false))
    layer->mimo_rank = smx_key_size (keys, "mimo_rank", 4);
  double fraction = smx_key_real (keys, "rope_fraction", 0.5);
  layer->mixer = SEQMIX_MIXER_MAMBA3;
  if (fraction >= 0 && fraction <= 1)
    layer->rotary_pairs = (int64_t)((double)layer->state_size * fraction) / 2;
  else
    smx_refuse_key (keys, SEQMIX_ERROR_FORMAT, "rope_fraction",
                    "not from 0 to 1");
  layer->output_norm = smx_key_flag (keys, "is_outproj_norm", false);
  layer->a_floor = smx_key_real (keys, "A_floor", 1e-4);
}

/* Likewise.  */
static void
read_mamba2_options (struct smx_keys *keys, seqmix_layer_config *layer)
{
  layer->d_per_channel = smx_key_flag (keys, "D_has_hdim", false);
  layer->omit_norm = !smx_key_flag (keys, "rmsnorm", true);
  layer->gate_first = !smx_key_flag (keys, "norm_before_gate", false);
  read_dt_limit (keys, "dt_limit", layer);
}

void
smx_read_mamba_ssm (struct smx_keys *keys, seqmix_layer_config *layer)
{
  layer->width = smx_key_size (keys, "d_model", SMX_NEEDED);
  struct smx_keys ssm = keys_under (keys, "ssm_cfg", "ssm_cfg.");
  if (text_is (&ssm, "layer", "Mamba1"))
    {
      smx_read_ssm_mamba1 (&ssm, layer);
      keys->status = ssm.status;
      return;
    }
  bool second = text_is (&ssm, "layer", "Mamba2");
  refuse_if (!second && !text_is (&ssm, "layer", "Mamba3"), &ssm, "layer",
             "but seqmix reads only \"Mamba1\", \"Mamba2\" and \"Mamba3\"");
  int64_t E = expanded (&ssm, "expand", layer);
  layer->heads = divide (&ssm, E, "headdim", 64, &layer->head_size);
  refuse_if (smx_key_integer (&ssm, "d_ssm", E) != E, &ssm, "d_ssm",
             "but seqmix scans all of the expand times d_model channels");
  layer->state_size = smx_key_size (&ssm, "d_state", 128);
  layer->groups = smx_key_size (&ssm, "ngroups", 1);
  read_biases (&ssm, "bias", layer);
  if (second)
    {
      require_silu (&ssm, "activation");
      layer->conv_width = smx_key_size (&ssm, "d_conv", 4);
      layer->conv_bias = smx_key_flag (&ssm, "conv_bias", true);
      read_mamba2_options (&ssm, layer);
    }
  else
    {
      layer->d_per_channel = smx_key_flag (&ssm, "D_has_hdim", false);
      layer->a_activation = SEQMIX_ACTIVATION_HEAVY_TAIL;
      read_mamba3_options (&ssm, layer);
    }
  keys->status = ssm.status;
}

/* Its configs may hold norm_before_gate, which transformers never reads.  */
void
smx_read_mamba2 (struct smx_keys *keys, seqmix_layer_config *layer)
{
  layer->width = smx_key_size (keys, "hidden_size", 4096);
  layer->heads = smx_key_size (keys, "num_heads", 128);
  layer->head_size = smx_key_size (keys, "head_dim", 64);
  layer->state_size = smx_key_size (keys, "state_size", 128);
  layer->groups = smx_key_size (keys, "n_groups", 8);
  layer->eps = smx_key_real (keys, "layer_norm_epsilon", 1e-5);
  read_biases (keys, "use_bias", layer);
  read_conv (keys, layer);
  read_dt_limit (keys, "time_step_limit", layer);
}

/* What both Mambas of flash-linear-attention have.  */
static void
read_fla (struct smx_keys *keys, seqmix_layer_config *layer)
{
  layer->width = smx_key_size (keys, "hidden_size", 2048);
  layer->heads = divide (keys, expanded (keys, "expand", layer), "head_dim",
                         64, &layer->head_size);
  layer->state_size = smx_key_size (keys, "state_size", 128);
  layer->groups = smx_key_size (keys, "n_groups", 1);
  layer->eps = smx_key_real (keys, "norm_eps", 1e-5);
  read_biases (keys, "use_bias", layer);
}

/* Before April 2026 it wrote rms_norm, which it never read, and always had a
   norm after the gate.  */
void
smx_read_fla_mamba2 (struct smx_keys *keys, seqmix_layer_config *layer)
{
  read_fla (keys, layer);
  read_conv (keys, layer);
  if (smx_key (keys, "rms_norm") && !smx_key (keys, "dt_limit"))
    read_dt_limit (keys, "time_step_limit", layer);
  else
    read_mamba2_options (keys, layer);
}

void
smx_read_fla_mamba3 (struct smx_keys *keys, seqmix_layer_config *layer)
{
  read_fla (keys, layer);
  layer->a_activation = SEQMIX_ACTIVATION_SOFTPLUS;
  read_mamba3_options (keys, layer);
}

/* What Bamba shares with the families that derive from it.  D_SSM is E, or 0
   if mamba_expand gives that.  mamba_d_head can only agree with the rest.  */
static void
read_like_bamba (struct smx_keys *keys, int64_t d_ssm, double eps,
                 seqmix_layer_config *layer)
{
  require_silu (keys, "hidden_act");
  layer->width = smx_key_size (keys, "hidden_size", 4096);
  layer->head_size
      = divide (keys, d_ssm ? d_ssm : expanded (keys, "mamba_expand", layer),
                "mamba_n_heads", 128, &layer->heads);
  layer->state_size = smx_key_size (keys, "mamba_d_state", 256);
  layer->groups = smx_key_size (keys, "mamba_n_groups", 1);
  layer->conv_width = smx_key_size (keys, "mamba_d_conv", 4);
  layer->conv_bias = smx_key_flag (keys, "mamba_conv_bias", true);
  layer->eps = smx_key_real (keys, "rms_norm_eps", eps);
  read_biases (keys, "mamba_proj_bias", layer);
  read_dt_limit (keys, "time_step_limit", layer);
}

void
smx_read_bamba (struct smx_keys *keys, seqmix_layer_config *layer)
{
  read_like_bamba (keys, 0, 1e-5, layer);
}

void
smx_read_granite (struct smx_keys *keys, seqmix_layer_config *layer)
{
  read_like_bamba (keys, 0, 1e-6, layer);
}

/* In a seqmix_layer_config, 0 would mean no multiplier.  */
static void
read_multipliers (struct smx_keys *keys, seqmix_layer_config *layer)
{
  const char *reason = "but seqmix computes only multipliers above 0";
  layer->in_multiplier = smx_key_real (keys, "ssm_in_multiplier", 1);
  refuse_if (!(layer->in_multiplier > 0), keys, "ssm_in_multiplier", reason);
  double *slices[]
      = { &layer->z_multiplier, &layer->x_multiplier, &layer->b_multiplier,
          &layer->c_multiplier, &layer->dt_multiplier };
  if (!smx_key (keys, "ssm_multipliers"))
    return;
  smx_key_reals (keys, "ssm_multipliers", SMX_COUNT_OF (slices), slices);
  for (size_t i = 0; i < SMX_COUNT_OF (slices); i++)
    refuse_if (!(*slices[i] > 0), keys, "ssm_multipliers", reason);
}

/* ssm_out_multiplier belongs to the block, not to its mixer.  */
void
smx_read_falcon_h1 (struct smx_keys *keys, seqmix_layer_config *layer)
{
  read_like_bamba (keys,
                   smx_key_is_null (keys, "mamba_d_ssm")
                       ? 0
                       : smx_key_size (keys, "mamba_d_ssm", 1024),
                   1e-5, layer);
  layer->out_proj_bias = smx_key_flag (keys, "projectors_bias", false);
  layer->omit_norm = !smx_key_flag (keys, "mamba_rms_norm", false);
  layer->gate_first = smx_key_is_null (keys, "mamba_norm_before_gate")
                      || !smx_key_flag (keys, "mamba_norm_before_gate", true);
  read_multipliers (keys, layer);
}

/* Where a config has both keys, transformers takes the OLD one.  */
static const char *
either (const struct smx_keys *keys, const char *old, const char *current)
{
  return smx_key (keys, old) ? old : current;
}

/* It and Zamba2 clamp dt at time_step_min, and ignore time_step_limit.  */
void
smx_read_nemotron_h (struct smx_keys *keys, seqmix_layer_config *layer)
{
  require_silu (keys, "mamba_hidden_act");
  layer->width = smx_key_size (keys, "hidden_size", 4096);
  layer->heads = smx_key_size (keys, "mamba_num_heads", 128);
  layer->head_size = smx_key_size (keys, "mamba_head_dim", 64);
  layer->state_size = smx_key_size (keys, "ssm_state_size", 128);
  layer->groups
      = smx_key_size (keys, either (keys, "mamba_n_groups", "n_groups"), 8);
  layer->conv_width
      = smx_key_size (keys, either (keys, "mamba_d_conv", "conv_kernel"), 4);
  layer->conv_bias = smx_key_flag (
      keys, either (keys, "mamba_conv_bias", "use_conv_bias"), true);
  layer->eps = smx_key_real (keys, "layer_norm_epsilon", 1e-5);
  layer->dt_min = smx_key_real (
      keys, either (keys, "mamba_dt_min", "time_step_min"), 0.001);
  read_biases (keys, "use_bias", layer);
}

/* Its mixer has silu, a bias in its convolution and an eps of 1e-5, whatever
   hidden_act, use_conv_bias and rms_norm_eps say.  */
void
smx_read_zamba2 (struct smx_keys *keys, seqmix_layer_config *layer)
{
  layer->width = smx_key_size (keys, "hidden_size", 2560);
  layer->head_size = divide (keys, expanded (keys, "mamba_expand", layer),
                             "n_mamba_heads", 8, &layer->heads);
  layer->state_size = smx_key_size (keys, "mamba_d_state", 64);
  layer->groups = smx_key_size (keys, "mamba_ngroups", 1);
  layer->conv_width = smx_key_size (keys, "mamba_d_conv", 4);
  layer->dt_min = smx_key_real (keys, "time_step_min", 0.001);
  read_biases (keys, "add_bias_linear", layer);
}
