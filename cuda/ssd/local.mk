cuda_cuda_la_SOURCES += \
  cuda/ssd/backward.cu \
  cuda/ssd/decay_mask.cuh \
  cuda/ssd/gate.cuh \
  cuda/ssd/gradient_layout.cuh \
  cuda/ssd/gradient_side.cuh \
  cuda/ssd/gradient_tasks.cuh \
  cuda/ssd/mamba2.cu \
  cuda/ssd/mamba3.cu \
  cuda/ssd/mamba3.cuh \
  cuda/ssd/mamba3_backward.cu \
  cuda/ssd/mamba3_ends.cu \
  cuda/ssd/outputs.cu \
  cuda/ssd/paired_backward.cu \
  cuda/ssd/parameter_gradients.cu \
  cuda/ssd/parts.cuh \
  cuda/ssd/plan.cu \
  cuda/ssd/plan.cuh \
  cuda/ssd/prepare.cuh \
  cuda/ssd/rotation.cuh \
  cuda/ssd/rotation_gradients.cuh \
  cuda/ssd/scan.cuh \
  cuda/ssd/ssd.h \
  cuda/ssd/state.cuh \
  cuda/ssd/states.cu
