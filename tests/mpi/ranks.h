/* For test programs that run on several ranks.  Only rank 0 reports.  */

#ifndef TESTS_MPI_RANKS_H
#define TESTS_MPI_RANKS_H

#include <seqmix-mpi.h>

#include "tap.h"

#define WORLD MPI_COMM_WORLD

extern int rank, ranks;
/* On the cpu, from ranks_start to ranks_done.  */
extern seqmix_context *context;

void ranks_start (void);
int ranks_done (void);

/* For set-up: gives up on the whole program unless STATUS is SEQMIX_OK.  */
void must (seqmix_status status);

/* These three are collective.  */

/* Reports one test, which passes if it PASSED on every rank.  */
void ranks_ok (bool passed, const char *format, ...)
    __attribute__ ((format (printf, 2, 3)));
/* Whether this rank has the same bytes as rank 0.  */
bool same_as_first (const void *data, size_t bytes);
/* Whether STATUS is EXPECTED, and WHERE has rank 0's message, which has
   WORDS.  */
bool failed_alike (const seqmix_context *where, seqmix_status status,
                   seqmix_status expected, const char *words);

/* A small layer, with a seed of the rank's own.  */
seqmix_layer_config small_layer (seqmix_mixer mixer, seqmix_dtype dtype);
seqmix_module *create_layer (seqmix_layer_config layer);

/* A copy of a flat array, which f64 holds exactly.  */
struct values
{
  int64_t count;
  double *at; /* to free */
};

struct values parameters_of (const seqmix_module *module);
struct values gradients_of (seqmix_module *module);
void set_gradients (seqmix_module *module, double (*value) (int64_t index));
/* Collective.  Frees VALUES.  */
bool values_same_as_first (struct values values);
/* Bit for bit.  Frees both.  */
bool values_equal (struct values a, struct values b);

#endif
