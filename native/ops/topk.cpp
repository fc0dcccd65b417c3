#include "picking.hpp"
#include "sort.hpp"

namespace opconform {
namespace {

template <class T>
Picks<PickedPositions> best_of_each_line(Call& call) {
  const Tensor input = call.input(0, "input");
  const int axis = resolve_axis(input, call.attrs.integer("dim"), "dim");
  const Index k = call.attrs.integer("k");
  require(k >= 0 && k <= input[axis], "k must lie in [0, ", input[axis], "], not ", k);
  call.attrs.flag("sorted");  // Only checked: the sorted order is right either way.

  const Lines lines(input, axis);
  const T* x = call.read<T>(input);
  T* keys = call.scratch<T>(input.size());
  call.parallel(
      input.size(), OPCONFORM_LAMBDA(Index i) {
        keys[i] = x[lines.element(i / lines.length, i % lines.length)];
      });
  const Index* order =
      sorted_positions(call, keys, lines.count, lines.length, call.attrs.flag("largest"));
  Index* positions = call.scratch<Index>(lines.count * k);
  call.parallel(
      lines.count * k, OPCONFORM_LAMBDA(Index i) {
        const Index line = i / lines.stride / k * lines.stride + i % lines.stride;
        positions[i] = order[line * lines.length + i / lines.stride % k];
      });
  Shape shape = input.axes();
  shape[axis] = fixed(k);
  return {input, shape, {lines, k, positions}};
}

template <class T>
void forward(Call& call) {
  const auto picks = best_of_each_line<T>(call);
  write_picks<T>(call, picks);
  write_positions(call, picks);
}

template <class Real>
void backward(Call& call) {
  write_gradient<Real>(call, best_of_each_line<Real>(call));
}

OPCONFORM_ANY_OPERATOR(topk, forward);
OPCONFORM_FLOAT_OPERATOR(topk_grad, backward);

}  // namespace
}  // namespace opconform
