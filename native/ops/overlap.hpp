// Intersection over union, of upright boxes and of rotated ones.
#pragma once

#include "opconform/kernel.hpp"

namespace opconform {

template <class Real>
OPCONFORM_FN Real over_union(Real shared, Real area_a, Real area_b) {
  const Real either = area_a + area_b - shared;
  return shared > 0 && either > 0 ? std::min(shared / either, Real(1)) : Real(0);
}

// Rows (x1, y1, x2, y2).
struct Upright {
  static constexpr Index kColumns = 4;

  template <class Real>
  static OPCONFORM_FN Real area(const Real* box, Real offset) {
    return (box[2] - box[0] + offset) * (box[3] - box[1] + offset);
  }

  template <class Real>
  static OPCONFORM_FN Real iou(const Real* a, const Real* b, Real offset = 0) {
    const Real width = std::min(a[2], b[2]) - std::max(a[0], b[0]) + offset;
    const Real height = std::min(a[3], b[3]) - std::max(a[1], b[1]) + offset;
    if (!(width > 0 && height > 0)) return 0;
    return over_union(width * height, area(a, offset), area(b, offset));
  }

  template <class Real>
  static void require_valid(Call& call, const Real* boxes, Index count) {
    call.require_all(
        count, "a box has x2 < x1 or y2 < y1", OPCONFORM_LAMBDA(Index i) {
          return !(boxes[4 * i + 2] < boxes[4 * i] || boxes[4 * i + 3] < boxes[4 * i + 1]);
        });
  }
};

template <class Real>
struct Polygon {
  // Four cuts leave a rectangle with at most 8 corners. Where rounding or NaN spoils convexity, a
  // cut can still add no more than half: 4, 6, 9, 13, 19.
  Real corners[19][2];
  int count;

  // Writes the part where sign * corner[axis] <= limit.
  OPCONFORM_FN void cut(int axis, Real sign, Real limit, Polygon& part) const {
    part.count = 0;
    for (int i = 0; i < count; ++i) {
      const Real *from = corners[i], *to = corners[i + 1 < count ? i + 1 : 0];
      const Real past_from = sign * from[axis] - limit, past_to = sign * to[axis] - limit;
      if (past_from <= 0) part.add(axis, from[axis], from[1 - axis]);
      if ((past_from <= 0) != (past_to <= 0)) {
        const Real share = past_from / (past_from - past_to);
        part.add(axis, sign * limit, from[1 - axis] + share * (to[1 - axis] - from[1 - axis]));
      }
    }
  }

  OPCONFORM_FN void add(int axis, Real along, Real across) {
    corners[count][axis] = along;
    corners[count++][1 - axis] = across;
  }

  OPCONFORM_FN Real area() const {
    Real twice = 0;
    for (int i = 2; i < count; ++i) {
      const Real *o = corners[0], *p = corners[i - 1], *q = corners[i];
      twice += (p[0] - o[0]) * (q[1] - o[1]) - (p[1] - o[1]) * (q[0] - o[0]);
    }
    return twice / 2;
  }
};

// Rows (cx, cy, w, h, angle).
struct Rotated {
  static constexpr Index kColumns = 5;

  // Cuts b by the sides of a, in the frame of a. Each corner moves smoothly with the input, so
  // edges that nearly coincide need no tolerance, and far centres cancel before anything rounds.
  template <class Real>
  static OPCONFORM_FN Real iou(const Real* a, const Real* b) {
    constexpr Real kLeastArea = Real(1e-14);
    const Real area_a = a[2] * a[3], area_b = b[2] * b[3];
    const Real dx = b[0] - a[0], dy = b[1] - a[1], reach = (a[2] + a[3] + b[2] + b[3]) / 2;
    if (area_a < kLeastArea || area_b < kLeastArea || dx * dx + dy * dy > reach * reach) return 0;

    const Real cos_a = std::cos(a[4]), sin_a = std::sin(a[4]);
    const Real x = dx * cos_a + dy * sin_a, y = dy * cos_a - dx * sin_a;
    const Real cos_turn = std::cos(b[4] - a[4]), sin_turn = std::sin(b[4] - a[4]);
    Polygon<Real> shared, partly_cut;
    shared.count = 0;
    for (int i = 0; i < 4; ++i) {
      const Real lx = (i == 0 || i == 3 ? b[2] : -b[2]) / 2, ly = (i < 2 ? b[3] : -b[3]) / 2;
      shared.add(0, x + lx * cos_turn - ly * sin_turn, y + lx * sin_turn + ly * cos_turn);
    }
    for (int axis = 0; axis < 2; ++axis) {
      shared.cut(axis, 1, a[2 + axis] / 2, partly_cut);
      partly_cut.cut(axis, -1, a[2 + axis] / 2, shared);
    }
    return over_union(shared.area(), area_a, area_b);
  }

  template <class Real>
  static void require_valid(Call& call, const Real* boxes, Index count) {
    call.require_all(
        count, "a box has w < 0 or h < 0",
        OPCONFORM_LAMBDA(Index i) { return !(boxes[5 * i + 2] < 0 || boxes[5 * i + 3] < 0); });
  }
};

}  // namespace opconform
