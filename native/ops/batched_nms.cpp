// batched_nms and batched_rotated_nms, which differ only in their kind of box.
#include "suppression.hpp"

namespace opconform {
namespace {

// A line is one class of one image, with its boxes ranked by falling score.
template <class Real, class Box>
struct Ranking {
  const Real *boxes, *scores;  // The scores are laid out [lines, n].
  const Index* order;
  Index n, classes, box_sets;

  OPCONFORM_FN Real score(Index line, Index rank) const {
    return scores[line * n + order[line * n + rank]];
  }

  OPCONFORM_FN const Real* box(Index line, Index rank) const {
    const Index place = line / classes * n + order[line * n + rank];
    return boxes + (place * box_sets + line % box_sets) * Box::kColumns;
  }
};

template <class Real, class Box>
void batched(Call& call) {
  const Tensor boxes_tensor = call.input(0, "boxes", 4), scores_tensor = call.input(1, "scores", 3);
  const Index batch = boxes_tensor[0], n = boxes_tensor[1], box_sets = boxes_tensor[2];
  const Index classes = scores_tensor[2], columns = Box::kColumns;
  boxes_tensor.require_shape({batch, n, box_sets, columns});
  scores_tensor.require_shape({batch, n, classes});
  require(box_sets == 1 || box_sets == classes, "axis 2 of boxes must have extent 1 or ", classes,
          ", not ", box_sets);
  const Index keep_topk = call.attrs.integer("keep_topk"), topk = call.attrs.integer("topk");
  const Index background = call.attrs.integer("background_label_id");
  require(keep_topk >= 1, "keep_topk must be at least 1");
  require(background >= -1 && background < classes, "background_label_id must be -1 or a class");
  require(call.attrs.real("score_threshold") >= 0, "score_threshold must not be negative");
  const Real iou_threshold = Real(read_iou_threshold(call));
  const Real score_threshold = as_stored<Real>(call.dtype(), call.attrs.real("score_threshold"));
  const Real *boxes = call.read<Real>(boxes_tensor), *scores = call.read<Real>(scores_tensor);
  Box::require_valid(call, boxes, boxes_tensor.size(0, 3));

  const Index lines = n ? batch * classes : 0, best = topk > 0 ? std::min(topk, n) : n;
  Real* by_class = call.scratch<Real>(lines * n);
  call.parallel(
      lines * n, OPCONFORM_LAMBDA(Index i) {
        const Index line = i / n;
        by_class[i] = scores[(line / classes * n + i % n) * classes + line % classes];
      });
  const Index* order = sorted_positions(call, by_class, lines, n, true);
  const Ranking<Real, Box> ranking{boxes, by_class, order, n, classes, box_sets};
  const Kept kept = greedy_pass(
      call, lines, best,
      OPCONFORM_LAMBDA(Index line, Index rank) {
        return line % classes != background && ranking.score(line, rank) > score_threshold;
      },
      OPCONFORM_LAMBDA(Index line, Index a, Index b) {
        return Box::iou(ranking.box(line, a), ranking.box(line, b)) > iou_threshold;
      });

  // Survivors score above 0, so vacant slots sort last. Equals stay in class and visiting order.
  const Index slots = classes * best;
  Real* survivors = call.scratch<Real>(lines * best);
  call.parallel(
      lines * best, OPCONFORM_LAMBDA(Index i) {
        const Index line = i / best;
        survivors[i] = i % best < kept.counts[line] ? ranking.score(line, kept.ranks[i]) : Real(0);
      });
  const Index* merged = sorted_positions(call, survivors, batch, slots, true);

  const Extent images = boxes_tensor.axis(0);
  Real* dets = call.zeros<Real>(call.output({images, fixed(keep_topk), fixed(columns + 1)}));
  int32_t* labels = call.write<int32_t>(call.output({images, fixed(keep_topk)}, OPCONFORM_INT32));
  call.parallel(
      batch * keep_topk, OPCONFORM_LAMBDA(Index row) {
        labels[row] = -1;
        const Index first = row / keep_topk * slots, place = row % keep_topk;
        if (place >= slots) return;
        const Index slot = first + merged[first + place], line = slot / best;
        if (survivors[slot] == 0) return;
        write_detection<Box>(dets, row, ranking.box(line, kept.ranks[slot]), survivors[slot]);
        labels[row] = int32_t(line % classes);
      });
}

template <class Real>
void batched_nms(Call& call) {
  batched<Real, Upright>(call);
}

template <class Real>
void batched_rotated_nms(Call& call) {
  batched<Real, Rotated>(call);
}

OPCONFORM_FLOAT_OPERATOR(batched_nms, batched_nms);
OPCONFORM_FLOAT_OPERATOR(batched_rotated_nms, batched_rotated_nms);

}  // namespace
}  // namespace opconform
