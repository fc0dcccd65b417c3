#include "opconform/kernel.hpp"

#ifndef __CUDACC__
#include "cpu/shares.hpp"
#endif

namespace opconform {
namespace {

// A row is the channels of one head and token.
template <class Real>
struct Rotation {
  Index heads, tokens, width, pairs;
  const Real *cos, *sin, *source;
  const Index* positions;
  Real* target;
  Real sense;  // The gradient turns the other way.

  // Where the row's entries start in the tables.
  OPCONFORM_FN Index entries(Index row) const {
    return positions[row / (heads * tokens) * tokens + row % tokens] * pairs;
  }

  OPCONFORM_FN void turn(Index i, Index j, Index entry) const {
    const Real c = cos[entry], s = sense * sin[entry], a = source[i], b = source[j];
    target[i] = c * a - s * b;
    target[j] = s * a + c * b;
  }
};

#ifndef __CUDACC__
template <class Real>
void rotate_rows(const Call& call, Rotation<Real> p, Index rows, bool interleaved) {
  cpu::in_shares(call, rows, double(p.width), [&](Index begin, Index end) {
    cpu::with_wide_vectors([=] {
      for (Index row = begin; row < end; ++row) {
        const Index first = row * p.width, entry = p.entries(row);
        if (interleaved) {
          for (Index k = 0; k < p.pairs; ++k) p.turn(first + 2 * k, first + 2 * k + 1, entry + k);
        } else {
          for (Index k = 0; k < p.pairs; ++k) p.turn(first + k, first + p.pairs + k, entry + k);
        }
        for (Index i = first + 2 * p.pairs; i < first + p.width; ++i) p.target[i] = p.source[i];
      }
    });
  });
}
#endif

template <class Real>
void rotate(Call& call, bool is_gradient) {
  const Tensor input = call.input(0, "input", 4);
  const Tensor cos = call.input(1, "cos", 2), sin = call.input(2, "sin");
  const Tensor positions = call.input(3, "positions", 2, OPCONFORM_INT64);
  sin.require_shape(cos.axes());
  positions.require_shape({input[0], input[2]});
  require(cos[1] >= 1 && cos[1] <= input[3] / 2, "the tables must have from 1 to D / 2 columns");
  const bool interleaved = call.attrs.flag("interleaved");
  const Index* at = call.read<Index>(positions);
  const Index table_rows = cos[0], rows = input.size(0, 3);
  call.require_all(
      positions.size(), "a position is out of range",
      OPCONFORM_LAMBDA(Index i) { return at[i] >= 0 && at[i] < table_rows; });
  const Rotation<Real> p{input[1],
                         input[2],
                         input[3],
                         cos[1],
                         call.read<Real>(cos),
                         call.read<Real>(sin),
                         call.read<Real>(is_gradient ? call.cotangent(input.axes()) : input),
                         at,
                         call.write<Real>(call.output(input.axes())),
                         Real(is_gradient ? -1 : 1)};
#ifndef __CUDACC__
  if (!call.portable()) return rotate_rows(call, p, rows, interleaved);
#endif
  // One index for each pair, and one for each channel that is copied.
  const Index per_row = p.width - p.pairs;
  call.parallel(
      rows * per_row, OPCONFORM_LAMBDA(Index i) {
        const Index row = i / per_row, k = i % per_row, first = row * p.width;
        if (k >= p.pairs) {
          p.target[first + p.pairs + k] = p.source[first + p.pairs + k];
        } else if (interleaved) {
          p.turn(first + 2 * k, first + 2 * k + 1, p.entries(row) + k);
        } else {
          p.turn(first + k, first + p.pairs + k, p.entries(row) + k);
        }
      });
}

template <class Real>
void forward(Call& call) {
  rotate<Real>(call, false);
}

template <class Real>
void backward(Call& call) {
  rotate<Real>(call, true);
}

OPCONFORM_FLOAT_OPERATOR(rotary_embedding, forward);
OPCONFORM_FLOAT_OPERATOR(rotary_embedding_grad, backward);

}  // namespace
}  // namespace opconform
