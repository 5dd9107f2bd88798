/* The shared memory of backward.cu's blocks, and what they do without on a
   GPU that has little of it.  */

#ifndef SMX_SSD_GRADIENT_LAYOUT_CUH
#define SMX_SSD_GRADIENT_LAYOUT_CUH

#include "cuda/ssd/gate.cuh"
#include "cuda/ssd/plan.cuh"
#include "cuda/ssd/rotation_gradients.cuh"

namespace smx
{

constexpr int gradient_threads = 2 * warpgroup_size;

/* The operands of one slice of one head.  */
template <int panels> struct alignas (1024) GradientStage
{
  Tile values[2], z, states[2][panels];
  TokenWeights weights;
  Skip skip;
  StateUnit state_units[2];
};

template <int panels, int rotated> struct GradientLayout
{
  GradientKeys<panels, rotated> keys;
  RotaryGradients<panels, rotated> rotary;
  GateMaxima<gradient_threads> gate_maxima;
  Arrival arrivals[3];
  GradientStage<panels> stages[3];
};

/* How much of a GradientLayout, and what after it, a block has room for.  */
struct SharedRoom
{
  int stages; /* only Mamba-2 takes more than 2 */
  /* Where Mamba-3 keeps the group's c and b.  At 0 they are the keys, which
     each item then fetches again.  */
  int raw_offset;
  int spare_offset; /* of a tile on dx's way out, or 0 */
  int bytes;
};

/* The most that fits in LIMIT bytes, or else the least.  */
inline SharedRoom
choose_room (const Shape &shape, int64_t limit)
{
  return with_shape (shape, [&] (auto, auto panels, auto rotated) {
    int raw = rotated () > 0 ? 2 * panels () * int (sizeof (Tile)) : 0;
    int stage = int (sizeof (GradientStage<panels ()>));
    int one = int (sizeof (GradientLayout<panels (), rotated ()>)) - 2 * stage;
    for (int stages = rotated () > 0 ? 2 : 3; stages > 0; stages--)
      if (int bytes = one + (stages - 1) * stage; bytes + raw <= limit)
        {
          int end = bytes + raw, with_spare = end + int (sizeof (Tile));
          return with_spare <= limit
                     ? SharedRoom{ stages, bytes, end, with_spare }
                     : SharedRoom{ stages, bytes, 0, end };
        }
    return SharedRoom{ 1, 0, 0, one };
  });
}

}

#endif
