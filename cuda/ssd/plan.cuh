/* The host's side of a scan: scratch, views and launches.  */

#ifndef SMX_SSD_PLAN_CUH
#define SMX_SSD_PLAN_CUH

#include "cuda/common/planner.cuh"
#include "cuda/ssd/ssd.h"
#include "cuda/ssd/state.cuh"

namespace smx
{

/* What a part's kernels are compiled for.  */
struct Shape
{
  seqmix_dtype dtype;
  int panels, rotated;
};

/* Calls USE (type, panels, rotated), with the numbers as Constants.  */
template <typename Use>
auto
with_shape (const Shape &shape, Use use)
{
  return with_type (shape.dtype, [&] (auto type) {
    if (shape.rotated == 2)
      return use (type, Constant<2> (), Constant<2> ());
    if (shape.panels == 2)
      return shape.rotated ? use (type, Constant<2> (), Constant<1> ())
                           : use (type, Constant<2> (), Constant<0> ());
    return shape.rotated ? use (type, Constant<1> (), Constant<1> ())
                         : use (type, Constant<1> (), Constant<0> ());
  });
}

/* The least shared memory that each pass can do with.  */
int64_t outputs_shared_bytes (const Shape &shape);
int64_t gradients_shared_bytes (const Shape &shape);
/* Whether forward takes two parts at once, with a warpgroup for each.  */
bool pairs_parts (const smx_cuda &cuda, const smx_call &call);

/* to[h,i] = the sum over chunks c and slices s of
   from[((c H + h) slices + s) record + i], for i < columns.  */
struct ChunkSum
{
  View to;
  const float *from;
  int columns, slices, record;
};

/* Where a walk starts from, and what it leaves; [S,H,P,N].  */
struct EndStates
{
  View first, last;
};

/* The columns of N that one launch takes.  */
struct Part
{
  Shape shape;
  int first_panel;
  Scan scan;

  Rows columns_of (const Rows &rows) const;
  View columns_of (const View &states) const;
  Gradients columns_of (const Gradients &out) const;
};

struct GradientJob;

class Plan : public Planner
{
public:
  const seqmix_dtype dtype;
  Scan scan = {};

  /* Cuts time, and takes the scratch that the operator's first kernel
     fills.  */
  Plan (smx_cuda *cuda, smx_call *call);

  /* outputs.cu */
  void forward (const EndStates &states);

  /* plan.cu */
  void backward (const EndStates &states, const EndStates &gradients,
                 const Gradients &out);

  /* parameter_gradients.cu */
  void sum_chunks (std::initializer_list<ChunkSum> sums);

  int64_t
  chunk_heads () const
  {
    return int64_t (scan.time.chunks) * scan.H;
  }

private:
  const int part_panels; /* of all parts but the last */
  /* Backward saves the states of one at a time.  The second may be empty.  */
  SegmentRange ranges[2] = {};
  const QueuedSegment *order = nullptr;

  /* plan.cu */
  template <typename Visit> void each_segment (Visit visit) const;
  Part part (int index) const;
  void cut_ranges ();
  void order_segments ();

  /* states.cu */
  Walk carry_segments (const Part &part,
                       std::initializer_list<EndStates> directions);
  void run_walk (const Shape &shape, const Walk &walk);

  /* backward.cu: for a range whose states WALK has saved.  */
  void run_gradients (const Shape &shape, const Walk &walk,
                      const Gradients &out);

  /* paired_backward.cu */
  bool pairs_chunks (const Shape &shape) const;
  void launch_paired_gradients (const Shape &shape, GradientJob job,
                                int64_t blocks);
};

}

#endif
