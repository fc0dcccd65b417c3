// Where grid_sample's points fall, for its portable and its tuned path.
#pragma once

#include "bilinear.hpp"

namespace opconform::grid_sampling {

enum Padding { kZeros, kBorder, kReflection };

// A position on one axis of the map, and its derivative in the grid value.
template <class Real>
struct Position {
  Real t, slope;
};

template <class Real>
struct Sampler {
  const Real* grid;
  Index channels, height, width, points;  // Points per image.
  bool nearest;
  Padding padding;
  bool align_corners;

  OPCONFORM_FN Position<Real> locate(Real g, Index extent) const {
    const Real last = Real(extent - 1);
    const Real length = align_corners ? last : Real(extent);
    const Real low = align_corners ? Real(0) : Real(-0.5);
    Real t = (g + 1) * length / 2 + low, slope = length / 2;
    if (padding == kReflection && length > 0) {
      Real m = t - low;
      if (!(std::fabs(m) < 2 * length)) m = std::fmod(m, 2 * length);  // Slow, and rarely needed.
      if (m < 0) m += 2 * length;
      if (m > length) m = 2 * length - m, slope = -slope;
      t = low + m;
    }
    if (padding != kZeros && !(t > 0 && t < last)) t = t > 0 ? last : 0, slope = 0;
    return nearest ? Position<Real>{std::nearbyint(t), 0} : Position<Real>{t, slope};
  }

  OPCONFORM_FN Position<Real> x(Index point) const { return locate(grid[2 * point], width); }
  OPCONFORM_FN Position<Real> y(Index point) const { return locate(grid[2 * point + 1], height); }

  OPCONFORM_FN Cell<Real> cell(Index point) const {
    Cell<Real> around = zero_extended(y(point).t, x(point).t, height, width);
    if (nearest) around.pixel[1] = around.pixel[2] = around.pixel[3] = -1;
    return around;
  }

  OPCONFORM_FN Index plane(Index point, Index c) const {
    return (point / points * channels + c) * height * width;
  }

  OPCONFORM_FN Index output(Index point, Index c) const {
    return (point / points * channels + c) * points + point % points;
  }
};

}  // namespace opconform::grid_sampling
