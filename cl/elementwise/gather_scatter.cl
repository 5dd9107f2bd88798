/* gather_rows and scatter_rows: move chosen rows out of a table [V,C], such as
   an embedding, or into it.  */

#include "cl/common/kernel.h"

#include "cl/elementwise/params.h"

/* rows[b,t] = table[index[b,t]], or NaN; or if scattering, the reverse.  A
   work-item owns one element.  */
KERNEL (move_rows)
(GLOBAL element *table, GLOBAL const void *index, GLOBAL real *rows,
 struct smx_rows_params p)
{
  int64_t b = GLOBAL_ID, c = peel (&b, p.C), t = peel (&b, p.T);
  if (b >= p.B)
    return;
  int64_t v = load_index (index, p.index.dtype, AT2 (p.index, b, t));
  bool exists = v >= 0 && v < p.V;
  if (!p.scattering)
    rows[AT3 (p.rows, b, t, c)]
        = exists ? load (table, AT2 (p.table, v, c)) : NAN;
  else if (exists)
    store (table, AT2 (p.table, v, c),
           p.rows.dtype ? rows[AT3 (p.rows, b, t, c)] : 0);
}

#if !IS_16_BIT

/* table[index[b,t]] += rows[b,t].  A work-item owns one column of the rows
   whose numbers are equal modulo `classes', and goes through all the tokens in
   order, so no two meet and the sums repeat their bits.  */
KERNEL (add_rows)
(GLOBAL real *RESTRICT table, GLOBAL const void *RESTRICT index,
 GLOBAL const real *RESTRICT rows, struct smx_rows_params p)
{
  int64_t own = GLOBAL_ID, c = peel (&own, p.C);
  if (own >= p.classes || !p.rows.dtype)
    return;
  for (int64_t b = 0; b < p.B; b++)
    for (int64_t t = 0; t < p.T; t++)
      {
        int64_t v = load_index (index, p.index.dtype, AT2 (p.index, b, t));
        if ((v & (p.classes - 1)) == own && v >= 0 && v < p.V)
          table[AT2 (p.table, v, c)] += rows[AT3 (p.rows, b, t, c)];
      }
}

#endif
