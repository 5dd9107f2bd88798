/* Runs a grid, one block at a time.  A block's rows run in turn too, so they
   must share nothing.  */

/* Its longjmp refuses to change stacks.  */
#undef _FORTIFY_SOURCE

#include "threads.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "instructions.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

/* The linker's bounds of all kernels' `__shared__' arrays.  */
extern char static_shared[] asm("__start_emulated_shared");
extern char static_shared_end[] asm("__stop_emulated_shared");

namespace emulator
{
namespace
{

constexpr int most_warps = most_threads / warp_size;
constexpr int poison = 0xff; /* NaN in every type */
constexpr size_t stack_bytes = size_t (256) << 10, canary_bytes = 4096;

struct Lane
{
  uint32_t mask;
  Operation *operation;
  void *operands;
};

/* The sets are of lanes.  */
struct Warp
{
  uint32_t alive, ready, gathering;
  Lane lanes[warp_size];
};

struct Barrier
{
  int arrived;
  Sleepers waiting;
};

std::mutex device;
const Body *body;
bool reverse;
jmp_buf host, fibers[most_threads];
int fiber_count, warp_count, alive_count;
Warp warps[most_warps];
Barrier meeting, named[16];
alignas (1024) char shared[size_t (256) << 10];
size_t shared_size;
alignas (64) char stacks[most_threads][stack_bytes + 320];

Warp &
own_warp ()
{
  return warps[threadIdx.x / warp_size];
}

uint32_t
own_bit ()
{
  return 1U << threadIdx.x % warp_size;
}

[[noreturn]] void
run_next ()
{
  for (int turn = 0; turn < warp_count; turn++)
    {
      int warp = reverse ? warp_count - 1 - turn : turn;
      if (uint32_t ready = warps[warp].ready)
        {
          threadIdx.x = warp * warp_size
                        + (reverse ? warp_size - 1 - __builtin_clz (ready)
                                   : __builtin_ctz (ready));
          _longjmp (fibers[threadIdx.x], 1);
        }
    }
  if (alive_count > 0)
    fault (
        "all threads wait, at different barriers, mbarriers or collectives");
  _longjmp (host, 1);
}

[[gnu::noinline]] void
give_way ()
{
  if (!_setjmp (fibers[threadIdx.x]))
    run_next ();
}

void
release_if_full ()
{
  if (meeting.arrived < alive_count)
    return;
  meeting.waiting.wake ();
  meeting.arrived = 0;
}

void
operate_if_gathered (Warp &warp, const Lane &asked)
{
  uint32_t members = asked.mask & warp.alive;
  if ((warp.gathering & members) != members)
    return;
  void *operands[warp_size] = {};
  for (int lane = 0; lane < warp_size; lane++)
    if (members >> lane & 1)
      {
        const Lane &member = warp.lanes[lane];
        if (member.mask != asked.mask)
          return;
        if (member.operation != asked.operation)
          fault ("a warp's lanes are at different collectives");
        operands[lane] = member.operands;
      }
  if (asked.operation)
    asked.operation (operands);
  warp.gathering &= ~members;
  warp.ready |= members;
}

/* Nothing waits for a thread that has ended.  */
void
end_thread ()
{
  await_copies (-1);
  drop_stores ();
  Warp &warp = own_warp ();
  warp.alive &= ~own_bit ();
  warp.ready &= ~own_bit ();
  alive_count--;
  for (int lane = 0; warp.gathering && lane < warp_size; lane++)
    if (warp.gathering >> lane & 1)
      operate_if_gathered (warp, warp.lanes[lane]);
  if (!warp.alive)
    drop_products ();
  if (meeting.arrived > 0)
    release_if_full ();
}

void
fiber_main ()
{
  if (!_setjmp (fibers[fiber_count]))
    _longjmp (host, 1);
  for (;;)
    {
      body->run ();
      end_thread ();
      give_way ();
    }
}

/* Contexts only start fibers: their switches make system calls.  */
[[gnu::noinline]] void
add_fiber ()
{
  ucontext_t context;
  getcontext (&context);
  context.uc_stack.ss_sp = stacks[fiber_count];
  context.uc_stack.ss_size = sizeof *stacks;
  makecontext (&context, fiber_main, 0);
  if (!_setjmp (host))
    setcontext (&context);
  fiber_count++;
}

[[gnu::noinline]] void
run_block ()
{
  alive_count = int (blockDim.x);
  warp_count = (alive_count + warp_size - 1) / warp_size;
  for (int warp = 0; warp < warp_count; warp++)
    {
      int lanes = std::min (alive_count - warp * warp_size, warp_size);
      warps[warp].alive = warps[warp].ready = ~0U >> (warp_size - lanes);
    }
  meeting = {};
  std::fill (std::begin (named), std::end (named), Barrier{});
  std::memset (shared, poison, shared_size + canary_bytes);
  if (!_setjmp (host))
    run_next ();
  if (!std::all_of (shared + shared_size, shared + shared_size + canary_bytes,
                    [] (char byte) { return byte == char (poison); }))
    fault ("the block wrote past its shared memory");
}

}

void
run_grid (const Body &kernel, dim3 grid, dim3 block, size_t shared_bytes)
{
  std::lock_guard<std::mutex> lock (device);
  body = &kernel;
  gridDim = grid, blockDim = block, shared_size = shared_bytes;
  threadIdx = { 0, 0, 0 };
  reverse = setting ("SEQMIX_EMULATOR_REVERSE", 0) != 0;
  while (fiber_count < int (block.x))
    add_fiber ();
  std::fill (static_shared, static_shared_end, char (poison));
  uint64_t blocks = uint64_t (grid.x) * grid.y * grid.z;
  for (uint64_t turn = 0; turn < blocks; turn++)
    {
      uint64_t index = reverse ? blocks - 1 - turn : turn;
      blockIdx = dim3 (index % grid.x, index / grid.x % grid.y,
                       index / grid.x / grid.y);
      for (threadIdx.y = 0; threadIdx.y < block.y; threadIdx.y++)
        run_block ();
    }
}

void
fault (const char *what)
{
  std::fprintf (stderr, "CUDA emulator: block %u, thread %u of %u: %s\n",
                blockIdx.x, threadIdx.x, blockDim.x, what);
  std::abort ();
}

int
setting (const char *name, int otherwise)
{
  const char *text = std::getenv (name);
  return text ? int (std::strtol (text, nullptr, 10)) : otherwise;
}

char *
shared_base ()
{
  return shared;
}

uint32_t
static_shared_offset (const void *address)
{
  return uint32_t (sizeof shared
                   + (static_cast<const char *> (address) - static_shared));
}

char *
shared_bytes_at (size_t offset, size_t bytes)
{
  size_t static_size = static_shared_end - static_shared;
  if (offset >= sizeof shared && offset - sizeof shared + bytes <= static_size)
    return static_shared + (offset - sizeof shared);
  if (offset > shared_size || bytes > shared_size - offset)
    fault ("an address is outside the block's shared memory");
  return shared + offset;
}

void
Sleepers::sleep ()
{
  lanes[threadIdx.x / warp_size] |= own_bit ();
  own_warp ().ready &= ~own_bit ();
  give_way ();
}

void
Sleepers::wake ()
{
  for (int warp = 0; warp < warp_count; warp++)
    warps[warp].ready |= lanes[warp];
  *this = {};
}

void
barrier ()
{
  meeting.arrived++;
  meeting.waiting.lanes[threadIdx.x / warp_size] |= own_bit ();
  own_warp ().ready &= ~own_bit ();
  release_if_full ();
  give_way ();
}

void
named_barrier (int number, int threads, bool waits)
{
  collective (~0U, nullptr, nullptr);
  Barrier &own = named[number];
  if (++own.arrived == threads)
    {
      own.waiting.wake ();
      own.arrived = 0;
    }
  else if (waits)
    own.waiting.sleep ();
}

void
collective (uint32_t mask, Operation *operation, void *operands)
{
  if (!(mask & own_bit ()))
    fault ("a collective's mask leaves out its caller");
  Warp &warp = own_warp ();
  Lane &lane = warp.lanes[threadIdx.x % warp_size];
  lane = { mask, operation, operands };
  warp.gathering |= own_bit ();
  warp.ready &= ~own_bit ();
  operate_if_gathered (warp, lane);
  give_way ();
}

}
