/* Included before the library's sources: lets faults.c fail their calls.  */

#ifndef TESTS_MPI_FAULTY_H
#define TESTS_MPI_FAULTY_H

#include <stdbool.h>
#include <stdlib.h>

#include <seqmix-mpi.h>

/* Whether the call about to be made is to fail.  */
bool fault_is_due (void);

#define FAULTY(function, context, ...)                                        \
  (fault_is_due ()                                                            \
       ? seqmix_set_error (context, SEQMIX_ERROR_MEMORY, "memory ran out")    \
       : (function)(context, __VA_ARGS__))

#define calloc(...) (fault_is_due () ? NULL : (calloc)(__VA_ARGS__))
#define seqmix_copy(...) FAULTY (seqmix_copy, __VA_ARGS__)
#define seqmix_layer_create(...) FAULTY (seqmix_layer_create, __VA_ARGS__)
#define seqmix_module_config(...) FAULTY (seqmix_module_config, __VA_ARGS__)
#define seqmix_module_gradient(...)                                           \
  FAULTY (seqmix_module_gradient, __VA_ARGS__)
#define seqmix_module_parameter(...)                                          \
  FAULTY (seqmix_module_parameter, __VA_ARGS__)
#define seqmix_module_set_parameter(...)                                      \
  FAULTY (seqmix_module_set_parameter, __VA_ARGS__)

/* So that a small layer has several parts.  */
#define SMX_MPI_STAGE_BYTES 2048

#endif
