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

template <typename To, typename From>
To
same_bits (From from)
{
  return __builtin_bit_cast(To, from);
}

inline float
widen (Format format, uint16_t bits)
{
  if (format == Format::bf16)
    return same_bits<float> (uint32_t (bits) << 16);
  uint32_t sign = uint32_t (bits & 0x8000) << 16;
  uint32_t rest = uint32_t (bits & 0x7fff) << 13;
  if ((bits & 0x7c00) == 0x7c00)
    return same_bits<float> (sign | 0x7f800000 | rest);
  return same_bits<float> (sign | rest) * 0x1p112F;
}

uint16_t narrow (Format format, float value);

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
