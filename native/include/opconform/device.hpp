// What differs between the CPU build and the CUDA build of a kernel file.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>

#ifdef __CUDACC__
#include <cuda_runtime.h>
#define OPCONFORM_FN __host__ __device__ inline
#define OPCONFORM_LAMBDA [=] __device__
#else
#include <functional>
#include <future>
#include <vector>
#define OPCONFORM_FN inline
#define OPCONFORM_LAMBDA [=]
#endif

namespace opconform {

using Index = int64_t;

// The write of a Call::scatter loop, where several indices may reach one element.
template <class T>
OPCONFORM_FN void add_to(T* target, T value) {
#ifdef __CUDA_ARCH__
  atomicAdd(target, value);
#else
  *target += value;
#endif
}

#ifdef __CUDACC__

inline void check_cuda(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

template <class Body>
__global__ void grid_stride_loop(Index count, Body body) {
  const Index stride = Index(gridDim.x) * blockDim.x;
  for (Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += stride) body(i);
}

template <class Body>
void launch(Index count, int /*threads*/, void* stream, Body body) {
  constexpr Index kBlock = 256, kMostBlocks = 1 << 20;
  const auto blocks = unsigned(std::min((count + kBlock - 1) / kBlock, kMostBlocks));
  grid_stride_loop<<<blocks, kBlock, 0, cudaStream_t(stream)>>>(count, body);
  check_cuda(cudaGetLastError());
}

inline void copy_to_host(void* target, const void* source, size_t bytes, void* stream) {
  check_cuda(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToHost, cudaStream_t(stream)));
  check_cuda(cudaStreamSynchronize(cudaStream_t(stream)));
}

#else

// Calls part(begin, end) on equal shares of [0, count). The threads last for one loop, because a
// pool would not survive a fork of the host. It is no template, because each instance of std::async
// is slow to compile.
inline void share_out(Index count, Index threads, const std::function<void(Index, Index)>& part) {
  const Index share = (count + threads - 1) / threads;
  std::vector<std::future<void>> others;
  for (Index begin = share; begin < count; begin += share) {
    const Index end = std::min(begin + share, count);
    others.push_back(std::async(std::launch::async, [&part, begin, end] { part(begin, end); }));
  }
  part(0, share);
  for (auto& other : others) other.get();
}

template <class Body>
void launch(Index count, int threads, void* /*stream*/, Body body) {
  constexpr Index kIndicesWorthAThread = 1 << 14;
  const Index useful = std::clamp<Index>(count / kIndicesWorthAThread, 1, std::max(threads, 1));
  share_out(count, useful, [&body](Index begin, Index end) {
    const Body own = body;  // No store can reach a local copy, so its captures stay in registers.
    for (Index i = begin; i < end; ++i) own(i);
  });
}

inline void copy_to_host(void* target, const void* source, size_t bytes, void* /*stream*/) {
  std::memcpy(target, source, bytes);
}

#endif

}  // namespace opconform
