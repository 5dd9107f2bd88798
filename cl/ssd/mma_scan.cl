/* SSD on matrix units: the scan of mma_segment.h, with its outputs.  */

#define VARIANTS 2

#if TYPE == 2 || (TYPE != 1 && !defined __CUDACC__)

#define OUTPUTS 1

#include "cl/ssd/mma_segment.h"

KERNEL_OF_SIZE (ssd_mma_scan, ITEMS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *initial, GLOBAL real *segments, GLOBAL const void *values,
 GLOBAL const real *phases, GLOBAL const void *writers,
 GLOBAL const real *writer_bias, GLOBAL void *between, GLOBAL real *final,
 GLOBAL const element *z, GLOBAL const element *dy, GLOBAL void *gated,
 GLOBAL real *d_terms, GLOBAL const void *readers,
 GLOBAL const real *reader_bias, GLOBAL const real *d,
 GLOBAL const real *last_grad, GLOBAL element *out, GLOBAL const real *scores,
 struct smx_ssd_mma_scan_params p)
{
  LOCAL_ARRAY struct scan_space space;
  LOCAL_ARRAY struct mma_scratch scratch;
  struct scan_buffers b = { table,
                            weights,
                            initial,
                            between,
                            final,
                            segments,
                            values,
                            { writers, writer_bias, phases },
                            z,
                            dy,
                            gated,
                            d_terms,
                            { readers, reader_bias, phases },
                            d,
                            last_grad,
                            out,
                            scores };
  scan (&space, &scratch, b, p);
}

#endif
