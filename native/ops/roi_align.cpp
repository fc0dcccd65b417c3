#include "regions.hpp"

namespace opconform {
namespace {

// An output element: a bin of a region, on one plane of the input.
template <class Real>
struct Bin {
  Region<Real> region;
  Index plane, p, q;
};

template <class Real>
struct Geometry {
  const Real* rois;
  Index channels, height, width;
  Pooling pooling;
  Real scale;
  bool aligned;

  OPCONFORM_FN Span<Real> span(Real low, Real high, Index bins) const {
    const Real extent = scale * (high - low);
    return {scale * low - (aligned ? Real(0.5) : Real(0)),
            aligned ? extent : std::max(extent, Real(1)), bins, pooling.sampling_ratio};
  }

  OPCONFORM_FN Region<Real> region(Index r) const {
    const Real* roi = rois + 5 * r;
    return {span(roi[2], roi[4], pooling.height), span(roi[1], roi[3], pooling.width), height,
            width};
  }

  OPCONFORM_FN Bin<Real> bin(Index i) const {
    const Index q = i % pooling.width, p = i / pooling.width % pooling.height;
    const Index map = i / (pooling.width * pooling.height), r = map / channels;
    const Index plane = Index(rois[5 * r]) * channels + map % channels;
    return {region(r), plane * height * width, p, q};
  }
};

template <class Real>
struct Problem {
  Tensor input;
  Shape output_shape;
  Geometry<Real> geometry;
};

template <class Real>
Problem<Real> validate(Call& call) {
  const Tensor input = call.input(0, "input", 4), rois = call.input(1, "rois", 2);
  rois.require_shape({rois[0], 5});
  const Pooling pooling{call.attrs.integer("output_height"), call.attrs.integer("output_width"),
                        call.attrs.integer("sampling_ratio"),
                        call.attrs.choice("pool_mode", {"avg", "max"}) == 1};
  const double scale = call.attrs.real("spatial_scale");
  require(pooling.height >= 1 && pooling.width >= 1, "the output size must be at least 1");
  require(scale > 0, "spatial_scale must be positive");
  const Geometry<Real> g{
      call.read<Real>(rois),     input[1], input[2], input[3], pooling, Real(scale),
      call.attrs.flag("aligned")};

  require_valid_rois(call, rois, g.rois, input[0]);
  call.require_all(
      rois[0], "an aligned region is inverted", OPCONFORM_LAMBDA(Index r) {
        const Real* roi = g.rois + 5 * r;
        return !g.aligned || (roi[3] >= roi[1] && roi[4] >= roi[2]);
      });
  call.require_all(
      rois[0], "a region asks for more than 2^20 samples per bin",
      OPCONFORM_LAMBDA(Index r) { return !g.region(r).has_too_many_samples(); });
  call.require_all(
      rois[0], "a region has no samples to take the maximum of",
      OPCONFORM_LAMBDA(Index r) { return !g.pooling.takes_max || g.region(r).samples() > 0; });
  return {input, {rois.axis(0), input.axis(1), fixed(pooling.height), fixed(pooling.width)}, g};
}

template <class Real>
void forward(Call& call) {
  const Problem<Real> problem = validate<Real>(call);
  const Geometry<Real> g = problem.geometry;
  const Tensor output = call.output(problem.output_shape);
  const Real* input = call.read<Real>(problem.input);
  Real* out = call.write<Real>(output);
  call.parallel(
      output.size(), OPCONFORM_LAMBDA(Index i) {
        const Bin<Real> bin = g.bin(i);
        out[i] = bin.region.pool(input + bin.plane, bin.p, bin.q, g.pooling.takes_max);
      });
}

template <class Real>
void backward(Call& call) {
  const Problem<Real> problem = validate<Real>(call);
  const Geometry<Real> g = problem.geometry;
  const Tensor cotangent = call.cotangent(problem.output_shape);
  const Real* upstream = call.read<Real>(cotangent);
  const Real* input = call.read<Real>(problem.input);
  Real* grad = call.zeros<Real>(call.output(problem.input.axes()));
  call.scatter(
      cotangent.size(), OPCONFORM_LAMBDA(Index i) {
        const Bin<Real> bin = g.bin(i);
        bin.region.unpool(input + bin.plane, bin.p, bin.q, g.pooling.takes_max, upstream[i],
                          grad + bin.plane);
      });
}

OPCONFORM_FLOAT_OPERATOR(roi_align, forward);
OPCONFORM_FLOAT_OPERATOR(roi_align_grad, backward);

}  // namespace
}  // namespace opconform
