// Offers every operator behind the C ABI to ONNX Runtime: roi_align is the node
// opconform::OpconformRoiAlign, with its attributes as JSON in the string "attributes". The string
// "absent" lists the inputs that only fill a gap, such as "[1, 3]".
#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "onnxruntime_api.hpp"
#include "opconform/abi.h"

namespace {

struct Node : ort::CustomOp {
  const char* name;
  std::string type;
};

struct Kernel {
  ort::Functions api;
  const char* name;
  std::string attributes;
  std::optional<std::vector<size_t>> absent;
};

// Throws ONNX Runtime's own status up to `guarded`, which hands it back.
void check(ort::Status status) {
  if (status) throw status;
}

template <class Body>
ort::Status guarded(const ort::Functions& api, Body body) {
  try {
    body();
    return nullptr;
  } catch (ort::Status status) {
    return status;
  } catch (const std::invalid_argument& error) {
    return api.CreateStatus(ort::kErrorInvalidArgument, error.what());
  } catch (const std::exception& error) {
    return api.CreateStatus(ort::kErrorFail, error.what());
  }
}

void check_kernel(int32_t status, const OpconformCall& call) {
  if (status == OPCONFORM_INVALID) throw std::invalid_argument(call.message);
  if (status != OPCONFORM_OK) throw std::runtime_error(call.message);
}

OpconformTensor describe(const ort::Functions& api, void* value) {
  OpconformTensor tensor{};
  void* info = nullptr;
  check(api.GetTensorTypeAndShape(value, &info));
  const std::unique_ptr<void, void (*)(void*)> release(info, api.ReleaseTensorTypeAndShapeInfo);
  size_t rank = 0;
  check(api.GetDimensionsCount(info, &rank));
  if (rank > OPCONFORM_MAX_RANK) throw std::invalid_argument("a tensor has too many axes");
  tensor.rank = int32_t(rank);
  check(api.GetDimensions(info, tensor.shape, rank));
  check(api.GetTensorElementType(info, &tensor.dtype));
  check(api.GetTensorMutableData(value, &tensor.data));
  return tensor;
}

// A node that does not list its absent inputs marks each with an empty bool vector.
bool is_absent(const Kernel& kernel, size_t index, const OpconformTensor& input) {
  if (kernel.absent) return std::count(kernel.absent->begin(), kernel.absent->end(), index) > 0;
  return input.dtype == ort::kBool && input.rank == 1 && input.shape[0] == 0;
}

size_t bytes_of(const OpconformTensor& tensor) {
  size_t bytes = 0;
#define OPCONFORM_SIZE_OF(NAME, name, number, size) \
  if (tensor.dtype == number) bytes = size;
  OPCONFORM_DTYPES(OPCONFORM_SIZE_OF)
#undef OPCONFORM_SIZE_OF
  if (!bytes) throw std::invalid_argument("an output has an unknown dtype");
  for (int axis = 0; axis < tensor.rank; ++axis) bytes *= tensor.shape[axis];
  return bytes;
}

void* allocate_output(const ort::Functions& api, void* context, int index,
                      const OpconformTensor& planned) {
  void* value = nullptr;
  check(api.KernelContext_GetOutput(context, index, planned.shape, planned.rank, &value));
  const OpconformTensor given = describe(api, value);
  if (given.dtype != planned.dtype) {
    throw std::invalid_argument("the model gives output " + std::to_string(index) +
                                " another element type than the kernel does");
  }
  return given.data;
}

void compute(const Kernel& kernel, void* context) {
  const ort::Functions& api = kernel.api;
  size_t input_count = 0, output_count = 0;
  check(api.KernelContext_GetInputCount(context, &input_count));
  check(api.KernelContext_GetOutputCount(context, &output_count));
  std::vector<OpconformTensor> inputs;
  for (size_t i = 0; i < input_count; ++i) {
    void* value = nullptr;
    check(api.KernelContext_GetInput(context, i, &value));
    inputs.push_back(describe(api, value));
    if (is_absent(kernel, i, inputs[i])) inputs[i].dtype = OPCONFORM_ABSENT;
  }

  OpconformCall call{};
  call.name = kernel.name;
  call.attributes = kernel.attributes.c_str();
  call.inputs = inputs.data();
  call.input_count = int32_t(input_count);
  check_kernel(opconform_plan(&call), call);
  if (size_t(call.output_count) != output_count) {
    throw std::invalid_argument("the node needs " + std::to_string(call.output_count) + " outputs");
  }

  // ONNX Runtime cannot shorten an output, so a counted one is computed aside and copied.
  std::unique_ptr<char[]> aside[OPCONFORM_MAX_OUTPUTS];
  for (int i = 0; i < call.output_count; ++i) {
    OpconformTensor& output = call.outputs[i];
    if (output.origin[0] == OPCONFORM_COUNTED) aside[i].reset(new char[bytes_of(output)]);
    output.data = aside[i] ? aside[i].get() : allocate_output(api, context, i, output);
  }
  const std::unique_ptr<char[]> workspace(new char[call.workspace_bytes]);
  call.workspace = workspace.get();
  check_kernel(opconform_run(&call), call);
  for (int i = 0; i < call.output_count; ++i) {
    if (!aside[i]) continue;
    void* target = allocate_output(api, context, i, call.outputs[i]);
    if (const size_t bytes = bytes_of(call.outputs[i])) std::memcpy(target, aside[i].get(), bytes);
  }
}

std::optional<std::string> text_attribute(const ort::Functions& api, const void* info,
                                          const char* name) {
  size_t size = 0;
  if (ort::Status missing = api.KernelInfoGetAttribute_string(info, name, nullptr, &size)) {
    api.ReleaseStatus(missing);
    return std::nullopt;
  }
  std::string text(size, '\0');
  check(api.KernelInfoGetAttribute_string(info, name, text.data(), &size));
  return text;
}

std::vector<size_t> numbers_in(const std::string& text) {
  std::vector<size_t> numbers;
  char* end = nullptr;
  for (const char* c = text.c_str(); (c = std::strpbrk(c, "0123456789")); c = end) {
    numbers.push_back(std::strtoul(c, &end, 10));
  }
  return numbers;
}

ort::Status create_kernel(const ort::CustomOp* op, ort::Api table, const void* info, void** made) {
  const ort::Functions api{table};
  return guarded(api, [&] {
    const auto attributes = text_attribute(api, info, "attributes");
    if (!attributes) throw std::invalid_argument("the node needs the string \"attributes\"");
    Kernel kernel{api, static_cast<const Node*>(op)->name, *attributes, std::nullopt};
    if (const auto text = text_attribute(api, info, "absent")) kernel.absent = numbers_in(*text);
    *made = new Kernel(kernel);
  });
}

std::string node_type(const char* name) {
  std::string type = "Opconform";
  for (const char* c = name; *c; ++c) {
    if (*c != '_') type += c == name || c[-1] == '_' ? char(std::toupper(*c)) : *c;
  }
  return type;
}

// Any number of inputs and outputs of any types: the kernel's plan does the checking.
Node make_node(const char* name) {
  using Op = const ort::CustomOp*;
  Node node{{}, name, node_type(name)};
  node.version = ort::kApiVersion;
  node.GetName = [](Op op) { return static_cast<const Node*>(op)->type.c_str(); };
  node.GetExecutionProviderType = [](Op) { return "CPUExecutionProvider"; };
  node.GetInputTypeCount = node.GetOutputTypeCount = [](Op) { return size_t(1); };
  node.GetInputType = node.GetOutputType = [](Op, size_t) { return ort::kUndefinedType; };
  node.GetInputCharacteristic =
      node.GetOutputCharacteristic = [](Op, size_t) { return ort::kVariadic; };
  node.GetInputMemoryType = [](Op, size_t) { return ort::kDefaultMemory; };
  node.GetVariadicInputMinArity = node.GetVariadicOutputMinArity = [](Op) { return 1; };
  node.GetVariadicInputHomogeneity = node.GetVariadicOutputHomogeneity = [](Op) { return 0; };
  node.CreateKernelV2 = create_kernel;
  node.KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  node.KernelComputeV2 = [](void* self, void* context) {
    const auto& kernel = *static_cast<Kernel*>(self);
    return guarded(kernel.api, [&] { compute(kernel, context); });
  };
  return node;
}

// Empty if it is not set.
std::string config_entry(const ort::Functions& api, const void* options, const char* key) {
  int is_set = 0;
  check(api.HasSessionConfigEntry(options, key, &is_set));
  if (!is_set) return "";
  size_t size = 0;
  check(api.GetSessionConfigEntry(options, key, nullptr, &size));
  std::vector<char> value(size);
  check(api.GetSessionConfigEntry(options, key, value.data(), &size));
  return value.data();
}

// A session takes a domain only once, so the first library leaves its address for the others.
// ONNX Runtime keeps that pointer, so the domain is never freed.
void* domain_of(const ort::Functions& api, void* options) {
  const char* key = "opconform.domain";
  const std::string address = config_entry(api, options, key);
  if (!address.empty()) return reinterpret_cast<void*>(std::stoull(address));
  void* domain = nullptr;
  check(api.CreateCustomOpDomain("opconform", &domain));
  check(api.AddCustomOpDomain(options, domain));
  const std::string text = std::to_string(reinterpret_cast<uintptr_t>(domain));
  check(api.AddSessionConfigEntry(options, key, text.c_str()));
  return domain;
}

const std::deque<Node>& all_nodes() {
  static const auto* nodes = [] {
    auto* made = new std::deque<Node>;
    for (int32_t i = 0; const OpconformOperator* op = opconform_operator(i); ++i) {
      made->push_back(make_node(op->name));
    }
    return made;
  }();
  return *nodes;
}

}  // namespace

extern "C" OPCONFORM_EXPORT ort::Status RegisterCustomOps(void* options, const ort::ApiBase* base) {
  const ort::Functions api{base->GetApi(ort::kApiVersion)};
  return guarded(api, [&] {
    // Each node on offer adds to the time and memory of every session, so a session that runs one
    // operator may name it.
    const std::string wanted = config_entry(api, options, "opconform.operator");
    void* domain = domain_of(api, options);
    for (const Node& node : all_nodes()) {
      if (!wanted.empty() && node.name != wanted && node.name != wanted + "_grad") continue;
      check(api.CustomOpDomain_Add(domain, static_cast<const ort::CustomOp*>(&node)));
    }
  });
}
