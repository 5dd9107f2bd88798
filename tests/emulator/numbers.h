/* The 16-bit types.  Narrowing rounds to nearest, ties to even.  */

#ifndef SMX_EMULATOR_NUMBERS_H
#define SMX_EMULATOR_NUMBERS_H

#include <stdint.h>

namespace emulator
{

enum class Format
{
  bf16,
  f16
};

float widen (Format format, uint16_t bits);
uint16_t narrow (Format format, float value);

template <typename To, typename From>
To
same_bits (From from)
{
  return __builtin_bit_cast(To, from);
}

template <Format own_format> struct Narrow
{
  static constexpr Format format = own_format;
  uint16_t bits;

  Narrow () = default;
  Narrow (float value) : bits (narrow (format, value)) {}
  operator float () const { return widen (format, bits); }
};

}

#endif
