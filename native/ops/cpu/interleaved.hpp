// Pooling regions from several channels at once. A block of channels is interleaved, so that one
// vector instruction serves them all, and every region is pooled from it while it is in cache.
#pragma once

#include "opconform/kernel.hpp"

namespace opconform::cpu {

// One pixel, or one bin, of each channel in a block.
template <class Real>
struct Lanes {
  // Every x86-64 and ARM64 processor has vectors of 16 bytes.
  typedef Real Vector __attribute__((vector_size(16)));
  static constexpr int kPerVector = 16 / sizeof(Real), kCount = 2 * kPerVector;

  Vector low, high;

  Real get(int lane) const { return lane < kPerVector ? low[lane] : high[lane - kPerVector]; }

  void add(Real weight, const Lanes& other) {
    low += weight * other.low;
    high += weight * other.high;
  }
};

// A pixel's offset must fit a lane as wide as a float.
inline bool can_interleave(const Call& call, const Tensor& map, const Tensor& pooled) {
  return !call.planning() && !call.portable() && map.size() > 0 && pooled.size() > 0 &&
         map.size(2, 4) <= INT32_MAX;
}

// A map, and the regions that are pooled from it.
struct Batch {
  Index channels, pixels, bins;
  std::vector<std::vector<Index>> regions_of_image;

  Batch(const Tensor& map, Index bins)
      : channels(map[1]), pixels(map.size(2, 4)), bins(bins), regions_of_image(map[0]) {}
};

// Some neighbouring channels of tensors shaped [any, channels, size].
template <class Real>
struct Block {
  Index channels, first;
  int count;

  // Spare lanes repeat the last channel.
  void load(const Real* tensor, Index item, std::vector<Lanes<Real>>& lanes) const {
    constexpr int kCount = Lanes<Real>::kCount;
    const Index size = lanes.size();
    const Real* planes[kCount];
    for (int k = 0; k < kCount; ++k) {
      planes[k] = tensor + (item * channels + first + std::min(k, count - 1)) * size;
    }
    for (Index i = 0; i < size; ++i) {
      Lanes<Real> pixel{};
      for (int k = 0; k < kCount / 2; ++k) {
        pixel.low[k] = planes[k][i];
        pixel.high[k] = planes[kCount / 2 + k][i];
      }
      lanes[i] = pixel;
    }
  }

  void store(const std::vector<Lanes<Real>>& lanes, Real* tensor, Index item) const {
    constexpr Index kStretch = 256;  // Short enough to stay in cache for every lane.
    const Index size = lanes.size();
    for (Index begin = 0; begin < size; begin += kStretch) {
      const Index end = std::min(begin + kStretch, size);
      for (int k = 0; k < count; ++k) {
        Real* plane = tensor + (item * channels + first + k) * size;
        for (Index i = begin; i < end; ++i) plane[i] = lanes[i].get(k);
      }
    }
  }
};

// Each thread calls make_body once, for its own buffers, then body(image, block) on its share.
template <class Real, class MakeBody>
void for_blocks(const Call& call, const Batch& batch, MakeBody make_body) {
  constexpr Index kCount = Lanes<Real>::kCount, kElementsWorthAThread = 1 << 14;
  const Index images = batch.regions_of_image.size();
  const Index blocks = (batch.channels + kCount - 1) / kCount * images;
  Index elements = 0;
  for (const auto& regions : batch.regions_of_image) {
    elements += batch.channels * (batch.pixels + batch.bins * Index(regions.size()));
  }
  const Index threads = std::clamp<Index>(elements / kElementsWorthAThread, 1, call.threads());
  share_out(blocks, threads, [&](Index begin, Index end) {
    auto body = make_body();
    for (Index i = begin; i < end; ++i) {
      const Index first = i / images * kCount;
      body(i % images,
           Block<Real>{batch.channels, first, int(std::min(kCount, batch.channels - first))});
    }
  });
}

// pool(r, map, bins) fills the bins of region r.
template <class Real, class Pool>
void pool_blocks(const Call& call, const Batch& batch, const Real* input, Real* output, Pool pool) {
  using Buffer = std::vector<Lanes<Real>>;
  for_blocks<Real>(call, batch, [&] {
    return [&, map = Buffer(batch.pixels), bins = Buffer(batch.bins)](Index image,
                                                                      Block<Real> block) mutable {
      if (batch.regions_of_image[image].empty()) return;
      block.load(input, image, map);
      for (const Index r : batch.regions_of_image[image]) {
        pool(r, map.data(), bins.data());
        block.store(bins, output, r);
      }
    };
  });
}

}  // namespace opconform::cpu
