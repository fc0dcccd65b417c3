// The few parts of ONNX Runtime's C API that the bridge uses. OrtApi is an append-only table of
// function pointers, so no header is needed; native/checks compares all this with the real one.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ort {

constexpr uint32_t kApiVersion = 16;
constexpr int kErrorFail = 1, kErrorInvalidArgument = 2;
constexpr int kUndefinedType = 0, kBool = 9, kVariadic = 2, kDefaultMemory = 0;

using Status = void*;
using Api = void* const*;

struct ApiBase {
  Api (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

// name, slot in OrtApi, type
#define OPCONFORM_ORT_FUNCTIONS(X)                                                       \
  X(CreateStatus, 0, Status(int, const char*))                                           \
  X(CreateCustomOpDomain, 26, Status(const char*, void**))                               \
  X(CustomOpDomain_Add, 27, Status(void*, const void*))                                  \
  X(AddCustomOpDomain, 28, Status(void*, void*))                                         \
  X(GetTensorMutableData, 51, Status(void*, void**))                                     \
  X(GetTensorElementType, 60, Status(const void*, int*))                                 \
  X(GetDimensionsCount, 61, Status(const void*, size_t*))                                \
  X(GetDimensions, 62, Status(const void*, int64_t*, size_t))                            \
  X(GetTensorTypeAndShape, 65, Status(const void*, void**))                              \
  X(KernelInfoGetAttribute_string, 87, Status(const void*, const char*, char*, size_t*)) \
  X(KernelContext_GetInputCount, 88, Status(const void*, size_t*))                       \
  X(KernelContext_GetOutputCount, 89, Status(const void*, size_t*))                      \
  X(KernelContext_GetInput, 90, Status(const void*, size_t, void**))                     \
  X(KernelContext_GetOutput, 91, Status(void*, size_t, const int64_t*, size_t, void**))  \
  X(ReleaseStatus, 93, void(Status))                                                     \
  X(ReleaseTensorTypeAndShapeInfo, 99, void(void*))                                      \
  X(AddSessionConfigEntry, 130, Status(void*, const char*, const char*))                 \
  X(HasSessionConfigEntry, 237, Status(const void*, const char*, int*))                  \
  X(GetSessionConfigEntry, 238, Status(const void*, const char*, char*, size_t*))

template <class T>
using Pointer = T*;

struct Functions {
  Api table;
#define OPCONFORM_ORT_DECLARE(name, slot, type) \
  Pointer<type> name = reinterpret_cast<Pointer<type>>(table[slot]);
  OPCONFORM_ORT_FUNCTIONS(OPCONFORM_ORT_DECLARE)
#undef OPCONFORM_ORT_DECLARE
};

struct CustomOp {
  uint32_t version;
  void* CreateKernel;
  const char* (*GetName)(const CustomOp*);
  const char* (*GetExecutionProviderType)(const CustomOp*);
  int (*GetInputType)(const CustomOp*, size_t);
  size_t (*GetInputTypeCount)(const CustomOp*);
  int (*GetOutputType)(const CustomOp*, size_t);
  size_t (*GetOutputTypeCount)(const CustomOp*);
  void* KernelCompute;
  void (*KernelDestroy)(void*);
  int (*GetInputCharacteristic)(const CustomOp*, size_t);
  int (*GetOutputCharacteristic)(const CustomOp*, size_t);
  int (*GetInputMemoryType)(const CustomOp*, size_t);
  int (*GetVariadicInputMinArity)(const CustomOp*);
  int (*GetVariadicInputHomogeneity)(const CustomOp*);
  int (*GetVariadicOutputMinArity)(const CustomOp*);
  int (*GetVariadicOutputHomogeneity)(const CustomOp*);
  Status (*CreateKernelV2)(const CustomOp*, Api, const void* info, void** kernel);
  Status (*KernelComputeV2)(void* kernel, void* context);
};

}  // namespace ort
