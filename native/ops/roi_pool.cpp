#include "roi_pool.hpp"

#ifndef __CUDACC__
#include "cpu/roi_pool.hpp"
#endif

namespace opconform {
namespace {

template <class Real>
struct Problem {
  Tensor input;
  Shape output_shape;
  PixelGrid<Real> grid;
};

template <class Real>
Problem<Real> validate(Call& call) {
  const Tensor input = call.input(0, "input", 4), rois = call.input(1, "rois", 2);
  rois.require_shape({rois[0], 5});
  const PixelGrid<Real> grid{call.read<Real>(rois),    input[1], input[2], input[3], Bins::of(call),
                             Real(spatial_scale(call))};
  require_valid_rois(call, rois, grid.rois, input[0]);
  return {input, grid.bins.output_shape(rois, input), grid};
}

template <class Real>
void forward(Call& call) {
  const Problem<Real> problem = validate<Real>(call);
  const PixelGrid<Real> grid = problem.grid;
  const Tensor output = call.output(problem.output_shape);
  const Real* input = call.read<Real>(problem.input);
  Real* out = call.write<Real>(output);
#ifndef __CUDACC__
  if (cpu::can_interleave(call, problem.input, output)) {
    return cpu::MaxPooling(grid, output[0], problem.input).forward(call, input, out);
  }
#endif
  call.parallel(
      output.size(), OPCONFORM_LAMBDA(Index i) {
        const Place at(i, grid.channels, grid.bins);
        const Real* plane = input + grid.plane(at);
        const Index pixel = grid.first_maximal(plane, at);
        out[i] = pixel < 0 ? Real(0) : plane[pixel];
      });
}

template <class Real>
void backward(Call& call) {
  const Problem<Real> problem = validate<Real>(call);
  const PixelGrid<Real> grid = problem.grid;
  const Tensor cotangent = call.cotangent(problem.output_shape);
  const Real* upstream = call.read<Real>(cotangent);
  const Real* input = call.read<Real>(problem.input);
  Real* grad = call.write<Real>(call.output(problem.input.axes()));
#ifndef __CUDACC__
  if (cpu::can_interleave(call, problem.input, cotangent)) {
    return cpu::MaxPooling(grid, cotangent[0], problem.input).backward(call, input, upstream, grad);
  }
#endif
  call.fill(grad, problem.input.size(), Real(0));
  call.scatter(
      cotangent.size(), OPCONFORM_LAMBDA(Index i) {
        const Place at(i, grid.channels, grid.bins);
        const Index pixel = grid.first_maximal(input + grid.plane(at), at);
        if (pixel >= 0) add_to(grad + grid.plane(at) + pixel, upstream[i]);
      });
}

OPCONFORM_FLOAT_OPERATOR(roi_pool, forward);
OPCONFORM_FLOAT_OPERATOR(roi_pool_grad, backward);

}  // namespace
}  // namespace opconform
