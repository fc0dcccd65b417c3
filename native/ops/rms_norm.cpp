#include "rms_norm.hpp"

#include "row_sums.hpp"

#ifndef __CUDACC__
#include "cpu/rms_norm.hpp"
#endif

namespace opconform::rms {
namespace {

template <class Real>
struct Problem {
  Tensor input, weight;
  Rows<Real> rows;
};

template <class Real>
Problem<Real> validate(Call& call) {
  const Tensor input = call.input(0, "input"), weight = call.input(1, "weight", 1);
  require(input.rank >= 1 && input[input.rank - 1] > 0, "input must have a last axis, not empty");
  const Index width = input[input.rank - 1];
  weight.require_shape({width});
  const Real* residual = nullptr;
  if (call.has_input(2)) {
    const Tensor tensor = call.input(2, "residual");
    tensor.require_shape(input.axes());
    residual = call.read<Real>(tensor);
  }
  const double eps = call.attrs.real("eps");
  require(eps >= 0, "eps must not be negative");
  return {input,
          weight,
          {input.size() / width, width, call.read<Real>(input), call.read<Real>(weight), residual,
           Real(eps), Real(call.attrs.real("weight_offset"))}};
}

template <class Real>
const Real* squares_of(Call& call, Rows<Real> p) {
  return row_sums<Real>(
      call, p.count, p.width, OPCONFORM_LAMBDA(Index row, Index k) {
        const Real h = p.sum(row * p.width + k);
        return h * h;
      });
}

template <class Real>
void forward(Call& call) {
  const Problem<Real> problem = validate<Real>(call);
  const Rows<Real> p = problem.rows;
  Real* output = call.write<Real>(call.output(problem.input.axes()));
  Real* sum = call.write<Real>(call.output(problem.input.axes()));
#ifndef __CUDACC__
  if (!call.portable()) return tuned::forward(call, p, output, sum);
#endif
  const Real* squares = squares_of(call, p);
  call.parallel(
      p.count * p.width, OPCONFORM_LAMBDA(Index i) {
        sum[i] = p.sum(i);
        output[i] = p.sum(i) * p.scale(squares[i / p.width]) * p.factor(i % p.width);
      });
}

template <class Real>
void backward(Call& call) {
  call.expect_cotangents(2);
  const Problem<Real> problem = validate<Real>(call);
  const Rows<Real> p = problem.rows;
  const Shape shape = problem.input.axes();
  const Gradients<Real> g{
      call.read<Real>(call.cotangent(shape, 0)), call.read<Real>(call.cotangent(shape, 1)),
      call.write<Real>(call.output(shape)), call.write<Real>(call.output(problem.weight.axes())),
      call.has_input(2) ? call.write<Real>(call.output(shape)) : nullptr};
#ifndef __CUDACC__
  if (!call.portable()) return tuned::backward(call, p, g);
#endif
  const Real* squares = squares_of(call, p);
  const Real* along = row_sums<Real>(
      call, p.count, p.width, OPCONFORM_LAMBDA(Index row, Index k) {
        const Index i = row * p.width + k;
        return g.of_output[i] * p.factor(k) * (p.sum(i) * p.scale(squares[row]));
      });
  const Real* by_column = row_sums<Real>(
      call, p.width, p.count, OPCONFORM_LAMBDA(Index k, Index row) {
        const Index i = row * p.width + k;
        return g.of_output[i] * (p.sum(i) * p.scale(squares[row]));
      });
  call.parallel(p.width, OPCONFORM_LAMBDA(Index k) { g.weight[k] = by_column[k]; });
  call.parallel(
      p.count * p.width, OPCONFORM_LAMBDA(Index i) {
        const Real scale = p.scale(squares[i / p.width]), mean = along[i / p.width] / Real(p.width);
        const Real weighted = g.of_output[i] * p.factor(i % p.width);
        const Real total = scale * (weighted - p.sum(i) * scale * mean) + g.of_sum[i];
        g.input[i] = total;
        if (g.residual) g.residual[i] = total;
      });
}

OPCONFORM_FLOAT_OPERATOR(rms_norm, forward);
OPCONFORM_FLOAT_OPERATOR(rms_norm_grad, backward);

}  // namespace
}  // namespace opconform::rms
