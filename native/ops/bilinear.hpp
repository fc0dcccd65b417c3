// The two bilinear readers of one plane, Z and E, and their derivatives.
#pragma once

#include "opconform/kernel.hpp"

namespace opconform {

// The four pixels around a point, and where the point lies between them.
template <class Real>
struct Cell {
  Index pixel[4] = {-1, -1, -1, -1};  // Row-major from the top left; -1 is off the plane.
  Real down = 0, right = 0;

  OPCONFORM_FN Real weight(int k) const {
    return (k & 2 ? down : 1 - down) * (k & 1 ? right : 1 - right);
  }

  OPCONFORM_FN Real at(const Real* plane, int k) const {
    return pixel[k] < 0 ? Real(0) : plane[pixel[k]];
  }

  OPCONFORM_FN Real read(const Real* plane) const {
    Real value = 0;
    for (int k = 0; k < 4; ++k) value += weight(k) * at(plane, k);
    return value;
  }

  OPCONFORM_FN Real slope_y(const Real* p) const {
    return (1 - right) * (at(p, 2) - at(p, 0)) + right * (at(p, 3) - at(p, 1));
  }

  OPCONFORM_FN Real slope_x(const Real* p) const {
    return (1 - down) * (at(p, 1) - at(p, 0)) + down * (at(p, 3) - at(p, 2));
  }

  // The transpose of read, for a Call::scatter loop.
  OPCONFORM_FN void spread(Real* plane, Real amount) const {
    for (int k = 0; k < 4; ++k) {
      if (pixel[k] >= 0) add_to(plane + pixel[k], weight(k) * amount);
    }
  }
};

// Z: pixels off the plane are 0.
template <class Real>
OPCONFORM_FN Cell<Real> zero_extended(Real y, Real x, Index height, Index width) {
  Cell<Real> cell;
  // Written so that NaN is outside too, and never becomes an index.
  if (!(y >= -1 && y < Real(height) && x >= -1 && x < Real(width))) return cell;
  const Index top = Index(y) - (y < 0 && y > -1), left = Index(x) - (x < 0 && x > -1);
  cell.down = y - Real(top);
  cell.right = x - Real(left);
  for (int k = 0; k < 4; ++k) {
    const Index i = top + (k >> 1), j = left + (k & 1);
    if (i >= 0 && i < height && j >= 0 && j < width) cell.pixel[k] = i * width + j;
  }
  return cell;
}

// E: the rim extends one pixel outwards, and past that all is 0.
template <class Real>
OPCONFORM_FN Cell<Real> edge_extended(Real y, Real x, Index height, Index width) {
  if (!(y >= -1 && y <= Real(height) && x >= -1 && x <= Real(width))) return {};
  return zero_extended(std::min(std::max(y, Real(0)), Real(height - 1)),
                       std::min(std::max(x, Real(0)), Real(width - 1)), height, width);
}

}  // namespace opconform
