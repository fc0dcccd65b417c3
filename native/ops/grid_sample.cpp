#include "grid_sample.hpp"

#ifndef __CUDACC__
#include "cpu/grid_sample.hpp"
#endif

namespace opconform::grid_sampling {
namespace {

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
#ifndef __CUDACC__
  if (!call.portable()) return tuned::forward(call, s, problem.input[0], input, out);
#endif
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
#ifndef __CUDACC__
  if (!call.portable()) {
    tuned::input_gradient(call, s, problem.input[0], upstream, grad_input);
    return tuned::grid_gradient(call, s, problem.input[0], input, upstream, grad_grid);
  }
#endif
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
}  // namespace opconform::grid_sampling
