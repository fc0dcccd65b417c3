#include "suppression.hpp"

namespace opconform {
namespace {

enum Method { kNaive, kLinear, kGaussian };
constexpr Index kNone = -1;

template <class Real>
struct Decay {
  int method;
  Real iou_threshold, sigma;

  OPCONFORM_FN Real weight(Real iou) const {
    if (iou == 0 && method != kNaive) return 1;
    if (method == kGaussian) return std::exp(-iou * iou / sigma);
    if (iou < iou_threshold) return 1;
    return method == kLinear ? 1 - iou : 0;
  }
};

// The best-scoring of some boxes, the first among equals. Entries that are kNone do not count.
template <class Real>
OPCONFORM_FN Index best_of(const Index* boxes, Index count, const Real* scores) {
  Index best = kNone;
  for (Index i = 0; i < count; ++i) {
    const Index box = boxes[i];
    if (box != kNone && (best == kNone || precedes(scores[box], scores[best], true))) best = box;
  }
  return best;
}

template <class Real>
void soft_nms(Call& call) {
  const Tensor boxes_tensor = call.input(0, "boxes", 2), scores_tensor = call.input(1, "scores");
  const Index n = boxes_tensor[0];
  boxes_tensor.require_shape({n, 4});
  scores_tensor.require_shape({n});
  const Decay<Real> decay{call.attrs.choice("method", {"naive", "linear", "gaussian"}),
                          Real(read_iou_threshold(call)), Real(call.attrs.real("sigma"))};
  require(decay.method != kGaussian || call.attrs.real("sigma") > 0, "sigma must be positive");
  const Real offset = Real(call.attrs.choice("offset", {"0", "1"}));
  const Real min_score = as_stored<Real>(call.dtype(), call.attrs.real("min_score"));
  const Real *boxes = call.read<Real>(boxes_tensor), *given = call.read<Real>(scores_tensor);
  Upright::require_valid(call, boxes, n);

  Real* dets = call.zeros<Real>(call.output({at_most(n), fixed(5)}));
  Index* indices = call.write<Index>(call.output({at_most(n)}, OPCONFORM_INT64));
  const Index group = Index(std::sqrt(double(n))) + 1, groups = (n + group - 1) / group;
  Real* scores = call.scratch<Real>(n);
  Index *pool = call.scratch<Index>(n), *leaders = call.scratch<Index>(groups);
  Index* count = call.fill(call.scratch<Index>(1), 1, Index(0));
  call.parallel(
      n, OPCONFORM_LAMBDA(Index box) {
        pool[box] = box;
        scores[box] = given[box];
      });

  // Rounds on an empty pool do nothing, so a GPU need only be waited for now and then.
  constexpr Index kRoundsPerFetch = 32;
  for (Index round = 0; round < n; ++round) {
    if (round % kRoundsPerFetch == 0 && call.fetch(count) < round) break;
    call.parallel(
        groups, OPCONFORM_LAMBDA(Index i) {
          leaders[i] = best_of(pool + i * group, std::min(group, n - i * group), scores);
        });
    call.parallel(
        1, OPCONFORM_LAMBDA(Index) {
          const Index best = best_of(leaders, groups, scores);
          if (best == kNone) return;
          pool[best] = kNone;
          indices[round] = best;
          write_detection<Upright>(dets, round, boxes + 4 * best, scores[best]);
          ++*count;
        });
    call.parallel(
        n, OPCONFORM_LAMBDA(Index box) {
          if (pool[box] == kNone) return;
          const Real* picked = boxes + 4 * indices[round];
          scores[box] *= decay.weight(Upright::iou(picked, boxes + 4 * box, offset));
          if (scores[box] < min_score) pool[box] = kNone;
        });
  }
  call.set_count(call.fetch(count));
}

OPCONFORM_FLOAT_OPERATOR(soft_nms, soft_nms);

}  // namespace
}  // namespace opconform
