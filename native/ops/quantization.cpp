#include "quantization.hpp"

#include "row_sums.hpp"

#ifndef __CUDACC__
#include "cpu/quantization.hpp"
#endif

namespace opconform::quantization {
namespace {

template <class Real, class Q>
struct Problem {
  Tensor input, scale;
  Blocks blocks;
  Grid<Real, Q> grid;

  Index rows() const { return input.size(0, input.rank - 1); }
};

template <class Real, class Q>
Problem<Real, Q> validate(Call& call, int32_t input_dtype) {
  const Tensor input = call.input(0, "input", kAnyRank, input_dtype),
               scale = call.input(1, "scale");
  const std::vector<Index> block = call.attrs.integers("block");
  require(input.rank >= 1, "input must have an axis");
  require(int(block.size()) == input.rank, "block must have one entry for each axis");
  Blocks blocks{input.rank, {}, {}, {}};
  Shape scale_shape;
  for (int axis = 0; axis < input.rank; ++axis) {
    const Index extent = input[axis], size = block[axis];
    require(size >= 0, "a block must not be negative");
    blocks.extents[axis] = extent;
    blocks.sizes[axis] = std::max<Index>(size ? std::min(size, extent) : extent, 1);
    blocks.counts[axis] = size ? extent / size + (extent % size > 0) : 1;
    scale_shape.push_back(blocks.counts[axis]);
  }
  scale.require_shape(scale_shape);
  const Q* zero_points = nullptr;
  if (call.has_input(2)) {
    require(std::is_integral_v<Q>, "only an integer dtype has a zero_point");
    const Tensor zero_point = call.input(2, "zero_point", kAnyRank, dtype_of<Q>);
    zero_point.require_shape(scale_shape);
    zero_points = call.read<Q>(zero_point);
  }
  return {input, scale, blocks, {call.read<Real>(scale), zero_points}};
}

// Calls body(element, scale) on each element.
template <class Real, class Q, class Body>
void for_each_element(Call& call, const Problem<Real, Q>& p, Body body) {
  const Blocks blocks = p.blocks;
#ifndef __CUDACC__
  if (!call.portable()) return tuned::for_each_element(call, blocks, p.rows(), body);
#endif
  call.parallel(p.input.size(), OPCONFORM_LAMBDA(Index i) { body(i, blocks.scale_of(i)); });
}

template <class Real, class Q>
void quantize_to(Call& call) {
  const Problem<Real, Q> p = validate<Real, Q>(call, call.dtype());
  const Grid<Real, Q> grid = p.grid;
  const Real* input = call.read<Real>(p.input);
  Q* output = call.write<Q>(call.output(p.input.axes(), dtype_of<Q>));
  for_each_element(
      call, p, OPCONFORM_LAMBDA(Index i, Index s) { output[i] = grid.quantize(input[i], s); });
}

template <class Real, class Q>
void dequantize_from(Call& call) {
  const Problem<Real, Q> p = validate<Real, Q>(call, dtype_of<Q>);
  const Grid<Real, Q> grid = p.grid;
  const Q* input = call.read<Q>(p.input);
  Real* output = call.write<Real>(call.output(p.input.axes()));
  for_each_element(
      call, p,
      OPCONFORM_LAMBDA(Index i, Index s) { output[i] = grid.steps(input[i], s) * grid.scales[s]; });
}

template <class Real, class Q>
void scale_gradient(Call& call) {
  const Problem<Real, Q> p = validate<Real, Q>(call, dtype_of<Q>);
  const Blocks blocks = p.blocks;
  const Grid<Real, Q> grid = p.grid;
  const Q* input = call.read<Q>(p.input);
  const Real* upstream = call.read<Real>(call.cotangent(p.input.axes()));
  Real* grad = call.write<Real>(call.output(p.scale.axes()));
  const auto term = OPCONFORM_LAMBDA(Index i, Index s) {
    return upstream[i] * grid.steps(input[i], s);
  };
#ifndef __CUDACC__
  if (!call.portable())
    return tuned::sum_blocks(call, blocks, p.rows(), p.scale.size(), grad, term);
#endif
  Index volume = 1;
  for (int axis = 0; axis < blocks.rank; ++axis) volume = times(volume, blocks.sizes[axis]);
  const Real* sums = row_sums<Real>(
      call, p.scale.size(), volume, OPCONFORM_LAMBDA(Index s, Index k) {
        const Index i = blocks.element_of(s, k);
        return i < 0 ? Real(0) : term(i, s);
      });
  call.parallel(p.scale.size(), OPCONFORM_LAMBDA(Index s) { grad[s] = sums[s]; });
}

// Calls run(Q{}) with the type Q of a quantised dtype.
template <class Run>
void with_type_of(int32_t dtype, Run run) {
  if (dtype == OPCONFORM_INT8) return run(int8_t{});
  if (dtype == OPCONFORM_UINT8) return run(uint8_t{});
  if (dtype == OPCONFORM_FLOAT8_E4M3FN) return run(Float8E4M3{});
  require(dtype == OPCONFORM_FLOAT8_E5M2, "input must be int8, uint8 or float8");
  run(Float8E5M2{});
}

void quantize(Call& call) {
  constexpr int32_t kDtypes[] = {OPCONFORM_INT8, OPCONFORM_UINT8, OPCONFORM_FLOAT8_E4M3FN,
                                 OPCONFORM_FLOAT8_E5M2};
  const int choice = call.attrs.choice("dtype", {"int8", "uint8", "float8_e4m3fn", "float8_e5m2"});
  with_type_of(kDtypes[choice], [&](auto q) {
    dispatch(call, quantize_to<float, decltype(q)>, quantize_to<double, decltype(q)>);
  });
}

void dequantize(Call& call) {
  call.take_dtype_from(1);
  with_type_of(call.input_dtype(0), [&](auto q) {
    dispatch(call, dequantize_from<float, decltype(q)>, dequantize_from<double, decltype(q)>);
  });
}

void dequantize_backward(Call& call) {
  call.take_dtype_from(1);
  with_type_of(call.input_dtype(0), [&](auto q) {
    dispatch(call, scale_gradient<float, decltype(q)>, scale_gradient<double, decltype(q)>);
  });
}

const Registration kRegistrations[] = {{"quantize_linear", quantize},
                                       {"dequantize_linear", dequantize},
                                       {"dequantize_linear_grad", dequantize_backward}};

}  // namespace
}  // namespace opconform::quantization
