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

/* X(NAME, name, ONNX's element type number, bytes). Written by scripts/generate_abi.py. */
/* clang-format off */
#define OPCONFORM_DTYPES(X) \
  X(FLOAT32, "float32", 1, 4) \
  X(FLOAT64, "float64", 11, 8) \
  X(FLOAT16, "float16", 10, 2) \
  X(BFLOAT16, "bfloat16", 16, 2) \
  X(INT32, "int32", 6, 4) \
  X(INT64, "int64", 7, 8) \
  X(BOOL, "bool", 9, 1) \
  X(INT8, "int8", 3, 1) \
  X(UINT8, "uint8", 2, 1) \
  X(INT16, "int16", 5, 2) \
  X(FLOAT8_E4M3FN, "float8_e4m3fn", 17, 1) \
  X(FLOAT8_E5M2, "float8_e5m2", 19, 1)
/* clang-format on */

/* The dtype of a tensor: OPCONFORM_FLOAT32 and so on. */
#define OPCONFORM_DTYPE_CONSTANT(NAME, name, number, bytes) , OPCONFORM_##NAME = number
enum { OPCONFORM_ABSENT = 0 OPCONFORM_DTYPES(OPCONFORM_DTYPE_CONSTANT) };
#undef OPCONFORM_DTYPE_CONSTANT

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
  const char* name;     /* NAME_grad takes NAME's inputs, then the cotangents. */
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
