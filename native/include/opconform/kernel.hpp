// All that a kernel file needs. A kernel is one function of a Call, which is run twice: to plan,
// when outputs and scratch are only measured and loops do nothing, and then for real. So it must
// ask for the same scratch both times, and touch elements only inside loops.
#pragma once

#include <type_traits>
#include <utility>

#include "opconform/attributes.hpp"
#include "opconform/float16.hpp"
#include "opconform/float8.hpp"
#include "opconform/tensor.hpp"

namespace opconform {

template <class T>
constexpr int32_t dtype_of = std::is_same_v<T, float>        ? OPCONFORM_FLOAT32
                             : std::is_same_v<T, double>     ? OPCONFORM_FLOAT64
                             : std::is_same_v<T, bool>       ? OPCONFORM_BOOL
                             : std::is_same_v<T, int8_t>     ? OPCONFORM_INT8
                             : std::is_same_v<T, uint8_t>    ? OPCONFORM_UINT8
                             : std::is_same_v<T, Float8E4M3> ? OPCONFORM_FLOAT8_E4M3FN
                             : std::is_same_v<T, Float8E5M2> ? OPCONFORM_FLOAT8_E5M2
                             : std::is_same_v<T, int16_t>    ? OPCONFORM_INT16
                             : std::is_same_v<T, int32_t>    ? OPCONFORM_INT32
                                                             : OPCONFORM_INT64;
constexpr int kAnyRank = -1;

class Call {
 public:
  Call(OpconformCall& raw, bool planning);
  ~Call();

  const Attributes attrs;

  bool planning() const { return planning_; }
  int threads() const { return std::max(raw_.threads, 1); }
  bool portable() const { return raw_.portable != 0; }

  // The dtype of the first input, which the others share unless the kernel names another.
  int32_t dtype() const { return input_dtype(leading_input_); }
  // Lets another input than the first decide `dtype`, as where the first is quantised.
  void take_dtype_from(int index) { leading_input_ = index; }
  int32_t input_dtype(int index) const;
  // Leaves out the cotangents of a gradient kernel.
  int input_count() const { return raw_.input_count - cotangent_count_; }
  bool has_input(int index) const;
  Tensor input(int index, const char* name, int rank = kAnyRank, int32_t dtype = 0);
  // A gradient kernel that takes more than one cotangent says so before it reads any input.
  void expect_cotangents(int count);
  Tensor cotangent(const Shape& shape, int index = 0, int32_t dtype = 0);
  // The values of an int64 vector that sizes an output, which must be registered as a host input.
  // A host that only traces shapes has no data to give: then every value is 1.
  std::vector<Index> host_values(int index, const char* name);
  // Declares the next output.
  Tensor output(const Shape& shape, int32_t dtype = 0);
  // Gives the length of every output that was declared with at_most.
  void set_count(Index count);

  template <class T>
  T* scratch(Index count) {
    return static_cast<T*>(reserve(times(count, sizeof(T))));
  }

  // Elements as T. 16-bit floats are seen as float, through scratch, and rounded once at the end.
  template <class T>
  const T* read(const Tensor& tensor) {
    return static_cast<const T*>(elements(tensor, dtype_of<T>, false));
  }

  template <class T>
  T* write(const Tensor& tensor) {
    return static_cast<T*>(elements(tensor, dtype_of<T>, true));
  }

  template <class T>
  T* zeros(const Tensor& tensor) {
    return fill(write<T>(tensor), tensor.size(), T(0));
  }

  template <class T>
  T* fill(T* target, Index count, T value) {
    parallel(count, OPCONFORM_LAMBDA(Index i) { target[i] = value; });
    return target;
  }

  // Calls body(i) for each i below count, in any order. No two may write one element.
  template <class Body>
  void parallel(Index count, Body body) {
    if (!planning_ && count > 0) launch(count, threads(), raw_.stream, body);
  }

  // Like parallel, for a body that writes with add_to. On the CPU it takes one thread.
  template <class Body>
  void scatter(Index count, Body body) {
    if (!planning_ && count > 0) launch(count, 1, raw_.stream, body);
  }

  // One value that a loop wrote; zero while planning. On a GPU this waits for the stream.
  template <class T>
  T fetch(const T* source) {
    T value{};
    if (!planning_) copy_to_host(&value, source, sizeof(T), raw_.stream);
    return value;
  }

  // Rejects the call unless holds(i) for each i below count. Use it before writing any output.
  template <class Holds>
  void require_all(Index count, const char* message, Holds holds) {
    int32_t* broken = fill(scratch<int32_t>(1), 1, 0);
    scatter(
        count, OPCONFORM_LAMBDA(Index i) {
          if (!holds(i)) *broken = 1;
        });
    require(!fetch(broken), message);
  }

  void finish();

 private:
  void* reserve(Index bytes);
  void* elements(const Tensor& tensor, int32_t dtype, bool is_output);
  Tensor describe(int index, const char* name, int32_t dtype) const;

  OpconformCall& raw_;
  const bool planning_;
  int cotangent_count_;
  int leading_input_ = 0;
  int inputs_read_ = 0;
  int outputs_declared_ = 0;
  Index reserved_ = 0;
  std::vector<std::pair<Tensor, const float*>> to_narrow_;
};

using Kernel = void (*)(Call&);

struct Registration {
  Registration(const char* name, Kernel kernel, uint32_t host_inputs = 0);
};

// Runs the instance of a kernel that suits Call::dtype.
void dispatch(Call& call, Kernel as_float, Kernel as_double, Kernel as_int32 = nullptr,
              Kernel as_int64 = nullptr);

}  // namespace opconform

// Offers `template <class Real> void kernel(Call&)` as an operator on the four float dtypes.
#define OPCONFORM_FLOAT_OPERATOR(name, kernel)                                                 \
  static const ::opconform::Registration name##_registration(#name, [](::opconform::Call& c) { \
    ::opconform::dispatch(c, kernel<float>, kernel<double>);                                   \
  })

// The same with int32 and int64 too. A third argument is the mask of host inputs.
#define OPCONFORM_ANY_OPERATOR(name, kernel, ...)                                                  \
  static const ::opconform::Registration name##_registration(                                      \
      #name,                                                                                       \
      [](::opconform::Call& c) {                                                                   \
        ::opconform::dispatch(c, kernel<float>, kernel<double>, kernel<int32_t>, kernel<int64_t>); \
      },                                                                                           \
      uint32_t(__VA_ARGS__))
