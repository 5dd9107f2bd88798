cuda_cuda_la_SOURCES += \
  cuda/delta/delta.cu \
  cuda/delta/delta.h \
  cuda/delta/family.cuh \
  cuda/delta/gradients.cu \
  cuda/delta/keys.cuh \
  cuda/delta/prepare.cu \
  cuda/delta/walk.cu
