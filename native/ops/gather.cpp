#include "picking.hpp"

namespace opconform {
namespace {

struct Gathered {
  Lines lines;
  Index count;
  const Index* indices;

  OPCONFORM_FN Index operator()(Index i) const {
    const Index row = i / lines.stride, index = indices[row % count];
    const Index position = index < 0 ? index + lines.length : index;
    return (row / count * lines.length + position) * lines.stride + i % lines.stride;
  }
};

Picks<Gathered> gathered(Call& call) {
  const Tensor input = call.input(0, "input");
  const Tensor indices_tensor = call.input(1, "indices", kAnyRank, OPCONFORM_INT64);
  const int axis = resolve_axis(input, call.attrs.integer("axis"), "axis");
  const Index extent = input[axis];
  const Index* indices = call.read<Index>(indices_tensor);
  call.require_all(
      indices_tensor.size(), "an index lies outside [-S, S), where S is the extent of the axis",
      OPCONFORM_LAMBDA(Index i) { return indices[i] >= -extent && indices[i] < extent; });

  Shape shape = input.axes();
  const Shape inserted = indices_tensor.axes();
  shape.insert(shape.erase(shape.begin() + axis), inserted.begin(), inserted.end());
  return {input, shape, {Lines(input, axis), indices_tensor.size(), indices}};
}

template <class T>
void forward(Call& call) {
  write_picks<T>(call, gathered(call));
}

template <class Real>
void backward(Call& call) {
  write_gradient<Real>(call, gathered(call));
}

OPCONFORM_ANY_OPERATOR(gather, forward);
OPCONFORM_FLOAT_OPERATOR(gather_grad, backward);

}  // namespace
}  // namespace opconform
