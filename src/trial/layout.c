/* The ways to lay a tensor out in a buffer.  */

#include "trial.h"

enum
{
  VECTOR = 8 /* elements that make at least 16 bytes */
};

static void
shuffle (struct trial_random *random, int *order, int count)
{
  for (int i = count - 1; i > 0; i--)
    {
      int j = (int)trial_integer (random, 0, i), moved = order[i];
      order[i] = order[j];
      order[j] = moved;
    }
}

seqmix_tensor
trial_lay_out (struct trial_random *random, enum trial_layout layout,
               seqmix_tensor shape, int64_t guard, int64_t *length)
{
  seqmix_tensor view = shape;
  int rank = view.rank, order[SEQMIX_MAX_RANK];
  /* From the innermost axis outward.  */
  for (int place = 0; place < rank; place++)
    order[place] = rank - 1 - place;
  if (layout == TRIAL_PERMUTED)
    shuffle (random, order, rank);
  int chosen = rank ? (int)trial_integer (random, 0, rank - 1) : 0;
  int64_t stride = layout == TRIAL_SPREAD ? 2 : 1;
  int64_t shift = layout == TRIAL_SHIFTED, first = guard + shift;
  for (int place = 0; place < rank; place++)
    {
      int axis = order[place];
      int64_t extent = smx_max (view.shape[axis], 1);
      if (layout == TRIAL_PADDED && rank > 1 && axis == (rank > 2))
        {
          first += VECTOR;
          stride = smx_round_up (stride, VECTOR)
                   + VECTOR * trial_integer (random, 1, 3);
        }
      view.strides[axis] = stride;
      if (layout == TRIAL_SLICED)
        {
          int64_t more = axis == rank - 1 ? trial_integer (random, 1, 3) : 1;
          first += stride * trial_integer (random, 0, more);
          extent += more;
        }
      if (layout == TRIAL_REVERSED
          && (axis == chosen || trial_chance (random, 0.3)))
        {
          first += stride * (extent - 1);
          view.strides[axis] = -stride;
        }
      if (layout == TRIAL_BROADCAST && axis == chosen)
        view.strides[axis] = 0;
      else
        stride *= extent;
    }
  view.offset = first * smx_dtype_size (view.dtype);
  *length = shift + stride + 2 * guard;
  return view;
}
