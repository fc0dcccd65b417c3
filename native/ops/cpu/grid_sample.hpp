// grid_sample on the CPU: a block of points is located once, then each plane is visited in turn.
#pragma once

#include "../grid_sample.hpp"
#include "point_table.hpp"
#include "shares.hpp"

namespace opconform::grid_sampling::tuned {

// Out of line, so that it is compiled once and not for each caller.
template <class Real>
__attribute__((noinline)) void locate(Sampler<Real> s, Index first, Index begin, Index end,
                                      cpu::PointTable<Real>& table) {
  table.clear();
  cpu::with_wide_vectors([=, &table] {
    for (Index point = begin; point < end; ++point) {
      const Real y = s.y(point).t, x = s.x(point).t;
      s.nearest ? table.add_nearest(point - first, y, x) : table.add_bilinear(point - first, y, x);
    }
  });
}

// Fills the table with each block of the points [begin, end) in turn, and calls visit(image). Slots
// count from the first point of that image.
template <class Real, class Visit>
void for_each_block(const Sampler<Real> s, Index begin, Index end, cpu::PointTable<Real>& table,
                    const Visit& visit) {
  // With as many points as pixels, a plane is worth bringing into the cache. With few planes, the
  // table is what should stay there.
  const Index most =
      std::clamp<Index>(std::min(s.height * s.width, s.channels << 9), 1 << 9, 1 << 16);
  while (begin < end) {
    const Index image = begin / s.points, first = image * s.points;
    const Index stop = std::min({begin + most, first + s.points, end});
    locate(s, first, begin, stop, table);
    begin = stop;
    visit(image);
  }
}

// Calls visit(table, image, map) for each map, (n, c), with all the points shared among threads.
template <class Real, class Visit>
void share_points(const Call& call, Sampler<Real> s, Index images, const Visit& visit) {
  cpu::in_shares(call, images * s.points, 4 * double(s.channels + 4), [&](Index begin, Index end) {
    cpu::PointTable<Real> table(s.height, s.width);
    cpu::with_wide_vectors([&] {
      for_each_block(s, begin, end, table, [&](Index image) {
        for (Index c = 0; c < s.channels; ++c) visit(table, image, image * s.channels + c);
      });
    });
  });
}

template <class Real>
void forward(const Call& call, Sampler<Real> s, Index images, const Real* input, Real* output) {
  share_points(call, s, images, [&](const auto& table, Index, Index map) {
    const Real* plane = input + map * s.height * s.width;
    Real* out = output + map * s.points;
    table.for_each([=](Index slot, const auto& cell) { out[slot] = cell.read(plane); });
  });
}

template <class Real>
void grid_gradient(Call& call, Sampler<Real> s, Index images, const Real* input,
                   const Real* upstream, Real* grad_grid) {
  call.fill(grad_grid, 2 * images * s.points, Real(0));
  if (s.nearest) return;
  share_points(call, s, images, [&](const auto& table, Index image, Index map) {
    const Real *plane = input + map * s.height * s.width, *amounts = upstream + map * s.points;
    Real* grad = grad_grid + 2 * image * s.points;
    table.for_each([=](Index slot, const auto& cell) {
      const Real along_x = amounts[slot] * cell.slope_x(plane);
      const Real along_y = amounts[slot] * cell.slope_y(plane);
      grad[2 * slot] += along_x;
      grad[2 * slot + 1] += along_y;
    });
  });
  call.parallel(images * s.points, [=](Index point) {
    grad_grid[2 * point] *= s.x(point).slope;
    grad_grid[2 * point + 1] *= s.y(point).slope;
  });
}

// Adds to grad_input. Threads share the maps, so that no two write to one plane.
template <class Real>
void input_gradient(const Call& call, Sampler<Real> s, Index images, const Real* upstream,
                    Real* grad_input) {
  cpu::in_shares(call, images * s.channels, 4 * double(s.points), [&](Index begin, Index end) {
    cpu::PointTable<Real> table(s.height, s.width);
    const auto spread = [&](Index image) {
      const Index stop = std::min(end, (image + 1) * s.channels);
      for (Index map = std::max(begin, image * s.channels); map < stop; ++map) {
        Real* plane = grad_input + map * s.height * s.width;
        const Real* amounts = upstream + map * s.points;
        table.for_each([=](Index slot, const auto& cell) { cell.spread(plane, amounts[slot]); });
      }
    };
    const Index first_image = begin / s.channels, last_image = (end - 1) / s.channels;
    cpu::with_wide_vectors([&] {
      for_each_block(s, first_image * s.points, (last_image + 1) * s.points, table, spread);
    });
  });
}

}  // namespace opconform::grid_sampling::tuned
