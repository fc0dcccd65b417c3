#include <string_view>

#include "opconform/kernel.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)(address), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)(address), (void)(bytes))
#endif

namespace opconform {
namespace {

bool names_a_gradient(std::string_view name) {
  constexpr std::string_view kSuffix = "_grad";
  return name.size() > kSuffix.size() && name.substr(name.size() - kSuffix.size()) == kSuffix;
}

const char* dtype_name(int32_t dtype) {
#define OPCONFORM_NAME_OF(NAME, name, number, bytes) \
  if (dtype == number) return name;
  OPCONFORM_DTYPES(OPCONFORM_NAME_OF)
#undef OPCONFORM_NAME_OF
  return "an unknown dtype";
}

void widen_all(Call& call, const Tensor& tensor, float* wide) {
  const auto* bits = static_cast<const uint16_t*>(tensor.data);
  const int32_t dtype = tensor.dtype;
  call.parallel(tensor.size(), OPCONFORM_LAMBDA(Index i) { wide[i] = widen(dtype, bits[i]); });
}

void narrow_all(Call& call, const Tensor& tensor, const float* wide) {
  auto* bits = static_cast<uint16_t*>(tensor.data);
  const int32_t dtype = tensor.dtype;
  call.parallel(tensor.size(), OPCONFORM_LAMBDA(Index i) { bits[i] = narrow(dtype, wide[i]); });
}

}  // namespace

Call::Call(OpconformCall& raw, bool planning)
    : attrs(raw.attributes),
      raw_(raw),
      planning_(planning),
      cotangent_count_(names_a_gradient(raw.name)) {}

Call::~Call() {
  if (!planning_) ASAN_UNPOISON_MEMORY_REGION(raw_.workspace, raw_.workspace_bytes);
}

int32_t Call::input_dtype(int index) const {
  require(has_input(index), "input ", index, " is missing");
  return raw_.inputs[index].dtype;
}

bool Call::has_input(int index) const {
  return index < input_count() && raw_.inputs[index].dtype != OPCONFORM_ABSENT;
}

Tensor Call::describe(int index, const char* name, int32_t expected_dtype) const {
  Tensor tensor{raw_.inputs[index], name};
  require(tensor.rank >= 0 && tensor.rank <= OPCONFORM_MAX_RANK, name, " has too many axes");
  require(tensor.dtype == expected_dtype, name, " must be ", dtype_name(expected_dtype), ", not ",
          dtype_name(tensor.dtype));
  for (int axis = 0; axis < tensor.rank; ++axis) {
    tensor.origin[axis] = index * OPCONFORM_MAX_RANK + axis;
  }
  const bool is_empty = tensor.size() == 0;
  require(planning_ || is_empty || tensor.data, name, " has no data");
  return tensor;
}

Tensor Call::input(int index, const char* name, int rank, int32_t expected_dtype) {
  require(has_input(index), "the input ", name, " is missing");
  inputs_read_ = std::max(inputs_read_, index + 1);
  const Tensor tensor = describe(index, name, expected_dtype ? expected_dtype : dtype());
  require(rank == kAnyRank || tensor.rank == rank, name, " must have rank ", rank, ", not ",
          tensor.rank);
  return tensor;
}

void Call::expect_cotangents(int count) {
  require(count >= 1 && count < raw_.input_count, "it takes its inputs and ", count, " cotangents");
  cotangent_count_ = count;
}

Tensor Call::cotangent(const Shape& shape, int index, int32_t expected_dtype) {
  require(index >= 0 && index < cotangent_count_, "there is no cotangent ", index);
  const Tensor tensor =
      describe(input_count() + index, "the cotangent", expected_dtype ? expected_dtype : dtype());
  tensor.require_shape(shape);
  return tensor;
}

std::vector<Index> Call::host_values(int index, const char* name) {
  const Tensor tensor = input(index, name, 1, OPCONFORM_INT64);
  const auto* values = static_cast<const Index*>(tensor.data);
  if (!values) return std::vector<Index>(tensor.size(), 1);
  return {values, values + tensor.size()};
}

Tensor Call::output(const Shape& shape, int32_t output_dtype) {
  require(outputs_declared_ < OPCONFORM_MAX_OUTPUTS, "too many outputs");
  require(shape.size() <= OPCONFORM_MAX_RANK, "the output has too many axes");
  if (!output_dtype) output_dtype = dtype();
  OpconformTensor& slot = raw_.outputs[outputs_declared_++];
  if (planning_) {
    slot = {nullptr, output_dtype, int32_t(shape.size()), {}, {}};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      slot.shape[axis] = shape[axis].value;
      slot.origin[axis] = shape[axis].origin;
    }
  }
  const Tensor tensor{slot, "the output"};
  tensor.require_shape(shape);
  const bool is_empty = tensor.size() == 0;
  require(tensor.dtype == output_dtype && (planning_ || is_empty || tensor.data),
          "the output is not allocated as planned");
  return tensor;
}

void Call::set_count(Index count) {
  for (int i = 0; !planning_ && i < outputs_declared_; ++i) {
    OpconformTensor& slot = raw_.outputs[i];
    if (slot.rank > 0 && slot.origin[0] == OPCONFORM_COUNTED) slot.shape[0] = count;
  }
}

void* Call::reserve(Index bytes) {
  constexpr Index kAlignment = 256;
  const Index start = reserved_;
  // A gap always follows, so that a sanitizer sees one piece of scratch run into the next.
  reserved_ = times((start + bytes) / kAlignment + 1, kAlignment);
  if (planning_) return nullptr;
  require(reserved_ <= raw_.workspace_bytes, "the workspace is smaller than planned");
  char* piece = static_cast<char*>(raw_.workspace) + start;
  ASAN_POISON_MEMORY_REGION(piece + bytes, reserved_ - start - bytes);
  return piece;
}

void* Call::elements(const Tensor& tensor, int32_t wanted, bool is_output) {
  if (tensor.dtype == wanted) return tensor.data;
  require(is_16_bit(tensor.dtype) && wanted == OPCONFORM_FLOAT32, tensor.name, " is ",
          dtype_name(tensor.dtype), " but the kernel takes it for ", dtype_name(wanted));
  float* wide = scratch<float>(tensor.size());
  if (is_output) {
    to_narrow_.emplace_back(tensor, wide);
  } else {
    widen_all(*this, tensor, wide);
  }
  return wide;
}

void Call::finish() {
  for (int index = inputs_read_; index < input_count(); ++index) {
    require(!has_input(index), "too many inputs: it takes ", inputs_read_);
  }
  for (const auto& [tensor, wide] : to_narrow_) narrow_all(*this, tensor, wide);
  raw_.output_count = outputs_declared_;
  if (planning_) raw_.workspace_bytes = reserved_;
}

void dispatch(Call& call, Kernel as_float, Kernel as_double, Kernel as_int32, Kernel as_int64) {
  const int32_t dtype = call.dtype();
  Kernel kernel = nullptr;
  if (dtype == OPCONFORM_FLOAT32 || is_16_bit(dtype)) kernel = as_float;
  if (dtype == OPCONFORM_FLOAT64) kernel = as_double;
  if (dtype == OPCONFORM_INT32) kernel = as_int32;
  if (dtype == OPCONFORM_INT64) kernel = as_int64;
  require(kernel != nullptr, "it has no kernel for ", dtype_name(dtype));
  kernel(call);
}

}  // namespace opconform
