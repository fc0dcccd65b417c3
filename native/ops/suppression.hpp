// The greedy pass that the suppression operators share.
#pragma once

#include "overlap.hpp"
#include "sort.hpp"

namespace opconform {

inline double read_iou_threshold(const Call& call) {
  const double threshold = call.attrs.real("iou_threshold");
  require(threshold >= 0 && threshold <= 1, "iou_threshold must lie in [0, 1]");
  return threshold;
}

// A row of dets is a box and then its score.
template <class Box, class Real>
OPCONFORM_FN void write_detection(Real* dets, Index row, const Real* box, Real score) {
  Real* det = dets + row * (Box::kColumns + 1);
  for (Index column = 0; column < Box::kColumns; ++column) det[column] = box[column];
  det[Box::kColumns] = score;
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
