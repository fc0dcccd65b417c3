// roi_align, roi_align_rotated, multi_level_roi_align and multi_level_rotated_roi_align.
#include "roi_align.hpp"

#ifndef __CUDACC__
#include "cpu/roi_align.hpp"
#endif

namespace opconform {
namespace {

struct Form {
  bool rotated, multi_level;
};

template <class Real>
struct Problem {
  std::vector<Tensor> maps;
  Shape output_shape;
  Pyramid<Real> pyramid;
};

std::vector<Tensor> read_levels(Call& call) {
  static constexpr const char* kNames[kMostLevels] = {"feat_0", "feat_1", "feat_2", "feat_3",
                                                      "feat_4", "feat_5", "feat_6", "feat_7",
                                                      "feat_8", "feat_9"};
  const int count = call.input_count() - 1;
  require(count >= 1 && count <= kMostLevels, "there must be 1 to ", kMostLevels, " levels, not ",
          count);
  std::vector<Tensor> maps;
  for (int level = 0; level < count; ++level) {
    const Tensor map = maps.emplace_back(call.input(level + 1, kNames[level], 4));
    map.require_shape({maps[0][0], maps[0][1], map[2], map[3]});
  }
  return maps;
}

std::vector<double> read_level_scales(const Call& call, size_t levels) {
  std::vector<double> scales;
  for (const double stride : call.attrs.reals("featmap_strides")) {
    require(stride > 0 && 1 / stride > 0, "each of featmap_strides must be positive and finite");
    scales.push_back(1 / stride);
  }
  require(scales.size() == levels, "there are ", levels, " levels but ", scales.size(),
          " featmap_strides");
  return scales;
}

template <class Real>
void require_valid_regions(Call& call, Form form, Index count, const Pyramid<Real> g) {
  if (form.multi_level || g.aligned) {
    call.require_all(
        count,
        form.multi_level ? "a region has a negative width or height"
                         : "an aligned region is inverted: its width or height is negative",
        OPCONFORM_LAMBDA(Index r) { return g.width(r) >= 0 && g.height(r) >= 0; });
  }
  call.require_all(
      count, "a region asks for more than 2^20 samples per bin",
      OPCONFORM_LAMBDA(Index r) { return !g.region(r).has_too_many_samples(); });
  if (g.takes_max) {
    call.require_all(
        count, "a region has no samples to take the maximum of",
        OPCONFORM_LAMBDA(Index r) { return g.region(r).samples() > 0; });
  }
}

template <class Real>
Problem<Real> validate(Call& call, Form form) {
  const std::vector<Tensor> maps =
      form.multi_level ? read_levels(call) : std::vector{call.input(0, "input", 4)};
  const std::vector<double> scales =
      form.multi_level ? read_level_scales(call, maps.size()) : std::vector{spatial_scale(call)};
  const Tensor rois = call.input(form.multi_level ? 0 : 1, "rois", 2);
  rois.require_shape({rois[0], form.rotated ? 6 : 5});

  Pyramid<Real> g{};
  g.rois = call.read<Real>(rois);
  g.channels = maps[0][1];
  g.bins = Bins::of(call);
  g.sampling_ratio = call.attrs.integer("sampling_ratio");
  g.rotated = form.rotated;
  g.clockwise = form.rotated && call.attrs.flag("clockwise");
  g.aligned = call.attrs.flag("aligned");
  g.takes_max = !form.rotated && call.attrs.choice("pool_mode", {"avg", "max"}) == 1;
  g.least_extent = !g.aligned || (form.rotated && form.multi_level) ? 1 : 0;
  if (form.multi_level) {
    g.finest_scale = Real(call.attrs.integer("finest_scale"));
    g.roi_scale_factor = Real(call.attrs.real("roi_scale_factor"));
    require(g.finest_scale > 0, "finest_scale must be positive");
  }
  g.level_count = int(maps.size());
  for (int l = 0; l < g.level_count; ++l) g.levels[l] = {maps[l][2], maps[l][3], Real(scales[l])};

  require_valid_rois(call, rois, g.rois, maps[0][0]);
  require_valid_regions(call, form, rois[0], g);
  return {maps, g.bins.output_shape(rois, maps[0]), g};
}

template <class Real>
PerLevel<const Real> read_maps(Call& call, const std::vector<Tensor>& maps) {
  PerLevel<const Real> elements{};
  for (size_t l = 0; l < maps.size(); ++l) elements.data[l] = call.read<Real>(maps[l]);
  return elements;
}

#ifndef __CUDACC__
template <class Real>
bool has_tuned_path(const Call& call, const Problem<Real>& problem, const Tensor& pooled) {
  return !problem.pyramid.rotated && !problem.pyramid.takes_max &&
         std::all_of(problem.maps.begin(), problem.maps.end(),
                     [&](const Tensor& map) { return cpu::can_interleave(call, map, pooled); });
}
#endif

template <class Real>
void forward(Call& call, Form form) {
  const Problem<Real> problem = validate<Real>(call, form);
  const Pyramid<Real> g = problem.pyramid;
  const Tensor output = call.output(problem.output_shape);
  const PerLevel<const Real> maps = read_maps<Real>(call, problem.maps);
  Real* out = call.write<Real>(output);
#ifndef __CUDACC__
  if (has_tuned_path(call, problem, output)) {
    for (int l = 0; l < g.level_count; ++l) {
      cpu::MeanPooling(g, output[0], l, problem.maps[l]).forward(call, maps.data[l], out);
    }
    return;
  }
#endif
  call.parallel(
      output.size(), OPCONFORM_LAMBDA(Index i) {
        const Place at(i, g.channels, g.bins);
        const int level = g.level(at.r);
        const Real* plane = maps.data[level] + g.plane(at, level);
        out[i] = g.region(at.r).pool(plane, at.p, at.q, g.takes_max);
      });
}

template <class Real>
void backward(Call& call, Form form) {
  const Problem<Real> problem = validate<Real>(call, form);
  const Pyramid<Real> g = problem.pyramid;
  const Tensor cotangent = call.cotangent(problem.output_shape);
  const Real* upstream = call.read<Real>(cotangent);
  const PerLevel<const Real> maps = read_maps<Real>(call, problem.maps);
  PerLevel<Real> grads{};
  for (int l = 0; l < g.level_count; ++l) {
    grads.data[l] = call.write<Real>(call.output(problem.maps[l].axes()));
  }
#ifndef __CUDACC__
  if (has_tuned_path(call, problem, cotangent)) {
    for (int l = 0; l < g.level_count; ++l) {
      cpu::MeanPooling(g, cotangent[0], l, problem.maps[l]).backward(call, upstream, grads.data[l]);
    }
    return;
  }
#endif
  for (int l = 0; l < g.level_count; ++l) call.fill(grads.data[l], problem.maps[l].size(), Real(0));
  call.scatter(
      cotangent.size(), OPCONFORM_LAMBDA(Index i) {
        const Place at(i, g.channels, g.bins);
        const int level = g.level(at.r);
        const Index plane = g.plane(at, level);
        g.region(at.r).unpool(maps.data[level] + plane, at.p, at.q, g.takes_max, upstream[i],
                              grads.data[level] + plane);
      });
}

template <bool kRotated, bool kMultiLevel>
struct Kernels {
  template <class Real>
  static void pool(Call& call) {
    forward<Real>(call, {kRotated, kMultiLevel});
  }

  template <class Real>
  static void unpool(Call& call) {
    backward<Real>(call, {kRotated, kMultiLevel});
  }
};

using Upright = Kernels<false, false>;
using Rotated = Kernels<true, false>;
using MultiLevel = Kernels<false, true>;
using MultiLevelRotated = Kernels<true, true>;

OPCONFORM_FLOAT_OPERATOR(roi_align, Upright::pool);
OPCONFORM_FLOAT_OPERATOR(roi_align_grad, Upright::unpool);
OPCONFORM_FLOAT_OPERATOR(roi_align_rotated, Rotated::pool);
OPCONFORM_FLOAT_OPERATOR(roi_align_rotated_grad, Rotated::unpool);
OPCONFORM_FLOAT_OPERATOR(multi_level_roi_align, MultiLevel::pool);
OPCONFORM_FLOAT_OPERATOR(multi_level_roi_align_grad, MultiLevel::unpool);
OPCONFORM_FLOAT_OPERATOR(multi_level_rotated_roi_align, MultiLevelRotated::pool);
OPCONFORM_FLOAT_OPERATOR(multi_level_rotated_roi_align_grad, MultiLevelRotated::unpool);

}  // namespace
}  // namespace opconform
