/* Applies any layer or model, through the public interface of modules.  */

#include "apply.h"

#include <stdlib.h>

typedef seqmix_tensor taker (struct job *job, const char *name,
                             enum smx_type_class type);

static void
load_parameters (struct job *job, seqmix_module *module)
{
  const char *name;
  for (int64_t i = 0; (name = seqmix_module_parameter_name (module, i)); i++)
    {
      seqmix_tensor value = job_take_input (job, name, SMX_WIDE_TYPE);
      if (!smx_present (&value))
        JOB_FAIL (job, "%s needs in.%s", job->op, name);
      job_require (job, seqmix_module_set_parameter (job->context, module,
                                                     name, &value));
    }
}

static seqmix_tensor
state_view (const struct job *job, const seqmix_state *state, const char *name)
{
  seqmix_tensor view;
  job_require (job, seqmix_state_tensor (job->context, state, name, &view));
  return view;
}

/* With what TAKE, unless null, finds in the file.  */
static seqmix_state *
create_state (struct job *job, const seqmix_module *module, int64_t sequences,
              taker *take)
{
  seqmix_state *state;
  job_require (job,
               seqmix_state_create (job->context, module, sequences, &state));
  const char *name;
  for (int64_t i = 0; take && (name = seqmix_state_name (state, i)); i++)
    {
      seqmix_tensor value = take (job, name, SMX_WIDE_TYPE);
      seqmix_tensor view = state_view (job, state, name);
      if (smx_present (&value)
          && seqmix_copy (job->context, &view, &value) != SEQMIX_OK)
        JOB_FAIL (job, "%s.%s: %s", take == job_take_input ? "in" : "dout",
                  name, seqmix_last_error (job->context));
    }
  return state;
}

static void
fetch (const struct job *job, seqmix_tensor result, const seqmix_tensor *view)
{
  job_require (job, seqmix_copy (job->context, &result, view));
}

static void
run_forward (struct job *job, const seqmix_module *module,
             const seqmix_module_args *args, seqmix_tape *tape)
{
  job_require (job, seqmix_module_forward (job->context, module, args, tape));
  const char *name;
  for (int64_t i = 0; (name = seqmix_state_name (args->state_out, i)); i++)
    {
      seqmix_tensor view = state_view (job, args->state_out, name);
      fetch (job, job_add_output (job, name, &view), &view);
    }
}

static void
run_backward (struct job *job, seqmix_module *module, const seqmix_tape *tape,
              const seqmix_module_args *grads)
{
  job_require (job,
               seqmix_module_backward (job->context, module, tape, grads));
  const char *name;
  seqmix_tensor view;
  for (int64_t i = 0; (name = seqmix_module_parameter_name (module, i)); i++)
    {
      job_require (job,
                   seqmix_module_gradient (job->context, module, name, &view));
      fetch (job, job_add_gradient (job, name, &view), &view);
    }
  for (int64_t i = 0; (name = seqmix_state_name (grads->state_in, i)); i++)
    if (job_peek (job, name))
      {
        view = state_view (job, grads->state_in, name);
        fetch (job, job_add_gradient (job, name, &view), &view);
      }
}

static void
run_module (struct job *job, seqmix_module *module)
{
  seqmix_module_args args, grads;
  seqmix_module_args_init (&args, sizeof args);
  seqmix_module_args_init (&grads, sizeof grads);
  seqmix_model_config model;
  seqmix_model_config_init (&model, sizeof model);
  job_require (job, seqmix_module_config (job->context, module, &model, NULL));
  bool tokens = model.vocabulary > 0;
  const char *input = tokens ? "tokens" : "x";
  const int64_t *shape = job_shape (job, input, tokens ? 2 : 3);
  int64_t sequences = shape[0];
  int64_t outputs = model.blocks ? model.vocabulary + model.outputs : shape[2];
  if (job_peek (job, "offsets"))
    sequences = smx_max (job_shape (job, "offsets", 1)[0] - 1, 0);
  /* 16 bits are too few for physical units.  */
  enum smx_type_class type = model.standardize ? SMX_WIDE_TYPE : SMX_CALL_TYPE;
  args.x = job_take_input (job, input, tokens ? SMX_INDEX_TYPE : type);
  args.dropout_seed = SEQMIX_SKIP;
  args.offsets = job_take_input (job, "offsets", SMX_INDEX_TYPE);
  args.state_in = create_state (job, module, sequences, job_take_input);
  args.state_out = create_state (job, module, sequences, NULL);
  grads.y = job_take_gradient (job, "y", type);
  grads.state_out = create_state (job, module, sequences, job_take_gradient);
  job_refuse_leftovers (job);

  seqmix_tape *tape = NULL;
  if (job_has_gradients (job))
    job_require (job, seqmix_tape_create (job->context, &tape));
  seqmix_dtype dtype
      = model.standardize ? smx_wide_dtype (job->dtype) : job->dtype;
  seqmix_tensor form
      = smx_dense (NULL, SEQMIX_HOST, dtype, 3,
                   (int64_t[]){ args.x.shape[0], args.x.shape[1], outputs });
  args.y = job_add_output (job, "y", &form);
  run_forward (job, module, &args, tape);
  if (tape)
    {
      if (!tokens)
        grads.x = job_add_gradient (job, "x", &args.x);
      grads.state_in = create_state (job, module, sequences, NULL);
      run_backward (job, module, tape, &grads);
    }
  seqmix_tape_destroy (tape);
  seqmix_state_destroy (grads.state_in);
  seqmix_state_destroy (grads.state_out);
  seqmix_state_destroy (args.state_out);
  seqmix_state_destroy (args.state_in);
}

/* A model's attributes are both fields of a layer and load options.  The type
   comes from the command line.  */
static bool
is_model_attribute (const seqmix_field_info *field, const void *options)
{
  (void)options;
  seqmix_field_info found;
  return field->kind != SEQMIX_FIELD_DTYPE
         && find_field ("layer_config", field->name, &found)
         && find_field ("load_options", field->name, &found);
}

static bool
is_layer_attribute (const seqmix_field_info *field, const void *config)
{
  int64_t mixer = ((const seqmix_layer_config *)config)->mixer;
  return (field->mixers >> mixer & 1) && is_model_attribute (field, NULL);
}

static void
read_sizes (const struct job *job, seqmix_layer_config *config)
{
  size_t count = job->given.tensor_count;
  const char **names = allocate (count, sizeof *names);
  seqmix_tensor *tensors = allocate (count, sizeof *tensors);
  for (size_t i = 0; i < count; i++)
    {
      names[i] = job->given.tensors[i].name;
      tensors[i] = job->given.tensors[i].tensor;
    }
  seqmix_status status = seqmix_layer_config_from_shapes (
      job->context, "in.", names, tensors, (int64_t)count, config);
  free (names);
  free (tensors);
  job_require (job, status);
}

void
apply_layer (struct job *job, seqmix_mixer mixer)
{
  seqmix_layer_config config;
  seqmix_layer_config_init (&config, sizeof config);
  config.dtype = job->dtype;
  config.mixer = mixer;
  job_take_attributes (job, "layer_config", is_layer_attribute, &config);
  read_sizes (job, &config);
  seqmix_module *module;
  job_require (job, seqmix_layer_create (job->context, &config, &module));
  load_parameters (job, module);
  run_module (job, module);
  seqmix_module_destroy (module);
}

void
apply_model (struct job *job, const char *checkpoint)
{
  seqmix_load_options options;
  seqmix_load_options_init (&options, sizeof options);
  options.dtype = job->dtype;
  job_take_attributes (job, "load_options", is_model_attribute, &options);
  seqmix_module *module;
  require (job->context,
           seqmix_module_load (job->context, checkpoint, &options, &module));
  run_module (job, module);
  seqmix_module_destroy (module);
}
