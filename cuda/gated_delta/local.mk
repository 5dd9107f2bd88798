cuda_cuda_la_SOURCES += \
  cuda/gated_delta/backward.cu \
  cuda/gated_delta/chunk.cuh \
  cuda/gated_delta/family.cuh \
  cuda/gated_delta/gated_delta.h \
  cuda/gated_delta/gradient_stages.cuh \
  cuda/gated_delta/plan.cu \
  cuda/gated_delta/states.cu \
  cuda/gated_delta/ut_transform.cu
