cuda_cuda_la_SOURCES += \
  cuda/delta_rule/backward.cu \
  cuda/delta_rule/chunk.cuh \
  cuda/delta_rule/conditioning.cuh \
  cuda/delta_rule/delta_rule.h \
  cuda/delta_rule/down_sweep.cuh \
  cuda/delta_rule/gradient_queue.cuh \
  cuda/delta_rule/groups.cu \
  cuda/delta_rule/inputs.cuh \
  cuda/delta_rule/plan.cu \
  cuda/delta_rule/recurrent.cuh \
  cuda/delta_rule/recurrent_backward.cu \
  cuda/delta_rule/ring.cuh \
  cuda/delta_rule/states.cu \
  cuda/delta_rule/token_gradients.cuh \
  cuda/delta_rule/token_vector.cuh \
  cuda/delta_rule/wy.cu
