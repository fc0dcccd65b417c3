// What instance_norm's portable and tuned paths share.
#pragma once

#include "opconform/kernel.hpp"

namespace opconform::normalization {

// A plane is the elements of one (n, c).
template <class Real>
struct Planes {
  Index count, channels, length;
  const Real *x, *weight;
  Real eps;
};

template <class Real>
struct Moments {
  Real pivot, shift;  // The mean is their sum, kept apart so that a large mean costs no digits.
  Real inverse_deviation;

  OPCONFORM_FN Real normalize(Real x) const { return (x - pivot - shift) * inverse_deviation; }
};

// For each plane, the sum of the cotangent, and of its products with the normalized input.
template <class Real>
struct UpstreamSums {
  const Real *plain, *along;
};

}  // namespace opconform::normalization
