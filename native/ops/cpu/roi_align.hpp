// The mean over upright regions on the CPU. E is separable, so each axis of a region is reduced
// once to weights on pixels, which all channels share.
#pragma once

#include "../roi_align.hpp"
#include "interleaved.hpp"

namespace opconform::cpu {

template <class Real>
class AxisWeights {
 public:
  struct Tap {
    Index pixel;
    Real weight;
  };

  AxisWeights() = default;

  AxisWeights(const Span<Real>& span, Index bins, Index extent, bool has_samples) {
    starts_.push_back(0);
    for (Index bin = 0; bin < bins; ++bin) {
      for (Index sample = 0; has_samples && sample < Index(span.samples); ++sample) {
        const Cell<Real> cell = edge_extended(span.at(bin, sample), Real(0), extent, 1);
        for (const int k : {0, 2}) {
          if (cell.pixel[k] >= 0) add(cell.pixel[k], cell.weight(k) / span.samples);
        }
      }
      starts_.push_back(taps_.size());
    }
  }

  const Tap* begin(Index bin) const { return taps_.data() + starts_[bin]; }
  const Tap* end(Index bin) const { return taps_.data() + starts_[bin + 1]; }

 private:
  // Samples come in order, so a pixel that this bin has met is one of its last two.
  void add(Index pixel, Real weight) {
    const Index size = taps_.size();
    for (Index i = std::max(starts_.back(), size - 2); i < size; ++i) {
      if (taps_[i].pixel != pixel) continue;
      taps_[i].weight += weight;
      return;
    }
    taps_.push_back({pixel, weight});
  }

  std::vector<Tap> taps_;
  std::vector<Index> starts_;
};

// The regions of one level.
template <class Real>
class MeanPooling {
 public:
  MeanPooling(const Pyramid<Real>& g, Index regions, int level, const Tensor& map)
      : batch_(map, g.bins.height * g.bins.width),
        bins_(g.bins),
        width_(map[3]),
        rows_(regions),
        columns_(regions) {
    for (Index r = 0; r < regions; ++r) {
      if (g.level(r) != level) continue;
      const Region<Real> region = g.region(r);
      batch_.regions_of_image[g.image(r)].push_back(r);
      rows_[r] = {region.rows, bins_.height, map[2], region.samples() > 0};
      columns_[r] = {region.columns, bins_.width, map[3], region.samples() > 0};
    }
  }

  void forward(const Call& call, const Real* input, Real* output) const {
    pool_blocks(call, batch_, input, output,
                [this](Index r, const Lanes<Real>* map, Lanes<Real>* bins) { pool(r, map, bins); });
  }

  // Writes all of grad.
  void backward(const Call& call, const Real* upstream, Real* grad) const {
    using Buffer = std::vector<Lanes<Real>>;
    for_blocks<Real>(call, batch_, [&] {
      return [&, map = Buffer(), bins = Buffer(batch_.bins)](Index n, Block<Real> block) mutable {
        map.assign(batch_.pixels, Lanes<Real>{});
        for (const Index r : batch_.regions_of_image[n]) {
          block.load(upstream, r, bins);
          unpool(r, bins.data(), map.data());
        }
        block.store(map, grad, n);
      };
    });
  }

 private:
  void pool(Index r, const Lanes<Real>* map, Lanes<Real>* bins) const {
    const AxisWeights<Real>&rows = rows_[r], &columns = columns_[r];
    for (Index p = 0; p < bins_.height; ++p, bins += bins_.width) {
      std::fill_n(bins, bins_.width, Lanes<Real>{});
      for (auto row = rows.begin(p); row != rows.end(p); ++row) {
        const Lanes<Real>* line = map + row->pixel * width_;
        for (Index q = 0; q < bins_.width; ++q) {
          Lanes<Real> sum{};
          for (auto tap = columns.begin(q), end = columns.end(q); tap != end; ++tap) {
            sum.add(tap->weight, line[tap->pixel]);
          }
          bins[q].add(row->weight, sum);
        }
      }
    }
  }

  void unpool(Index r, const Lanes<Real>* bins, Lanes<Real>* map) const {
    const AxisWeights<Real>&rows = rows_[r], &columns = columns_[r];
    for (Index p = 0; p < bins_.height; ++p, bins += bins_.width) {
      for (auto row = rows.begin(p); row != rows.end(p); ++row) {
        Lanes<Real>* line = map + row->pixel * width_;
        for (Index q = 0; q < bins_.width; ++q) {
          Lanes<Real> share{};
          share.add(row->weight, bins[q]);
          for (auto tap = columns.begin(q), end = columns.end(q); tap != end; ++tap) {
            line[tap->pixel].add(tap->weight, share);
          }
        }
      }
    }
  }

  Batch batch_;
  Bins bins_;
  Index width_;
  std::vector<AxisWeights<Real>> rows_, columns_;
};

}  // namespace opconform::cpu
