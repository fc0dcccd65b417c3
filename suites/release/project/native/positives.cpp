// Two kernels on the installed C++ headers: one with a gradient, and one with a counted output.
#include "opconform/kernel.hpp"

using namespace opconform;

namespace {

template <class Real>
void cube(Call& call) {
  const Tensor input = call.input(0, "x", 1);
  const Real* x = call.read<Real>(input);
  Real* out = call.write<Real>(call.output(input.axes()));
  call.parallel(input.size(), OPCONFORM_LAMBDA(Index i) { out[i] = x[i] * x[i] * x[i]; });
}

template <class Real>
void cube_backward(Call& call) {
  const Tensor input = call.input(0, "x", 1);
  const Real *x = call.read<Real>(input), *upstream = call.read<Real>(call.cotangent(input.axes()));
  Real* out = call.zeros<Real>(call.output(input.axes()));
  call.scatter(
      input.size(), OPCONFORM_LAMBDA(Index i) { add_to(out + i, 3 * x[i] * x[i] * upstream[i]); });
}

template <class T>
void positives(Call& call) {
  const Tensor input = call.input(0, "x", 1);
  const Index length = input[0], start = call.attrs.integer("start");
  require(start >= 0, "start must not be negative");
  const T* x = call.read<T>(input);
  int64_t* places = call.write<int64_t>(call.output({at_most(length)}, OPCONFORM_INT64));
  Index* count = call.scratch<Index>(1);
  call.parallel(
      1, OPCONFORM_LAMBDA(Index) {
        *count = 0;
        for (Index i = start; i < length; ++i) {
          if (x[i] > 0) places[(*count)++] = i;
        }
      });
  call.set_count(call.fetch(count));
}

OPCONFORM_FLOAT_OPERATOR(cube, cube);
OPCONFORM_FLOAT_OPERATOR(cube_grad, cube_backward);
OPCONFORM_ANY_OPERATOR(positives, positives);

}  // namespace
