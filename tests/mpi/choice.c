/* Which device each rank of an invented node gets.  */

#include "mpi/choice.h"

#include <stdio.h>
#include <string.h>

#include "tap.h"

#define F64 SEQMIX_DTYPE_BIT (SEQMIX_F64)
#define F32 SEQMIX_DTYPE_BIT (SEQMIX_F32)

/* clang-format off */
#define GPU(id, types) { .usable = 1, .is_gpu = 1, .dtypes = (types), .name = #id }
#define CPU(id) { .usable = 1, .dtypes = F32 | F64, .name = #id }
#define BROKEN(id) { .is_gpu = 1, .dtypes = F32 | F64, .name = #id }
#define CARD(id, by, at) { .usable = 1, .is_gpu = 1, .dtypes = F32, .name = #id, .driver = #by, .pci_address = #at }
#define INTEGRATED(id) { .usable = 1, .is_gpu = 1, .dtypes = F32 | F64, .name = #id, .is_integrated = 1 }
#define ABSENT(id) { .name = #id }

static const seqmix_device_info
  nvidia[] = { GPU (cuda:0, F32 | F64), BROKEN (cuda:1),
               GPU (cuda:2, F32 | F64), GPU (cuda:3, F32 | F64),
               GPU (opencl:0, F32 | F64), GPU (opencl:1, F32 | F64),
               CPU (cpu), CPU (oracle) },
  mixed[] = { BROKEN (cuda:0), CPU (opencl:0), GPU (opencl:1, F32),
              GPU (opencl:2, F32 | F64), CPU (cpu), CPU (oracle) },
  laptop[] = { ABSENT (cuda), GPU (opencl:0, F32), CPU (cpu), CPU (oracle) },
  desktop[] = { INTEGRATED (opencl:0), CARD (opencl:1, ROCm, 3),
                CARD (opencl:2, rusticl, 3), CARD (opencl:3, rusticl, 4),
                CARD (opencl:4, Clover, ), CPU (cpu) },
  tiles[] = { CARD (opencl:0, Intel, 3), CARD (opencl:1, Intel, 3), CPU (cpu) },
  no_gpu[] = { ABSENT (cuda), CPU (opencl:0), CPU (opencl:1), CPU (cpu),
               CPU (oracle) };
/* clang-format on */

#define NODE(devices) devices, sizeof (devices) / sizeof *(devices)

/* EXPECTED names the devices of four ranks.  */
static void
expect (const seqmix_device_info *devices, int count, const char *asked,
        int64_t dtypes, const char *expected, const char *what)
{
  char got[256] = "";
  for (int rank = 0; rank < 4; rank++)
    {
      const seqmix_device_info *chosen
          = smx_mpi_choose_device (devices, count, asked, dtypes, rank);
      size_t used = strlen (got);
      snprintf (got + used, sizeof got - used, "%s%s", rank ? " " : "",
                chosen ? chosen->name : "-");
    }
  if (!tap_ok (strcmp (got, expected) == 0, "%s", what))
    tap_note ("got %s", got);
}

int
main (void)
{
  expect (NODE (nvidia), "auto", 0, "cuda:0 cuda:2 cuda:3 cuda:0",
          "auto goes round the usable CUDA GPUs, and leaves OpenCL's alone");
  expect (NODE (nvidia), "cuda", F64, "cuda:0 cuda:2 cuda:3 cuda:0",
          "so does cuda");
  expect (NODE (nvidia), "opencl", 0, "opencl:0 opencl:1 opencl:0 opencl:1",
          "a backend that is named is the one used");
  expect (NODE (mixed), "auto", F32, "opencl:1 opencl:2 opencl:1 opencl:2",
          "without a usable CUDA GPU, auto takes OpenCL's GPUs");
  expect (NODE (mixed), "opencl", F64, "opencl:2 opencl:2 opencl:2 opencl:2",
          "a GPU that lacks a required type is passed over");
  expect (NODE (mixed), "cuda", 0, "- - - -",
          "a backend that is named is never replaced");
  expect (NODE (laptop), "auto", 0, "opencl:0 opencl:0 opencl:0 opencl:0",
          "ranks share a single GPU");
  expect (NODE (laptop), "auto", F64, "- - - -",
          "auto chooses nothing if no GPU has the type");
  expect (NODE (desktop), "auto", 0, "opencl:1 opencl:3 opencl:1 opencl:3",
          "each discrete card counts once, under its first driver");
  expect (NODE (desktop), "opencl", F64, "opencl:0 opencl:0 opencl:0 opencl:0",
          "an integrated GPU serves where no other will");
  expect (NODE (tiles), "auto", 0, "opencl:0 opencl:1 opencl:0 opencl:1",
          "the parts of a card that one driver lists all count");
  expect (NODE (no_gpu), "auto", 0, "- - - -", "nor if there is no GPU");
  expect (NODE (no_gpu), "opencl", 0, "opencl:0 opencl:1 opencl:0 opencl:1",
          "a named backend without GPUs deals its other devices");
  expect (NODE (nvidia), "cud", 0, "- - - -", "a name must match in full");
  return tap_done ();
}
