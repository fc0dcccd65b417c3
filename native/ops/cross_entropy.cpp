#include "cross_entropy.hpp"

#include "row_sums.hpp"

#ifndef __CUDACC__
#include "cpu/cross_entropy.hpp"
#endif

namespace opconform::entropy {
namespace {

enum Reduction { kNone, kSum, kMean };

template <class Real>
struct Problem {
  Tensor logits;
  Rows<Real> rows;
  int reduction;

  Shape output_shape() const { return reduction == kNone ? Shape{logits.axis(0)} : Shape{}; }
};

template <class Real>
Problem<Real> validate(Call& call) {
  const Tensor logits = call.input(0, "logits", 2);
  const Tensor target = call.input(1, "target", 1, OPCONFORM_INT64);
  require(logits[1] > 0, "there must be at least one class");
  target.require_shape({logits[0]});
  const Real* weights = nullptr;
  if (call.has_input(2)) {
    const Tensor weight = call.input(2, "weight");
    weight.require_shape({logits[1]});
    weights = call.read<Real>(weight);
  }
  const double smoothing = call.attrs.real("label_smoothing");
  require(smoothing >= 0 && smoothing <= 1, "label_smoothing must be from 0 to 1");
  const int reduction = call.attrs.choice("reduction", {"none", "sum", "mean"});
  const Rows<Real> p{logits[0],
                     logits[1],
                     call.attrs.integer("ignore_index"),
                     call.read<Real>(logits),
                     weights,
                     call.read<Index>(target),
                     Real(smoothing)};
  call.require_all(
      p.count, "a target is neither a class nor ignore_index", OPCONFORM_LAMBDA(Index row) {
        return !p.counts(row) || (p.targets[row] >= 0 && p.targets[row] < p.classes);
      });
  return {logits, p, reduction};
}

template <class Real>
Softmax<Real> measure(Call& call, Rows<Real> p) {
#ifndef __CUDACC__
  if (!call.portable()) return tuned::measure(call, p);
#endif
  const Real* top = reduce_rows(
      call, p.count, p.classes, Real(-INFINITY), Larger{},
      OPCONFORM_LAMBDA(Index row, Index c) { return p.logits[row * p.classes + c]; });
  const Real* others = row_sums<Real>(
      call, p.count, p.classes, OPCONFORM_LAMBDA(Index row, Index c) {
        return c == p.targets[row] ? Real(0) : std::exp(p.logits[row * p.classes + c] - top[row]);
      });
  return {top, others};
}

// One number: the sum of the targets' weights for a mean, and otherwise 1.
template <class Real>
const Real* divisor_of(Call& call, Rows<Real> p, int reduction) {
  if (reduction != kMean) return call.fill(call.scratch<Real>(1), 1, Real(1));
  return row_sums<Real>(
      call, 1, p.count, OPCONFORM_LAMBDA(Index, Index row) {
        return p.counts(row) ? p.weight(p.targets[row]) : Real(0);
      });
}

template <class Real>
void forward(Call& call) {
  const Problem<Real> problem = validate<Real>(call);
  const Rows<Real> p = problem.rows;
  Real* output = call.write<Real>(call.output(problem.output_shape()));
  const Softmax<Real> softmax = measure(call, p);
  Real* log_total = call.scratch<Real>(p.count);
  call.parallel(
      p.count, OPCONFORM_LAMBDA(Index row) {
        log_total[row] = p.counts(row) ? std::log1p(softmax.excess(p, row)) : 0;
      });
  // Without smoothing a logit may be -inf, so its term must be left out, and not multiplied by 0.
  const Real* smoothed = row_sums<Real>(
      call, p.count, p.smoothing > 0 ? p.classes : 0, OPCONFORM_LAMBDA(Index row, Index c) {
        return p.even_share(c) *
               (softmax.top[row] - p.logits[row * p.classes + c] + log_total[row]);
      });
  Real* losses = problem.reduction == kNone ? output : call.scratch<Real>(p.count);
  call.parallel(
      p.count, OPCONFORM_LAMBDA(Index row) {
        losses[row] = 0;
        if (!p.counts(row)) return;
        const Real below_top = softmax.top[row] - p.target_logit(row);
        losses[row] = p.target_share(row) * (below_top + log_total[row]) + smoothed[row];
      });
  if (problem.reduction == kNone) return;
  const Real* divisor = divisor_of(call, p, problem.reduction);
  const Real* total =
      row_sums<Real>(call, 1, p.count, OPCONFORM_LAMBDA(Index, Index row) { return losses[row]; });
  call.parallel(1, OPCONFORM_LAMBDA(Index) { *output = *total / *divisor; });
}

template <class Real>
void backward(Call& call) {
  const Problem<Real> problem = validate<Real>(call);
  const Rows<Real> p = problem.rows;
  const Real* cotangent = call.read<Real>(call.cotangent(problem.output_shape()));
  Real* grad = call.write<Real>(call.output(problem.logits.axes()));
  const Real* divisor = divisor_of(call, p, problem.reduction);
  const Index step = problem.reduction == kNone;
  Real* upstream = call.scratch<Real>(p.count);
  call.parallel(
      p.count, OPCONFORM_LAMBDA(Index row) { upstream[row] = cotangent[row * step] / *divisor; });
  const Real* even_shares = row_sums<Real>(
      call, 1, p.classes, OPCONFORM_LAMBDA(Index, Index c) { return p.even_share(c); });
  const Slopes<Real> slopes{measure(call, p), upstream, even_shares};
#ifndef __CUDACC__
  if (!call.portable()) return tuned::gradient(call, p, slopes, grad);
#endif
  call.parallel(
      p.count * p.classes, OPCONFORM_LAMBDA(Index i) {
        const Index row = i / p.classes;
        grad[i] = p.counts(row) ? slopes.at(p, row, i % p.classes) : 0;
      });
}

OPCONFORM_FLOAT_OPERATOR(cross_entropy, forward);
OPCONFORM_FLOAT_OPERATOR(cross_entropy_grad, backward);

}  // namespace
}  // namespace opconform::entropy
