#pragma once

#include <vector>

#include "opconform/abi.h"
#include "opconform/device.hpp"
#include "opconform/errors.hpp"

namespace opconform {

// An output extent and where it comes from. A plain number counts as computed.
struct Extent {
  Extent(Index value, int32_t origin = OPCONFORM_COMPUTED) : value(value), origin(origin) {}
  Index value;
  int32_t origin;
};
using Shape = std::vector<Extent>;

inline Extent fixed(Index value) {
  return {value, OPCONFORM_FIXED};
}

// For the first axis of an output whose length depends on the data: see Call::set_count.
inline Extent at_most(Index value) {
  return {value, OPCONFORM_COUNTED};
}

// A product of sizes, rejected long before it or its size in bytes could overflow.
inline Index times(Index a, Index b) {
  constexpr Index kLargest = Index(1) << 58;
  require(a >= 0 && b >= 0, "an extent is negative");
  require(b == 0 || a <= kLargest / b, "a size is too large: ", a, " times ", b);
  return a * b;
}

// The descriptor of an input or output. Call::read and Call::write give its elements.
struct Tensor : OpconformTensor {
  const char* name;

  Index operator[](int axis) const { return shape[axis]; }
  Extent axis(int axis) const { return {shape[axis], origin[axis]}; }
  Index size() const { return size(0, rank); }

  Index size(int first_axis, int end_axis) const {
    Index count = 1;
    for (int i = first_axis; i < end_axis; ++i) count = times(count, shape[i]);
    return count;
  }

  Shape axes() const {
    Shape all;
    for (int i = 0; i < rank; ++i) all.push_back(axis(i));
    return all;
  }

  void require_shape(const Shape& expected) const {
    require(rank == int(expected.size()), name, " must have rank ", expected.size(), ", not ",
            rank);
    for (int i = 0; i < rank; ++i) {
      require(shape[i] == expected[i].value, "axis ", i, " of ", name, " must have extent ",
              expected[i].value, ", not ", shape[i]);
    }
  }
};

}  // namespace opconform
