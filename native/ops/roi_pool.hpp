// The pixels that each bin of roi_pool covers.
#pragma once

#include "regions.hpp"

namespace opconform {

struct Pixels {
  Index begin, end;
};

template <class Real>
struct PixelGrid {
  const Real* rois;
  Index channels, height, width;
  Bins bins;
  Real scale;

  OPCONFORM_FN Index image(Index r) const { return Index(rois[5 * r]); }
  OPCONFORM_FN Index plane(const Place& at) const {
    return (image(at.r) * channels + at.c) * height * width;
  }

  OPCONFORM_FN Pixels rows(Index r, Index p) const {
    return covered(rois[5 * r + 2], rois[5 * r + 4], p, bins.height, height);
  }

  OPCONFORM_FN Pixels columns(Index r, Index q) const {
    return covered(rois[5 * r + 1], rois[5 * r + 3], q, bins.width, width);
  }

  // Its offset in the plane, or -1 for an empty bin.
  OPCONFORM_FN Index first_maximal(const Real* plane, const Place& at) const {
    const Pixels down = rows(at.r, at.p), across = columns(at.r, at.q);
    Index best = -1;
    for (Index i = down.begin; i < down.end; ++i) {
      for (Index j = across.begin; j < across.end; ++j) {
        if (best < 0 || plane[i * width + j] > plane[best]) best = i * width + j;
      }
    }
    return best;
  }

  // Whole numbers are held in doubles, which no coordinate overflows. Dividing last keeps the
  // floor and the ceiling exact while bins * length is below 2^53.
  OPCONFORM_FN Pixels covered(Real low, Real high, Index bin, Index count, Index extent) const {
    const double first = std::round(scale * low), last = std::round(scale * high);
    const double length = std::max(last - first + 1, 1.0);
    return {cut(first + std::floor(double(bin) * length / double(count)), extent),
            cut(first + std::ceil(double(bin + 1) * length / double(count)), extent)};
  }

  // NaN, from an infinite product, gives 0.
  OPCONFORM_FN static Index cut(double edge, Index extent) {
    return edge > 0 ? Index(std::min(edge, double(extent))) : 0;
  }
};

}  // namespace opconform
