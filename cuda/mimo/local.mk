cuda_cuda_la_SOURCES += \
  cuda/mimo/backward.cu \
  cuda/mimo/key_gradients.cu \
  cuda/mimo/mimo.h \
  cuda/mimo/outputs.cu \
  cuda/mimo/place.cuh \
  cuda/mimo/plan.cu \
  cuda/mimo/plan.cuh \
  cuda/mimo/prepare.cu \
  cuda/mimo/rates.cuh \
  cuda/mimo/run.cuh \
  cuda/mimo/token_gradients.cu
