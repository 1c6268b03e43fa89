// Each direction is two passes over memory: one for the channels' sums, and one that uses them. A following sum and
// ReLU ride along.

#include "models/cuda/columns.cuh"

namespace troupe::gpu {
namespace {

/// A packet's worth of a row of floats.
template <class P>
__device__ Packet<float, P::lanes> packet_at(const float* by_channel, unsigned column) {
  return Packet<float, P::lanes>::load(by_channel + column, 0);
}

/// The coefficients of one thread's channels.
template <class P>
struct OwnCoefficients {
  __device__ void fetch(const NormRows& rows, unsigned column) {
    const formula::Coefficients<float> all(rows.coefficients, rows.table.columns);
    mean = packet_at<P>(all.mean, column);
    scale = packet_at<P>(all.scale, column);
    shift = packet_at<P>(all.shift, column);
  }
  [[nodiscard]] __device__ float normalized(const P& input, unsigned lane) const {
    return formula::normalized(input[lane], mean[lane], scale[lane], shift[lane]);
  }

  Packet<float, P::lanes> mean{}, scale{}, shift{};
};

__device__ void set_coefficients(const NormRows& rows, const NormParameters& of, unsigned column,
                                 formula::Normalization moments) {
  formula::Coefficients<float>(rows.coefficients, rows.table.columns)
      .set(column, moments, of.eps, of.gain[column], of.bias[column]);
}

__global__ void use_running_statistics(unsigned count, NormRows rows, NormParameters of) {
  const unsigned column = thread_index();
  if (column < count) set_coefficients(rows, of, column, {of.running[column], of.running[count + column]});
}

template <class P>
struct Measure {
  using Packet = P;
  static constexpr unsigned sum_count = 2;

  __device__ void begin(unsigned /*column*/) {}
  [[nodiscard]] __device__ P load(unsigned i) const { return P::load(rows.input.data, i); }
  __device__ void use(const P& input, unsigned /*i*/, ThreadSums<P>& sums) const {
    for (unsigned lane = 0; lane < P::lanes; ++lane) {
      const ThreadSum<P> value = input[lane];
      sums[0][lane] += value;
      sums[1][lane] += value * value;
    }
  }
  __device__ void finish(unsigned column, const Totals& totals) const {
    const auto count = static_cast<double>(rows.table.rows);
    of.statistics[column] = totals[0];
    of.statistics[rows.table.columns + column] = totals[1];
    if (column == 0) of.statistics[2 * rows.table.columns] = count;
    set_coefficients(rows, of, column, formula::Normalization::of_sums(totals[0], totals[1], count));
  }

  NormRows rows;
  NormParameters of;
};

/// The input, and the addend or the output's gradient.
template <class P>
struct Pair {
  P input;
  P other;
};

template <class P>
struct Apply {
  using Packet = P;
  static constexpr unsigned sum_count = 0;

  __device__ void begin(unsigned column) { own.fetch(rows, column); }
  [[nodiscard]] __device__ Pair<P> load(unsigned i) const {
    return {P::load(rows.input.data, i), addend == nullptr ? P{} : P::load(addend, i)};
  }
  __device__ void use(const Pair<P>& pair, unsigned i, ThreadSums<P>& /*sums*/) const {
    P result{};
    for (unsigned lane = 0; lane < P::lanes; ++lane) {
      const float value = own.normalized(pair.input, lane) + pair.other[lane];
      result.set(lane, rows.relu ? formula::Relu::value(value) : value);
    }
    result.store(output, i);
  }

  NormRows rows;
  const void* addend = nullptr;
  void* output = nullptr;
  OwnCoefficients<P> own{};
};

template <class P>
struct Backward {
  using Packet = P;

  [[nodiscard]] __device__ Pair<P> load(unsigned i) const {
    return {P::load(rows.input.data, i), P::load(gradients.output.data, i)};
  }
  /// Before the ReLU, if there is one.
  [[nodiscard]] __device__ float gradient(const Pair<P>& pair, unsigned lane) const {
    return rows.relu ? formula::Relu::chain(own.normalized(pair.input, lane), pair.other[lane]) : pair.other[lane];
  }

  NormRows rows;
  NormGradients gradients;
  OwnCoefficients<P> own{};
};

template <class P>
struct MeasureBackward : Backward<P> {
  static constexpr unsigned sum_count = 2;

  __device__ void begin(unsigned column) { this->own.fetch(this->rows, column); }
  __device__ void use(const Pair<P>& pair, unsigned /*i*/, ThreadSums<P>& sums) const {
    for (unsigned lane = 0; lane < P::lanes; ++lane) {
      const ThreadSum<P> value = this->gradient(pair, lane);
      sums[0][lane] += value;
      sums[1][lane] += value * (pair.input[lane] - this->own.mean[lane]);
    }
  }
  __device__ void finish(unsigned column, const Totals& totals) const {
    const Table table = this->rows.table;
    const NormGradients& to = this->gradients;
    const formula::Coefficients<float> all(this->rows.coefficients, table.columns);
    const auto found =
        formula::NormalizationGradient::of(totals[0], totals[1], all.inverse_deviation[column], all.scale[column],
                                           to.training ? 1 / static_cast<double>(table.rows) : 0);
    to.terms[column] = found.factor;
    to.terms[table.columns + column] = found.offset;
    to.gain[column] = found.by_gain;
    to.bias[column] = static_cast<float>(totals[0]);
  }
};

template <class P>
struct ApplyBackward : Backward<P> {
  static constexpr unsigned sum_count = 0;

  __device__ void begin(unsigned column) {
    this->own.fetch(this->rows, column);
    grad = packet_at<P>(this->gradients.terms, column);
    offset = packet_at<P>(this->gradients.terms + this->rows.table.columns, column);
  }
  __device__ void use(const Pair<P>& pair, unsigned i, ThreadSums<P>& /*sums*/) const {
    P result{};
    for (unsigned lane = 0; lane < P::lanes; ++lane) {
      result.set(lane, formula::normalized(pair.input[lane], this->own.mean[lane], grad[lane], offset[lane]) +
                           (this->gradient(pair, lane) * this->own.scale[lane]));
    }
    result.store(this->gradients.input.data, i);
  }

  gpu::Packet<float, P::lanes> grad{}, offset{};
};

}  // namespace

void normalize(Queue queue, const NormRows& rows, const NormParameters& parameters, Numbers addend, Numbers output) {
  if (parameters.statistics == nullptr)
    launch(use_running_statistics, rows.table.columns, queue.stream, rows, parameters);
  with_packet(rows.input, rows.table.columns, [&]<class P>(P) {
    if (parameters.statistics != nullptr) sweep(queue, rows.table, Measure<P>{rows, parameters});
    sweep(queue, rows.table, Apply<P>{rows, addend.data, output.data});
  });
}

void normalize_backward(Queue queue, const NormRows& rows, const NormGradients& gradients) {
  with_packet(rows.input, rows.table.columns, [&]<class P>(P) {
    sweep(queue, rows.table, MeasureBackward<P>{{rows, gradients}});
    sweep(queue, rows.table, ApplyBackward<P>{{rows, gradients}});
  });
}

}  // namespace troupe::gpu
