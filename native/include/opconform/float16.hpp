// The 16-bit floats as bit patterns, since compilers disagree on native types for them.
#pragma once

#include <cmath>

#include "opconform/abi.h"
#include "opconform/device.hpp"

namespace opconform {

template <class To, class From>
OPCONFORM_FN To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

OPCONFORM_FN float widen(int32_t dtype, uint16_t bits) {
  if (dtype == OPCONFORM_BFLOAT16) return bit_cast<float>(uint32_t(bits) << 16);
  const int exponent = (bits >> 10) & 31, fraction = bits & 1023;
  float size = ldexpf(float(fraction + (exponent ? 1024 : 0)), std::max(exponent, 1) - 25);
  if (exponent == 31) size = fraction ? NAN : INFINITY;
  return bits >> 15 ? -size : size;
}

// Rounds to nearest, halves to even.
OPCONFORM_FN uint16_t narrow(int32_t dtype, float value) {
  const auto bits = bit_cast<uint32_t>(value);
  if (value != value) return 0x7fff;
  if (dtype == OPCONFORM_BFLOAT16) return uint16_t((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
  const uint32_t sign = (bits >> 16) & 0x8000;
  if (fabsf(value) >= 65520.0f) return uint16_t(sign | 0x7c00);
  // Subnormals share the spacing of the lowest binade, and a carry runs on into the exponent.
  const int exponent = std::max(int((bits >> 23) & 255) - 127, -14);
  const auto steps = uint32_t(rintf(ldexpf(fabsf(value), 10 - exponent)));
  return uint16_t(sign | ((uint32_t(exponent + 14) << 10) + steps));
}

OPCONFORM_FN bool is_16_bit(int32_t dtype) {
  return dtype == OPCONFORM_FLOAT16 || dtype == OPCONFORM_BFLOAT16;
}

// The value that a tensor of this dtype would hold.
template <class Real>
OPCONFORM_FN Real as_stored(int32_t dtype, double value) {
  return is_16_bit(dtype) ? Real(widen(dtype, narrow(dtype, float(value)))) : Real(value);
}

}  // namespace opconform
