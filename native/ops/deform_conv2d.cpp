// deform_conv2d and modulated_deform_conv2d: sample the input into columns, then multiply.
#include "bilinear.hpp"

namespace opconform {
namespace {

struct Axis {
  Index input, kernel, stride, padding, dilation, output;

  OPCONFORM_FN Index tap(Index position, Index k) const {
    return position * stride - padding + k * dilation;
  }
};

Index pair_item(const Call& call, const char* name, int which, Index least) {
  const std::vector<Index> pair = call.attrs.integers(name);
  require(pair.size() == 2, name, " must have two values");
  require(pair[which] >= least, name, " must be at least ", least);
  return pair[which];
}

Axis read_axis(const Call& call, int which, Index input, Index kernel) {
  const Index stride = pair_item(call, "stride", which, 1);
  const Index padding = pair_item(call, "padding", which, 0);
  const Index dilation = pair_item(call, "dilation", which, 1);
  require(kernel >= 1, "the kernel must have at least one tap");
  const Index room = input + times(padding, 2) - times(dilation, kernel - 1) - 1;
  require(room >= 0, "the kernel does not fit the padded input");
  return {input, kernel, stride, padding, dilation, room / stride + 1};
}

template <class Real>
struct Point {
  Real y, x;
};

// A site is an element of the mask, (n, deform group, tap, position). Columns are laid out
// [N, C, taps, positions].
template <class Real>
struct Convolution {
  Axis rows, columns;
  Index images, channels, filters, groups, deform_groups;
  const Real *input, *offset, *mask, *weight, *bias;

  OPCONFORM_FN Index taps() const { return rows.kernel * columns.kernel; }
  OPCONFORM_FN Index positions() const { return rows.output * columns.output; }
  OPCONFORM_FN Index per_map() const { return taps() * positions(); }
  OPCONFORM_FN Index sites() const { return images * deform_groups * per_map(); }
  OPCONFORM_FN Index maps_per_site() const { return channels / deform_groups; }
  OPCONFORM_FN Index depth() const { return channels / groups * taps(); }
  OPCONFORM_FN Index group_filters() const { return filters / groups; }
  OPCONFORM_FN Index plane(Index map) const { return map * rows.input * columns.input; }
  OPCONFORM_FN Real modulation(Index site) const { return mask ? mask[site] : Real(1); }
  OPCONFORM_FN Index offset_y(Index site) const { return 2 * site - site % positions(); }

  OPCONFORM_FN Point<Real> point(Index site) const {
    const Index position = site % positions(), tap = site / positions() % taps();
    return {
        Real(rows.tap(position / columns.output, tap / columns.kernel)) + offset[offset_y(site)],
        Real(columns.tap(position % columns.output, tap % columns.kernel)) +
            offset[offset_y(site) + positions()]};
  }

  OPCONFORM_FN Cell<Real> cell(Point<Real> at) const {
    return zero_extended(at.y, at.x, rows.input, columns.input);
  }

  // Where the columns that filter m of image n multiplies begin.
  OPCONFORM_FN Index group_columns(Index n, Index m) const {
    return (n * groups + m / group_filters()) * depth() * positions();
  }
};

template <class Real>
struct Problem {
  std::vector<Tensor> inputs;
  Shape output_shape;
  Convolution<Real> conv;
};

template <class Real>
Problem<Real> validate(Call& call, bool modulated) {
  const Tensor input = call.input(0, "input", 4), offset = call.input(1, "offset", 4);
  const Tensor weight = call.input(modulated ? 3 : 2, "weight", 4);
  const Index groups = call.attrs.integer("groups"), deform = call.attrs.integer("deform_groups");
  require(groups >= 1 && deform >= 1, "groups and deform_groups must be at least 1");
  require(input[1] % groups == 0 && weight[0] % groups == 0,
          "groups must divide the input and output channels");
  require(input[1] % deform == 0, "deform_groups must divide the input channels");
  weight.require_shape({weight[0], input[1] / groups, weight[2], weight[3]});
  const Axis rows = read_axis(call, 0, input[2], weight[2]);
  const Axis columns = read_axis(call, 1, input[3], weight[3]);
  const Index taps = times(deform, weight.size(2, 4));
  offset.require_shape({input[0], 2 * taps, rows.output, columns.output});

  Problem<Real> problem{
      {input, offset},
      {input.axis(0), weight.axis(0), offset.axis(2), offset.axis(3)},
      {rows, columns, input[0], input[1], weight[0], groups, deform, call.read<Real>(input),
       call.read<Real>(offset), nullptr, call.read<Real>(weight), nullptr}};
  if (modulated) {
    const Tensor mask = call.input(2, "mask");
    mask.require_shape({input[0], taps, rows.output, columns.output});
    problem.inputs.push_back(mask);
    problem.conv.mask = call.read<Real>(mask);
  }
  problem.inputs.push_back(weight);
  if (modulated && call.has_input(4)) {
    const Tensor bias = call.input(4, "bias");
    bias.require_shape({weight[0]});
    problem.inputs.push_back(bias);
    problem.conv.bias = call.read<Real>(bias);
  }
  return problem;
}

template <class Real>
const Real* sample_columns(Call& call, Convolution<Real> c) {
  Real* columns = call.scratch<Real>(times(c.images * c.channels, times(c.taps(), c.positions())));
  call.parallel(
      c.sites(), OPCONFORM_LAMBDA(Index site) {
        const Cell<Real> cell = c.cell(c.point(site));
        const Index first = site / c.per_map() * c.maps_per_site();
        for (Index map = first; map < first + c.maps_per_site(); ++map) {
          columns[map * c.per_map() + site % c.per_map()] =
              c.modulation(site) * cell.read(c.input + c.plane(map));
        }
      });
  return columns;
}

template <class Real>
void forward(Call& call, bool modulated) {
  const Problem<Real> problem = validate<Real>(call, modulated);
  const Convolution<Real> c = problem.conv;
  const Tensor output = call.output(problem.output_shape);
  const Real* columns = sample_columns(call, c);
  Real* out = call.write<Real>(output);
  call.parallel(
      output.size(), OPCONFORM_LAMBDA(Index i) {
        const Index m = i / c.positions() % c.filters, n = i / c.positions() / c.filters;
        const Index first = c.group_columns(n, m) + i % c.positions();
        Real sum = 0;
        for (Index k = 0; k < c.depth(); ++k) {
          sum += c.weight[m * c.depth() + k] * columns[first + k * c.positions()];
        }
        out[i] = c.bias ? sum + c.bias[m] : sum;
      });
}

template <class Real>
void sampling_gradients(Call& call, Convolution<Real> c, const Real* upstream, Real* grad_input,
                        Real* grad_offset, Real* grad_mask) {
  call.scatter(
      c.sites(), OPCONFORM_LAMBDA(Index site) {
        const Point<Real> at = c.point(site);
        const Cell<Real> cell = c.cell(at);
        const Index first = site / c.per_map() * c.maps_per_site();
        Real along_y = 0, along_x = 0, along_mask = 0;
        for (Index map = first; map < first + c.maps_per_site(); ++map) {
          const Index row = map * c.taps() + site / c.positions() % c.taps();
          const Index first_map = row / c.depth() * c.group_filters();
          Real amount = 0;
          for (Index out = first_map; out < first_map + c.group_filters(); ++out) {
            amount += c.weight[out % c.filters * c.depth() + row % c.depth()] *
                      upstream[out * c.positions() + site % c.positions()];
          }
          const Real* plane = c.input + c.plane(map);
          cell.spread(grad_input + c.plane(map), amount * c.modulation(site));
          along_y += amount * cell.slope_y(plane);
          along_x += amount * cell.slope_x(plane);
          along_mask += amount * cell.read(plane);
        }
        const Real factor = at.y > -1 && at.x > -1 ? c.modulation(site) : Real(0);
        grad_offset[c.offset_y(site)] = factor * along_y;
        grad_offset[c.offset_y(site) + c.positions()] = factor * along_x;
        if (grad_mask) grad_mask[site] = along_mask;
      });
}

template <class Real>
void backward(Call& call, bool modulated) {
  const Problem<Real> problem = validate<Real>(call, modulated);
  const Convolution<Real> c = problem.conv;
  const Real* upstream = call.read<Real>(call.cotangent(problem.output_shape));
  std::vector<Real*> grads;
  for (const Tensor& input : problem.inputs) {
    grads.push_back(call.zeros<Real>(call.output(input.axes())));
  }
  sampling_gradients(call, c, upstream, grads[0], grads[1], modulated ? grads[2] : nullptr);

  const Real* columns = sample_columns(call, c);
  Real* grad_weight = grads[modulated ? 3 : 2];
  call.parallel(
      c.filters * c.depth(), OPCONFORM_LAMBDA(Index i) {
        const Index m = i / c.depth();
        Real sum = 0;
        for (Index n = 0; n < c.images; ++n) {
          const Real* column = columns + c.group_columns(n, m) + i % c.depth() * c.positions();
          const Real* map = upstream + (n * c.filters + m) * c.positions();
          for (Index p = 0; p < c.positions(); ++p) sum += map[p] * column[p];
        }
        grad_weight[i] = sum;
      });

  if (grads.size() < 5) return;
  Real* grad_bias = grads[4];
  call.parallel(
      c.filters, OPCONFORM_LAMBDA(Index m) {
        Real sum = 0;
        for (Index n = 0; n < c.images; ++n) {
          const Real* map = upstream + (n * c.filters + m) * c.positions();
          for (Index p = 0; p < c.positions(); ++p) sum += map[p];
        }
        grad_bias[m] = sum;
      });
}

template <class Real>
void plain_forward(Call& call) {
  forward<Real>(call, false);
}

template <class Real>
void plain_backward(Call& call) {
  backward<Real>(call, false);
}

template <class Real>
void modulated_forward(Call& call) {
  forward<Real>(call, true);
}

template <class Real>
void modulated_backward(Call& call) {
  backward<Real>(call, true);
}

OPCONFORM_FLOAT_OPERATOR(deform_conv2d, plain_forward);
OPCONFORM_FLOAT_OPERATOR(deform_conv2d_grad, plain_backward);
OPCONFORM_FLOAT_OPERATOR(modulated_deform_conv2d, modulated_forward);
OPCONFORM_FLOAT_OPERATOR(modulated_deform_conv2d_grad, modulated_backward);

}  // namespace
}  // namespace opconform
