# Both plugins compile the kernels, and link the planners.

gpu_kernels = \
  cl/common/copy.cl \
  cl/common/gemv.cl \
  cl/common/offsets.cl \
  cl/common/rows.cl \
  cl/common/sum.cl \
  cl/delta_rule/backward.cl \
  cl/delta_rule/gates.cl \
  cl/delta_rule/l2norm.cl \
  cl/delta_rule/mma_chunk_grads.cl \
  cl/delta_rule/mma_scan.cl \
  cl/delta_rule/mma_score_grads.cl \
  cl/delta_rule/mma_sub_chunk_grads.cl \
  cl/delta_rule/mma_wy.cl \
  cl/delta_rule/outputs.cl \
  cl/delta_rule/states.cl \
  cl/delta_rule/step.cl \
  cl/delta_rule/ut_transform.cl \
  cl/delta_rule/wide_step.cl \
  cl/delta_rule/wy.cl \
  cl/elementwise/conv.cl \
  cl/elementwise/conv_backward.cl \
  cl/elementwise/gated_norm.cl \
  cl/elementwise/gather_scatter.cl \
  cl/elementwise/rotary.cl \
  cl/elementwise/scale.cl \
  cl/elementwise/standardize.cl \
  cl/elementwise/swiglu.cl \
  cl/kalman/backward.cl \
  cl/kalman/forward.cl \
  cl/kalman/isotropic.cl \
  cl/mamba1/backward.cl \
  cl/mamba1/forward.cl \
  cl/mamba1/segments.cl \
  cl/mamba1/step.cl \
  cl/mma/check.cl \
  cl/mma/gemm.cl \
  cl/ssd/backward.cl \
  cl/ssd/mamba2.cl \
  cl/ssd/mamba2_step.cl \
  cl/ssd/mamba3.cl \
  cl/ssd/mamba3_step.cl \
  cl/ssd/mimo.cl \
  cl/ssd/mimo_step.cl \
  cl/ssd/mma_chunk_grads.cl \
  cl/ssd/mma_scan.cl \
  cl/ssd/mma_score_grads.cl \
  cl/ssd/mma_states.cl \
  cl/ssd/outputs.cl \
  cl/ssd/states.cl \
  cl/training/column_sum.cl \
  cl/training/dropout.cl \
  cl/training/losses.cl \
  cl/training/optimizer.cl

gpu_kernel_headers = \
  cl/common/activations.h \
  cl/common/any_type.h \
  cl/common/chunks.h \
  cl/common/dialect.h \
  cl/common/fetched.h \
  cl/common/kernel.h \
  cl/common/matrix.h \
  cl/common/params.h \
  cl/common/quick_math.h \
  cl/common/raw_vector.h \
  cl/common/rotation.h \
  cl/common/slots.h \
  cl/common/states.h \
  cl/common/tile.h \
  cl/common/tiling.h \
  cl/common/vec4.h \
  cl/common/view.h \
  cl/delta_rule/chunk.h \
  cl/delta_rule/diagonal_block.h \
  cl/delta_rule/fragments.h \
  cl/delta_rule/params.h \
  cl/delta_rule/step.h \
  cl/delta_rule/sub_chunk.h \
  cl/elementwise/conv.h \
  cl/elementwise/params.h \
  cl/kalman/chunk.h \
  cl/kalman/isotropic_params.h \
  cl/kalman/params.h \
  cl/mamba1/block.h \
  cl/mamba1/chunk.h \
  cl/mamba1/decay.h \
  cl/mamba1/params.h \
  cl/mma/amd.h \
  cl/mma/emulated.h \
  cl/mma/fragment.h \
  cl/mma/intel.h \
  cl/mma/lane_view.h \
  cl/mma/mma.h \
  cl/mma/nvidia.h \
  cl/mma/params.h \
  cl/mma/planes.h \
  cl/mma/ptx.h \
  cl/mma/scores.h \
  cl/mma/strips.h \
  cl/ssd/chunk.h \
  cl/ssd/fragments.h \
  cl/ssd/mamba2_rates.h \
  cl/ssd/mamba3_discretize.h \
  cl/ssd/mamba3_states.h \
  cl/ssd/mimo_output.h \
  cl/ssd/mimo_params.h \
  cl/ssd/mma_chunk_grads.h \
  cl/ssd/mma_piece.h \
  cl/ssd/mma_rotated_grads.h \
  cl/ssd/mma_segment.h \
  cl/ssd/mma_slice.h \
  cl/ssd/mma_step.h \
  cl/ssd/outputs.h \
  cl/ssd/params.h \
  cl/ssd/phase_steps.h \
  cl/ssd/qk_backward.h \
  cl/ssd/step.h \
  cl/ssd/step_params.h \
  cl/ssd/step_tokens.h \
  cl/training/params.h

gpu_planners = \
  lib/gpu/blas.h \
  lib/gpu/common/chunks.c \
  lib/gpu/common/chunks.h \
  lib/gpu/common/copy.c \
  lib/gpu/common/gemm.c \
  lib/gpu/common/gemv.c \
  lib/gpu/common/launch.c \
  lib/gpu/common/mma.c \
  lib/gpu/common/mma.h \
  lib/gpu/common/offsets.c \
  lib/gpu/common/offsets.h \
  lib/gpu/common/planning.c \
  lib/gpu/common/planning.h \
  lib/gpu/common/rows.c \
  lib/gpu/common/steps.c \
  lib/gpu/delta_rule/chunked.c \
  lib/gpu/delta_rule/chunked.h \
  lib/gpu/delta_rule/delta_rule.h \
  lib/gpu/delta_rule/gates.c \
  lib/gpu/delta_rule/l2norm.c \
  lib/gpu/delta_rule/mma.c \
  lib/gpu/delta_rule/operators.c \
  lib/gpu/delta_rule/step.c \
  lib/gpu/elementwise/conv.c \
  lib/gpu/elementwise/gated_norm.c \
  lib/gpu/elementwise/primitives.c \
  lib/gpu/elementwise/rotary.c \
  lib/gpu/gpu.h \
  lib/gpu/kalman/isotropic.c \
  lib/gpu/kalman/kalman.c \
  lib/gpu/kalman/kalman.h \
  lib/gpu/mamba1/scan.c \
  lib/gpu/run.c \
  lib/gpu/ssd/backward.c \
  lib/gpu/ssd/forward.c \
  lib/gpu/ssd/mamba2.c \
  lib/gpu/ssd/mamba3.c \
  lib/gpu/ssd/mamba3.h \
  lib/gpu/ssd/mamba3_step.c \
  lib/gpu/ssd/mimo.c \
  lib/gpu/ssd/mimo.h \
  lib/gpu/ssd/mimo_keys.c \
  lib/gpu/ssd/mimo_step.c \
  lib/gpu/ssd/mma.c \
  lib/gpu/ssd/step.c \
  lib/gpu/ssd/step.h \
  lib/gpu/ssd/ssd.h \
  lib/gpu/training/training.c

EXTRA_DIST += $(gpu_kernels) $(gpu_kernel_headers)
gpu_cppflags = $(AM_CPPFLAGS) -I$(srcdir)

# Built only if a plugin is.
EXTRA_LTLIBRARIES = lib/gpu/libgpu.la
CLEANFILES += lib/gpu/libgpu.la
lib_gpu_libgpu_la_SOURCES = $(gpu_planners)
lib_gpu_libgpu_la_CPPFLAGS = $(gpu_cppflags)

EXTRA_DIST += build-aux/kernels.awk
kernels_awk = $(AWK) -f $(srcdir)/build-aux/kernels.awk
gpu_kernel_paths = $(gpu_kernels:cl/%=$(srcdir)/cl/%)
gpu_kernel_inputs = $(gpu_kernels) $(gpu_kernel_headers) \
  build-aux/kernels.awk Makefile
