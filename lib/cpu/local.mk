noinst_LTLIBRARIES += lib/cpu/libcpu.la
lib_libseqmix_la_LIBADD += lib/cpu/libcpu.la

lib_cpu_libcpu_la_SOURCES = \
  lib/cpu/backend.c \
  lib/cpu/common/blas.c \
  lib/cpu/common/checkpoints.h \
  lib/cpu/common/chunks.h \
  lib/cpu/common/copy.c \
  lib/cpu/common/functions.h \
  lib/cpu/common/gemm.h \
  lib/cpu/common/gemv.h \
  lib/cpu/common/head_blocks.h \
  lib/cpu/common/prefetch.h \
  lib/cpu/common/product.h \
  lib/cpu/common/rotation.h \
  lib/cpu/common/simd.h \
  lib/cpu/common/sums.h \
  lib/cpu/common/tiles.h \
  lib/cpu/cpu.h \
  lib/cpu/delta_rule/chunk.h \
  lib/cpu/delta_rule/chunk_backward.h \
  lib/cpu/delta_rule/delta_scan.h \
  lib/cpu/delta_rule/gates.h \
  lib/cpu/delta_rule/kdn_activations.h \
  lib/cpu/delta_rule/kdn_gain.h \
  lib/cpu/delta_rule/kdn_scan.h \
  lib/cpu/delta_rule/l2norm.h \
  lib/cpu/delta_rule/plan.h \
  lib/cpu/delta_rule/step.h \
  lib/cpu/delta_rule/worker.h \
  lib/cpu/elementwise/conv.h \
  lib/cpu/elementwise/gated_norm.h \
  lib/cpu/elementwise/gather_scatter.h \
  lib/cpu/elementwise/rotary.h \
  lib/cpu/elementwise/scale.h \
  lib/cpu/elementwise/standardize.h \
  lib/cpu/elementwise/swiglu.h \
  lib/cpu/fork.c \
  lib/cpu/kalman/chunk.h \
  lib/cpu/kalman/isotropic_gain.h \
  lib/cpu/kalman/kalman_gain.h \
  lib/cpu/kalman/worker.h \
  lib/cpu/mamba1/backward.h \
  lib/cpu/mamba1/decay.h \
  lib/cpu/mamba1/forward.h \
  lib/cpu/mamba1/mamba1_scan.h \
  lib/cpu/mamba1/step.h \
  lib/cpu/mamba1/worker.h \
  lib/cpu/ssd/backward.h \
  lib/cpu/ssd/chunk.h \
  lib/cpu/ssd/chunk_backward.h \
  lib/cpu/ssd/forward.h \
  lib/cpu/ssd/key_rows.h \
  lib/cpu/ssd/mamba2_backward.h \
  lib/cpu/ssd/mamba2_forward.h \
  lib/cpu/ssd/mamba2_step.h \
  lib/cpu/ssd/mamba3_backward.h \
  lib/cpu/ssd/mamba3_chunk.h \
  lib/cpu/ssd/mamba3_chunk_backward.h \
  lib/cpu/ssd/mamba3_forward.h \
  lib/cpu/ssd/mamba3_step.h \
  lib/cpu/ssd/mamba_step.h \
  lib/cpu/ssd/mimo_backward.h \
  lib/cpu/ssd/mimo_forward.h \
  lib/cpu/ssd/mimo_step.h \
  lib/cpu/ssd/phase_backward.h \
  lib/cpu/ssd/phase_steps.h \
  lib/cpu/ssd/states.h \
  lib/cpu/ssd/step.h \
  lib/cpu/ssd/worker.h \
  lib/cpu/steps.c \
  lib/cpu/steps.h \
  lib/cpu/threads.c \
  lib/cpu/training/column_sum.h \
  lib/cpu/training/cross_entropy.h \
  lib/cpu/training/dropout.h \
  lib/cpu/training/optimizer.h \
  lib/cpu/training/regression.c \
  lib/cpu/variants.c
lib_cpu_libcpu_la_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS) $(CBLAS_CFLAGS)
lib_cpu_libcpu_la_LIBADD = $(cpu_variants) $(CBLAS_LIBS)

# kernels.c, once for each instruction set and type of arithmetic.
noinst_LTLIBRARIES += $(cpu_variants)
cpu_kernel_cflags = $(AM_CFLAGS) -ffp-contract=fast -fno-math-errno \
  -fstrict-aliasing

cpu_variants = lib/cpu/libbaseline_f32.la lib/cpu/libbaseline_f64.la
lib_cpu_libbaseline_f32_la_SOURCES = lib/cpu/kernels.c
lib_cpu_libbaseline_f32_la_CFLAGS = $(cpu_kernel_cflags) \
  -DSMX_KERNELS=smx_baseline_f32
lib_cpu_libbaseline_f64_la_SOURCES = lib/cpu/kernels.c
lib_cpu_libbaseline_f64_la_CFLAGS = $(cpu_kernel_cflags) \
  -DSMX_KERNELS=smx_baseline_f64 -DSMX_DOUBLE

if HAVE_X86_VARIANTS
cpu_variants += lib/cpu/libavx2_f32.la lib/cpu/libavx2_f64.la
lib_cpu_libavx2_f32_la_SOURCES = lib/cpu/kernels.c
lib_cpu_libavx2_f32_la_CFLAGS = $(cpu_kernel_cflags) $(AVX2_CFLAGS) \
  -DSMX_KERNELS=smx_avx2_f32
lib_cpu_libavx2_f64_la_SOURCES = lib/cpu/kernels.c
lib_cpu_libavx2_f64_la_CFLAGS = $(cpu_kernel_cflags) $(AVX2_CFLAGS) \
  -DSMX_KERNELS=smx_avx2_f64 -DSMX_DOUBLE

cpu_variants += lib/cpu/libavx512_f32.la lib/cpu/libavx512_f64.la
lib_cpu_libavx512_f32_la_SOURCES = lib/cpu/kernels.c
lib_cpu_libavx512_f32_la_CFLAGS = $(cpu_kernel_cflags) $(AVX512_CFLAGS) \
  -DSMX_KERNELS=smx_avx512_f32
lib_cpu_libavx512_f64_la_SOURCES = lib/cpu/kernels.c
lib_cpu_libavx512_f64_la_CFLAGS = $(cpu_kernel_cflags) $(AVX512_CFLAGS) \
  -DSMX_KERNELS=smx_avx512_f64 -DSMX_DOUBLE
endif
