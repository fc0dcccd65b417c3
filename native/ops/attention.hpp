// What attention's portable and tuned paths share. A head is counted through the whole batch.
#pragma once

#include "opconform/kernel.hpp"

namespace opconform::attention {

// A mask or a bias. Its elements stay as they are stored, since it may be as large as L by S.
struct Term {
  void* data;  // Null if it is absent.
  int32_t dtype;
  Index strides[4];  // 0 on an axis of extent 1.

  template <class Real>
  OPCONFORM_FN Real load(Index i) const {
    if (is_16_bit(dtype)) return widen(dtype, static_cast<const uint16_t*>(data)[i]);
    return static_cast<const Real*>(data)[i];
  }

  template <class Real>
  OPCONFORM_FN void store(Index i, Real value) const {
    if (is_16_bit(dtype)) {
      static_cast<uint16_t*>(data)[i] = narrow(dtype, float(value));
    } else {
      static_cast<Real*>(data)[i] = value;
    }
  }
};

template <class Real>
struct Score {
  Real value;  // -inf for a hidden key.
  Real slope;  // Of the value, in the product of the query and the key.
};

template <class Real>
struct Problem {
  Index batch, heads, group, queries, keys, size, value_size;  // `group` heads share their keys.
  const Real *query, *key, *value;
  Term mask, bias;
  Real scale, softcap;
  Index ahead, behind;  // Query i reaches the keys from i - behind to i + ahead.

  OPCONFORM_FN Index first_key(Index i) const { return std::max<Index>(i - behind, 0); }
  OPCONFORM_FN Index end_key(Index i) const { return std::min(i + ahead + 1, keys); }
  // Rows of the query, and of the key and the value.
  OPCONFORM_FN Index query_row(Index head, Index i) const { return head * queries + i; }
  OPCONFORM_FN Index key_row(Index head, Index j) const { return head / group * keys + j; }

  // Where a head starts in a term, and where one of its scores lies from there.
  OPCONFORM_FN Index plane(const Term& term, Index head) const {
    return head / heads * term.strides[0] + head % heads * term.strides[1];
  }
  static OPCONFORM_FN Index place(const Term& term, Index i, Index j) {
    return i * term.strides[2] + j * term.strides[3];
  }

  OPCONFORM_FN Score<Real> score(Index mask_plane, Index bias_plane, Index i, Index j,
                                 Real product) const {
    const bool* visible = static_cast<const bool*>(mask.data);
    if (j < first_key(i) || j >= end_key(i) ||
        (visible && !visible[mask_plane + place(mask, i, j)])) {
      return {Real(-INFINITY), 0};
    }
    Score<Real> result{scale * product, scale};
    if (softcap > 0) {
      const Real squashed = std::tanh(result.value / softcap);
      result = {softcap * squashed, scale * (1 - squashed * squashed)};
    }
    if (bias.data) result.value += bias.template load<Real>(bias_plane + place(bias, i, j));
    return result;
  }
};

// One query's softmax. Its parts are kept apart, so that large scores cost the weights no digits.
template <class Real>
struct Row {
  Real top, total;  // The largest score, and the sum of exp(score - top): 0 if it sees no key.
  Real mean;  // For a gradient: the weighted mean of the weights' cotangents, less that of lse.

  OPCONFORM_FN Real lse() const { return total == 0 ? Real(-INFINITY) : top + std::log(total); }
  OPCONFORM_FN Real weight(Real score) const { return std::exp(score - top) / total; }
};

template <class Real>
struct Gradients {
  const Real *of_output, *of_lse;
  Row<Real>* rows;
  Real *query, *key, *value;  // They start as zeros.
};

}  // namespace opconform::attention
