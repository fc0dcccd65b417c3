// The deformable convolutions on the CPU. Columns are sampled for one tile of output positions and
// one run of channels at a time, and multiplied while they are still in the cache.
#pragma once

#include "../deform_conv2d.hpp"
#include "matrix_product.hpp"
#include "point_table.hpp"
#include "shares.hpp"

namespace opconform::deformable::tuned {

// An odd number of cache lines, so that the rows of a tile fall into different cache sets.
constexpr Index kTile = 80;
constexpr Index kLongestRun = 16;

// Channels of one group and one deform group.
struct Run {
  Index begin, end, group;
  bool starts_group;  // The first of its group that this thread takes.
};

// Up to kTile positions of one image. Tap t of position p has the slot t * kTile + p.
template <class Real>
struct Tile {
  explicit Tile(Convolution<Real> conv)
      : c(conv),
        slots(times(c.taps(), kTile)),
        table(c.rows.input, c.columns.input),
        modulation(slots),
        columns(times(std::min(c.channels, kLongestRun), slots)) {}

  static Index per_image(Convolution<Real> c) { return (c.positions() + kTile - 1) / kTile; }

  void move_to(Index number) {
    image = number / per_image(c);
    first = number % per_image(c) * kTile;
    count = std::min(kTile, c.positions() - first);
  }

  // Calls visit(slot, site) for the deform group of a channel.
  template <class Visit>
  void for_each_site(Index channel, Visit visit) const {
    const Index start = (image * c.channels + channel) / c.maps_per_site() * c.per_map() + first;
    for (Index tap = 0; tap < c.taps(); ++tap) {
      for (Index p = 0; p < count; ++p) visit(tap * kTile + p, start + tap * c.positions() + p);
    }
  }

  // Calls visit(run) on the channels [begin, end), with the table and the modulation set for it.
  template <class Visit>
  void for_each_run(Index begin, Index end, Visit visit) {
    const Index per_group = c.channels / c.groups;
    for (Index channel = begin; channel < end;) {
      if (channel == begin || channel % c.maps_per_site() == 0) locate(channel);
      const Index stop =
          std::min({end, channel + kLongestRun, cpu::next_multiple(channel, per_group),
                    cpu::next_multiple(channel, c.maps_per_site())});
      visit(Run{channel, stop, channel / per_group, channel == begin || channel % per_group == 0});
      channel = stop;
    }
  }

  // Out of line, so that it is compiled once and not for each caller.
  __attribute__((noinline)) void locate(Index channel) {
    table.clear();
    for_each_site(channel, [&](Index slot, Index site) {
      const Point<Real> at = c.point(site);
      table.add_bilinear(slot, at.y, at.x);
      modulation[slot] = c.modulation(site);
    });
  }

  // [filters of the group, channels of the run * taps]
  cpu::StridedMatrix<Real> weights(Run run) const {
    const Index start =
        run.group * c.group_filters() * c.depth() + run.begin * c.taps() % c.depth();
    return {c.weight + start, c.group_filters(), (run.end - run.begin) * c.taps(), c.depth(), 1};
  }

  Index plane(Index channel) const { return c.plane(image * c.channels + channel); }
  Index output_row(Index filter) const {
    return (image * c.filters + filter) * c.positions() + first;
  }

  const Convolution<Real> c;
  const Index slots;
  Index image = 0, first = 0, count = 0;
  cpu::PointTable<Real> table;
  std::vector<Real> modulation;  // [slots]
  std::vector<Real> columns;     // [channels of a run, slots]
};

// The work for one channel at one position.
template <class Real>
double steps(Convolution<Real> c) {
  return double(c.taps()) * (4 + double(c.group_filters()) / 8);
}

template <class Real>
void convolve(Tile<Real>& tile, std::vector<Real>& sums, Real* output) {
  const Convolution<Real>& c = tile.c;
  std::fill(sums.begin(), sums.end(), Real(0));
  tile.for_each_run(0, c.channels, [&](Run run) {
    for (Index channel = run.begin; channel < run.end; ++channel) {
      const Real *plane = c.input + tile.plane(channel), *modulation = tile.modulation.data();
      Real* column = tile.columns.data() + (channel - run.begin) * tile.slots;
      tile.table.for_each([=](Index slot, const auto& cell) {
        column[slot] = modulation[slot] * cell.read(plane);
      });
    }
    cpu::add_product(tile.weights(run), tile.columns.data(),
                     sums.data() + run.group * c.group_filters() * kTile, tile.count, kTile);
  });
  for (Index m = 0; m < c.filters; ++m) {
    const Real bias = c.bias ? c.bias[m] : Real(0);
    Real* out = output + tile.output_row(m);
    for (Index p = 0; p < tile.count; ++p) out[p] = sums[m * kTile + p] + bias;
  }
}

template <class Real>
void forward(const Call& call, Convolution<Real> c, Real* output) {
  const double each = steps(c) * double(c.channels) * double(std::min(kTile, c.positions()));
  cpu::in_shares(call, c.images * Tile<Real>::per_image(c), each, [&](Index begin, Index end) {
    Tile<Real> tile(c);
    std::vector<Real> sums(times(c.filters, kTile));
    cpu::with_wide_vectors([&] {
      for (Index number = begin; number < end; ++number) {
        tile.move_to(number);
        convolve(tile, sums, output);
      }
    });
  });
}

// What a site's channels add to the gradients of its offset and its mask.
template <class Real>
struct Slopes {
  Real y = 0, x = 0, mask = 0;

  void operator+=(const Slopes& other) { y += other.y, x += other.x, mask += other.mask; }
};

// The backward pass of the channels [begin, end). Only they reach their planes of grad_input and
// their part of grad_weight; the slopes are added to those of the other threads afterwards.
template <class Real>
class ChannelGradients {
 public:
  ChannelGradients(Convolution<Real> c, Index begin, Index end)
      : c_(c),
        begin_(begin),
        end_(end),
        stride_(cpu::padded<Real>(c.group_filters())),
        tile_(c),
        upstream_(times(c.group_filters(), kTile)),
        upstream_transposed_(times(kTile, stride_)),
        grad_columns_(tile_.columns.size()),
        grad_weight_(times((end - begin) * c.taps(), stride_)),
        run_slopes_(tile_.slots) {}

  void add_tile(Index number, const Real* upstream, Real* grad_input, Slopes<Real>* slopes) {
    tile_.move_to(number);
    tile_.for_each_run(begin_, end_, [&](Run run) {
      if (run.starts_group) copy_upstream(upstream, run.group);
      const Index rows = (run.end - run.begin) * c_.taps();
      std::fill_n(grad_columns_.begin(), rows * kTile, Real(0));
      cpu::add_product(tile_.weights(run).transposed(), upstream_.data(), grad_columns_.data(),
                       tile_.count, kTile);
      for (Index channel = run.begin; channel < run.end; ++channel) {
        through_sampling(channel, (channel - run.begin) * tile_.slots, grad_input);
      }
      tile_.for_each_site(run.begin, [&](Index slot, Index site) {
        slopes[site] += std::exchange(run_slopes_[slot], {});
      });
      cpu::add_product<Real>(
          {tile_.columns.data(), rows, tile_.count, kTile, 1}, upstream_transposed_.data(),
          grad_weight_.data() + (run.begin - begin_) * c_.taps() * stride_, stride_, stride_);
    });
  }

  void write_grad_weight(Real* grad_weight) const {
    for (Index row = begin_ * c_.taps(); row < end_ * c_.taps(); ++row) {
      const Index first_filter = row / c_.depth() * c_.group_filters(), k = row % c_.depth();
      for (Index m = 0; m < c_.group_filters(); ++m) {
        grad_weight[(first_filter + m) * c_.depth() + k] =
            grad_weight_[(row - begin_ * c_.taps()) * stride_ + m];
      }
    }
  }

 private:
  void copy_upstream(const Real* upstream, Index group) {
    for (Index m = 0; m < c_.group_filters(); ++m) {
      const Real* row = upstream + tile_.output_row(group * c_.group_filters() + m);
      for (Index p = 0; p < tile_.count; ++p) {
        upstream_[m * kTile + p] = upstream_transposed_[p * stride_ + m] = row[p];
      }
    }
  }

  // Samples the channel's columns again, for grad_weight, on the same pass.
  void through_sampling(Index channel, Index first_slot, Real* grad_input) {
    const Real *plane = c_.input + tile_.plane(channel), *modulation = tile_.modulation.data();
    const Real* amounts = grad_columns_.data() + first_slot;
    Real *grad_plane = grad_input + tile_.plane(channel), *column = &tile_.columns[first_slot];
    Slopes<Real>* slopes = run_slopes_.data();
    tile_.table.for_each([=](Index slot, const auto& cell) {
      const Real amount = amounts[slot], factor = modulation[slot], value = cell.read(plane);
      slopes[slot] += {amount * cell.slope_y(plane), amount * cell.slope_x(plane), amount * value};
      column[slot] = factor * value;
      cell.spread(grad_plane, amount * factor);
    });
  }

  const Convolution<Real> c_;
  const Index begin_, end_, stride_;
  Tile<Real> tile_;
  std::vector<Real> upstream_;             // [filters of a group, kTile]
  std::vector<Real> upstream_transposed_;  // [kTile, stride]
  std::vector<Real> grad_columns_;         // Laid out as the tile's columns.
  std::vector<Real> grad_weight_;          // [own channels * taps, stride]
  std::vector<Slopes<Real>> run_slopes_;   // [slots]
};

// The gradients must hold zeros.
template <class Real>
void backward(Call& call, Convolution<Real> c, const Real* upstream, Gradients<Real> grads) {
  if (call.planning()) return;
  std::vector<std::vector<Slopes<Real>>> shares(c.channels);  // By each share's first channel.
  const double each = 3 * steps(c) * double(c.images) * double(c.positions());
  cpu::in_shares(call, c.channels, each, [&](Index begin, Index end) {
    shares[begin].resize(c.sites());
    ChannelGradients<Real> own(c, begin, end);
    cpu::with_wide_vectors([&] {
      for (Index number = 0; number < c.images * Tile<Real>::per_image(c); ++number) {
        own.add_tile(number, upstream, grads.input, shares[begin].data());
      }
    });
    own.write_grad_weight(grads.weight);
  });
  const auto is_empty = [](const auto& share) { return share.empty(); };
  shares.erase(std::remove_if(shares.begin(), shares.end(), is_empty), shares.end());
  call.parallel(c.sites(), [&](Index site) {
    Slopes<Real> total;
    for (const auto& share : shares) total += share[site];
    grads.write_site(c, site, total.y, total.x, total.mask);
  });
}

}  // namespace opconform::deformable::tuned
