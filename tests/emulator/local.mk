# The CUDA plugin for the CPU.  SM is 90 for wgmma, or 80 for mma.sync.
SM = 90
EMULATOR_CXX = g++
EMULATOR_FLAGS = -Og -g1

.PHONY: emulator
emulator:
	@$(MAKE) -s -f $(srcdir)/tests/emulator/build.mk srcdir='$(srcdir)' \
	  SM='$(SM)' CC='$(CC)' CXX='$(EMULATOR_CXX)' \
	  EMULATOR_FLAGS='$(EMULATOR_FLAGS)' WARNINGS='-Wall -Wextra'

clean-local:
	rm -rf tests/emulator/objects tests/emulator/sm_*

EXTRA_DIST += \
  tests/emulator/build.mk \
  tests/emulator/bulk_copies.cc \
  tests/emulator/cublas.cc \
  tests/emulator/device.cc \
  tests/emulator/include/config.h \
  tests/emulator/include/cublas_v2.h \
  tests/emulator/include/cuda.h \
  tests/emulator/include/cuda/tiles/ptx.cuh \
  tests/emulator/include/cuda_runtime_api.h \
  tests/emulator/include/mma_ptx.h \
  tests/emulator/instructions.awk \
  tests/emulator/instructions.h \
  tests/emulator/kernels.h \
  tests/emulator/language.h \
  tests/emulator/memory.cc \
  tests/emulator/moves.cc \
  tests/emulator/numbers.cc \
  tests/emulator/numbers.h \
  tests/emulator/products.cc \
  tests/emulator/run \
  tests/emulator/streams.cc \
  tests/emulator/streams.h \
  tests/emulator/threads.cc \
  tests/emulator/threads.h
