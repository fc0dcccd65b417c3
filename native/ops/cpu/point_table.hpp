// Points that are located once and then read on many planes, one plane at a time.
#pragma once

#include "../bilinear.hpp"

namespace opconform::cpu {

// A Cell whose four pixels are all on the plane, so that it needs no tests.
template <class Real>
struct InnerCell {
  Index top, bottom;  // The left pixel of each row.
  Real down, right;

  Real read(const Real* p) const {
    return (1 - down) * ((1 - right) * p[top] + right * p[top + 1]) +
           down * ((1 - right) * p[bottom] + right * p[bottom + 1]);
  }

  Real slope_y(const Real* p) const {
    return (1 - right) * (p[bottom] - p[top]) + right * (p[bottom + 1] - p[top + 1]);
  }

  Real slope_x(const Real* p) const {
    return (1 - down) * (p[top + 1] - p[top]) + down * (p[bottom + 1] - p[bottom]);
  }

  void spread(Real* p, Real amount) const {
    const Real upper = (1 - down) * amount, lower = down * amount;
    p[top] += (1 - right) * upper;
    p[top + 1] += right * upper;
    p[bottom] += (1 - right) * lower;
    p[bottom + 1] += right * lower;
  }
};

// What stands for a Cell in nearest mode.
template <class Real>
struct OnePixel {
  Index pixel;

  Real read(const Real* p) const { return p[pixel]; }
  Real slope_y(const Real*) const { return 0; }
  Real slope_x(const Real*) const { return 0; }
  void spread(Real* p, Real amount) const { p[pixel] += amount; }
};

// What stands for a Cell with no pixel on the plane.
template <class Real>
struct NoPixel {
  Real read(const Real*) const { return 0; }
  Real slope_y(const Real*) const { return 0; }
  Real slope_x(const Real*) const { return 0; }
  void spread(Real*, Real) const {}
};

// Sorts points by their kind of cell, so that each kind gets a loop with no branch in it. A slot is
// the caller's own number for a point.
template <class Real>
class PointTable {
 public:
  PointTable(Index height, Index width)
      : height_(height), width_(width), rows_(Real(height)), columns_(Real(width)) {}

  void clear() {
    inner_.clear();
    rim_.clear();
    pixels_.clear();
    outside_.clear();
  }

  void add_bilinear(Index slot, Real y, Real x) {
    if (y >= 0 && y < rows_ - 1 && x >= 0 && x < columns_ - 1) {
      inner_.emplace_back(slot, Index(y) * width_ + Index(x), y - Real(Index(y)),
                          x - Real(Index(x)));
    } else if (y >= -1 && y < rows_ && x >= -1 && x < columns_) {
      rim_.emplace_back(slot, zero_extended(y, x, height_, width_));
    } else {
      outside_.push_back(slot);
    }
  }

  // y and x are whole numbers.
  void add_nearest(Index slot, Real y, Real x) {
    if (y >= 0 && y < rows_ && x >= 0 && x < columns_) {
      pixels_.emplace_back(slot, OnePixel<Real>{Index(y) * width_ + Index(x)});
    } else {
      outside_.push_back(slot);
    }
  }

  // Calls visit(slot, cell) for each point, where the cell has the methods of a Cell.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const Inner& p : inner_) {
      visit(p.slot, InnerCell<Real>{p.pixel, p.pixel + width_, p.down, p.right});
    }
    for (const auto& [slot, cell] : rim_) visit(slot, cell);
    for (const auto& [slot, cell] : pixels_) visit(slot, cell);
    for (const Index slot : outside_) visit(slot, NoPixel<Real>{});
  }

 private:
  struct Inner {
    Inner(Index slot, Index pixel, Real down, Real right)
        : slot(slot), pixel(pixel), down(down), right(right) {}
    Index slot, pixel;
    Real down, right;
  };

  const Index height_, width_;
  const Real rows_, columns_;  // The same, converted once.
  std::vector<Inner> inner_;
  std::vector<std::pair<Index, Cell<Real>>> rim_;
  std::vector<std::pair<Index, OnePixel<Real>>> pixels_;
  std::vector<Index> outside_;
};

}  // namespace opconform::cpu
