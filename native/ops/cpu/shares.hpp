// Threads and vector instructions for a tuned CPU path.
#pragma once

#include "opconform/kernel.hpp"

namespace opconform::cpu {

// One AVX2 register, or two of SSE or NEON.
template <class Real>
struct Wide {
  typedef Real Vector __attribute__((vector_size(32)));
  // The same, at any element of an array of Real.
  typedef Real InArray __attribute__((vector_size(32), aligned(sizeof(Real)), may_alias));
  static constexpr Index kLanes = sizeof(Vector) / sizeof(Real);
};

#if defined(__x86_64__) && defined(__GNUC__)

template <class Body>
__attribute__((target("avx2,fma"), flatten)) void compiled_for_avx2(const Body& body) {
  body();
}

// The body, with all that it calls, is compiled twice, so the library runs on any x86-64.
template <class Body>
void with_wide_vectors(const Body& body) {
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    compiled_for_avx2(body);
  } else {
    body();
  }
}

#else

template <class Body>
void with_wide_vectors(const Body& body) {
  body();
}

#endif

// Calls part(begin, end) on shares of [0, count), on as many threads as the work is worth. A step
// is about one element read and combined. Like Call::parallel, it does nothing while planning.
template <class Part>
void in_shares(const Call& call, Index count, double steps_each, const Part& part) {
  constexpr double kStepsWorthAThread = 1 << 17;
  if (call.planning() || count == 0) return;
  const double useful = double(count) * steps_each / kStepsWorthAThread;
  share_out(count, Index(std::clamp(useful, 1.0, double(call.threads()))), part);
}

// The first multiple of `size` past `index`.
inline Index next_multiple(Index index, Index size) {
  return (index / size + 1) * size;
}

}  // namespace opconform::cpu
