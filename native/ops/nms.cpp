#include "suppression.hpp"

#ifndef __CUDACC__
#include "cpu/nms.hpp"
#endif

namespace opconform {
namespace {

// Writes the indices of the first `most` boxes that are kept, and gives their number.
template <class Real, class IsCandidate>
Index pick(Call& call, const Real* boxes, const Real* scores, Index n, IsCandidate is_candidate,
           Real iou_threshold, Real offset, Index most, Index* indices) {
#ifndef __CUDACC__
  if (!call.portable()) {
    return cpu::nms(call, boxes, scores, n, is_candidate, iou_threshold, offset, most, indices);
  }
#endif
  const Index* order = sorted_positions(call, scores, 1, n, true);
  const Kept kept = greedy_pass(
      call, 1, n, OPCONFORM_LAMBDA(Index, Index rank) { return is_candidate(order[rank]); },
      OPCONFORM_LAMBDA(Index, Index a, Index b) {
        return Upright::iou(boxes + 4 * order[a], boxes + 4 * order[b], offset) > iou_threshold;
      });
  const Index count = std::min(call.fetch(kept.counts), most);
  call.parallel(count, OPCONFORM_LAMBDA(Index k) { indices[k] = order[kept.ranks[k]]; });
  return count;
}

template <class Real>
void nms(Call& call) {
  const Tensor boxes_tensor = call.input(0, "boxes", 2), scores_tensor = call.input(1, "scores");
  const Index n = boxes_tensor[0];
  boxes_tensor.require_shape({n, 4});
  scores_tensor.require_shape({n});
  const Real iou_threshold = Real(read_iou_threshold(call));
  const Real offset = Real(call.attrs.choice("offset", {"0", "1"}));
  const bool filters = call.attrs.real("score_threshold") > 0;
  const Real score_threshold = as_stored<Real>(call.dtype(), call.attrs.real("score_threshold"));
  const Index max_num = call.attrs.integer("max_num");
  const Real *boxes = call.read<Real>(boxes_tensor), *scores = call.read<Real>(scores_tensor);
  Upright::require_valid(call, boxes, n);

  const Index most = max_num > 0 ? std::min(max_num, n) : n;
  Real* dets = call.zeros<Real>(call.output({at_most(most), fixed(5)}));
  Index* indices = call.write<Index>(call.output({at_most(most)}, OPCONFORM_INT64));
  const Index count = pick(
      call, boxes, scores, n,
      OPCONFORM_LAMBDA(Index box) { return !filters || scores[box] > score_threshold; },
      iou_threshold, offset, most, indices);
  call.parallel(
      count, OPCONFORM_LAMBDA(Index k) {
        write_detection<Upright>(dets, k, boxes + 4 * indices[k], scores[indices[k]]);
      });
  call.set_count(count);
}

OPCONFORM_FLOAT_OPERATOR(nms, nms);

}  // namespace
}  // namespace opconform
