// From a row of rois to a region of a map, for roi_align and its rotated and multi-level forms.
#pragma once

#include "regions.hpp"

namespace opconform {

constexpr int kMostLevels = 10;

// A pointer for each level, which a loop can capture by value.
template <class T>
struct PerLevel {
  T* data[kMostLevels];
};

// A single map is a pyramid of one level, whose regions are not resized.
template <class Real>
struct Pyramid {
  struct Level {
    Index height, width;
    Real scale;
  };

  const Real* rois;
  Index channels;
  Bins bins;
  Index sampling_ratio;
  bool rotated, clockwise, aligned, takes_max;
  Real least_extent;
  Real finest_scale = 1, roi_scale_factor = 0;
  int level_count;
  Level levels[kMostLevels];

  OPCONFORM_FN const Real* roi(Index r) const { return rois + (rotated ? 6 : 5) * r; }
  OPCONFORM_FN Index image(Index r) const { return Index(roi(r)[0]); }
  OPCONFORM_FN Real width(Index r) const { return roi(r)[3] - (rotated ? 0 : roi(r)[1]); }
  OPCONFORM_FN Real height(Index r) const { return roi(r)[4] - (rotated ? 0 : roi(r)[2]); }

  // The floor of a logarithm, by comparisons, which cannot round.
  OPCONFORM_FN int level(Index r) const {
    const Real ratio = std::sqrt(width(r) * height(r)) / finest_scale + Real(1e-6);
    int level = 0;
    while (level + 1 < level_count && ratio >= Real(2 << level)) ++level;
    return level;
  }

  // Where the plane that an output element reads begins in its level's map.
  OPCONFORM_FN Index plane(const Place& at, int level) const {
    return (image(at.r) * channels + at.c) * levels[level].height * levels[level].width;
  }

  OPCONFORM_FN Region<Real> region(Index r) const {
    const Level map = levels[level(r)];
    const Real x = roi(r)[1], y = roi(r)[2];
    if (!rotated) {
      return {upright_span(y, height(r), map.scale, bins.height),
              upright_span(x, width(r), map.scale, bins.width), map.height, map.width};
    }
    const Real angle = clockwise ? -roi(r)[5] : roi(r)[5];
    return {centred_span(height(r), map.scale, bins.height),
            centred_span(width(r), map.scale, bins.width),
            map.height,
            map.width,
            {on_map(y, map.scale), on_map(x, map.scale), std::cos(angle), std::sin(angle)}};
  }

  OPCONFORM_FN Real on_map(Real coordinate, Real scale) const {
    return scale * coordinate - (aligned ? Real(0.5) : Real(0));
  }

  OPCONFORM_FN Span<Real> upright_span(Real low, Real size, Real scale, Index count) const {
    if (roi_scale_factor > 0) {
      const Real resized = (size + 1) * roi_scale_factor - 1;
      low += (size - resized) / 2;
      size = resized;
    }
    return {on_map(low, scale), std::max(scale * size, least_extent), count, sampling_ratio};
  }

  OPCONFORM_FN Span<Real> centred_span(Real size, Real scale, Index count) const {
    if (roi_scale_factor > 0) size *= roi_scale_factor;
    const Real extent = std::max(scale * size, least_extent);
    return {-extent / 2, extent, count, sampling_ratio};
  }
};

}  // namespace opconform
