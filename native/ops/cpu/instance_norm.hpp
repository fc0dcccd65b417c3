// instance_norm on the CPU: every pass over a plane is made while it is still in the cache.
#pragma once

#include <array>

#include "../instance_norm.hpp"
#include "shares.hpp"

namespace opconform::normalization::tuned {

// Calls add(sums, a[i], b[i]) on vectors of elements, then on those left over. Each short run of
// vectors goes into doubles, to keep the rounding error low.
template <int kSums, class Real, class Add>
std::array<double, kSums> sum_over(const Real* a, const Real* b, Index length, Add add) {
  using Vector = typename cpu::Wide<Real>::Vector;
  using InArray = typename cpu::Wide<Real>::InArray;
  constexpr Index kLanes = cpu::Wide<Real>::kLanes, kRun = 64 * kLanes;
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

template <class Real>
struct Measures {
  Moments<Real> moments;
  Real plain, along;  // As in UpstreamSums.
};

// In two passes. The first gives a pivot within rounding of the mean. The second measures from it,
// so taking off the remaining shift afterwards cancels no digits that matter.
template <class Real>
Measures<Real> measure(const Real* x, const Real* upstream, Index length, Real eps) {
  const double share = 1 / double(length);
  const auto [total, plain] =
      sum_over<2>(x, upstream, length, [](auto* sums, const auto& value, const auto& amount) {
        sums[0] += value;
        sums[1] += amount;
      });
  const Real pivot = Real(total * share);
  const auto [residue, squares, products] =
      sum_over<3>(x, upstream, length, [=](auto* sums, const auto& value, const auto& amount) {
        const auto deviation = value - pivot;
        sums[0] += deviation;
        sums[1] += deviation * deviation;
        sums[2] += deviation * amount;
      });
  const double shift = residue / double(length);
  const double variance = std::max((squares - residue * shift) * share, 0.0);
  const Real inverse_deviation = 1 / std::sqrt(Real(variance) + eps);
  return {{pivot, Real(shift), inverse_deviation},
          Real(plain),
          Real((products - shift * plain) * inverse_deviation)};
}

// Calls visit(first element, plane, channel), with the planes shared among threads.
template <class Real, class Visit>
void for_each_plane(const Call& call, Planes<Real> p, const Visit& visit) {
  cpu::in_shares(call, p.count, double(p.length) / 2, [&](Index begin, Index end) {
    cpu::with_wide_vectors([&] {
      for (Index plane = begin; plane < end; ++plane) {
        visit(plane * p.length, plane, plane % p.channels);
      }
    });
  });
}

template <class Real>
void forward(const Call& call, Planes<Real> p, const Real* bias, Real* output) {
  for_each_plane(call, p, [=](Index first, Index, Index c) {
    const Real *x = p.x + first, scale = p.weight[c], offset = bias[c];
    // There is no cotangent here, and the compiler drops the sums that are not used.
    const Moments<Real> moments = measure(x, x, p.length, p.eps).moments;
    Real* out = output + first;
    for (Index i = 0; i < p.length; ++i) out[i] = scale * moments.normalize(x[i]) + offset;
  });
}

template <class Real>
UpstreamSums<Real> input_gradient(Call& call, Planes<Real> p, const Real* cotangent,
                                  Real* grad_input) {
  Real *plain = call.scratch<Real>(p.count), *along = call.scratch<Real>(p.count);
  for_each_plane(call, p, [=](Index first, Index plane, Index c) {
    const Real *x = p.x + first, *upstream = cotangent + first;
    const Measures<Real> m = measure(x, upstream, p.length, p.eps);
    plain[plane] = m.plain, along[plane] = m.along;
    const Real mean = m.plain / Real(p.length), mean_along = m.along / Real(p.length);
    const Real scale = p.weight[c] * m.moments.inverse_deviation;
    Real* grad = grad_input + first;
    for (Index i = 0; i < p.length; ++i) {
      grad[i] = scale * (upstream[i] - (mean + m.moments.normalize(x[i]) * mean_along));
    }
  });
  return {plain, along};
}

}  // namespace opconform::normalization::tuned
