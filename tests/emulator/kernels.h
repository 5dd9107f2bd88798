/* cudaLaunchKernel is not told the types of a kernel's arguments, so they are
   noted when its handle is taken.  */

#ifndef SMX_EMULATOR_KERNELS_H
#define SMX_EMULATOR_KERNELS_H

#include <tuple>
#include <utility>

#include "threads.h"

namespace emulator
{

/* Copies the arguments.  The caller deletes the result.  */
using Binder = Body *(const void *kernel, void **arguments);

const void *enrol (const void *kernel, Binder *binder) noexcept;

template <typename... Parameters> struct Call : Body
{
  void (*kernel) (Parameters...);
  std::tuple<Parameters...> arguments;

  template <size_t... index>
  Call (const void *handle, [[maybe_unused]] void **addresses,
        std::index_sequence<index...> /* indices */)
      : kernel (
          reinterpret_cast<decltype (kernel)> (const_cast<void *> (handle))),
        arguments (*static_cast<Parameters *> (addresses[index])...)
  {
  }

  void
  run () const override
  {
    std::apply (kernel, arguments);
  }

  static Body *
  bind (const void *handle, void **addresses)
  {
    return new Call (handle, addresses,
                     std::index_sequence_for<Parameters...> ());
  }
};

template <typename... Parameters>
const void *
handle_of (void (*kernel) (Parameters...)) noexcept
{
  return enrol (reinterpret_cast<const void *> (kernel),
                Call<Parameters...>::bind);
}

}

#endif
