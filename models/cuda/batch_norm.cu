// Each direction is two passes over memory: one for the channels' sums, and one that uses them. A following sum and
// ReLU ride along, and the ReLU leaves one bit for each number in place of its output.

#include "models/cuda/columns.cuh"

namespace troupe::gpu {
namespace {

/// What all of a layer's kernels know of it.
struct Norm {
  explicit Norm(const NormPass& pass = {})
      : rows(static_cast<double>(pass.table.rows)),
        count(static_cast<unsigned>(pass.table.columns)),
        eps(pass.eps),
        weights(pass.weights),
        statistics(pass.statistics),
        input(pass.input.data),
        inverse_deviation(static_cast<double*>(pass.channels)),
        mean(reinterpret_cast<float*>(inverse_deviation + count)),
        scale(mean + count),
        shift(scale + count),
        slope(shift + count),
        offset(slope + count),
        mask(pass.mask) {}

  __device__ void prepare(unsigned column, formula::Normalization moments) const {
    const double inverse = inverse_deviation[column] = moments.inverse_deviation(eps);
    mean[column] = static_cast<float>(moments.mean);
    scale[column] = static_cast<float>(weights[column] * inverse);
    shift[column] = weights[count + column];
  }

  double rows;
  unsigned count;
  double eps;
  const float* weights;
  double* statistics;
  const void* input;
  // By channel, so that a packet's are one load.
  double* inverse_deviation;
  float* mean;
  float* scale;
  float* shift;
  float* slope;
  float* offset;
  std::uint8_t* mask;
};

template <class P>
struct Coefficients : Packet<float, P::lanes> {
  __device__ void fetch(const float* by_channel, unsigned column) {
    this->values = this->load(by_channel + column, 0).values;
  }
};

__global__ void use_running_statistics(unsigned count, Norm norm) {
  const unsigned column = thread_index();
  if (column < count) norm.prepare(column, {norm.weights[(2 * count) + column], norm.weights[(3 * count) + column]});
}

template <class P>
struct Measure {
  using Packet = P;
  static constexpr unsigned sum_count = 2;

  __device__ void begin(unsigned /*column*/) {}
  __device__ P load(unsigned i) const { return P::load(norm.input, i); }
  __device__ void use(const P& input, unsigned /*i*/, ThreadSums<P>& sums) const {
    for (unsigned lane = 0; lane < P::lanes; ++lane) {
      const ThreadSum<P> value = input[lane];
      sums[0][lane] += value;
      sums[1][lane] += value * value;
    }
  }
  __device__ void finish(unsigned column, const Totals& totals) const {
    norm.statistics[column] = totals[0];
    norm.statistics[norm.count + column] = totals[1];
    if (column == 0) norm.statistics[std::size_t{2} * norm.count] = norm.rows;
    norm.prepare(column, formula::Normalization::of_sums(totals[0], totals[1], norm.rows));
  }

  Norm norm;
};

template <class P>
struct Apply {
  using Packet = P;
  static constexpr unsigned sum_count = 0;

  struct Operands {
    P input;
    P addend;
  };

  __device__ void begin(unsigned column) {
    mean.fetch(norm.mean, column);
    scale.fetch(norm.scale, column);
    shift.fetch(norm.shift, column);
  }
  __device__ Operands load(unsigned i) const {
    return {P::load(norm.input, i), addend == nullptr ? P{} : P::load(addend, i)};
  }
  __device__ void use(const Operands& operands, unsigned i, ThreadSums<P>& /*sums*/) const {
    P result{};
    unsigned passed = 0;
    for (unsigned lane = 0; lane < P::lanes; ++lane) {
      const float value =
          formula::normalized(operands.input[lane], mean[lane], scale[lane], shift[lane]) + operands.addend[lane];
      result.set(lane, norm.mask == nullptr ? value : formula::Relu::value(value));
      passed |= formula::Relu::chain(value, 1) == 0 ? 0 : 1U << lane;
    }
    result.store(output, i);
    if (norm.mask != nullptr) norm.mask[i] = static_cast<std::uint8_t>(passed);
  }

  Norm norm;
  const void* addend = nullptr;
  void* output = nullptr;
  Coefficients<P> mean{}, scale{}, shift{};
};

template <class P>
struct Backward {
  P input;
  P first;
  P second;
  unsigned passed;

  __device__ static Backward load(const Norm& norm, const void* first, const void* second, unsigned i) {
    return {P::load(norm.input, i), P::load(first, i), second == nullptr ? P{} : P::load(second, i),
            norm.mask == nullptr ? ~0U : norm.mask[i]};
  }
  __device__ float gradient(unsigned lane) const {
    return ((passed >> lane) & 1U) == 0 ? 0 : first[lane] + second[lane];
  }
};

template <class P>
struct MeasureBackward {
  using Packet = P;
  static constexpr unsigned sum_count = 2;

  __device__ void begin(unsigned /*column*/) {}
  __device__ Backward<P> load(unsigned i) const {
    return Backward<P>::load(norm, gradients.first.data, gradients.second.data, i);
  }
  __device__ void use(const Backward<P>& operands, unsigned i, ThreadSums<P>& sums) const {
    P gradient{};
    for (unsigned lane = 0; lane < P::lanes; ++lane) {
      gradient.set(lane, operands.gradient(lane));
      const ThreadSum<P> value = gradient[lane];
      sums[0][lane] += value;
      sums[1][lane] += value * operands.input[lane];
    }
    if (gradients.addend.data != nullptr) gradient.store(gradients.addend.data, i);
  }
  __device__ void finish(unsigned column, const Totals& totals) const {
    const auto found =
        formula::NormalizationGradient::of(totals[0], totals[1], norm.mean[column], norm.inverse_deviation[column],
                                           norm.scale[column], norm.statistics == nullptr ? 0 : 1 / norm.rows);
    norm.slope[column] = found.slope;
    norm.offset[column] = found.offset;
    float* by_weights = gradients.weights;
    by_weights[column] = found.by_gain;
    by_weights[norm.count + column] = static_cast<float>(totals[0]);
    by_weights[(2 * norm.count) + column] = by_weights[(3 * norm.count) + column] = 0;
    if (column == 0) by_weights[std::size_t{4} * norm.count] = 0;
  }

  Norm norm;
  NormGradients gradients;
};

template <class P>
struct ApplyBackward {
  using Packet = P;
  static constexpr unsigned sum_count = 0;

  __device__ void begin(unsigned column) {
    mean.fetch(norm.mean, column);
    scale.fetch(norm.scale, column);
    slope.fetch(norm.slope, column);
    offset.fetch(norm.offset, column);
  }
  __device__ Backward<P> load(unsigned i) const { return Backward<P>::load(norm, by_output, nullptr, i); }
  __device__ void use(const Backward<P>& operands, unsigned i, ThreadSums<P>& /*sums*/) const {
    P result{};
    for (unsigned lane = 0; lane < P::lanes; ++lane) {
      result.set(lane, formula::normalized(operands.input[lane], mean[lane], slope[lane], offset[lane]) +
                           (operands.gradient(lane) * scale[lane]));
    }
    result.store(by_input, i);
  }

  Norm norm;
  const void* by_output = nullptr;
  void* by_input = nullptr;
  Coefficients<P> mean{}, scale{}, slope{}, offset{};
};

}  // namespace

void normalize(Queue queue, const NormPass& pass, Numbers addend, Numbers output) {
  const Norm norm(pass);
  if (pass.statistics == nullptr) launch(use_running_statistics, norm.count, queue.stream, norm);
  with_packet(pass.input, norm.count, [&]<class P>(P) {
    if (pass.statistics != nullptr) sweep(queue, pass.table, Measure<P>{norm});
    sweep(queue, pass.table, Apply<P>{norm, addend.data, output.data});
  });
}

void normalize_backward(Queue queue, const NormPass& pass, const NormGradients& gradients) {
  Norm norm(pass);
  with_packet(pass.input, norm.count, [&]<class P>(P) {
    sweep(queue, pass.table, MeasureBackward<P>{norm, gradients});
    if (gradients.input.data == nullptr) return;
    const bool is_masked = gradients.addend.data != nullptr;
    if (is_masked) norm.mask = nullptr;
    sweep(queue, pass.table,
          ApplyBackward<P>{norm, is_masked ? gradients.addend.data : gradients.first.data, gradients.input.data});
  });
}

}  // namespace troupe::gpu
