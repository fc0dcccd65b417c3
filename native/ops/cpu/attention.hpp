// attention on the CPU, in tiles of scores that stay in the cache. A tile has a row for each key
// and a column for each query, so that each query has a lane, and keys and values need no copy.
#pragma once

#include "../attention.hpp"
#include "matrix_product.hpp"
#include "vectors.hpp"

namespace opconform::attention::tuned {

constexpr Index kQueries = 64, kKeys = 96;

// Up to kQueries queries of one head, and one thread's room to work on them.
template <class Real>
class Block {
 public:
  explicit Block(const Problem<Real>& p)
      : p(p),
        queries_(p.size * kQueries),
        sums_(p.value_size * kQueries),
        scores_(kKeys * kQueries),
        slopes_(kKeys * kQueries) {}

  // Passes over the keys once, with a running maximum.
  void attend(Index head, Index first) {
    head_ = head, first_ = first, count_ = std::min(kQueries, p.queries - first);
    columns_ = cpu::padded<Real>(count_);
    as_columns(p.query, p.size, queries_);
    std::fill(sums_.begin(), sums_.end(), Real(0));
    std::fill_n(top_, kQueries, Real(-INFINITY));
    std::fill_n(total_, kQueries, Real(0));
    for_each_tile([&](Index key, Index keys) {
      for (Index q = 0; q < columns_; q += kLanes) raise_top(q, keys);
      add_product(rows_of(p.value, p.value_size, key, keys).transposed(), scores_, sums_);
    });
  }

  void write(Real* output, Real* lse) const {
    for (Index q = 0; q < count_; ++q) {
      lse[row(q)] = Row<Real>{top_[q], total_[q], 0}.lse();
      for (Index e = 0; e < p.value_size; ++e) output[row(q) * p.value_size + e] = mean_value(q, e);
    }
  }

 protected:
  using Vector = typename cpu::Wide<Real>::Vector;
  using InArray = typename cpu::Wide<Real>::InArray;
  using Matrix = std::vector<Real>;  // With kQueries columns, unless it is said otherwise.
  static constexpr Index kLanes = cpu::Wide<Real>::kLanes;

  static InArray& lanes(Real* data, Index row, Index q) {
    return *reinterpret_cast<InArray*>(data + row * kQueries + q);
  }

  Index row(Index q) const { return p.query_row(head_, first_ + q); }

  Real mean_value(Index q, Index e) const {
    return total_[q] == 0 ? 0 : sums_[e * kQueries + q] / total_[q];
  }

  cpu::StridedMatrix<Real> rows_of(const Real* data, Index width, Index key, Index keys) const {
    return {data + p.key_row(head_, key) * width, keys, width, width, 1};
  }

  void as_columns(const Real* data, Index width, Matrix& target) const {
    for (Index q = 0; q < columns_; ++q) {
      for (Index k = 0; k < width; ++k) {
        target[k * kQueries + q] = q < count_ ? data[row(q) * width + k] : 0;
      }
    }
  }

  void add_product(cpu::StridedMatrix<Real> left, const Matrix& right, Matrix& product) const {
    cpu::add_product(left, right.data(), product.data(), columns_, kQueries);
  }

  // Calls visit(first key, number of keys) on each tile in reach, once its scores are there.
  template <class Visit>
  void for_each_tile(const Visit& visit) {
    const Index last = first_ + count_ - 1, end = p.end_key(last);
    for (Index key = p.first_key(first_); key < end; key += kKeys) {
      const Index keys = std::min(kKeys, end - key);
      std::fill_n(scores_.begin(), keys * kQueries, Real(0));
      add_product(rows_of(p.key, p.size, key, keys), queries_, scores_);
      is_plain_ = !p.mask.data && !p.bias.data && p.softcap == 0 && key >= p.first_key(last) &&
                  key + keys <= p.end_key(first_);
      if (is_plain_) {
        for (Index i = 0; i < keys * kQueries; ++i) scores_[i] *= p.scale;
      } else {
        score_each(key, keys);
      }
      visit(key, keys);
    }
  }

  const Problem<Real> p;
  Index head_, first_, count_, columns_;
  Matrix queries_, sums_, scores_, slopes_;
  bool is_plain_;  // Then every slope of the tile is the scale, and slopes_ is not written.
  Real top_[kQueries], total_[kQueries];

 private:
  void score_each(Index key, Index keys) {
    const Index mask_plane = p.plane(p.mask, head_), bias_plane = p.plane(p.bias, head_);
    for (Index q = 0; q < count_; ++q) {
      for (Index k = 0, i = q; k < keys; ++k, i += kQueries) {
        const Score<Real> score = p.score(mask_plane, bias_plane, first_ + q, key + k, scores_[i]);
        scores_[i] = score.value, slopes_[i] = score.slope;
      }
    }
  }

  // Turns scores into exponentials, and rescales what was summed under the old maximum.
  void raise_top(Index q, Index keys) {
    Vector top = lanes(top_, 0, q);
    for (Index k = 0; k < keys; ++k) {
      const Vector score = lanes(scores_.data(), k, q);
      top = score > top ? score : top;
    }
    const Vector pivot = top == -INFINITY ? Vector{} : top;
    Vector shrink = lanes(top_, 0, q) - pivot, total{};
    cpu::exponentiate(shrink);
    for (Index k = 0; k < keys; ++k) {
      Vector term = lanes(scores_.data(), k, q) - pivot;
      cpu::exponentiate(term);
      lanes(scores_.data(), k, q) = term;
      total += term;
    }
    lanes(top_, 0, q) = top;
    lanes(total_, 0, q) = lanes(total_, 0, q) * shrink + total;
    for (Index e = 0; e < p.value_size; ++e) lanes(sums_.data(), e, q) *= shrink;
  }
};

// Adds a block's part of the gradients, in a second pass over the keys.
template <class Real>
class BackwardBlock : public Block<Real> {
  using Base = Block<Real>;
  using Base::p, Base::count_, Base::columns_, Base::scores_, Base::total_, Base::lanes, Base::row;
  using typename Base::Matrix, typename Base::Vector;

 public:
  BackwardBlock(const Problem<Real>& p, Gradients<Real> g, Real* grad_bias)
      : Base(p),
        g(g),
        grad_bias_(grad_bias),
        upstream_(p.value_size * kQueries),
        grad_queries_(p.size * kQueries),
        cotangents_(kKeys * kQueries),
        query_rows_(kQueries * cpu::padded<Real>(p.size)),
        upstream_rows_(kQueries * cpu::padded<Real>(p.value_size)),
        by_key_(kKeys * cpu::padded<Real>(std::max(p.size, p.value_size))) {}

  void add_gradients() {
    this->as_columns(g.of_output, p.value_size, upstream_);
    as_padded_rows(p.query, p.size, query_rows_);
    as_padded_rows(g.of_output, p.value_size, upstream_rows_);
    find_means();
    std::fill(grad_queries_.begin(), grad_queries_.end(), Real(0));
    this->for_each_tile([&](Index key, Index keys) { add_tile(key, keys); });
    for (Index q = 0; q < count_; ++q) {
      for (Index k = 0; k < p.size; ++k)
        g.query[row(q) * p.size + k] = grad_queries_[k * kQueries + q];
    }
  }

 private:
  void as_padded_rows(const Real* data, Index width, Matrix& target) const {
    for (Index q = 0; q < count_; ++q) {
      std::copy_n(data + row(q) * width, width, target.data() + q * cpu::padded<Real>(width));
    }
  }

  void find_means() {
    std::fill_n(mean_, kQueries, Real(0));
    for (Index q = 0; q < count_; ++q) {
      for (Index e = 0; e < p.value_size; ++e)
        mean_[q] += upstream_[e * kQueries + q] * this->mean_value(q, e);
      mean_[q] -= g.of_lse[row(q)];
      g.rows[row(q)] = {this->top_[q], total_[q], mean_[q]};
    }
  }

  void add_tile(Index key, Index keys) {
    std::fill_n(cotangents_.begin(), keys * kQueries, Real(0));
    this->add_product(this->rows_of(p.value, p.value_size, key, keys), upstream_, cotangents_);
    for (Index q = 0; q < columns_; q += Base::kLanes) weigh(q, keys);
    if (grad_bias_) add_to_bias(key, keys);
    for (Index i = 0; i < keys * kQueries; ++i)
      cotangents_[i] *= this->is_plain_ ? p.scale : this->slopes_[i];
    this->add_product(this->rows_of(p.key, p.size, key, keys).transposed(), cotangents_,
                      grad_queries_);
    add_by_key(cotangents_, query_rows_, p.size, g.key, key, keys);
    add_by_key(scores_, upstream_rows_, p.value_size, g.value, key, keys);
  }

  // Turns scores into weights, and the weights' cotangents into the scores'.
  void weigh(Index q, Index keys) {
    const Vector total = lanes(total_, 0, q), top = lanes(this->top_, 0, q);
    const Vector pivot = total == 0 ? Vector{} : top, share = total == 0 ? Vector{} : 1 / total;
    for (Index k = 0; k < keys; ++k) {
      Vector weight = lanes(scores_.data(), k, q) - pivot;
      cpu::exponentiate(weight);
      weight *= share;
      lanes(scores_.data(), k, q) = weight;
      lanes(cotangents_.data(), k, q) =
          weight * (lanes(cotangents_.data(), k, q) - lanes(mean_, 0, q));
    }
  }

  void add_to_bias(Index key, Index keys) {
    Real* plane = grad_bias_ + p.plane(p.bias, this->head_);
    for (Index q = 0; q < count_; ++q) {
      for (Index k = 0; k < keys; ++k) {
        plane[p.place(p.bias, this->first_ + q, key + k)] += cotangents_[k * kQueries + q];
      }
    }
  }

  // Adds the product of a tile and some padded rows to the rows of the tile's keys.
  void add_by_key(const Matrix& tile, const Matrix& rows, Index width, Real* target, Index key,
                  Index keys) {
    const Index stride = cpu::padded<Real>(width);
    std::fill_n(by_key_.begin(), keys * stride, Real(0));
    cpu::add_product<Real>({tile.data(), keys, count_, kQueries, 1}, rows.data(), by_key_.data(),
                           width, stride);
    target += p.key_row(this->head_, key) * width;
    for (Index k = 0; k < keys; ++k) {
      for (Index c = 0; c < width; ++c) target[k * width + c] += by_key_[k * stride + c];
    }
  }

  const Gradients<Real> g;
  Real* const grad_bias_;
  Matrix upstream_, grad_queries_, cotangents_;
  Matrix query_rows_, upstream_rows_, by_key_;  // With a row for each query, or for each key.
  Real mean_[kQueries];
};

template <class Real>
double steps_per_query(const Problem<Real>& p) {
  return double(p.keys) * double(p.size + p.value_size) / 8;
}

template <class Real>
void forward(const Call& call, Problem<Real> p, Real* output, Real* lse) {
  const Index blocks = (p.queries + kQueries - 1) / kQueries;
  const double steps = double(std::min(p.queries, kQueries)) * steps_per_query(p);
  cpu::in_shares(call, p.batch * p.heads * blocks, steps, [&](Index begin, Index end) {
    Block<Real> block(p);
    cpu::with_wide_vectors([&] {
      for (Index i = begin; i < end; ++i) {
        block.attend(i / blocks, i % blocks * kQueries);
        block.write(output, lse);
      }
    });
  });
}

// Heads that add to the same rows stay on one thread. `grad_bias` may be null.
template <class Real>
void add_gradients(const Call& call, Problem<Real> p, Gradients<Real> g, Real* grad_bias) {
  const Index heads = p.batch * p.heads;
  if (!heads || !p.queries) return;
  Index together = p.group;
  if (grad_bias && !p.bias.strides[1]) together = p.heads;
  if (grad_bias && !p.bias.strides[0] && p.batch > 1) together = heads;
  const double steps = 3 * double(together * p.queries) * steps_per_query(p);
  cpu::in_shares(call, heads / together, steps, [&](Index begin, Index end) {
    BackwardBlock<Real> block(p, g, grad_bias);
    cpu::with_wide_vectors([&] {
      for (Index head = begin * together; head < end * together; ++head) {
        for (Index first = 0; first < p.queries; first += kQueries) {
          block.attend(head, first);
          block.add_gradients();
        }
      }
    });
  });
}

}  // namespace opconform::attention::tuned
