// instance_norm on the CPU: every pass over a plane is made while it is still in the cache.
#pragma once

#include "../instance_norm.hpp"
#include "vectors.hpp"

namespace opconform::normalization::tuned {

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
      cpu::sum_over<2>(x, upstream, length, [](auto* sums, const auto& value, const auto& amount) {
        sums[0] += value;
        sums[1] += amount;
      });
  const Real pivot = Real(total * share);
  const auto [residue, squares, products] =
      cpu::sum_over<3>(x, upstream, length, [=](auto* sums, const auto& value, const auto& amount) {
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
