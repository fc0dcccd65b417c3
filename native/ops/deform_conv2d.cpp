// deform_conv2d and modulated_deform_conv2d: sample the input into columns, then multiply.
#include "deform_conv2d.hpp"

#ifndef __CUDACC__
#include "cpu/deform_conv2d.hpp"
#endif

namespace opconform::deformable {
namespace {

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
  Real* out = call.write<Real>(output);
#ifndef __CUDACC__
  if (!call.portable()) return tuned::forward(call, c, out);
#endif
  const Real* columns = sample_columns(call, c);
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
void sampling_gradients(Call& call, Convolution<Real> c, const Real* upstream,
                        Gradients<Real> grads) {
  call.scatter(
      c.sites(), OPCONFORM_LAMBDA(Index site) {
        const Cell<Real> cell = c.cell(c.point(site));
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
          cell.spread(grads.input + c.plane(map), amount * c.modulation(site));
          along_y += amount * cell.slope_y(plane);
          along_x += amount * cell.slope_x(plane);
          along_mask += amount * cell.read(plane);
        }
        grads.write_site(c, site, along_y, along_x, along_mask);
      });
}

template <class Real>
void weight_gradient(Call& call, Convolution<Real> c, const Real* upstream, Real* grad_weight) {
  const Real* columns = sample_columns(call, c);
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
}

template <class Real>
void bias_gradient(Call& call, Convolution<Real> c, const Real* upstream, Real* grad_bias) {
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
void backward(Call& call, bool modulated) {
  const Problem<Real> problem = validate<Real>(call, modulated);
  const Convolution<Real> c = problem.conv;
  const Real* upstream = call.read<Real>(call.cotangent(problem.output_shape));
  std::vector<Real*> outputs;
  for (const Tensor& input : problem.inputs) {
    outputs.push_back(call.zeros<Real>(call.output(input.axes())));
  }
  if (outputs.size() == 5) bias_gradient(call, c, upstream, outputs[4]);
  const Gradients<Real> grads{outputs[0], outputs[1], modulated ? outputs[2] : nullptr,
                              outputs[modulated ? 3 : 2]};
#ifndef __CUDACC__
  if (!call.portable()) return tuned::backward(call, c, upstream, grads);
#endif
  sampling_gradients(call, c, upstream, grads);
  weight_gradient(call, c, upstream, grads.weight);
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
}  // namespace opconform::deformable
