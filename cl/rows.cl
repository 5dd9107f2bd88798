/* Moves chosen rows out of a table [V,C], or into it.  */

#include "kernel.h"

#include "blocks.h"

#if !IS_16_BIT

/* rows[b,t] = table[index[b,t]], or NaN.  A work-item owns one element.  */
KERNEL (gather_rows)
(GLOBAL const real *table, GLOBAL const void *index, GLOBAL real *rows,
 struct smx_rows_params p)
{
  int64_t b = GLOBAL_ID, c = peel (&b, p.C), t = peel (&b, p.T);
  if (b >= p.B)
    return;
  int64_t v = load_index (index, p.index.dtype, AT2 (p.index, b, t));
  rows[AT3 (p.rows, b, t, c)]
      = v >= 0 && v < p.V ? table[AT2 (p.table, v, c)] : NAN;
}

/* table[index[b,t]] = rows[b,t], or += that.  A work-item owns one column of
   the rows whose numbers are equal modulo `classes', and goes through all the
   tokens in order, so no two meet and the sums repeat their bits.  */
KERNEL (scatter_rows)
(GLOBAL real *RESTRICT table, GLOBAL const void *RESTRICT index,
 GLOBAL const real *RESTRICT rows, struct smx_rows_params p)
{
  int64_t own = GLOBAL_ID, c = peel (&own, p.C);
  if (own >= p.classes)
    return;
  for (int64_t b = 0; b < p.B; b++)
    for (int64_t t = 0; t < p.T; t++)
      {
        int64_t v = load_index (index, p.index.dtype, AT2 (p.index, b, t));
        if ((v & (p.classes - 1)) != own || v < 0 || v >= p.V)
          continue;
        real value = p.rows.dtype ? rows[AT3 (p.rows, b, t, c)] : 0;
        int64_t at = AT2 (p.table, v, c);
        table[at] = p.accumulate ? table[at] + value : value;
      }
}

#endif
