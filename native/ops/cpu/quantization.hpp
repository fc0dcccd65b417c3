// quantize_linear and dequantize_linear on the CPU, in runs along the last axis.
#pragma once

#include "../quantization.hpp"
#include "vectors.hpp"

namespace opconform::quantization::tuned {

// Calls visit(first element, length, first scale, step) on the runs of some rows. The step from
// one element's scale to the next is a constant, 0 or 1, so that loops become vector code.
template <class Visit>
void for_each_run(const Blocks& blocks, Index begin, Index end, const Visit& visit) {
  const Index width = blocks.extents[blocks.rank - 1], size = blocks.sizes[blocks.rank - 1];
  cpu::with_wide_vectors([&] {
    const Visit own = visit;  // A store of bytes could reach anything but a local copy.
    for (Index first = begin * width; first < end * width; first += width) {
      Index scale = blocks.scale_of(first);
      if (size == 1) {
        own(first, width, scale, std::integral_constant<Index, 1>());
        continue;
      }
      for (Index k = 0; k < width; k += size) {
        own(first + k, std::min(size, width - k), scale++, std::integral_constant<Index, 0>());
      }
    }
  });
}

// Calls body(element, scale) on each element.
template <class Body>
void for_each_element(const Call& call, const Blocks& blocks, Index rows, const Body& body) {
  cpu::in_shares(call, rows, double(blocks.extents[blocks.rank - 1]), [&](Index begin, Index end) {
    for_each_run(blocks, begin, end, [body](Index first, Index length, Index scale, auto step) {
#pragma GCC ivdep
      for (Index k = 0; k < length; ++k) body(first + k, scale + k * step);
    });
  });
}

// Sums term(element, scale) for each scale. Rows share scales, so it takes one thread.
template <class Real, class Term>
void sum_blocks(Call& call, const Blocks& blocks, Index rows, Index scales, Real* sums, Term term) {
  double* totals = call.fill(call.scratch<double>(scales), scales, 0.0);
  if (call.planning()) return;
  for_each_run(blocks, 0, rows, [=](Index first, Index length, Index scale, auto step) {
    if constexpr (step == 1) {
      for (Index k = 0; k < length; ++k) totals[scale + k] += term(first + k, scale + k);
    } else {
      constexpr Index kPiece = 512;
      Real terms[kPiece];
      for (Index start = 0; start < length; start += kPiece) {
        const Index count = std::min(kPiece, length - start);
        for (Index k = 0; k < count; ++k) terms[k] = term(first + start + k, scale);
        totals[scale] += cpu::sum_over<1>(
            terms, terms, count, [](auto* sum, const auto& a, const auto&) { sum[0] += a; })[0];
      }
    }
  });
  std::copy_n(totals, scales, sums);
}

}  // namespace opconform::quantization::tuned
