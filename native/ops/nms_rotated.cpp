#include "suppression.hpp"

namespace opconform {
namespace {

template <class Real>
void nms_rotated(Call& call) {
  const Tensor boxes_tensor = call.input(0, "boxes", 3), scores_tensor = call.input(1, "scores", 3);
  const Index batch = boxes_tensor[0], n = boxes_tensor[1], classes = scores_tensor[1];
  boxes_tensor.require_shape({batch, n, 5});
  scores_tensor.require_shape({batch, classes, n});
  const Real iou_threshold = Real(read_iou_threshold(call));
  const Real score_threshold = as_stored<Real>(call.dtype(), call.attrs.real("score_threshold"));
  const Real *boxes = call.read<Real>(boxes_tensor), *scores = call.read<Real>(scores_tensor);
  Rotated::require_valid(call, boxes, batch * n);

  // A line is one class of one image.
  const Index lines = n ? batch * classes : 0;
  const Index* order = sorted_positions(call, scores, lines, n, true);
  const Kept kept = greedy_pass(
      call, lines, n,
      OPCONFORM_LAMBDA(Index line, Index rank) {
        return scores[line * n + order[line * n + rank]] > score_threshold;
      },
      OPCONFORM_LAMBDA(Index line, Index a, Index b) {
        const Real* image = boxes + line / classes * n * 5;
        const Index* ranked = order + line * n;
        return Rotated::iou(image + 5 * ranked[a], image + 5 * ranked[b]) > iou_threshold;
      });

  Index* first_rows = call.scratch<Index>(lines + 1);
  call.parallel(
      1, OPCONFORM_LAMBDA(Index) {
        first_rows[0] = 0;
        for (Index i = 0; i < lines; ++i) first_rows[i + 1] = first_rows[i] + kept.counts[i];
      });
  Index* indices = call.write<Index>(call.output({at_most(lines * n), fixed(3)}, OPCONFORM_INT64));
  call.parallel(
      lines * n, OPCONFORM_LAMBDA(Index i) {
        const Index line = i / n, k = i % n;
        if (k >= kept.counts[line]) return;
        Index* row = indices + 3 * (first_rows[line] + k);
        row[0] = line / classes;
        row[1] = line % classes;
        row[2] = order[line * n + kept.ranks[i]];
      });
  call.set_count(call.fetch(call.planning() ? first_rows : first_rows + lines));
}

OPCONFORM_FLOAT_OPERATOR(nms_rotated, nms_rotated);

}  // namespace
}  // namespace opconform
