/* Device memory.  It starts as NaN, and lies between pages that may not be
   touched, as near to the second as CUDA's alignment allows.  */

#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>

#include "streams.h"

namespace
{

struct Allocation
{
  size_t bytes;
  char *mapping;
  size_t mapped;
};

std::mutex registry;
std::map<CUdeviceptr, Allocation> allocations;

size_t
round_up (size_t bytes, size_t unit)
{
  return (bytes + unit - 1) / unit * unit;
}

}

cudaError_t
cudaMalloc (void **memory, size_t bytes)
{
  size_t page = sysconf (_SC_PAGESIZE), usable = round_up (bytes, page);
  if (bytes / page > size_t (sysconf (_SC_PHYS_PAGES)))
    return cudaErrorMemoryAllocation;
  size_t mapped = usable + 2 * page;
  void *pages
      = mmap (nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED)
    return cudaErrorMemoryAllocation;
  char *mapping = static_cast<char *> (pages);
  if (mprotect (mapping + page, usable, PROT_READ | PROT_WRITE) != 0)
    {
      munmap (mapping, mapped);
      return cudaErrorMemoryAllocation;
    }
  std::memset (mapping + page, 0xff, usable);
  *memory = mapping + page + usable - round_up (bytes, 256);
  std::lock_guard<std::mutex> lock (registry);
  allocations[CUdeviceptr (*memory)] = { bytes, mapping, mapped };
  return cudaSuccess;
}

cudaError_t
cudaFree (void *memory)
{
  std::lock_guard<std::mutex> lock (registry);
  auto found = allocations.find (CUdeviceptr (memory));
  if (found == allocations.end ())
    return memory ? cudaErrorInvalidValue : cudaSuccess;
  munmap (found->second.mapping, found->second.mapped);
  allocations.erase (found);
  return cudaSuccess;
}

cudaError_t
cudaMemsetAsync (void *to, int byte, size_t bytes, cudaStream_t stream)
{
  return emulator::enqueue (stream, [=] { std::memset (to, byte, bytes); });
}

cudaError_t
cudaMemcpyAsync (void *to, const void *from, size_t bytes, int /* kind */,
                 cudaStream_t stream)
{
  return emulator::enqueue (stream, [=] { std::memmove (to, from, bytes); });
}

/* Leaves zeros as they are.  */
extern "C" CUresult
cuPointerGetAttributes (unsigned count, const CUpointer_attribute *attributes,
                        void **values, CUdeviceptr address)
{
  std::lock_guard<std::mutex> lock (registry);
  auto found = allocations.upper_bound (address);
  if (found == allocations.begin ())
    return CUDA_SUCCESS;
  auto [start, allocation] = *--found;
  for (unsigned i = 0; address - start < allocation.bytes && i < count; i++)
    if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
      *static_cast<unsigned *> (values[i]) = CU_MEMORYTYPE_DEVICE;
    else if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
      *static_cast<CUdeviceptr *> (values[i]) = start;
    else if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
      *static_cast<size_t *> (values[i]) = allocation.bytes;
  return CUDA_SUCCESS;
}
