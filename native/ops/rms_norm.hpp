// What rms_norm's portable and tuned paths share.
#pragma once

#include "opconform/kernel.hpp"

namespace opconform::rms {

template <class Real>
struct Rows {
  Index count, width;
  const Real *input, *weight, *residual;  // The last may be null.
  Real eps, offset;

  OPCONFORM_FN Real sum(Index i) const { return residual ? input[i] + residual[i] : input[i]; }
  OPCONFORM_FN Real factor(Index column) const { return weight[column] + offset; }
  OPCONFORM_FN Real scale(Real squares) const { return 1 / std::sqrt(squares / Real(width) + eps); }
};

template <class Real>
struct Gradients {
  const Real *of_output, *of_sum;
  Real *input, *weight, *residual;  // The last may be null.
};

}  // namespace opconform::rms
