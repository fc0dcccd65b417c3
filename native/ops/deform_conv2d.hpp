// The geometry of a deformable convolution, for its portable and its tuned path.
#pragma once

#include "bilinear.hpp"

namespace opconform::deformable {

struct Axis {
  Index input, kernel, stride, padding, dilation, output;

  OPCONFORM_FN Index tap(Index position, Index k) const {
    return position * stride - padding + k * dilation;
  }
};

template <class Real>
struct Point {
  Real y, x;
};

// A site is an element of the mask, (n, deform group, tap, position). Columns are laid out
// [N, C, taps, positions].
template <class Real>
struct Convolution {
  Axis rows, columns;
  Index images, channels, filters, groups, deform_groups;
  const Real *input, *offset, *mask, *weight, *bias;

  OPCONFORM_FN Index taps() const { return rows.kernel * columns.kernel; }
  OPCONFORM_FN Index positions() const { return rows.output * columns.output; }
  OPCONFORM_FN Index per_map() const { return taps() * positions(); }
  OPCONFORM_FN Index sites() const { return images * deform_groups * per_map(); }
  OPCONFORM_FN Index maps_per_site() const { return channels / deform_groups; }
  OPCONFORM_FN Index depth() const { return channels / groups * taps(); }
  OPCONFORM_FN Index group_filters() const { return filters / groups; }
  OPCONFORM_FN Index plane(Index map) const { return map * rows.input * columns.input; }
  OPCONFORM_FN Real modulation(Index site) const { return mask ? mask[site] : Real(1); }
  OPCONFORM_FN Index offset_y(Index site) const { return 2 * site - site % positions(); }

  OPCONFORM_FN Point<Real> point(Index site) const {
    const Index position = site % positions(), tap = site / positions() % taps();
    return {
        Real(rows.tap(position / columns.output, tap / columns.kernel)) + offset[offset_y(site)],
        Real(columns.tap(position % columns.output, tap % columns.kernel)) +
            offset[offset_y(site) + positions()]};
  }

  OPCONFORM_FN Cell<Real> cell(Point<Real> at) const {
    return zero_extended(at.y, at.x, rows.input, columns.input);
  }

  // Where the columns that filter m of image n multiplies begin.
  OPCONFORM_FN Index group_columns(Index n, Index m) const {
    return (n * groups + m / group_filters()) * depth() * positions();
  }
};

template <class Real>
struct Gradients {
  Real *input, *offset, *mask, *weight;

  // Takes a site's derivatives in y, x and the mask, summed over its channels.
  OPCONFORM_FN void write_site(const Convolution<Real>& c, Index site, Real along_y, Real along_x,
                               Real along_mask) const {
    const Point<Real> at = c.point(site);
    const Real factor = at.y > -1 && at.x > -1 ? c.modulation(site) : Real(0);
    offset[c.offset_y(site)] = factor * along_y;
    offset[c.offset_y(site) + c.positions()] = factor * along_x;
    if (mask) mask[site] = along_mask;
  }
};

}  // namespace opconform::deformable
