/* The C ABI between a kernel library and its hosts. A host calls opconform_plan, allocates the
 * outputs and the workspace that it names, and calls opconform_run with the same call. */
#ifndef OPCONFORM_ABI_H_
#define OPCONFORM_ABI_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPCONFORM_EXPORT __attribute__((visibility("default")))

enum { OPCONFORM_ABI_VERSION = 1, OPCONFORM_MAX_RANK = 16, OPCONFORM_MAX_OUTPUTS = 16 };

/* ONNX's element type numbers. */
enum {
  OPCONFORM_ABSENT = 0,
  OPCONFORM_FLOAT32 = 1,
  OPCONFORM_INT32 = 6,
  OPCONFORM_INT64 = 7,
  OPCONFORM_FLOAT16 = 10,
  OPCONFORM_FLOAT64 = 11,
  OPCONFORM_BFLOAT16 = 16
};

/* Where an output extent comes from, for hosts that trace symbolic shapes. A value from 0 up is
 * input * OPCONFORM_MAX_RANK + axis: the extent is a copy of that one. */
enum {
  OPCONFORM_COMPUTED = -1, /* From the shapes of the inputs, or from a host input. */
  OPCONFORM_FIXED = -2,    /* From the attributes alone. */
  OPCONFORM_COUNTED = -3   /* From the data: plan gives an upper bound, and run the count. */
};

enum { OPCONFORM_OK = 0, OPCONFORM_INVALID = 1, OPCONFORM_FAILED = 2 };

/* Contiguous and row-major. */
typedef struct {
  void* data;
  int32_t dtype;
  int32_t rank;
  int64_t shape[OPCONFORM_MAX_RANK];
  int32_t origin[OPCONFORM_MAX_RANK];
} OpconformTensor;

typedef struct {
  const char* name;     /* NAME_grad takes NAME's inputs, then the cotangent. */
  uint32_t host_inputs; /* Bit i: plan reads input i, so its data is on the host. */
} OpconformOperator;

typedef struct {
  const char* name;
  const char* attributes; /* A flat JSON object, with every attribute written out. */
  const OpconformTensor* inputs;
  int32_t input_count;
  int32_t output_count;
  OpconformTensor outputs[OPCONFORM_MAX_OUTPUTS];
  void* workspace; /* Aligned to 16 bytes or more. */
  int64_t workspace_bytes;
  void* stream;     /* A cudaStream_t, in a CUDA library. */
  int32_t threads;  /* The most that a CPU kernel may use. */
  int32_t portable; /* Not zero: leave out the tuned paths. */
  char message[512];
} OpconformCall;

OPCONFORM_EXPORT int32_t opconform_abi_version(void);

/* NULL past the last operator. */
OPCONFORM_EXPORT const OpconformOperator* opconform_operator(int32_t index);

/* Validates shapes and attributes, and fills in the outputs' descriptors and workspace_bytes. */
OPCONFORM_EXPORT int32_t opconform_plan(OpconformCall* call);

/* Writes no output unless the input is valid. Lowers each counted extent to its count. */
OPCONFORM_EXPORT int32_t opconform_run(OpconformCall* call);

#ifdef __cplusplus
}
#endif
#endif
