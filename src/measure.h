/* Checks one of the benchmark's cases, and then measures it.  */

#ifndef SRC_MEASURE_H
#define SRC_MEASURE_H

#include "cases.h"
#include "timing.h"

struct measurement
{
  double ms, flops;
  int64_t bytes;         /* of outputs, gradients and workspace */
  int64_t least_traffic; /* of an operator, or a step */
  double gemm_ms;        /* of a layer */
  double parts_ms;       /* of its other operators, if its case lists them */
  int64_t weight_bytes;  /* of a model */
  const char *path;
};

/* Each fills PASSES with forward and, if there is one, forward with backward,
   and returns their count.  If the check fails, it says why and returns 0.  */
int measure_operator (const struct stopwatch *watch,
                      const struct bench_case *bench_case, seqmix_dtype dtype,
                      struct measurement passes[2]);
int measure_layer (const struct stopwatch *watch,
                   const struct bench_case *bench_case, seqmix_dtype dtype,
                   struct measurement passes[2]);
int measure_model (const struct stopwatch *watch,
                   const struct bench_case *bench_case, seqmix_dtype dtype,
                   struct measurement passes[2]);

#endif
