#include "bilinear.hpp"

namespace opconform {
namespace {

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
      Real m = std::fmod(t - low, 2 * length);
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

template <class Real>
struct Problem {
  Tensor input, grid;
  Shape output_shape;
  Sampler<Real> sampler;
};

template <class Real>
Problem<Real> validate(Call& call) {
  const Tensor input = call.input(0, "input", 4), grid = call.input(1, "grid", 4);
  grid.require_shape({input[0], grid[1], grid[2], 2});
  require(input[2] > 0 && input[3] > 0, "the map must have at least one pixel");
  return {input,
          grid,
          {input.axis(0), input.axis(1), grid.axis(1), grid.axis(2)},
          {call.read<Real>(grid), input[1], input[2], input[3], grid.size(1, 3),
           call.attrs.choice("mode", {"bilinear", "nearest"}) == 1,
           Padding(call.attrs.choice("padding_mode", {"zeros", "border", "reflection"})),
           call.attrs.flag("align_corners")}};
}

template <class Real>
void forward(Call& call) {
  const Problem<Real> problem = validate<Real>(call);
  const Sampler<Real> s = problem.sampler;
  const Real* input = call.read<Real>(problem.input);
  Real* out = call.write<Real>(call.output(problem.output_shape));
  call.parallel(
      problem.grid.size(0, 3), OPCONFORM_LAMBDA(Index point) {
        const Cell<Real> cell = s.cell(point);
        for (Index c = 0; c < s.channels; ++c) {
          out[s.output(point, c)] = cell.read(input + s.plane(point, c));
        }
      });
}

template <class Real>
void backward(Call& call) {
  const Problem<Real> problem = validate<Real>(call);
  const Sampler<Real> s = problem.sampler;
  const Real* upstream = call.read<Real>(call.cotangent(problem.output_shape));
  const Real* input = call.read<Real>(problem.input);
  Real* grad_input = call.zeros<Real>(call.output(problem.input.axes()));
  Real* grad_grid = call.write<Real>(call.output(problem.grid.axes()));
  call.scatter(
      problem.grid.size(0, 3), OPCONFORM_LAMBDA(Index point) {
        const Cell<Real> cell = s.cell(point);
        Real along_x = 0, along_y = 0;
        for (Index c = 0; c < s.channels; ++c) {
          const Real amount = upstream[s.output(point, c)];
          const Index plane = s.plane(point, c);
          cell.spread(grad_input + plane, amount);
          along_x += amount * cell.slope_x(input + plane);
          along_y += amount * cell.slope_y(input + plane);
        }
        grad_grid[2 * point] = along_x * s.x(point).slope;
        grad_grid[2 * point + 1] = along_y * s.y(point).slope;
      });
}

OPCONFORM_FLOAT_OPERATOR(grid_sample, forward);
OPCONFORM_FLOAT_OPERATOR(grid_sample_grad, backward);

}  // namespace
}  // namespace opconform
