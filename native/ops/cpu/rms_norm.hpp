// rms_norm on the CPU: every pass over a row is made while it is still in the cache.
#pragma once

#include "../rms_norm.hpp"
#include "vectors.hpp"

namespace opconform::rms::tuned {

template <class Real>
void forward(const Call& call, Rows<Real> p, Real* output, Real* sum) {
  cpu::in_shares(call, p.count, double(p.width), [&](Index begin, Index end) {
    cpu::with_wide_vectors([=] {
      for (Index first = begin * p.width; first < end * p.width; first += p.width) {
        Real* h = sum + first;
        for (Index k = 0; k < p.width; ++k) h[k] = p.sum(first + k);
        const auto [squares] = cpu::sum_over<1>(
            h, h, p.width, [](auto* sums, const auto& a, const auto&) { sums[0] += a * a; });
        const Real scale = p.scale(Real(squares));
        for (Index k = 0; k < p.width; ++k) output[first + k] = h[k] * scale * p.factor(k);
      }
    });
  });
}

// `h` and `weighted` are room for one row each.
template <class Real>
void row_gradients(Rows<Real> p, Gradients<Real> g, Index first, Real* h, Real* weighted,
                   Real* grad_weight) {
  const Real *of_output = g.of_output + first, *of_sum = g.of_sum + first;
  for (Index k = 0; k < p.width; ++k) h[k] = p.sum(first + k);
  for (Index k = 0; k < p.width; ++k) weighted[k] = of_output[k] * p.factor(k);
  const auto [squares, products] =
      cpu::sum_over<2>(h, weighted, p.width, [](auto* sums, const auto& a, const auto& b) {
        sums[0] += a * a;
        sums[1] += a * b;
      });
  const Real scale = p.scale(Real(squares)), mean = Real(products * scale / double(p.width));
  Real* grad = g.input + first;
  for (Index k = 0; k < p.width; ++k)
    grad[k] = scale * (weighted[k] - h[k] * scale * mean) + of_sum[k];
  for (Index k = 0; k < p.width; ++k) grad_weight[k] += of_output[k] * (h[k] * scale);
  if (g.residual) std::copy_n(grad, p.width, g.residual + first);
}

// Each batch of rows has its own part of the weight's gradient, so no thread count changes a sum.
template <class Real>
void backward(Call& call, Rows<Real> p, Gradients<Real> g) {
  constexpr Index kBatch = 64;
  const Index batches = (p.count + kBatch - 1) / kBatch;
  Real* parts = call.fill(call.scratch<Real>(batches * p.width), batches * p.width, Real(0));
  cpu::in_shares(call, batches, 2.0 * kBatch * double(p.width), [&](Index begin, Index end) {
    std::vector<Real> h(p.width), weighted(p.width);
    cpu::with_wide_vectors([&] {
      for (Index row = begin * kBatch; row < std::min(end * kBatch, p.count); ++row) {
        row_gradients(p, g, row * p.width, h.data(), weighted.data(),
                      parts + row / kBatch * p.width);
      }
    });
  });
  call.parallel(p.width, [=](Index k) {
    double total = 0;
    for (Index batch = 0; batch < batches; ++batch) total += parts[batch * p.width + k];
    g.weight[k] = Real(total);
  });
}

}  // namespace opconform::rms::tuned
