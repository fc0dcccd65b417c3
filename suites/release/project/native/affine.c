/* output = factor * x * scale + shift, in float32, on the bare C ABI. scale and shift may be
 * absent, and only x has a gradient. */
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "opconform/abi.h"

/* Libraries that were built with an earlier release have this layout. */
_Static_assert(OPCONFORM_ABI_VERSION == 1, "version");
_Static_assert(sizeof(OpconformTensor) == 208 && offsetof(OpconformTensor, dtype) == 8 &&
                   offsetof(OpconformTensor, shape) == 16 && sizeof(OpconformOperator) == 16,
               "tensor");
_Static_assert(sizeof(OpconformCall) == 3904 && offsetof(OpconformCall, inputs) == 16 &&
                   offsetof(OpconformCall, outputs) == 32 &&
                   offsetof(OpconformCall, stream) == 3376 &&
                   offsetof(OpconformCall, message) == 3392,
               "call");

static const OpconformOperator operators[] = {{"affine", 0}, {"affine_grad", 0}};

int32_t opconform_abi_version(void) {
  return OPCONFORM_ABI_VERSION;
}

const OpconformOperator* opconform_operator(int32_t index) {
  return index >= 0 && index < 2 ? &operators[index] : NULL;
}

static int is_gradient(const OpconformCall* call) {
  return strcmp(call->name, "affine_grad") == 0;
}

static float element(const OpconformCall* call, int input, int64_t i, float if_absent) {
  if (input >= call->input_count - is_gradient(call)) return if_absent;
  if (call->inputs[input].dtype == OPCONFORM_ABSENT) return if_absent;
  return ((const float*)call->inputs[input].data)[i];
}

int32_t opconform_plan(OpconformCall* call) {
  for (int i = 0; i < call->input_count; ++i) {
    const OpconformTensor* input = &call->inputs[i];
    if (i > 0 && input->dtype == OPCONFORM_ABSENT) continue;
    if (input->dtype != OPCONFORM_FLOAT32 || input->rank != 1 ||
        input->shape[0] != call->inputs[0].shape[0]) {
      snprintf(call->message, sizeof(call->message), "it takes float32 vectors of one length");
      return OPCONFORM_INVALID;
    }
  }
  call->outputs[0] = call->inputs[0];
  call->outputs[0].origin[0] = 0;
  call->output_count = 1;
  call->workspace_bytes = 0;
  return OPCONFORM_OK;
}

int32_t opconform_run(OpconformCall* call) {
  double factor = 0;
  if (sscanf(call->attributes, " { \"factor\" : %lf", &factor) != 1) return OPCONFORM_FAILED;
  const float* cotangent = (const float*)call->inputs[call->input_count - 1].data;
  float* output = (float*)call->outputs[0].data;
  for (int64_t i = 0; i < call->inputs[0].shape[0]; ++i) {
    const double slope = factor * element(call, 1, i, 1);
    output[i] = is_gradient(call) ? slope * cotangent[i]
                                  : slope * element(call, 0, i, 0) + element(call, 2, i, 0);
  }
  return OPCONFORM_OK;
}
