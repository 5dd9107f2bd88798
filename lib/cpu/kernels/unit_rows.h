/* Queries and keys, brought to unit length on their way into a tile:

     row = scale x / max (sqrt (|x|^2 + eps), least)

   With eps and least both zero it is scale x.  */

#ifndef SMX_CPU_UNIT_ROWS_H
#define SMX_CPU_UNIT_ROWS_H

#include "cpu/kernels/pieces.h"

struct unit_rule
{
  double scale, eps, least;
};

INLINE bool
unit_divides (const struct unit_rule *rule)
{
  return rule->eps > 0 || rule->least > 0;
}

/* Finite, so that a row of zeros stays one.  */
INLINE real
unit_factor (const struct unit_rule *rule, real squares)
{
  if (!unit_divides (rule))
    return (real)rule->scale;
  double length = sqrt (squares + rule->eps);
  double factor = rule->scale / (length < rule->least ? rule->least : length);
  return (real)(fabs (factor) > REAL_MAX ? copysign (REAL_MAX, factor)
                                         : factor);
}

/* X, which may be TO, gets the rows as they are.  */
OUTLINE void
load_unit_rows (struct tile to, struct tile x, struct grid from, int64_t rows,
                int64_t K, const struct unit_rule *rule)
{
  real factors[LONGEST_PIECE];
  load_tile (x, from, rows, K);
  for (int64_t t = 0; t < rows; t++)
    factors[t] = unit_factor (rule, dot_rows (at (x, t), at (x, t), K));
  for (int64_t t = 0; t < rows; t++)
    for (int64_t i = 0; i < K; i += LANES)
      store (at (to, t) + i, factors[t] * load (at (x, t) + i));
}

/* Turns the gradient D of a row into that of X, which is spoilt.  The part
   along x is taken out whole, and what eps spares of it is put back: taking
   out nearly all would leave rounding errors in its place.  */
static void
unit_row_backward (real *d, real *x, int64_t K, const struct unit_rule *rule)
{
  real squares = dot_rows (x, x, K), factor = unit_factor (rule, squares);
  real length = (real)sqrt (squares), along = 0, spared = 0;
  if (unit_divides (rule) && !(length == 0 || length < rule->least))
    {
      for (int64_t i = 0; i < K; i += LANES)
        store (x + i, load (x + i) / length);
      along = dot_rows (x, d, K);
      spared = along * (real)(rule->eps / (squares + rule->eps));
    }
  for (int64_t i = 0; i < K; i += LANES)
    {
      vec across = load (d + i) - along * load (x + i);
      store (d + i, factor * (across + spared * load (x + i)));
    }
}

/* TO = the gradient of X, given that of its unit rows in D.  Both are
   spoilt.  */
OUTLINE void
store_unit_gradient (struct grid to, struct tile d, struct tile x,
                     int64_t rows, int64_t K, const struct unit_rule *rule)
{
  if (!to.row.data)
    return;
  for (int64_t t = 0; t < rows; t++)
    unit_row_backward (at (d, t), at (x, t), K, rule);
  store_tile (to, d, rows, K);
}

#endif
