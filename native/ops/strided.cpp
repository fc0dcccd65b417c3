// roll, expand and tensor_slice: each walks every input axis in even steps, wrapping at its end.
#include <cstdlib>
#include <numeric>

#include "picking.hpp"

namespace opconform {
namespace {

struct AxisWalk {
  Index input_extent, output_extent, first = 0, step = 1;
};

struct Walk {
  int rank = 0;
  AxisWalk axes[OPCONFORM_MAX_RANK] = {};

  OPCONFORM_FN Index operator()(Index i) const {
    Index source = 0, stride = 1;
    for (int a = rank - 1; a >= 0; --a) {
      const AxisWalk& axis = axes[a];
      source += (axis.first + i % axis.output_extent * axis.step) % axis.input_extent * stride;
      i /= axis.output_extent;
      stride *= axis.input_extent;
    }
    return source;
  }
};

Picks<Walk> unchanged(const Tensor& input) {
  Walk walk{input.rank};
  for (int a = 0; a < input.rank; ++a) walk.axes[a] = {input[a], input[a]};
  return {input, input.axes(), walk};
}

Picks<Walk> rolled(Call& call) {
  const Tensor input = call.input(0, "input");
  require(input.rank >= 1, "input must have at least one axis");
  const std::vector<Index> shifts = call.attrs.integers("shifts");
  require(!shifts.empty(), "shifts must not be empty");
  const bool is_flat = !call.attrs.has("dims");
  const std::vector<Index> dims = is_flat ? std::vector<Index>{0} : call.attrs.integers("dims");
  require(dims.size() == shifts.size(),
          is_flat ? "without dims there must be one shift" : "shifts and dims differ in length");

  Picks<Walk> picks = unchanged(input);
  if (is_flat) picks.source = {1, {{input.size(), input.size()}}};
  for (size_t i = 0; i < dims.size(); ++i) {
    AxisWalk& axis = picks.source.axes[resolve_axis(input, dims[i], "an entry of dims")];
    const Index extent = axis.input_extent;
    if (input.size() > 0) axis.first = (axis.first + extent - shifts[i] % extent) % extent;
  }
  return picks;
}

Picks<Walk> expanded(Call& call) {
  const Tensor input = call.input(0, "input");
  const std::vector<Index> wanted = call.host_values(1, "shape");
  require(wanted.size() <= OPCONFORM_MAX_RANK, "shape has too many entries");
  const int rank = std::max(input.rank, int(wanted.size()));
  Picks<Walk> picks{input, {}, {rank}};
  for (int a = 0; a < rank; ++a) {
    const int in_input = a - rank + input.rank, in_wanted = a - rank + int(wanted.size());
    const Index has = in_input < 0 ? 1 : input[in_input];
    const Index asked = in_wanted < 0 ? 1 : wanted[in_wanted];
    require(asked >= 0, "shape has the negative entry ", asked);
    require(has == asked || has == 1 || asked == 1, "cannot expand extent ", has, " to ", asked);
    picks.shape.push_back(in_wanted < 0 ? input.axis(in_input) : Extent(has == 1 ? asked : has));
    picks.source.axes[a] = {has, picks.shape.back().value};
  }
  return picks;
}

AxisWalk slice_axis(Index extent, Index start, Index end, Index step) {
  require(step != 0, "a step is 0");
  if (extent == 0) return {0, 0};
  const bool forwards = step > 0;
  const Index last = forwards ? extent : extent - 1;
  start = std::clamp<Index>(start < 0 ? start + extent : start, 0, last);
  end = std::clamp<Index>(end < 0 ? end + extent : end, forwards ? 0 : -1, last);
  const Index distance = forwards ? end - start : start - end;
  // The step is never negated or added to, since it may be either end of int64.
  return {extent, distance > 0 ? 1 + std::abs((distance - 1) / step) : 0, start, step};
}

Picks<Walk> sliced(Call& call) {
  Picks<Walk> picks = unchanged(call.input(0, "input"));
  const Attributes& attrs = call.attrs;
  const std::vector<Index> starts = attrs.integers("starts"), ends = attrs.integers("ends");
  const size_t count = starts.size();
  std::vector<Index> axes(count), steps(count, 1);
  std::iota(axes.begin(), axes.end(), 0);
  if (attrs.has("axes")) axes = attrs.integers("axes");
  if (attrs.has("steps")) steps = attrs.integers("steps");
  require(count > 0, "starts must not be empty");
  require(ends.size() == count && axes.size() == count && steps.size() == count,
          "starts, ends, axes and steps differ in length");

  bool seen[OPCONFORM_MAX_RANK] = {};
  for (size_t i = 0; i < count; ++i) {
    const int a = resolve_axis(picks.input, axes[i], "an entry of axes");
    require(!std::exchange(seen[a], true), "axis ", a, " is listed twice");
    picks.source.axes[a] = slice_axis(picks.input[a], starts[i], ends[i], steps[i]);
    picks.shape[a] = picks.source.axes[a].output_extent;
  }
  return picks;
}

template <Picks<Walk> (*walk)(Call&)>
struct Kernels {
  template <class T>
  static void forward(Call& call) {
    write_picks<T>(call, walk(call));
  }

  template <class Real>
  static void backward(Call& call) {
    write_gradient<Real>(call, walk(call));
  }
};

constexpr uint32_t kShapeOnHost = 1 << 1;

OPCONFORM_ANY_OPERATOR(roll, Kernels<rolled>::forward);
OPCONFORM_FLOAT_OPERATOR(roll_grad, Kernels<rolled>::backward);
OPCONFORM_ANY_OPERATOR(tensor_slice, Kernels<sliced>::forward);
OPCONFORM_FLOAT_OPERATOR(tensor_slice_grad, Kernels<sliced>::backward);
OPCONFORM_ANY_OPERATOR(expand, Kernels<expanded>::forward, kShapeOnHost);
const Registration expand_grad_registration(
    "expand_grad",
    [](Call& call) {
      dispatch(call, Kernels<expanded>::backward<float>, Kernels<expanded>::backward<double>);
    },
    kShapeOnHost);

}  // namespace
}  // namespace opconform
