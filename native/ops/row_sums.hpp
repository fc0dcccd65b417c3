// Portable reductions over rows. Pieces keep a GPU's threads busy, and the rounding error low.
#pragma once

#include "opconform/kernel.hpp"

namespace opconform {

struct Plus {
  template <class Real>
  OPCONFORM_FN Real operator()(Real a, Real b) const {
    return a + b;
  }
};

struct Larger {
  template <class Real>
  OPCONFORM_FN Real operator()(Real a, Real b) const {
    return a > b ? a : b;
  }
};

// For each row, combines `start` with term(row, k) for each k below length.
template <class Real, class Combine, class Term>
const Real* reduce_rows(Call& call, Index rows, Index length, Real start, Combine combine,
                        Term term) {
  constexpr Index kPiece = 128;
  const Index pieces = (length + kPiece - 1) / kPiece;
  Real* partial = call.scratch<Real>(times(rows, pieces));
  Real* results = call.scratch<Real>(rows);
  call.parallel(
      rows * pieces, OPCONFORM_LAMBDA(Index i) {
        const Index row = i / pieces;
        Real result = start;
        for (Index k = i % pieces; k < length; k += pieces) result = combine(result, term(row, k));
        partial[i] = result;
      });
  call.parallel(
      rows, OPCONFORM_LAMBDA(Index row) {
        Real result = start;
        for (Index k = 0; k < pieces; ++k) result = combine(result, partial[row * pieces + k]);
        results[row] = result;
      });
  return results;
}

template <class Real, class Term>
const Real* row_sums(Call& call, Index rows, Index length, Term term) {
  return reduce_rows(call, rows, length, Real(0), Plus{}, term);
}

}  // namespace opconform
