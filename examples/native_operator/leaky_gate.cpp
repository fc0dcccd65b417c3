// output[r, c] = weight[c] * (input[r, c] if it is positive, else slope * input[r, c])
#include "opconform/kernel.hpp"

using namespace opconform;

namespace {

template <class Real>
OPCONFORM_FN Real gain(Real x, Real slope) {
  return x > 0 ? Real(1) : slope;
}

template <class Real>
void forward(Call& call) {
  const Tensor input = call.input(0, "input", 2), weight = call.input(1, "weight");
  weight.require_shape({input[1]});
  const Real slope = Real(call.attrs.real("slope"));
  const Real *x = call.read<Real>(input), *w = call.read<Real>(weight);
  const Index columns = input[1];
  Real* out = call.write<Real>(call.output(input.axes()));
  call.parallel(
      input.size(),
      OPCONFORM_LAMBDA(Index i) { out[i] = w[i % columns] * gain(x[i], slope) * x[i]; });
}

template <class Real>
void backward(Call& call) {
  const Tensor input = call.input(0, "input", 2), weight = call.input(1, "weight");
  weight.require_shape({input[1]});
  const Real slope = Real(call.attrs.real("slope"));
  const Real *x = call.read<Real>(input), *w = call.read<Real>(weight);
  const Real* upstream = call.read<Real>(call.cotangent(input.axes()));
  const Index columns = input[1];
  Real* grad_input = call.write<Real>(call.output(input.axes()));
  Real* grad_weight = call.zeros<Real>(call.output(weight.axes()));
  call.scatter(
      input.size(), OPCONFORM_LAMBDA(Index i) {
        const Real through = upstream[i] * gain(x[i], slope);
        grad_input[i] = through * w[i % columns];
        add_to(grad_weight + i % columns, through * x[i]);
      });
}

OPCONFORM_FLOAT_OPERATOR(leaky_gate, forward);
OPCONFORM_FLOAT_OPERATOR(leaky_gate_grad, backward);

}  // namespace
