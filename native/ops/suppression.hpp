// Overlap of boxes, and the greedy pass that the suppression operators share.
#pragma once

#include "sort.hpp"

namespace opconform {

// Boxes are rows (x1, y1, x2, y2).
template <class Real>
OPCONFORM_FN Real upright_iou(const Real* a, const Real* b, Real offset) {
  const Real width = std::min(a[2], b[2]) - std::max(a[0], b[0]) + offset;
  const Real height = std::min(a[3], b[3]) - std::max(a[1], b[1]) + offset;
  if (!(width > 0 && height > 0)) return 0;
  const Real shared = width * height;
  const Real either = (a[2] - a[0] + offset) * (a[3] - a[1] + offset) +
                      (b[2] - b[0] + offset) * (b[3] - b[1] + offset) - shared;
  return either > 0 ? std::min(shared / either, Real(1)) : Real(0);
}

template <class Real>
void require_upright(Call& call, const Real* boxes, Index count) {
  call.require_all(
      count, "a box has x2 < x1 or y2 < y1", OPCONFORM_LAMBDA(Index i) {
        return !(boxes[4 * i + 2] < boxes[4 * i] || boxes[4 * i + 3] < boxes[4 * i + 1]);
      });
}

inline double read_iou_threshold(const Call& call) {
  const double threshold = call.attrs.real("iou_threshold");
  require(threshold >= 0 && threshold <= 1, "iou_threshold must lie in [0, 1]");
  return threshold;
}

// For each line, the ranks that were kept ([lines, length], in visiting order) and their number.
struct Kept {
  const Index* ranks;
  const Index* counts;
};

// Visits the ranks of each line in order, and keeps each for which is_candidate(line, rank) holds
// and no kept one suppresses(line, kept_rank, rank). All pairs are compared in parallel first.
template <class IsCandidate, class Suppresses>
Kept greedy_pass(Call& call, Index lines, Index length, IsCandidate is_candidate,
                 Suppresses suppresses) {
  const Index words = (length + 63) / 64, rows = times(lines, length);
  uint64_t* victims = call.scratch<uint64_t>(times(rows, words));
  uint64_t* dropped = call.fill(call.scratch<uint64_t>(lines * words), lines * words, uint64_t(0));
  Index *ranks = call.scratch<Index>(rows), *counts = call.scratch<Index>(lines);
  call.parallel(
      rows * words, OPCONFORM_LAMBDA(Index i) {
        const Index line = i / words / length, rank = i / words % length, first = i % words * 64;
        const Index end = is_candidate(line, rank) ? std::min(first + 64, length) : 0;
        uint64_t bits = 0;
        for (Index other = std::max(first, rank + 1); other < end; ++other) {
          if (suppresses(line, rank, other)) bits |= uint64_t(1) << (other - first);
        }
        victims[i] = bits;
      });
  call.parallel(
      lines, OPCONFORM_LAMBDA(Index line) {
        uint64_t* gone = dropped + line * words;
        Index count = 0;
        for (Index rank = 0; rank < length; ++rank) {
          if (!is_candidate(line, rank) || (gone[rank / 64] >> (rank % 64) & 1)) continue;
          ranks[line * length + count++] = rank;
          const uint64_t* row = victims + (line * length + rank) * words;
          for (Index word = rank / 64; word < words; ++word) gone[word] |= row[word];
        }
        counts[line] = count;
      });
  return {ranks, counts};
}

}  // namespace opconform
