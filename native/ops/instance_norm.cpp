#include "instance_norm.hpp"

#include "row_sums.hpp"

#ifndef __CUDACC__
#include "cpu/instance_norm.hpp"
#endif

namespace opconform::normalization {
namespace {

template <class Real>
const Moments<Real>* measure(Call& call, const Real* x, Index planes, Index length, Real eps) {
  const Real count = Real(length);
  const Real* total = row_sums<Real>(
      call, planes, length, OPCONFORM_LAMBDA(Index p, Index k) { return x[p * length + k]; });
  const Real* residue = row_sums<Real>(
      call, planes, length,
      OPCONFORM_LAMBDA(Index p, Index k) { return x[p * length + k] - total[p] / count; });
  const Real* squares = row_sums<Real>(
      call, planes, length, OPCONFORM_LAMBDA(Index p, Index k) {
        const Real deviation = x[p * length + k] - total[p] / count - residue[p] / count;
        return deviation * deviation;
      });
  Moments<Real>* moments = call.scratch<Moments<Real>>(planes);
  call.parallel(
      planes, OPCONFORM_LAMBDA(Index p) {
        moments[p] = {total[p] / count, residue[p] / count,
                      1 / std::sqrt(squares[p] / count + eps)};
      });
  return moments;
}

template <class Real>
struct Problem {
  Tensor input, weight, bias;
  Planes<Real> planes;
};

template <class Real>
Problem<Real> validate(Call& call) {
  const Tensor input = call.input(0, "input");
  require(input.rank >= 3, "input must have rank 3 or more, not ", input.rank);
  const Tensor weight = call.input(1, "weight"), bias = call.input(2, "bias");
  weight.require_shape({input[1]});
  bias.require_shape({input[1]});
  const double eps = call.attrs.real("eps");
  const Index planes = input.size(0, 2), length = input.size(2, input.rank);
  require(eps > 0, "eps must be positive");
  require(length >= 2, "each (n, c) must have at least two elements");
  return {input,
          weight,
          bias,
          {planes, input[1], length, call.read<Real>(input), call.read<Real>(weight), Real(eps)}};
}

template <class Real>
void forward(Call& call) {
  const Problem<Real> problem = validate<Real>(call);
  const Planes<Real> p = problem.planes;
  const Real* bias = call.read<Real>(problem.bias);
  Real* out = call.write<Real>(call.output(problem.input.axes()));
#ifndef __CUDACC__
  if (!call.portable()) return tuned::forward(call, p, bias, out);
#endif
  const Moments<Real>* moments = measure(call, p.x, p.count, p.length, p.eps);
  call.parallel(
      problem.input.size(), OPCONFORM_LAMBDA(Index i) {
        const Index plane = i / p.length, c = plane % p.channels;
        out[i] = p.weight[c] * moments[plane].normalize(p.x[i]) + bias[c];
      });
}

template <class Real>
UpstreamSums<Real> input_gradient(Call& call, Planes<Real> p, const Real* upstream,
                                  Real* grad_input) {
#ifndef __CUDACC__
  if (!call.portable()) return tuned::input_gradient(call, p, upstream, grad_input);
#endif
  const Moments<Real>* moments = measure(call, p.x, p.count, p.length, p.eps);
  const Real* plain = row_sums<Real>(
      call, p.count, p.length,
      OPCONFORM_LAMBDA(Index plane, Index k) { return upstream[plane * p.length + k]; });
  const Real* along = row_sums<Real>(
      call, p.count, p.length, OPCONFORM_LAMBDA(Index plane, Index k) {
        const Index i = plane * p.length + k;
        return upstream[i] * moments[plane].normalize(p.x[i]);
      });
  call.parallel(
      p.count * p.length, OPCONFORM_LAMBDA(Index i) {
        const Index plane = i / p.length;
        const Real through_moments =
            (plain[plane] + moments[plane].normalize(p.x[i]) * along[plane]) / Real(p.length);
        grad_input[i] = p.weight[plane % p.channels] * moments[plane].inverse_deviation *
                        (upstream[i] - through_moments);
      });
  return {plain, along};
}

template <class Real>
void backward(Call& call) {
  const Problem<Real> problem = validate<Real>(call);
  const Planes<Real> p = problem.planes;
  const Real* upstream = call.read<Real>(call.cotangent(problem.input.axes()));
  Real* grad_input = call.write<Real>(call.output(problem.input.axes()));
  Real* grad_weight = call.write<Real>(call.output(problem.weight.axes()));
  Real* grad_bias = call.write<Real>(call.output(problem.bias.axes()));
  const UpstreamSums<Real> sums = input_gradient(call, p, upstream, grad_input);
  call.parallel(
      p.channels, OPCONFORM_LAMBDA(Index c) {
        grad_weight[c] = grad_bias[c] = 0;
        for (Index plane = c; plane < p.count; plane += p.channels) {
          grad_weight[c] += sums.along[plane];
          grad_bias[c] += sums.plain[plane];
        }
      });
}

OPCONFORM_FLOAT_OPERATOR(instance_norm, forward);
OPCONFORM_FLOAT_OPERATOR(instance_norm_grad, backward);

}  // namespace
}  // namespace opconform::normalization
