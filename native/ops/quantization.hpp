// What the portable and tuned paths of quantize_linear and dequantize_linear share.
#pragma once

#include <limits>

#include "opconform/kernel.hpp"

namespace opconform::quantization {

// Which scale serves which element.
struct Blocks {
  int rank;
  Index extents[OPCONFORM_MAX_RANK], counts[OPCONFORM_MAX_RANK];  // Of the input, and of the scale.
  Index sizes[OPCONFORM_MAX_RANK];                                // From 1 to the input's extent.

  OPCONFORM_FN Index scale_of(Index element) const {
    Index scale = 0, stride = 1;
    for (int axis = rank - 1; axis >= 0; element /= extents[axis], stride *= counts[axis--]) {
      scale += element % extents[axis] / sizes[axis] * stride;
    }
    return scale;
  }

  // Element k of a scale's block, or -1 where a last block is cut short.
  OPCONFORM_FN Index element_of(Index scale, Index k) const {
    Index element = 0, stride = 1;
    for (int axis = rank - 1; axis >= 0; stride *= extents[axis--]) {
      const Index position = scale % counts[axis] * sizes[axis] + k % sizes[axis];
      if (position >= extents[axis]) return -1;
      element += position * stride;
      scale /= counts[axis], k /= sizes[axis];
    }
    return element;
  }
};

// Q is one of the four one-byte types. `s` is the position of a scale.
template <class Real, class Q>
struct Grid {
  const Real* scales;
  const Q* zero_points;  // May be null.

  OPCONFORM_FN Real zero_point(Index s) const {
    return zero_points ? Real(float(zero_points[s])) : 0;
  }
  OPCONFORM_FN Real steps(Q quantized, Index s) const {
    return Real(float(quantized)) - zero_point(s);
  }

  OPCONFORM_FN Q quantize(Real value, Index s) const {
    const Real steps = value / scales[s];
    if constexpr (std::is_integral_v<Q>) {
      // Whole bounds may be applied before rounding, and then even NaN becomes a small number.
      const Real offset = zero_point(s);
      const Real low = std::numeric_limits<Q>::min() - offset,
                 high = std::numeric_limits<Q>::max() - offset;
      const Real above = steps > low ? steps : low;
      return Q(int(round_small(above < high ? above : high) + offset));
    } else {
      return Q::saturated(steps);
    }
  }
};

}  // namespace opconform::quantization
