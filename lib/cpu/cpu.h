/* What the parts of the cpu backend share.  */

#ifndef SMX_CPU_H
#define SMX_CPU_H

#include "backend/backend.h"

/* A strided run of elements.  With null data it reads as zeros, and ignores
   what is written.  */
struct smx_row
{
  char *data;
  int64_t stride;
  int dtype;
};

/* Takes its scratch, then returns if the call is only measuring.  */
typedef void smx_cpu_operator (const struct smx_device *device,
                               struct smx_call *call);

/* kernels.c, compiled for one instruction set and one type of arithmetic.  */
struct smx_cpu_kernels
{
  smx_cpu_operator *operators[SMX_OPERATOR_COUNT];
  void (*copy_row) (struct smx_row to, struct smx_row from, int64_t count,
                    bool add);
};

struct smx_cpu_variant
{
  const char *name;
  const struct smx_cpu_kernels *f32, *f64;
  bool (*supported) (void);
};

struct smx_cpu_device
{
  struct smx_device base;
  const struct smx_cpu_variant *variant;
};

static inline const struct smx_cpu_kernels *
smx_cpu_kernels_for (const struct smx_device *device, int dtype)
{
  const struct smx_cpu_variant *variant
      = ((const struct smx_cpu_device *)device)->variant;
  return dtype == SEQMIX_F64 ? variant->f64 : variant->f32;
}

/* variants.c */

extern const struct smx_cpu_kernels smx_baseline_f32, smx_baseline_f64,
    smx_avx2_f32, smx_avx2_f64, smx_avx512_f32, smx_avx512_f64;

/* The one that SEQMIX_CPU_ISA names, or else the best.  Null, with the reason
   in PROBLEM, if that one cannot run.  */
const struct smx_cpu_variant *smx_cpu_choose_variant (char *problem,
                                                      size_t capacity);

/* fork.c: whether this is the thread with which a forked child began.  It must
   not enter OpenMP or the BLAS.  */
bool smx_cpu_thread_was_forked (void);
/* Whether the system says that this process has forked but not exec'd.  */
bool smx_cpu_process_was_forked (void);

/* threads.c: a parallel loop over independent items, on OpenMP's thread pool.
   What an item computes follows from the shapes, never from the number of
   threads.  */

struct smx_loop
{
  int64_t items;
  int threads; /* that work */
  int pool;    /* that are woken */
  bool keep_denormals;
  void *scratch;
  int64_t scratch_each; /* bytes */
};

/* Does the items [first, end).  SCRATCH is the thread's own.  */
typedef void smx_task (const void *job, int64_t first, int64_t end,
                       struct smx_scratch *scratch);

/* Work is counted in the flops that a matrix product would do in the same
   time.  This much goes into an element that is streamed through memory.  */
#define SMX_ELEMENT_WORK 32.0

/* The most that a call may use now.  REQUESTED is the context's option.  */
int smx_cpu_threads (int64_t requested);
/* Whether the context, an enclosing parallel region or a fork sets it.  */
bool smx_cpu_threads_confined (const struct smx_device *device);
struct smx_loop smx_plan_loop (const struct smx_device *device, int64_t items,
                               double work);
/* Takes from the call's scratch, for each thread, what TASK takes from its
   own when it is given no items.  */
void smx_take_loop_scratch (struct smx_loop *loop, struct smx_call *call,
                            smx_task *task, const void *job);
void smx_parallel_for (const struct smx_loop *loop, smx_task *task,
                       const void *job);

/* A list that is cut into a bounded number of parts, each with a sum of its
   own, so that the order of additions is fixed.  */
struct smx_parts
{
  int64_t total, each, count;
};

static inline struct smx_parts
smx_parts_of (int64_t total, int64_t least_each)
{
  const int64_t most_parts = 128;
  int64_t each = smx_max (least_each, smx_ceil_div (total, most_parts));
  return (struct smx_parts){ total, each, smx_ceil_div (total, each) };
}

static inline int64_t
smx_part_end (const struct smx_parts *parts, int64_t part)
{
  return smx_min ((part + 1) * parts->each, parts->total);
}

/* Compiled only once: common/copy.c, common/blas.c and
   training/regression.c.  */

seqmix_status smx_cpu_copy (struct smx_device *device, const seqmix_tensor *to,
                            const seqmix_tensor *from, bool add);
seqmix_status smx_cpu_move_rows (struct smx_device *device,
                                 const struct smx_move *move);
smx_cpu_operator smx_cpu_choose_gemm, smx_cpu_squared_error,
    smx_cpu_gaussian_nll, smx_cpu_quantile_loss;

#endif
