/* The 16-bit types.  */

#include "numbers.h"

#include <cmath>

namespace emulator
{

uint16_t
narrow (Format format, float value)
{
  auto rounded = [] (uint32_t bits, int dropped) {
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1))
           >> dropped;
  };
  if (std::isnan (value))
    return 0x7fff;
  if (format == Format::bf16)
    return rounded (same_bits<uint32_t> (value), 16);
  uint32_t sign = std::signbit (value) ? 0x8000 : 0;
  float size = std::fabs (value);
  if (size >= 65520)
    return sign | 0x7c00;
  if (size < 0x1p-14F)
    return sign | uint32_t (std::nearbyint (size * 0x1p24F));
  return sign | rounded (same_bits<uint32_t> (size * 0x1p-112F), 13);
}

}
