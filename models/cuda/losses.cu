// A warp works on each sample.

#include <limits>

#include "models/cuda/launch.cuh"

namespace troupe::gpu {
namespace {

constexpr unsigned warp_threads = 32;

template <class Number, class Combine>
__device__ Number over_warp(Number value, Combine combine) {
  for (unsigned distance = warp_threads / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(~0U, value, static_cast<int>(distance)));
  return value;
}

template <class Number>
__device__ Number sum_over_warp(Number value) {
  return over_warp(value, [](Number left, Number right) { return left + right; });
}

struct Sample {
  [[nodiscard]] __device__ float output(unsigned i) const { return pass.outputs[(index * width) + i]; }
  __device__ void set_derivative(unsigned i, float value) const { pass.gradient[(index * width) + i] = value * weight; }
  [[nodiscard]] __device__ double target(unsigned i) const {
    return pass.dense_targets != nullptr ? pass.dense_targets[i] : static_cast<double>(pass.integer_targets[i]);
  }

  const LossPass& pass;
  unsigned index;
  unsigned width;
  unsigned lane;
  float weight;
};

__device__ float loss_of(formula::CrossEntropy /*loss*/, const Sample& sample) {
  using Softmax = formula::CrossEntropy;
  const auto right = static_cast<unsigned>(sample.target(sample.index));
  float highest = -std::numeric_limits<float>::infinity();
  for (unsigned i = sample.lane; i < sample.width; i += warp_threads) highest = fmaxf(highest, sample.output(i));
  highest = over_warp(highest, [](float one, float other) { return fmaxf(one, other); });
  float total = 0;
  for (unsigned i = sample.lane; i < sample.width; i += warp_threads) total += Softmax::odds(sample.output(i), highest);
  total = sum_over_warp(total);
  for (unsigned i = sample.lane; i < sample.width; i += warp_threads)
    sample.set_derivative(i, Softmax::derivative(Softmax::odds(sample.output(i), highest), total, i == right));
  return Softmax::loss(sample.output(right), highest, total);
}

template <class Paired>
__device__ float loss_of(Paired paired, const Sample& sample) {
  double sum = 0;
  for (unsigned i = sample.lane; i < sample.width; i += warp_threads) {
    const formula::Slope slope = paired.of_pair(sample.output(i), sample.target((sample.index * sample.width) + i));
    sum += slope.loss;
    sample.set_derivative(i, static_cast<float>(slope.derivative / sample.width));
  }
  return static_cast<float>(sum_over_warp(sum) / sample.width);
}

template <class Formula>
__global__ void loss_kernel(std::size_t threads, LossPass pass) {
  const auto thread = thread_index<std::size_t>();
  if (thread >= threads) return;
  const auto index = static_cast<unsigned>(thread / warp_threads);
  const Sample sample{pass, index, static_cast<unsigned>(pass.table.columns), threadIdx.x % warp_threads,
                      pass.scale * (pass.weights == nullptr ? 1 : pass.weights[index])};
  const float loss = loss_of(Formula(), sample);
  if (sample.lane == 0) pass.losses[index] = double{sample.weight} * loss;
}

__global__ void total_kernel(unsigned count, const double* losses, double* total) {
  double sum = 0;
  for (unsigned i = threadIdx.x; i < count; i += warp_threads) sum += losses[i];
  sum = sum_over_warp(sum);
  if (threadIdx.x == 0) *total += sum;
}

}  // namespace

void apply_loss(Queue queue, formula::Loss loss, const LossPass& pass) {
  const auto launch_for = [&]<class Formula>(Formula) {
    launch(loss_kernel<Formula>, pass.table.rows * warp_threads, queue.stream, pass);
  };
  std::visit(launch_for, loss);
}

void add_to_total(Queue queue, std::size_t count, const double* losses, double* total) {
  launch_grid(total_kernel, 1, warp_threads, queue.stream, count, losses, total);
}

}  // namespace troupe::gpu
