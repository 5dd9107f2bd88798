cuda_cuda_la_SOURCES += \
  cuda/common/activations.cuh \
  cuda/common/copies.cuh \
  cuda/common/divisor.cuh \
  cuda/common/overlap.cu \
  cuda/common/overlap.cuh \
  cuda/common/planner.cu \
  cuda/common/planner.cuh \
  cuda/common/repeats.cuh \
  cuda/common/timeline.cuh \
  cuda/common/transitions.cu \
  cuda/common/transitions.cuh \
  cuda/common/views.cuh
