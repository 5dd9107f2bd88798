cuda_cuda_la_SOURCES += \
  cuda/scan/planner.cu \
  cuda/scan/planner.cuh \
  cuda/scan/timeline.cuh \
  cuda/scan/views.cuh
