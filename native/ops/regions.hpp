// Sampling a region of a map in bins.
#pragma once

#include "bilinear.hpp"

namespace opconform {

constexpr double kMostSamplesPerBin = 1 << 20;

// How many bins a region is cut into.
struct Bins {
  Index height, width;

  static Bins of(const Call& call) {
    const Bins bins{call.attrs.integer("output_height"), call.attrs.integer("output_width")};
    require(bins.height >= 1 && bins.width >= 1, "the output size must be at least 1");
    return bins;
  }

  Shape output_shape(const Tensor& rois, const Tensor& map) const {
    return {rois.axis(0), map.axis(1), fixed(height), fixed(width)};
  }
};

// Where an output element lies: region, channel, bin row and bin column.
struct Place {
  Index r, c, p, q;

  OPCONFORM_FN Place(Index i, Index channels, Bins bins)
      : r(i / (bins.width * bins.height) / channels),
        c(i / (bins.width * bins.height) % channels),
        p(i / bins.width % bins.height),
        q(i % bins.width) {}
};

inline double spatial_scale(const Call& call) {
  const double scale = call.attrs.real("spatial_scale");
  require(scale > 0, "spatial_scale must be positive");
  return scale;
}

// One axis of a region, cut into bins of equally spaced samples.
template <class Real>
struct Span {
  Real start, bin;
  Real samples;  // A whole number, kept real until it is known to be small.

  OPCONFORM_FN Span(Real start, Real extent, Index bins, Index sampling_ratio)
      : start(start),
        bin(extent / Real(bins)),
        samples(sampling_ratio > 0 ? Real(sampling_ratio) : std::ceil(bin)) {}

  OPCONFORM_FN Real at(Index bin_index, Index sample) const {
    return start + (Real(bin_index) + (Real(sample) + Real(0.5)) / samples) * bin;
  }
};

// Turns a region's samples about the origin, then moves them. By default it does neither.
template <class Real>
struct Frame {
  Real y = 0, x = 0, cos = 1, sin = 0;
};

template <class Real>
struct Region {
  Span<Real> rows, columns;
  Index map_height, map_width;
  Frame<Real> frame = {};

  OPCONFORM_FN Real samples() const { return rows.samples * columns.samples; }

  OPCONFORM_FN bool has_too_many_samples() const { return !(samples() <= kMostSamplesPerBin); }

  // Calls visit(cell) for each sample of bin (p, q), in row-major order.
  template <class Visit>
  OPCONFORM_FN void for_samples(Index p, Index q, Visit visit) const {
    if (samples() == 0) return;
    for (Index u = 0; u < Index(rows.samples); ++u) {
      for (Index v = 0; v < Index(columns.samples); ++v) {
        const Real y = rows.at(p, u), x = columns.at(q, v);
        visit(edge_extended(frame.y - x * frame.sin + y * frame.cos,
                            frame.x + x * frame.cos + y * frame.sin, map_height, map_width));
      }
    }
  }

  OPCONFORM_FN Cell<Real> first_maximal(const Real* plane, Index p, Index q) const {
    Cell<Real> best;
    Real top = -INFINITY;
    for_samples(p, q, [&](const Cell<Real>& cell) {
      const Real value = cell.read(plane);
      if (value > top) top = value, best = cell;
    });
    return best;
  }

  OPCONFORM_FN Real pool(const Real* plane, Index p, Index q, bool takes_max) const {
    if (takes_max) return first_maximal(plane, p, q).read(plane);
    Real sum = 0;
    for_samples(p, q, [&](const Cell<Real>& cell) { sum += cell.read(plane); });
    return sum / std::max(samples(), Real(1));
  }

  OPCONFORM_FN void unpool(const Real* plane, Index p, Index q, bool takes_max, Real amount,
                           Real* grad_plane) const {
    if (takes_max) return first_maximal(plane, p, q).spread(grad_plane, amount);
    for_samples(p, q, [&](const Cell<Real>& cell) { cell.spread(grad_plane, amount / samples()); });
  }
};

// Checks the rows (n, coordinates...) that every region operator takes.
template <class Real>
void require_valid_rois(Call& call, const Tensor& rois, const Real* rows, Index images) {
  const Index columns = rois[1];
  call.require_all(
      rois.size(), "a region has a coordinate that is not finite",
      OPCONFORM_LAMBDA(Index i) { return rows[i] - rows[i] == 0; });
  call.require_all(
      rois[0], "a region's image index is not an integer in [0, N)", OPCONFORM_LAMBDA(Index r) {
        const Real n = rows[r * columns];
        return n >= 0 && double(n) < double(images) && n == std::floor(n);
      });
}

}  // namespace opconform
