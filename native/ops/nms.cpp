#include "suppression.hpp"

namespace opconform {
namespace {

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
  require_upright(call, boxes, n);

  const Index* order = sorted_positions(call, scores, 1, n, true);
  const Kept kept = greedy_pass(
      call, 1, n,
      OPCONFORM_LAMBDA(Index, Index rank) {
        return !filters || scores[order[rank]] > score_threshold;
      },
      OPCONFORM_LAMBDA(Index, Index a, Index b) {
        return upright_iou(boxes + 4 * order[a], boxes + 4 * order[b], offset) > iou_threshold;
      });

  const Index most = max_num > 0 ? std::min(max_num, n) : n;
  const Index count = std::min(call.fetch(kept.counts), most);
  Real* dets = call.zeros<Real>(call.output({at_most(most), fixed(5)}));
  Index* indices = call.write<Index>(call.output({at_most(most)}, OPCONFORM_INT64));
  call.parallel(
      count, OPCONFORM_LAMBDA(Index k) {
        const Index box = indices[k] = order[kept.ranks[k]];
        for (int column = 0; column < 4; ++column) dets[5 * k + column] = boxes[4 * box + column];
        dets[5 * k + 4] = scores[box];
      });
  call.set_count(count);
}

OPCONFORM_FLOAT_OPERATOR(nms, nms);

}  // namespace
}  // namespace opconform
