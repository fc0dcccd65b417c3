// shape and constant_of_shape: from extents to a tensor and back.
#include <limits>

#include "opconform/kernel.hpp"

namespace opconform {
namespace {

template <class T>
void shape(Call& call) {
  const OpconformTensor input = call.input(0, "input");
  Index* extents = call.write<Index>(call.output({fixed(input.rank)}, OPCONFORM_INT64));
  call.parallel(input.rank, OPCONFORM_LAMBDA(Index axis) { extents[axis] = input.shape[axis]; });
}

// Digits are read as an integer, because a double would lose those past 2^53.
template <class Integer>
Integer whole_value(const Attributes& attrs) {
  const std::string& text = attrs.text("value");
  const bool is_digits = text.find_first_not_of("-0123456789") == std::string::npos;
  const double real = attrs.real("value");
  const char* message = "the dtype cannot hold the value ";
  require(is_digits || (real == std::floor(real) && real >= -0x1p63 && real < 0x1p63), message,
          text);
  const Index whole = is_digits ? attrs.integer("value") : Index(real);
  using Limits = std::numeric_limits<Integer>;
  require(whole >= Limits::min() && whole <= Limits::max(), message, text);
  return Integer(whole);
}

// An inexact result gets an odd last bit, so that rounding it on to float16 is as if done at once.
float rounded_to_odd(double value) {
  const float nearest = float(value);
  if (nearest == value || bit_cast<uint32_t>(nearest) % 2 == 1) return nearest;
  return std::nextafter(nearest, value > nearest ? INFINITY : -INFINITY);
}

template <class T>
void fill_output(Call& call, const Shape& shape, T value, int32_t dtype = dtype_of<T>) {
  const Tensor output = call.output(shape, dtype);
  call.fill(call.write<T>(output), output.size(), value);
}

void constant_of_shape(Call& call) {
  Shape shape;
  for (const Index extent : call.host_values(0, "shape")) {
    require(extent >= 0, "shape has the negative entry ", extent);
    shape.push_back(extent);
  }
  enum { kFloat32, kFloat64, kFloat16, kInt32, kInt64 };
  const Attributes& attrs = call.attrs;
  switch (attrs.choice("dtype", {"float32", "float64", "float16", "int32", "int64"})) {
    case kFloat32:
      return fill_output(call, shape, float(attrs.real("value")));
    case kFloat64:
      return fill_output(call, shape, attrs.real("value"));
    case kFloat16:
      return fill_output(call, shape, rounded_to_odd(attrs.real("value")), OPCONFORM_FLOAT16);
    case kInt32:
      return fill_output(call, shape, whole_value<int32_t>(attrs));
    case kInt64:
      return fill_output(call, shape, whole_value<int64_t>(attrs));
  }
}

constexpr uint32_t kShapeOnHost = 1 << 0;

OPCONFORM_ANY_OPERATOR(shape, shape);
const Registration constant_of_shape_registration("constant_of_shape", constant_of_shape,
                                                  kShapeOnHost);

}  // namespace
}  // namespace opconform
