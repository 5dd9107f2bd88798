/* The gated MLP that may follow a block's mixer:

     value, gate = halves of fc1 (x)
     y = fc2 (value silu (gate))  */

#include "layers/stages.h"

enum
{
  HALF_COUNT = 2
};

enum parameter
{
  FC1 = 0, /* a stack */
  FC2 = FC1 + HALF_COUNT,
  PARAMETERS = FC2 + SMX_LINEAR_ENTRIES
};

enum rows
{
  HALVES,
  GATED
};

void
smx_declare_mlp (const struct smx_plan *plan, struct smx_entry *parameters)
{
  int64_t D = plan->layer.width, width = plan->model.mlp_width;
  bool fla = plan->model.fla_names;
  const struct smx_piece whole[HALF_COUNT] = { { "fc1", 2 * width } };
  const struct smx_piece halves[]
      = { { "up_proj", width }, { "gate_proj", width } };
  smx_declare_stack (&parameters[FC1], SMX_MATRIX, fla ? halves : whole,
                     HALF_COUNT, D);
  smx_declare_linear (&parameters[FC2], fla ? "down_proj" : "fc2", D, width,
                      false);
}

static void
take_activations (struct smx_pass *pass, struct smx_region *region,
                  seqmix_tensor *rows)
{
  int64_t width = pass->plan->model.mlp_width;
  rows[HALVES] = smx_take_rows (pass, region, pass->plan->dtype, 2 * width);
  rows[GATED] = smx_take_rows (pass, region, pass->plan->dtype, width);
}

static void
build_graph (const struct smx_graph *graph)
{
  const struct smx_pass *pass = graph->pass;
  const seqmix_tensor *rows = graph->rows;
  int64_t width = pass->plan->model.mlp_width;
  smx_add_linear (graph, smx_stack_at (&graph->parameters[FC1], HALF_COUNT),
                  graph->x, rows[HALVES]);
  smx_swiglu_args gate = { .size = sizeof gate,
                           .x = smx_columns (pass, rows[HALVES], 0, width),
                           .z = smx_columns (pass, rows[HALVES], width, width),
                           .y = smx_tokens (pass, rows[GATED]) };
  smx_add_call (graph, &smx_swiglu_operator, &gate);
  smx_add_linear (graph, smx_map_at (&graph->parameters[FC2]), rows[GATED],
                  graph->y);
}

const struct smx_mixer smx_mlp = { .parameter_count = PARAMETERS,
                                   .take_activations = take_activations,
                                   .build_graph = build_graph };
