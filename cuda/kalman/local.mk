cuda_cuda_la_SOURCES += \
  cuda/kalman/backward.cu \
  cuda/kalman/chunk.cuh \
  cuda/kalman/forward.cu \
  cuda/kalman/kalman.h \
  cuda/kalman/plan.cu \
  cuda/kalman/plan.cuh
