// Acme's ONNX Runtime library: com.acme::BiasRelu is gain * relu(x + bias).
//
//   c++ -std=c++17 -shared -fPIC -I "$ONNXRUNTIME_INCLUDE" acme.cpp -o libacme.so
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <algorithm>

namespace {

struct Kernel {
  float gain;

  OrtStatusPtr ComputeV2(OrtKernelContext* given) {
    Ort::KernelContext context(given);
    const auto x = context.GetInput(0), bias = context.GetInput(1);
    const auto shape = x.GetTensorTypeAndShapeInfo().GetShape();
    if (shape.empty() || bias.GetTensorTypeAndShapeInfo().GetShape() != std::vector{shape.back()}) {
      return Ort::GetApi().CreateStatus(ORT_INVALID_ARGUMENT, "bias must be as long as a row of x");
    }
    const float *in = x.GetTensorData<float>(), *shift = bias.GetTensorData<float>();
    float* out = context.GetOutput(0, shape).GetTensorMutableData<float>();
    const size_t count = x.GetTensorTypeAndShapeInfo().GetElementCount(), width = shape.back();
    for (size_t i = 0; i < count; ++i) out[i] = gain * std::max(in[i] + shift[i % width], 0.0f);
    return nullptr;
  }
};

struct BiasRelu : Ort::CustomOpBase<BiasRelu, Kernel, true> {
  const char* GetName() const { return "BiasRelu"; }
  size_t GetInputTypeCount() const { return 2; }
  size_t GetOutputTypeCount() const { return 1; }
  auto GetInputType(size_t) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
  auto GetOutputType(size_t) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }

  OrtStatusPtr CreateKernelV2(const OrtApi&, const OrtKernelInfo* info, void** kernel) const {
    *kernel = new Kernel{Ort::ConstKernelInfo(info).GetAttribute<float>("gain")};
    return nullptr;
  }
};

}  // namespace

extern "C" OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  static const BiasRelu op;
  auto* domain = new Ort::CustomOpDomain("com.acme");  // The sessions keep it.
  domain->Add(&op);
  Ort::UnownedSessionOptions(options).Add(*domain);
  return nullptr;
}
