// cross_entropy on the CPU: the exponentials of a row, a vector at a time.
#pragma once

#include "../cross_entropy.hpp"
#include "vectors.hpp"

namespace opconform::entropy::tuned {

template <class Real>
Real largest(const Real* x, Index length) {
  using Wide = cpu::Wide<Real>;
  const Index whole = length / Wide::kLanes * Wide::kLanes;
  typename Wide::Vector tops = typename Wide::Vector{} + x[0];
  for (Index i = 0; i < whole; i += Wide::kLanes) {
    const typename Wide::Vector next = *reinterpret_cast<const typename Wide::InArray*>(x + i);
    tops = next > tops ? next : tops;
  }
  Real top = x[0];
  for (Index lane = 0; lane < Wide::kLanes; ++lane) top = std::max<Real>(top, tops[lane]);
  for (Index i = whole; i < length; ++i) top = std::max(top, x[i]);
  return top;
}

template <class Real, class Visit>
void for_each_row(const Call& call, Rows<Real> p, const Visit& visit) {
  cpu::in_shares(call, p.count, double(p.classes), [&](Index begin, Index end) {
    cpu::with_wide_vectors([&] {
      for (Index row = begin; row < end; ++row) visit(row, p.logits + row * p.classes);
    });
  });
}

template <class Real>
double sum_of_exponentials(const Real* x, Index length, Real top) {
  return cpu::sum_over<1>(x, x, length, [=](auto* sums, const auto& logit, const auto&) {
    auto term = logit - top;
    cpu::exponentiate(term);
    sums[0] += term;
  })[0];
}

template <class Real>
Softmax<Real> measure(Call& call, Rows<Real> p) {
  Real *tops = call.scratch<Real>(p.count), *others = call.scratch<Real>(p.count);
  for_each_row(call, p, [=](Index row, const Real* x) {
    tops[row] = others[row] = 0;
    if (!p.counts(row)) return;
    const Index target = p.targets[row];
    const Real top = tops[row] = largest(x, p.classes);
    others[row] = Real(sum_of_exponentials(x, target, top) +
                       sum_of_exponentials(x + target + 1, p.classes - target - 1, top));
  });
  return {tops, others};
}

template <class Real>
void gradient(const Call& call, Rows<Real> p, Slopes<Real> slopes, Real* gradients) {
  using Wide = cpu::Wide<Real>;
  using InArray = typename Wide::InArray;
  for_each_row(call, p, [=](Index row, const Real* x) {
    Real* grad = gradients + row * p.classes;
    if (!p.counts(row)) return void(std::fill_n(grad, p.classes, Real(0)));
    const Real top = slopes.softmax.top[row], factor = slopes.factor(p, row);
    const Real upstream = slopes.upstream[row], even = p.smoothing / Real(p.classes);
    const Index whole = p.classes / Wide::kLanes * Wide::kLanes;
    for (Index c = 0; c < whole; c += Wide::kLanes) {
      typename Wide::Vector term = *reinterpret_cast<const InArray*>(x + c) - top, weights{};
      cpu::exponentiate(term);
      weights += 1;
      if (p.weights) weights = *reinterpret_cast<const InArray*>(p.weights + c);
      *reinterpret_cast<InArray*>(grad + c) = upstream * (term * factor - even * weights);
    }
    for (Index c = whole; c < p.classes; ++c) grad[c] = slopes.at(p, row, c);
    grad[p.targets[row]] = slopes.at(p, row, p.targets[row]);
  });
}

}  // namespace opconform::entropy::tuned
