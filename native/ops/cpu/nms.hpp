// nms for one CPU thread: each candidate meets only the boxes kept so far, a vector at a time.
#pragma once

#include "../suppression.hpp"

namespace opconform::cpu {

template <class Real>
class KeptBoxes {
 public:
  KeptBoxes(Call& call, Index most, Real offset) : offset_(offset) {
    for (Real*& column : columns_) column = call.scratch<Real>(most);
  }

  Index count() const { return count_; }

  void add(const Real* box) {
    for (int side = 0; side < 4; ++side) columns_[side][count_] = box[side];
    columns_[4][count_++] = Upright::area(box, offset_);
  }

  bool suppress(const Real* box, Real threshold) const {
    constexpr Index kBlock = 64;
    for (Index first = 0; first < count_; first += kBlock) {
      if (count_above(box, threshold, first, std::min(first + kBlock, count_))) return true;
    }
    return false;
  }

 private:
  // The arithmetic of Upright::iou without its branches, so that the compiler uses vectors.
  int count_above(const Real* box, Real threshold, Index first, Index end) const {
    const Real x1 = box[0], y1 = box[1], x2 = box[2], y2 = box[3];
    const Real area = Upright::area(box, offset_);
    int above = 0;
    for (Index k = first; k < end; ++k) {
      const Real left = columns_[0][k], top = columns_[1][k];
      const Real right = columns_[2][k], bottom = columns_[3][k];
      const Real width = std::min(right, x2) - std::max(left, x1) + offset_;
      const Real height = std::min(bottom, y2) - std::max(top, y1) + offset_;
      const Real shared = width * height, either = columns_[4][k] + area - shared;
      above += (width > 0) & (height > 0) & (shared / either > threshold);
    }
    return above;
  }

  const Real offset_;
  Real* columns_[5];  // x1, y1, x2, y2 and the area.
  Index count_ = 0;
};

// Writes the indices of the first `most` boxes that are kept, and gives their number.
template <class Real, class IsCandidate>
Index nms(Call& call, const Real* boxes, const Real* scores, Index n, IsCandidate is_candidate,
          Real iou_threshold, Real offset, Index most, Index* indices) {
  Index* order = call.scratch<Index>(n);
  KeptBoxes<Real> kept(call, most, offset);
  if (call.planning()) return 0;

  Index candidates = 0;
  for (Index box = 0; box < n; ++box) {
    if (is_candidate(box)) order[candidates++] = box;
  }
  std::stable_sort(order, order + candidates,
                   [scores](Index a, Index b) { return precedes(scores[a], scores[b], true); });
  for (Index rank = 0; rank < candidates && kept.count() < most; ++rank) {
    const Real* box = boxes + 4 * order[rank];
    // No IoU is above 1, though a rounded quotient may be.
    if (iou_threshold < 1 && kept.suppress(box, iou_threshold)) continue;
    indices[kept.count()] = order[rank];
    kept.add(box);
  }
  return kept.count();
}

}  // namespace opconform::cpu
