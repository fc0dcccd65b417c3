// For operators whose every output element is a copy of one input element. A `Source` maps the
// flat position of the output element to that of the input element.
#pragma once

#include "opconform/kernel.hpp"

namespace opconform {

inline int resolve_axis(const Tensor& tensor, Index axis, const char* name) {
  require(axis >= -tensor.rank && axis < tensor.rank, name, " is ", axis, ", but ", tensor.name,
          " has rank ", tensor.rank);
  return int(axis < 0 ? axis + tensor.rank : axis);
}

// A tensor as `count` lines along one axis, whose neighbours lie `stride` apart.
struct Lines {
  Index count = 0, length = 0, stride = 0;

  Lines(const Tensor& tensor, int axis) {
    if (tensor.size() == 0) return;
    length = tensor[axis];
    count = tensor.size() / length;
    stride = tensor.size(axis + 1, tensor.rank);
  }

  OPCONFORM_FN Index element(Index line, Index position) const {
    return (line / stride * length + position) * stride + line % stride;
  }
};

// The Source of an output that holds `kept` positions of each line, named by `positions`.
struct PickedPositions {
  Lines lines;
  Index kept;
  const Index* positions;  // Laid out as the output is.

  OPCONFORM_FN Index operator()(Index i) const {
    return (i / lines.stride / kept * lines.length + positions[i]) * lines.stride +
           i % lines.stride;
  }
};

template <class Source>
struct Picks {
  Tensor input;
  Shape shape;  // Of the output.
  Source source;
};

template <class T, class Source>
void write_picks(Call& call, const Picks<Source>& picks) {
  const T* x = call.read<T>(picks.input);
  const Tensor output = call.output(picks.shape);
  T* out = call.write<T>(output);
  const Source source = picks.source;
  call.parallel(output.size(), OPCONFORM_LAMBDA(Index i) { out[i] = x[source(i)]; });
}

template <class Real, class Source>
void write_gradient(Call& call, const Picks<Source>& picks) {
  const Tensor cotangent = call.cotangent(picks.shape);
  const Real* upstream = call.read<Real>(cotangent);
  Real* gradient = call.zeros<Real>(call.output(picks.input.axes()));
  const Source source = picks.source;
  call.scatter(
      cotangent.size(), OPCONFORM_LAMBDA(Index i) { add_to(gradient + source(i), upstream[i]); });
}

// The second output of an operator that also says where its values came from.
inline void write_positions(Call& call, const Picks<PickedPositions>& picks) {
  const Tensor output = call.output(picks.shape, OPCONFORM_INT64);
  Index* out = call.write<Index>(output);
  const Index* positions = picks.source.positions;
  call.parallel(output.size(), OPCONFORM_LAMBDA(Index i) { out[i] = positions[i]; });
}

}  // namespace opconform
