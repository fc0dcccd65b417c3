// What cross_entropy's portable and tuned paths share.
#pragma once

#include "opconform/kernel.hpp"

namespace opconform::entropy {

template <class Real>
struct Rows {
  Index count, classes, ignored;
  const Real *logits, *weights;  // The last may be null.
  const Index* targets;
  Real smoothing;

  OPCONFORM_FN bool counts(Index row) const { return targets[row] != ignored; }
  OPCONFORM_FN Real target_logit(Index row) const { return logits[row * classes + targets[row]]; }
  OPCONFORM_FN Real weight(Index c) const { return weights ? weights[c] : 1; }
  // A class's share of a row's loss is the first of these, plus the second if it is the target.
  OPCONFORM_FN Real even_share(Index c) const { return smoothing / Real(classes) * weight(c); }
  OPCONFORM_FN Real target_share(Index row) const { return (1 - smoothing) * weight(targets[row]); }
};

// For each row that counts: the largest logit, and the sum of exp(logit - top) without the
// target's term, which would swallow the small loss of a confident row.
template <class Real>
struct Softmax {
  const Real *top, *others;

  // The whole sum is 1 more than this.
  OPCONFORM_FN Real excess(const Rows<Real>& p, Index row) const {
    return others[row] + (std::exp(p.target_logit(row) - top[row]) - 1);
  }
};

// What the gradient of the logits is made of.
template <class Real>
struct Slopes {
  Softmax<Real> softmax;
  const Real *upstream, *even_shares;  // For each row; and one number, their sum over the classes.

  // What exp(x - top) is multiplied by, before a class's own share is taken off.
  OPCONFORM_FN Real factor(const Rows<Real>& p, Index row) const {
    return (*even_shares + p.target_share(row)) / (1 + softmax.excess(p, row));
  }

  OPCONFORM_FN Real at(const Rows<Real>& p, Index row, Index c) const {
    const Real exponential = std::exp(p.logits[row * p.classes + c] - softmax.top[row]);
    const Real own = p.even_share(c) + (c == p.targets[row] ? p.target_share(row) : 0);
    return upstream[row] * (exponential * factor(p, row) - own);
  }
};

}  // namespace opconform::entropy
