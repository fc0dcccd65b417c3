// roi_pool on the CPU, a block of channels at a time.
#pragma once

#include <array>

#include "../roi_pool.hpp"
#include "interleaved.hpp"

namespace opconform::cpu {

template <class Real>
class MaxPooling {
 public:
  MaxPooling(const PixelGrid<Real>& grid, Index regions, const Tensor& map)
      : batch_(map, grid.bins.height * grid.bins.width), bins_(grid.bins), width_(grid.width) {
    for (Index r = 0; r < regions; ++r) {
      batch_.regions_of_image[grid.image(r)].push_back(r);
      for (Index p = 0; p < bins_.height; ++p) rows_.push_back(grid.rows(r, p));
      for (Index q = 0; q < bins_.width; ++q) columns_.push_back(grid.columns(r, q));
    }
  }

  void forward(const Call& call, const Real* input, Real* output) const {
    pool_blocks(call, batch_, input, output,
                [this](Index r, const Lanes<Real>* map, Lanes<Real>* bins) {
                  std::fill_n(bins, batch_.bins, Lanes<Real>{});
                  for_filled_bins(r, [&](Index bin, Pixels rows, Pixels columns) {
                    bins[bin] = maximum(map, rows, columns);
                  });
                });
  }

  // Writes all of grad.
  void backward(const Call& call, const Real* input, const Real* upstream, Real* grad) const {
    for_blocks<Real>(call, batch_, [&] {
      return
          [&, map = std::vector<Lanes<Real>>(batch_.pixels)](Index n, Block<Real> block) mutable {
            Real* planes = grad + (n * block.channels + block.first) * batch_.pixels;
            std::fill_n(planes, block.count * batch_.pixels, Real(0));
            if (batch_.regions_of_image[n].empty()) return;
            block.load(input, n, map);
            for (const Index r : batch_.regions_of_image[n]) {
              const Real* amounts = upstream + (r * block.channels + block.first) * batch_.bins;
              for_filled_bins(r, [&](Index bin, Pixels rows, Pixels columns) {
                const Picks picks = first_maximal(map.data(), rows, columns);
                for (int k = 0; k < block.count; ++k) {
                  planes[k * batch_.pixels + picks[k]] += amounts[k * batch_.bins + bin];
                }
              });
            }
          };
    });
  }

 private:
  using Offset = std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>;
  using Picks = std::array<Offset, Lanes<Real>::kCount>;
  typedef Offset Offsets __attribute__((vector_size(16)));

  template <class Visit>
  void for_filled_bins(Index r, Visit visit) const {
    for (Index p = 0; p < bins_.height; ++p) {
      const Pixels rows = rows_[r * bins_.height + p];
      for (Index q = 0; rows.begin < rows.end && q < bins_.width; ++q) {
        const Pixels columns = columns_[r * bins_.width + q];
        if (columns.begin < columns.end) visit(p * bins_.width + q, rows, columns);
      }
    }
  }

  Lanes<Real> maximum(const Lanes<Real>* map, Pixels rows, Pixels columns) const {
    Lanes<Real> top = map[rows.begin * width_ + columns.begin];
    for (Index i = rows.begin; i < rows.end; ++i) {
      for (Index at = i * width_ + columns.begin; at < i * width_ + columns.end; ++at) {
        top.low = top.low > map[at].low ? top.low : map[at].low;
        top.high = top.high > map[at].high ? top.high : map[at].high;
      }
    }
    return top;
  }

  Picks first_maximal(const Lanes<Real>* map, Pixels rows, Pixels columns) const {
    Lanes<Real> top = map[rows.begin * width_ + columns.begin];
    Offsets low = Offsets{} + Offset(rows.begin * width_ + columns.begin), high = low;
    for (Index i = rows.begin; i < rows.end; ++i) {
      Offsets here = Offsets{} + Offset(i * width_ + columns.begin);
      for (Index at = i * width_ + columns.begin; at < i * width_ + columns.end; ++at, here += 1) {
        const Lanes<Real> before = top;
        top.low = map[at].low > top.low ? map[at].low : top.low;
        top.high = map[at].high > top.high ? map[at].high : top.high;
        low = top.low == before.low ? low : here;
        high = top.high == before.high ? high : here;
      }
    }
    Picks picks;
    std::memcpy(picks.data(), &low, sizeof low);
    std::memcpy(picks.data() + Lanes<Real>::kPerVector, &high, sizeof high);
    return picks;
  }

  Batch batch_;
  Bins bins_;
  Index width_;
  std::vector<Pixels> rows_, columns_;
};

}  // namespace opconform::cpu
