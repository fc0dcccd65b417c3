// The 8-bit floats as bit patterns.
#pragma once

#include "opconform/float16.hpp"

namespace opconform {

// Rounds halves to even, for sizes below 2^22. Unlike rint, compilers turn it into vector code.
template <class Real>
OPCONFORM_FN Real round_small(Real value) {
  constexpr Real kWhole = sizeof(Real) == 4 ? 0x1.8p23 : 0x1.8p52;  // Its spacing is 1.
  return (value + kWhole) - kWhole;
}

// kLargest is the code of the largest finite number.
template <int kFractionBits, int kLeastExponent, int kLargest>
struct Float8 {
  uint8_t bits;

  // Rounds to nearest, halves to even, and clamps to the finite range.
  template <class Real>
  static OPCONFORM_FN Float8 saturated(Real value) {
    const Real largest = finite_size(kLargest), unclamped = std::fabs(value);
    const Real size = unclamped < largest ? unclamped : largest;
    const int binade = int(bit_cast<uint32_t>(float(size)) >> 23) - 127;
    // Subnormals share the spacing of the lowest binade, and a carry runs on into the exponent.
    const int exponent = binade > kLeastExponent ? binade : kLeastExponent;
    const int steps = int(round_small(size * power_of_two(kFractionBits - exponent)));
    const int code = ((exponent - kLeastExponent) << kFractionBits) + steps;
    const int sign = int(bit_cast<uint32_t>(float(value)) >> 31) << 7;
    return {uint8_t(value == value ? sign | code : 0x7f)};
  }

  OPCONFORM_FN explicit operator float() const {
    const int code = bits & 0x7f;
    const float beyond = code == kLargest + 1 && code != 0x7f ? INFINITY : NAN;
    const float size = code <= kLargest ? finite_size(code) : beyond;
    return bits >> 7 ? -size : size;
  }

 private:
  static OPCONFORM_FN float power_of_two(int exponent) {
    return bit_cast<float>(uint32_t(exponent + 127) << 23);
  }

  static OPCONFORM_FN float finite_size(int code) {
    const int field = code >> kFractionBits, above_lowest = field ? field - 1 : 0;
    const int steps = code - (above_lowest << kFractionBits);
    return float(steps) * power_of_two(kLeastExponent + above_lowest - kFractionBits);
  }
};

using Float8E4M3 = Float8<3, -6, 0x7e>;
using Float8E5M2 = Float8<2, -14, 0x7b>;

}  // namespace opconform
