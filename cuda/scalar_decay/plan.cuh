/* The host's side of a scan: scratch, views and launches.  */

#ifndef SMX_SCALAR_DECAY_PLAN_CUH
#define SMX_SCALAR_DECAY_PLAN_CUH

#include "cuda/scalar_decay/scalar_decay.h"
#include "cuda/scalar_decay/state.cuh"

namespace smx
{

/* What the kernels are compiled for.  */
struct Shape
{
  seqmix_dtype dtype;
  int panels, turned;

  explicit Shape (const smx_call &call);
};

template <int value> using Constant = std::integral_constant<int, value>;

/* Calls USE with a value of the call's type.  */
template <typename Use>
auto
with_type (const Shape &shape, Use use)
{
  return shape.dtype == SEQMIX_BF16 ? use (bf16 ()) : use (f16 ());
}

/* Calls USE (type, panels, turned), with the numbers as Constants.  */
template <typename Use>
auto
with_shape (const Shape &shape, Use use)
{
  return with_type (shape, [&] (auto type) {
    if (shape.turned == 2)
      return use (type, Constant<2> (), Constant<2> ());
    if (shape.panels == 2)
      return shape.turned ? use (type, Constant<2> (), Constant<1> ())
                          : use (type, Constant<2> (), Constant<0> ());
    return shape.turned ? use (type, Constant<1> (), Constant<1> ())
                        : use (type, Constant<1> (), Constant<0> ());
  });
}

int64_t outputs_shared_bytes (const Shape &shape);
int64_t gradients_shared_bytes (const Shape &shape, int stages);

View view_of (const seqmix_tensor &tensor);

/* to[h,i] = the sum over chunks c and parts s of
   from[((c H + h) parts + s) record + i], for i < columns.  */
struct ChunkSum
{
  View to;
  const float *from;
  int columns, parts, record;
};

/* Nothing is queued while the call is measuring, or once a step has failed,
   so an operator reads as a straight list of steps that ends in finish.  */
class Plan
{
public:
  const Shape shape;
  Scan scan = {};

  /* Cuts time, and takes the scratch that the operator's first kernel
     fills.  */
  Plan (smx_cuda *cuda, smx_call *call);
  seqmix_status finish ();

  /* A tensor whose rows do not start on cells goes through the scratch.  */
  Rows read_rows (const seqmix_tensor &tensor);
  Rows write_rows (const seqmix_tensor &tensor);

  /* outputs.cu */
  void forward (const View &first, const View &last);

  /* states.cu */
  Walk carry_segments (bool reverse, const View &first, const View &last);
  const Tile *save_states (bool reverse, const View &first, const View &last);

  /* gradients.cu */
  void backward (const Tile *states, const Tile *state_gradients,
                 const Gradients &out);

  /* chunk_sums.cu */
  void sum_chunks (std::initializer_list<ChunkSum> sums);

  int64_t
  chunk_heads () const
  {
    return int64_t (scan.time.chunks) * scan.H;
  }

  int64_t
  walkers () const
  {
    return int64_t (scan.time.segments) * scan.H * scan.slices;
  }

  template <typename Item>
  Item *
  take (int64_t count)
  {
    return static_cast<Item *> (take_bytes (count * int64_t (sizeof (Item))));
  }

  template <typename... Parameters>
  void
  launch (void (*kernel) (Parameters...), int64_t blocks, int threads,
          int64_t shared_bytes, std::common_type_t<Parameters>... arguments)
  {
    void *addresses[] = { &arguments... };
    launch_untyped (reinterpret_cast<const void *> (kernel), blocks, threads,
                    shared_bytes, addresses);
  }

private:
  struct StandIn
  {
    const seqmix_tensor *tensor;
    seqmix_tensor dense;
  };

  smx_cuda *cuda;
  smx_call *call;
  seqmix_status status = SEQMIX_OK;
  int64_t most_segments = 1; /* of one sequence */
  StandIn written[4] = {};
  int written_count = 0;

  void cut_time ();
  void *take_bytes (int64_t bytes);
  void assign (const seqmix_tensor &to, const seqmix_tensor &from);
  void launch_untyped (const void *kernel, int64_t blocks, int threads,
                       int64_t shared_bytes, void **arguments);
};

}

#endif
