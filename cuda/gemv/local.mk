cuda_cuda_la_SOURCES += \
  cuda/gemv/gemv.cu \
  cuda/gemv/gemv.h
