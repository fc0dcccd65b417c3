// No path keeps a matrix of scores: the portable one computes each again wherever it is needed.
#include "attention.hpp"

#ifndef __CUDACC__
#include "cpu/attention.hpp"
#endif

namespace opconform::attention {
namespace {

enum Causal { kNone, kTopLeft, kBottomRight };

struct Inputs {
  Tensor query, key, value;

  Shape lse_shape() const { return {query.axis(0), query.axis(1), query.axis(2)}; }
  Shape output_shape() const {
    return {query.axis(0), query.axis(1), query.axis(2), value.axis(3)};
  }
};

Inputs validate(Call& call) {
  const Tensor query = call.input(0, "query", 4), key = call.input(1, "key", 4);
  const Tensor value = call.input(2, "value", 4);
  require(query[3] > 0, "the head size must be at least 1");
  key.require_shape({query[0], key[1], key[2], query[3]});
  value.require_shape({key[0], key[1], key[2], value[3]});
  require(key[1] > 0 && query[1] % key[1] == 0, "the key's heads must divide the query's");
  return {query, key, value};
}

Term term_of(const Tensor& tensor, const Inputs& in) {
  const Index full[] = {in.query[0], in.query[1], in.query[2], in.key[2]};
  Term term{tensor.data, tensor.dtype, {}};
  for (int axis = 0; axis < 4; ++axis) {
    require(tensor[axis] == 1 || tensor[axis] == full[axis], "axis ", axis, " of ", tensor.name,
            " must have extent 1 or ", full[axis], ", not ", tensor[axis]);
    term.strides[axis] = tensor[axis] == 1 ? 0 : tensor.size(axis + 1, 4);
  }
  return term;
}

template <class Real>
Problem<Real> problem_of(Call& call, const Inputs& in) {
  const double scale = call.attrs.real("scale"), softcap = call.attrs.real("softcap");
  const int causal = call.attrs.choice("causal", {"none", "top_left", "bottom_right"});
  const Index window = call.attrs.integer("window"), queries = in.query[2], keys = in.key[2];
  require(softcap >= 0, "softcap must not be negative");
  require(window >= -1, "window must be -1 or more");
  require(window < 0 || causal != kNone, "a window needs causal");
  const Index shift = causal == kBottomRight ? keys - queries : 0, far = queries + keys;
  return {in.query[0],
          in.query[1],
          in.query[1] / in.key[1],
          queries,
          keys,
          in.query[3],
          in.value[3],
          call.read<Real>(in.query),
          call.read<Real>(in.key),
          call.read<Real>(in.value),
          call.has_input(3) ? term_of(call.input(3, "mask", 4, OPCONFORM_BOOL), in) : Term{},
          call.has_input(4) ? term_of(call.input(4, "bias", 4), in) : Term{},
          Real(scale != 0 ? scale : 1 / std::sqrt(double(in.query[3]))),
          Real(softcap),
          causal == kNone ? far : shift,
          window < 0 ? far : std::min(window, far) - shift};
}

template <class Real>
OPCONFORM_FN Real dot(const Real* a, const Real* b, Index length) {
  Real sum = 0;
  for (Index k = 0; k < length; ++k) sum += a[k] * b[k];
  return sum;
}

template <class Real>
OPCONFORM_FN void add_scaled(Real* target, Real factor, const Real* source, Index length) {
  for (Index k = 0; k < length; ++k) target[k] += factor * source[k];
}

template <class Real>
OPCONFORM_FN Score<Real> score_of(const Problem<Real>& p, Index head, Index i, Index j) {
  const Real product =
      dot(p.query + p.query_row(head, i) * p.size, p.key + p.key_row(head, j) * p.size, p.size);
  return p.score(p.plane(p.mask, head), p.plane(p.bias, head), i, j, product);
}

template <class Real>
OPCONFORM_FN Row<Real> measure(const Problem<Real>& p, Index head, Index i) {
  Row<Real> row{Real(-INFINITY), 0, 0};
  for (Index j = p.first_key(i); j < p.end_key(i); ++j) {
    const Real score = score_of(p, head, i, j).value;
    if (score > row.top) {
      row = {score, row.total * std::exp(row.top - score) + 1, 0};
    } else if (score != -INFINITY) {
      row.total += std::exp(score - row.top);
    }
  }
  return row;
}

template <class Real>
void forward(Call& call) {
  const Inputs in = validate(call);
  const Problem<Real> p = problem_of<Real>(call, in);
  Real* output = call.zeros<Real>(call.output(in.output_shape()));
  Real* lse = call.write<Real>(call.output(in.lse_shape(), dtype_of<Real>));
#ifndef __CUDACC__
  if (!call.portable()) return tuned::forward(call, p, output, lse);
#endif
  call.parallel(
      in.query.size(0, 3), OPCONFORM_LAMBDA(Index r) {
        const Index head = r / p.queries, i = r % p.queries;
        const Row<Real> row = measure(p, head, i);
        lse[r] = row.lse();
        for (Index j = p.first_key(i); j < p.end_key(i); ++j) {
          const Real score = score_of(p, head, i, j).value;
          if (score == -INFINITY) continue;
          add_scaled(output + r * p.value_size, row.weight(score),
                     p.value + p.key_row(head, j) * p.value_size, p.value_size);
        }
      });
}

// For one query and one key. The last two are cotangents.
template <class Real>
struct Pair {
  Real weight, of_score, of_product;
};

template <class Real>
OPCONFORM_FN Pair<Real> pair_of(const Problem<Real>& p, const Gradients<Real>& g, Index head,
                                Index i, Index j) {
  const Score<Real> score = score_of(p, head, i, j);
  if (score.value == -INFINITY) return {0, 0, 0};
  const Index r = p.query_row(head, i);
  const Real weight = g.rows[r].weight(score.value);
  const Real of_weight = dot(g.of_output + r * p.value_size,
                             p.value + p.key_row(head, j) * p.value_size, p.value_size);
  const Real of_score = weight * (of_weight - g.rows[r].mean);
  return {weight, of_score, of_score * score.slope};
}

// Each index owns the row that it adds to, so there are no atomics and every run is the same.
template <class Real>
void add_gradients(Call& call, Problem<Real> p, Gradients<Real> g, const Inputs& in) {
  call.parallel(
      in.query.size(0, 3), OPCONFORM_LAMBDA(Index r) {
        const Index head = r / p.queries, i = r % p.queries;
        g.rows[r] = measure(p, head, i);
        Real mean = 0;
        for (Index j = p.first_key(i); j < p.end_key(i); ++j)
          mean += pair_of(p, g, head, i, j).of_score;
        g.rows[r].mean = mean - g.of_lse[r];
        for (Index j = p.first_key(i); j < p.end_key(i); ++j) {
          add_scaled(g.query + r * p.size, pair_of(p, g, head, i, j).of_product,
                     p.key + p.key_row(head, j) * p.size, p.size);
        }
      });
  call.parallel(
      in.key.size(0, 3), OPCONFORM_LAMBDA(Index k) {
        const Index first_head = k / p.keys * p.group, j = k % p.keys;
        const Index end = std::min(j + p.behind + 1, p.queries);
        for (Index head = first_head; head < first_head + p.group; ++head) {
          for (Index i = std::max<Index>(j - p.ahead, 0); i < end; ++i) {
            const Pair<Real> pair = pair_of(p, g, head, i, j);
            const Index r = p.query_row(head, i);
            add_scaled(g.key + k * p.size, pair.of_product, p.query + r * p.size, p.size);
            add_scaled(g.value + k * p.value_size, pair.weight, g.of_output + r * p.value_size,
                       p.value_size);
          }
        }
      });
}

// Needs the rows that add_gradients leaves.
template <class Real>
void write_bias_gradient(Call& call, Problem<Real> p, Gradients<Real> g, const Tensor& output) {
  const Term grad{output.data, output.dtype, {}};
  const Index extents[] = {output[0], output[1], output[2], output[3]};
  call.parallel(
      output.size(), OPCONFORM_LAMBDA(Index element) {
        const Index full[] = {p.batch, p.heads, p.queries, p.keys};
        Index begin[4], end[4], rest = element;
        for (int axis = 3; axis >= 0; rest /= extents[axis--]) {
          begin[axis] = rest % extents[axis];
          end[axis] = extents[axis] == 1 ? full[axis] : begin[axis] + 1;
        }
        Real sum = 0;
        for (Index b = begin[0]; b < end[0]; ++b) {
          for (Index head = b * p.heads + begin[1]; head < b * p.heads + end[1]; ++head) {
            for (Index i = begin[2]; i < end[2]; ++i) {
              for (Index j = begin[3]; j < end[3]; ++j) sum += pair_of(p, g, head, i, j).of_score;
            }
          }
        }
        grad.store(element, sum);
      });
}

template <class Real>
void backward(Call& call) {
  call.expect_cotangents(2);
  const Inputs in = validate(call);
  const Problem<Real> p = problem_of<Real>(call, in);
  const Gradients<Real> g{call.read<Real>(call.cotangent(in.output_shape(), 0)),
                          call.read<Real>(call.cotangent(in.lse_shape(), 1, dtype_of<Real>)),
                          call.scratch<Row<Real>>(in.query.size(0, 3)),
                          call.zeros<Real>(call.output(in.query.axes())),
                          call.zeros<Real>(call.output(in.key.axes())),
                          call.zeros<Real>(call.output(in.value.axes()))};
  const bool has_bias = call.has_input(4);
  const Tensor grad_bias = has_bias ? call.output(call.input(4, "bias").axes()) : Tensor{};
#ifndef __CUDACC__
  if (!call.portable()) {
    // Tiles add to the bias's gradient in place, which 16 bits are too few for.
    const bool in_place = has_bias && !is_16_bit(call.dtype());
    tuned::add_gradients(call, p, g, in_place ? call.zeros<Real>(grad_bias) : nullptr);
    if (has_bias && !in_place) write_bias_gradient(call, p, g, grad_bias);
    return;
  }
#endif
  add_gradients(call, p, g, in);
  if (has_bias) write_bias_gradient(call, p, g, grad_bias);
}

OPCONFORM_FLOAT_OPERATOR(attention, forward);
OPCONFORM_FLOAT_OPERATOR(attention_grad, backward);

}  // namespace
}  // namespace opconform::attention
