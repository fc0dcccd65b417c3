// Sums and exponentials, a vector at a time.
#pragma once

#include <array>

#include "shares.hpp"

namespace opconform::cpu {

// Calls add(sums, a[i], b[i]) on vectors of elements, then on those left over. Each short run of
// vectors goes into doubles, to keep the rounding error low.
template <int kSums, class Real, class Add>
std::array<double, kSums> sum_over(const Real* a, const Real* b, Index length, Add add) {
  using Vector = typename Wide<Real>::Vector;
  using InArray = typename Wide<Real>::InArray;
  constexpr Index kLanes = Wide<Real>::kLanes, kRun = 64 * kLanes;
  const Index whole = length / kLanes * kLanes;
  std::array<double, kSums> totals{};
  for (Index begin = 0; begin < whole; begin += kRun) {
    Vector sums[kSums] = {};
    for (Index i = begin; i < std::min(begin + kRun, whole); i += kLanes) {
      const Vector from_a = *reinterpret_cast<const InArray*>(a + i);
      const Vector from_b = *reinterpret_cast<const InArray*>(b + i);
      add(sums, from_a, from_b);
    }
    for (int k = 0; k < kSums; ++k) {
      Real across = 0;
      for (Index lane = 0; lane < kLanes; lane += 2) across += sums[k][lane] + sums[k][lane + 1];
      totals[k] += across;
    }
  }
  for (Index i = whole; i < length; ++i) add(totals.data(), a[i], b[i]);
  return totals;
}

// Replaces x by exp(x), for x of at most 0.
template <class Number>
void exponentiate(Number& x) {
  if constexpr (std::is_floating_point_v<Number>) {
    x = std::exp(x);
  } else if constexpr (sizeof(x[0]) == sizeof(double)) {
    for (Index lane = 0; lane < Wide<double>::kLanes; ++lane) x[lane] = std::exp(x[lane]);
  } else {
    // x = n ln 2 + r. Adding kWhole leaves n in the low bits, and ln 2 is split so that r is exact.
    typedef uint32_t Bits __attribute__((vector_size(sizeof(Number))));
    constexpr float kWhole = 0x1.8p23f, kLowest = -87.0f;
    const Number shifted = x * 1.44269504f + kWhole, n = shifted - kWhole;
    const Number r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    Number series = r * (1.0f / 5040) + 1.0f / 720;
    for (const float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
      series = series * r + term;
    }
    const Number power = Number((Bits(shifted) + 127) << 23);
    x = x < kLowest ? Number{} : series * power;
  }
}

}  // namespace opconform::cpu
