// Each kernel gives the square and the cube of its input. Their gradient kernels differ.
#include "opconform/kernel.hpp"

using namespace opconform;

namespace {

template <class Real>
void forward(Call& call) {
  const Tensor input = call.input(0, "x", 1);
  const Real* x = call.read<Real>(input);
  Real* square = call.write<Real>(call.output(input.axes()));
  Real* cube = call.write<Real>(call.output(input.axes()));
  call.parallel(
      input.size(), OPCONFORM_LAMBDA(Index i) {
        square[i] = x[i] * x[i];
        cube[i] = square[i] * x[i];
      });
}

template <class Real>
void backward(Call& call, int cotangents, Real cube_factor) {
  call.expect_cotangents(cotangents);
  const Tensor input = call.input(0, "x", 1);
  const Real* x = call.read<Real>(input);
  const Real* of_square = call.read<Real>(call.cotangent(input.axes()));
  const Real* of_cube = call.read<Real>(call.cotangent(input.axes(), cotangents - 1));
  Real* grad = call.write<Real>(call.output(input.axes()));
  call.parallel(
      input.size(), OPCONFORM_LAMBDA(Index i) {
        grad[i] = x[i] * (2 * of_square[i] + cube_factor * x[i] * of_cube[i]);
      });
}

template <class Real>
void of_both(Call& call) {
  backward<Real>(call, 2, 3);
}

template <class Real>
void wrong_for_the_cube(Call& call) {
  backward<Real>(call, 2, 2);
}

template <class Real>
void of_the_square(Call& call) {
  backward<Real>(call, 1, 0);
}

OPCONFORM_FLOAT_OPERATOR(right_powers, forward);
OPCONFORM_FLOAT_OPERATOR(right_powers_grad, of_both);
OPCONFORM_FLOAT_OPERATOR(wrong_powers, forward);
OPCONFORM_FLOAT_OPERATOR(wrong_powers_grad, wrong_for_the_cube);
OPCONFORM_FLOAT_OPERATOR(undeclared_powers, forward);
OPCONFORM_FLOAT_OPERATOR(undeclared_powers_grad, of_the_square);

}  // namespace
