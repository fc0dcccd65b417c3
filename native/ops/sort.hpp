// A stable sort of many lines at once, as merge passes with one thread for each element.
#pragma once

#include "opconform/kernel.hpp"

namespace opconform {

// NaN goes last. Without a total order two elements could claim one place.
template <class Key>
OPCONFORM_FN bool precedes(Key a, Key b, bool falling) {
  if (a != a || b != b) return a == a;
  return falling ? a > b : a < b;
}

// For keys laid out [lines, length], gives each line's positions in sorted order. Among equal keys
// the lower position comes first.
template <class Key>
const Index* sorted_positions(Call& call, const Key* keys, Index lines, Index length,
                              bool falling) {
  const Index count = times(lines, length);
  Index *order = call.scratch<Index>(count), *merged = call.scratch<Index>(count);
  call.parallel(count, OPCONFORM_LAMBDA(Index i) { order[i] = i % length; });
  for (Index run = 1; run < length; run *= 2) {
    call.parallel(
        count, OPCONFORM_LAMBDA(Index i) {
          const Index place = i % length, line = i - place;
          const Index pair = place / (2 * run) * (2 * run);
          const bool in_second = place - pair >= run;
          const Index other = in_second ? pair : std::min(pair + run, length);
          const Key key = keys[line + order[i]];
          Index low = other, high = std::min(other + run, length);
          while (low < high) {
            const Index middle = (low + high) / 2;
            const Key rival = keys[line + order[line + middle]];
            if (in_second ? !precedes(key, rival, falling) : precedes(rival, key, falling)) {
              low = middle + 1;
            } else {
              high = middle;
            }
          }
          merged[line + place - (in_second ? run : 0) + low - other] = order[i];
        });
    std::swap(order, merged);
  }
  return order;
}

}  // namespace opconform
