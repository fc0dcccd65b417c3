// interpolate: each axis gets a table of the pixels that each output position blends.
#include "opconform/kernel.hpp"

namespace opconform {
namespace {

enum Mode { kNearest, kBilinear, kBicubic };

template <class Real>
struct Taps {
  Index pixel[4];
  Real weight[4];
};

OPCONFORM_FN double cubic(double u) {
  return u <= 1 ? (1.25 * u - 2.25) * u * u + 1 : -0.75 * (u - 1) * (u - 2) * (u - 2);
}

struct Axis {
  Index input, output;
  double factor;  // 0 when a size was given.
  Mode mode;
  bool align_corners;

  OPCONFORM_FN Index clamp(Index k) const { return std::min(std::max(k, Index(0)), input - 1); }

  OPCONFORM_FN double position(Index d) const {
    if (align_corners) return output > 1 ? double(d * (input - 1)) / double(output - 1) : 0;
    return (double(d) + 0.5) / (factor > 0 ? factor : double(output) / double(input)) - 0.5;
  }

  template <class Real>
  OPCONFORM_FN Taps<Real> taps(Index d) const {
    if (mode == kNearest) {
      return {{clamp(factor > 0 ? Index(double(d) / factor) : d * input / output)}, {1}};
    }
    double t = position(d);
    if (mode == kBilinear) t = std::min(std::max(t, 0.0), double(input - 1));
    const auto k = Index(std::floor(t));
    const double u = t - double(k);
    if (mode == kBilinear) return {{k, clamp(k + 1)}, {Real(1 - u), Real(u)}};
    return {{clamp(k - 1), clamp(k), clamp(k + 1), clamp(k + 2)},
            {Real(cubic(1 + u)), Real(cubic(u)), Real(cubic(1 - u)), Real(cubic(2 - u))}};
  }
};

Axis read_axis(const Call& call, int which, Index input) {
  Axis axis{input, 0, 0, Mode(call.attrs.choice("mode", {"nearest", "bilinear", "bicubic"})),
            call.attrs.flag("align_corners")};
  require(axis.mode != kNearest || !axis.align_corners, "nearest mode does not take align_corners");
  require(input >= 1, "the map must have at least one pixel");
  require(call.attrs.has("size") != call.attrs.has("scale_factor"),
          "give exactly one of size and scale_factor");
  if (call.attrs.has("size")) {
    const std::vector<Index> size = call.attrs.integers("size");
    require(size.size() == 2, "size must have two values");
    axis.output = size[which];
  } else {
    const std::vector<double> factors = call.attrs.reals("scale_factor");
    require(factors.size() == 2, "scale_factor must have two values");
    axis.factor = factors[which];
    const double length = double(input) * axis.factor;
    require(length > 0 && length < 1e18, "scale_factor is out of range: ", axis.factor);
    axis.output = Index(length);
  }
  require(axis.output >= 1, "the output must have at least one pixel");
  times(axis.input, axis.output);  // Bounds the products in `position` and `taps`.
  return axis;
}

template <class Real>
const Taps<Real>* tabulate(Call& call, Axis axis, bool is_needed) {
  const Index count = is_needed ? axis.output : 0;
  Taps<Real>* table = call.scratch<Taps<Real>>(count);
  call.parallel(count, OPCONFORM_LAMBDA(Index d) { table[d] = axis.taps<Real>(d); });
  return table;
}

template <class Real>
struct Resizer {
  Axis rows, columns;
  const Taps<Real>*row_taps, *column_taps;

  // Calls visit(element, weight) for each input element that output element i blends.
  template <class Visit>
  OPCONFORM_FN void for_each_source(Index i, Visit visit) const {
    const Index line = i / columns.output, first_row = line / rows.output * rows.input;
    const Taps<Real>&y = row_taps[line % rows.output], &x = column_taps[i % columns.output];
    const int count = rows.mode == kNearest ? 1 : rows.mode == kBilinear ? 2 : 4;
    for (int a = 0; a < count; ++a) {
      for (int b = 0; b < count; ++b) {
        visit((first_row + y.pixel[a]) * columns.input + x.pixel[b], y.weight[a] * x.weight[b]);
      }
    }
  }
};

template <class Real>
struct Problem {
  Tensor input;
  Shape output_shape;
  Resizer<Real> resizer;
};

template <class Real>
Problem<Real> validate(Call& call) {
  const Tensor input = call.input(0, "input", 4);
  const Axis rows = read_axis(call, 0, input[2]), columns = read_axis(call, 1, input[3]);
  const auto extent = [](Axis a) { return a.factor > 0 ? Extent(a.output) : fixed(a.output); };
  return {input,
          {input.axis(0), input.axis(1), extent(rows), extent(columns)},
          {rows, columns, tabulate<Real>(call, rows, input.size() > 0),
           tabulate<Real>(call, columns, input.size() > 0)}};
}

template <class Real>
void forward(Call& call) {
  const Problem<Real> problem = validate<Real>(call);
  const Resizer<Real> resizer = problem.resizer;
  const Real* input = call.read<Real>(problem.input);
  const Tensor output = call.output(problem.output_shape);
  Real* out = call.write<Real>(output);
  call.parallel(
      output.size(), OPCONFORM_LAMBDA(Index i) {
        Real sum = 0;
        resizer.for_each_source(i, [&](Index k, Real weight) { sum += weight * input[k]; });
        out[i] = sum;
      });
}

template <class Real>
void backward(Call& call) {
  const Problem<Real> problem = validate<Real>(call);
  const Resizer<Real> resizer = problem.resizer;
  const Tensor cotangent = call.cotangent(problem.output_shape);
  const Real* upstream = call.read<Real>(cotangent);
  Real* grad = call.zeros<Real>(call.output(problem.input.axes()));
  call.scatter(
      cotangent.size(), OPCONFORM_LAMBDA(Index i) {
        resizer.for_each_source(
            i, [&](Index k, Real weight) { add_to(grad + k, weight * upstream[i]); });
      });
}

OPCONFORM_FLOAT_OPERATOR(interpolate, forward);
OPCONFORM_FLOAT_OPERATOR(interpolate_grad, backward);

}  // namespace
}  // namespace opconform
