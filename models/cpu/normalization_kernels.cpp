// Each tile sums its rows as floats, and the tiles' sums are then added as doubles, in their order.

#include "models/cpu/kernels.hpp"

namespace troupe::cpu {
namespace {

/// The rows of a call, in tiles.
class RowTiles {
 public:
  explicit RowTiles(const NormRows& all)
      : all_(all), tiles_(all.rows, std::max<std::size_t>(2 * numbers_in_a_tile / all.channels, 64), 16) {}

  [[nodiscard]] const Tiling& tiles() const { return tiles_; }

  /// Calls `body(rows, tile)`.
  template <class Body>
  void for_each(const Body& body) const {
    for_each_tile(tiles_.count(), [&](std::size_t tile) {
      const std::size_t first = tiles_[tile].begin * all_.channels;
      body(NormRows{tiles_[tile].size(), all_.channels, all_.input + first, all_.other + first, all_.output + first,
                    all_.coefficients, all_.relu},
           tile);
    });
  }

  /// Returns so many rows of sums for each tile.
  Strided<float> sum(void (*sum_tile)(const NormRows&, float*), std::size_t kinds, ScratchBuffer& room) const {
    const std::size_t stride = round_up(kinds * all_.channels, most_lanes);
    const Strided<float> sums{room.floats(tiles_.count() * stride), stride};
    for_each([&](const NormRows& rows, std::size_t tile) { sum_tile(rows, sums.at(tile, 0).first); });
    return sums;
  }

  [[nodiscard]] double total(Strided<float> sums, std::size_t column) const {
    double sum = 0;
    for (std::size_t tile = 0; tile < tiles_.count(); ++tile) sum += *sums.at(tile, column).first;
    return sum;
  }

 private:
  NormRows all_;
  Tiling tiles_;
};

void collect_statistics(const RowTiles& rows, std::size_t channels, std::span<double> statistics, ScratchBuffer& room) {
  const Strided<float> sums = rows.sum(vector_code().sum_moments, 3, room);
  std::ranges::fill(statistics, 0.0);
  for (std::size_t tile = 0; tile < rows.tiles().count(); ++tile) {
    const auto count = static_cast<double>(rows.tiles()[tile].size());
    const float* own = sums.at(tile, 0).first;
    for (std::size_t channel = 0; channel < channels; ++channel) {
      const double sum = own[channel];
      const double first = own[(2 * channels) + channel];
      statistics[channel] += sum + (count * first);
      statistics[channels + channel] += own[channels + channel] + (first * ((2 * sum) + (count * first)));
    }
    statistics.back() += count;
  }
}

}  // namespace

Kernel kernel_for(const op::ColumnSums& op, const Signature& /*values*/) {
  return {[columns = op.columns](const Call& call) {
    const RowTiles rows({call.in[0].size / columns, columns, call.in[0].numbers()});
    const Strided<float> sums = rows.sum(vector_code().sum_columns, 1, call.workspace.partial_sums);
    if (rows.tiles().count() == 1) return void(std::copy_n(sums.first, columns, call.out[0].as()));
    for (std::size_t column = 0; column < columns; ++column)
      call.out[0].as()[column] = static_cast<float>(rows.total(sums, column));
  }};
}

Kernel kernel_for(const op::BatchNorm& op, const Signature& values) {
  return {[op, channels = values.in[0].channels()](const Call& call) {
    const RowTiles rows({call.in[0].size / channels, channels, call.in[0].numbers(),
                         call.in.size() > 4 ? call.in[4].numbers() : Numbers(), call.out[0].numbers(), call.out[1].as(),
                         op.relu});
    const std::span<double> sums = op.training ? call.out[2].span<double>() : std::span<double>();
    if (op.training) collect_statistics(rows, channels, sums, call.workspace.partial_sums);
    const float* running = call.in[3].as();
    const formula::Coefficients coefficients(call.out[1].as(), channels);
    for (std::size_t i = 0; i < channels; ++i) {
      const auto moments = op.training ? formula::Normalization::of_sums(sums[i], sums[channels + i], sums.back())
                                       : formula::Normalization{running[i], running[channels + i]};
      coefficients.set(i, moments, op.options.eps, call.in[1].as()[i], call.in[2].as()[i]);
    }
    rows.for_each([](const NormRows& own, std::size_t) { vector_code().normalize(own); });
  }};
}

Kernel kernel_for(const op::BatchNormGradient& op, const Signature& values) {
  return {[op, channels = values.in[0].channels()](const Call& call) {
    const std::size_t count = call.in[0].size / channels;
    const RowTiles rows(
        {count, channels, call.in[1].numbers(), call.in[0].numbers(), call.out[0].numbers(), call.in[2].as(), op.relu});
    const Strided<float> sums = rows.sum(vector_code().sum_grads, 2, call.workspace.partial_sums);
    const formula::Coefficients coefficients(call.in[2].as(), channels);
    float* terms = call.workspace.filters.floats(2 * channels);
    for (std::size_t i = 0; i < channels; ++i) {
      const double sum = rows.total(sums, i);
      const auto found =
          formula::NormalizationGradient::of(sum, rows.total(sums, channels + i), coefficients.inverse_deviation[i],
                                             coefficients.scale[i], op.training ? 1 / static_cast<double>(count) : 0);
      call.out[1].as()[i] = found.by_gain;
      call.out[2].as()[i] = static_cast<float>(sum);
      terms[i] = found.factor;
      terms[channels + i] = found.offset;
    }
    rows.for_each([&](const NormRows& own, std::size_t) { vector_code().normalize_backward(own, terms); });
  }};
}

Kernel kernel_for(const op::LocalResponse& op, const Signature& /*values*/) {
  const auto run = [formula = op.formula](const Call& call) {
    Tiling(call.out[0].size, numbers_in_a_tile / 16).for_each([&](Range own) {
      for (std::size_t i = own.begin; i < own.end; ++i) call.out[0].as()[i] = formula.value(call.in[0].as(), i);
    });
  };
  return {run, true};
}

Kernel kernel_for(const op::LocalResponseGradient& op, const Signature& /*values*/) {
  const auto run = [formula = op.formula](const Call& call) {
    const formula::Recorded<float> recorded{call.in[1].as(), call.in[2].as(), call.in[0].as()};
    Tiling(call.out[0].size, numbers_in_a_tile / 16).for_each([&](Range own) {
      for (std::size_t i = own.begin; i < own.end; ++i) call.out[0].as()[i] = formula.gradient(recorded, i);
    });
  };
  return {run, true};
}

}  // namespace troupe::cpu
