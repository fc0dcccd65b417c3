#include "opconform/kernel.hpp"

namespace opconform {
namespace {

template <class Real>
void grid_priors(Call& call) {
  const Tensor base_tensor = call.input(0, "base_anchors", 2);
  const Index anchors = base_tensor[0];
  base_tensor.require_shape({anchors, 4});
  const Index height = call.attrs.integer("feat_h"), width = call.attrs.integer("feat_w");
  const Index stride_h = call.attrs.integer("stride_h"), stride_w = call.attrs.integer("stride_w");
  require(height >= 0 && width >= 0, "feat_h and feat_w must not be negative");
  require(stride_h >= 1 && stride_w >= 1, "stride_h and stride_w must be at least 1");

  const Real* base = call.read<Real>(base_tensor);
  const Tensor output = call.output({times(times(anchors, height), width), fixed(4)});
  Real* out = call.write<Real>(output);
  call.parallel(
      output.size(), OPCONFORM_LAMBDA(Index i) {
        const Index cell = i / (4 * anchors);
        // In double, because a cell times a stride may overflow int64.
        const double shift = i % 2 == 0 ? double(cell % width) * double(stride_w)
                                        : double(cell / width) * double(stride_h);
        out[i] = Real(base[i % (4 * anchors)] + shift);
      });
}

OPCONFORM_FLOAT_OPERATOR(grid_priors, grid_priors);

}  // namespace
}  // namespace opconform
