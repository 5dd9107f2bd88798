cuda_cuda_la_SOURCES += \
  cuda/delta/delta.cu \
  cuda/delta/delta.h \
  cuda/delta/descent.cuh \
  cuda/delta/family.cuh \
  cuda/delta/gradients.cu \
  cuda/delta/groups.cu \
  cuda/delta/inputs.cuh \
  cuda/delta/inverse.cuh \
  cuda/delta/prepare.cu \
  cuda/delta/token_gradients.cuh \
  cuda/delta/walk.cu
