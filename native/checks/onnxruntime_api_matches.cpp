// Compiles only if our declarations agree with ONNX Runtime's real header.
#include <onnxruntime_c_api.h>

#include "../src/onnxruntime_api.hpp"

#define SAME_SLOT(name, slot, type) static_assert(offsetof(OrtApi, name) == slot * sizeof(void*));
OPCONFORM_ORT_FUNCTIONS(SAME_SLOT)

#define SAME_MEMBER(name) \
  static_assert(offsetof(OrtCustomOp, name) == offsetof(ort::CustomOp, name))
SAME_MEMBER(version);
SAME_MEMBER(GetName);
SAME_MEMBER(GetExecutionProviderType);
SAME_MEMBER(GetInputType);
SAME_MEMBER(GetInputTypeCount);
SAME_MEMBER(GetOutputType);
SAME_MEMBER(GetOutputTypeCount);
SAME_MEMBER(KernelDestroy);
SAME_MEMBER(GetInputCharacteristic);
SAME_MEMBER(GetOutputCharacteristic);
SAME_MEMBER(GetInputMemoryType);
SAME_MEMBER(GetVariadicInputMinArity);
SAME_MEMBER(GetVariadicInputHomogeneity);
SAME_MEMBER(GetVariadicOutputMinArity);
SAME_MEMBER(GetVariadicOutputHomogeneity);
SAME_MEMBER(CreateKernelV2);
SAME_MEMBER(KernelComputeV2);

static_assert(offsetof(OrtApiBase, GetApi) == offsetof(ort::ApiBase, GetApi));
static_assert(ORT_FAIL == ort::kErrorFail && ORT_INVALID_ARGUMENT == ort::kErrorInvalidArgument);
static_assert(ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED == ort::kUndefinedType);
static_assert(ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL == ort::kBool);
static_assert(INPUT_OUTPUT_VARIADIC == ort::kVariadic && OrtMemTypeDefault == ort::kDefaultMemory);
