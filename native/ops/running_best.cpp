// cummax, cummin and corner_pool: the best element so far along each line.
#include "picking.hpp"

namespace opconform {
namespace {

// Lines are scanned in chunks, so that a single long one still spreads over threads.
constexpr Index kChunk = 128;

template <class T>
struct Scan {
  const T* x;
  Lines lines;
  bool largest, from_the_end;

  OPCONFORM_FN Index position(Index step) const {
    return from_the_end ? lines.length - 1 - step : step;
  }

  // Of two positions, in the order of the scan. A tie goes to the later.
  OPCONFORM_FN Index better(Index line, Index earlier, Index later) const {
    const T a = x[lines.element(line, earlier)], b = x[lines.element(line, later)];
    return (largest ? a > b : a < b) ? earlier : later;
  }

  // The element in which a chunk's last step is stored.
  OPCONFORM_FN Index end_of(Index line, Index chunk) const {
    return lines.element(line, position(std::min((chunk + 1) * kChunk, lines.length) - 1));
  }
};

template <class T>
Picks<PickedPositions> running_best(Call& call, const Tensor& input, int axis, bool largest,
                                    bool from_the_end) {
  const Lines lines(input, axis);
  const Scan<T> scan{call.read<T>(input), lines, largest, from_the_end};
  const Index chunks = (lines.length + kChunk - 1) / kChunk;
  Index* best = call.scratch<Index>(input.size());
  Index* before_chunk = call.scratch<Index>(lines.count * chunks);
  call.parallel(
      lines.count * chunks, OPCONFORM_LAMBDA(Index i) {
        const Index line = i % lines.count, first = i / lines.count * kChunk;
        Index winner = scan.position(first);
        for (Index step = first; step < std::min(first + kChunk, lines.length); ++step) {
          winner = scan.better(line, winner, scan.position(step));
          best[lines.element(line, scan.position(step))] = winner;
        }
      });
  call.parallel(
      lines.count, OPCONFORM_LAMBDA(Index line) {
        Index winner = scan.position(0);
        for (Index chunk = 0; chunk < chunks; ++chunk) {
          before_chunk[line * chunks + chunk] = winner;
          winner = scan.better(line, winner, best[scan.end_of(line, chunk)]);
        }
      });
  call.parallel(
      chunks > 1 ? input.size() : 0, OPCONFORM_LAMBDA(Index i) {
        const Index line = i % lines.count, step = i / lines.count;
        Index& winner = best[lines.element(line, scan.position(step))];
        winner = scan.better(line, before_chunk[line * chunks + step / kChunk], winner);
      });
  return {input, input.axes(), {lines, lines.length, best}};
}

template <class T>
Picks<PickedPositions> cumulative(Call& call, bool largest) {
  const Tensor input = call.input(0, "input");
  const int axis = resolve_axis(input, call.attrs.integer("dim"), "dim");
  return running_best<T>(call, input, axis, largest, false);
}

template <class T>
void write_cumulative(Call& call, bool largest) {
  const auto picks = cumulative<T>(call, largest);
  write_picks<T>(call, picks);
  write_positions(call, picks);
}

template <class T>
void cummax(Call& call) {
  write_cumulative<T>(call, true);
}

template <class T>
void cummin(Call& call) {
  write_cumulative<T>(call, false);
}

template <class Real>
void cummax_grad(Call& call) {
  write_gradient<Real>(call, cumulative<Real>(call, true));
}

template <class Real>
void cummin_grad(Call& call) {
  write_gradient<Real>(call, cumulative<Real>(call, false));
}

template <class Real>
Picks<PickedPositions> pooled_corners(Call& call) {
  enum { kTop, kBottom, kLeft, kRight };
  const Tensor input = call.input(0, "input", 4);
  const int mode = call.attrs.choice("mode", {"top", "bottom", "left", "right"});
  const int axis = mode == kTop || mode == kBottom ? 2 : 3;
  return running_best<Real>(call, input, axis, true, mode == kTop || mode == kLeft);
}

template <class Real>
void corner_pool(Call& call) {
  write_picks<Real>(call, pooled_corners<Real>(call));
}

template <class Real>
void corner_pool_grad(Call& call) {
  write_gradient<Real>(call, pooled_corners<Real>(call));
}

OPCONFORM_ANY_OPERATOR(cummax, cummax);
OPCONFORM_ANY_OPERATOR(cummin, cummin);
OPCONFORM_FLOAT_OPERATOR(cummax_grad, cummax_grad);
OPCONFORM_FLOAT_OPERATOR(cummin_grad, cummin_grad);
OPCONFORM_FLOAT_OPERATOR(corner_pool, corner_pool);
OPCONFORM_FLOAT_OPERATOR(corner_pool_grad, corner_pool_grad);

}  // namespace
}  // namespace opconform
