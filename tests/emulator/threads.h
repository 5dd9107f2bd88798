/* A block's threads, as fibers that give way only where they must wait.  Each
   warp runs as far ahead of the later ones as it can, and so does each lane,
   which is what shows a missing barrier.  */

#ifndef SMX_EMULATOR_THREADS_H
#define SMX_EMULATOR_THREADS_H

#include <cuda_runtime_api.h>
#include <stdint.h>

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator
{

constexpr int warp_size = 32, most_threads = 1024;

/* A kernel with its arguments.  */
struct Body
{
  virtual ~Body () = default;
  virtual void run () const = 0;
};

void run_grid (const Body &kernel, dim3 grid, dim3 block, size_t shared_bytes);

/* Says what the running thread did wrong, and aborts for a debugger.  */
[[noreturn]] void fault (const char *what);

/* The environment's whole number of that NAME.  */
int setting (const char *name, int otherwise);

/* The block's dynamic shared memory, and BYTES of it at OFFSET, checked.  */
char *shared_base ();
char *shared_bytes_at (size_t offset, size_t bytes);
/* An offset for that, of an ADDRESS in a `__shared__' array.  */
uint32_t static_shared_offset (const void *address);

/* Waits for all threads that still run.  */
void barrier ();

/* bar.sync if the thread WAITS, and else bar.arrive.  */
void named_barrier (int number, int threads, bool waits);

/* Threads that wait until another wakes them all.  */
struct Sleepers
{
  uint32_t lanes[most_threads / warp_size];

  void sleep ();
  void wake ();
};

/* Waits for the lanes in MASK.  Then OPERATION runs once, with each lane's
   OPERANDS, and null for those that took no part.  */
using Operation = void (void *const *operands);
void collective (uint32_t mask, Operation *operation, void *operands);

}

#endif
