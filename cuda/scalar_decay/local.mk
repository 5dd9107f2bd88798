cuda_cuda_la_SOURCES += \
  cuda/scalar_decay/chunk_sums.cu \
  cuda/scalar_decay/family.cuh \
  cuda/scalar_decay/gradients.cu \
  cuda/scalar_decay/mamba2.cu \
  cuda/scalar_decay/mamba3.cu \
  cuda/scalar_decay/mamba3.cuh \
  cuda/scalar_decay/mamba3_ends.cu \
  cuda/scalar_decay/outputs.cu \
  cuda/scalar_decay/plan.cu \
  cuda/scalar_decay/plan.cuh \
  cuda/scalar_decay/rework.cuh \
  cuda/scalar_decay/scalar_decay.h \
  cuda/scalar_decay/state.cuh \
  cuda/scalar_decay/states.cu \
  cuda/scalar_decay/tokens.cuh \
  cuda/scalar_decay/triangle.cuh \
  cuda/scalar_decay/turned_gradients.cuh
