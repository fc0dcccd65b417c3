// A matrix product for operands that fit the cache.
#pragma once

#include "shares.hpp"

namespace opconform::cpu {

// The rows of the right operand and of the product are padded to a multiple of this.
template <class Real>
constexpr Index kPanel = 2 * Wide<Real>::kLanes;

template <class Real>
Index padded(Index columns) {
  return (columns + kPanel<Real> - 1) / kPanel<Real> * kPanel<Real>;
}

template <class Real>
struct StridedMatrix {
  const Real* data;
  Index rows, columns, row_stride, column_stride;

  StridedMatrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
};

// product += left * right. The last two are row-major, with `columns` columns and one stride.
template <class Real>
void add_product(StridedMatrix<Real> left, const Real* right, Real* product, Index columns,
                 Index stride) {
  using Vector = typename Wide<Real>::Vector;
  using InArray = typename Wide<Real>::InArray;
  // Twelve sums, two vectors of the right operand and one factor fill the 16 registers of AVX2.
  constexpr Index kRows = 6;
  for (Index j = 0; j < columns; j += kPanel<Real>) {
    for (Index i = 0; i < left.rows; i += kRows) {
      // A short last block repeats its last row, and drops the repeats.
      const Real* row[kRows];
      for (Index r = 0; r < kRows; ++r) {
        row[r] = left.data + std::min(i + r, left.rows - 1) * left.row_stride;
      }
      Vector sums[kRows][2] = {};
      for (Index k = 0; k < left.columns; ++k) {
        const InArray* source = reinterpret_cast<const InArray*>(right + k * stride + j);
        for (Index r = 0; r < kRows; ++r) {
          sums[r][0] += row[r][k * left.column_stride] * source[0];
          sums[r][1] += row[r][k * left.column_stride] * source[1];
        }
      }
      for (Index r = 0; r < kRows; ++r) {
        if (i + r >= left.rows) break;
        InArray* target = reinterpret_cast<InArray*>(product + (i + r) * stride + j);
        target[0] += sums[r][0];
        target[1] += sums[r][1];
      }
    }
  }
}

}  // namespace opconform::cpu
