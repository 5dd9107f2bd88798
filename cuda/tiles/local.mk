cuda_cuda_la_SOURCES += \
  cuda/tiles/block.cuh \
  cuda/tiles/global.cuh \
  cuda/tiles/half.cuh \
  cuda/tiles/inverse.cuh \
  cuda/tiles/packed.cuh \
  cuda/tiles/product.cuh \
  cuda/tiles/ptx.cuh \
  cuda/tiles/ptx/arithmetic.cuh \
  cuda/tiles/ptx/bulk_copies.cuh \
  cuda/tiles/ptx/moves.cuh \
  cuda/tiles/ptx/products.cuh \
  cuda/tiles/ptx/waits.cuh \
  cuda/tiles/range.cuh \
  cuda/tiles/tile.cuh
