// A warp works on each sample, or on each of its positions.

#include <limits>

#include "models/cuda/warps.cuh"

namespace troupe::gpu {
namespace {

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

__device__ float loss_of(formula::CrossEntropy loss, const Sample& sample) {
  using Softmax = formula::CrossEntropy;
  if (sample.target(sample.index) == loss.ignored) {
    for (unsigned i = sample.lane; i < sample.width; i += warp_threads) sample.set_derivative(i, 0);
    return 0;
  }
  const auto right = static_cast<unsigned>(sample.target(sample.index));
  float highest = -std::numeric_limits<float>::infinity();
  for (unsigned i = sample.lane; i < sample.width; i += warp_threads) highest = fmaxf(highest, sample.output(i));
  highest = highest_in_warp(highest);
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
    const formula::LossAndDerivative grad =
        paired.of_pair(sample.output(i), sample.target((sample.index * sample.width) + i));
    sum += grad.loss;
    sample.set_derivative(i, static_cast<float>(grad.derivative / sample.width));
  }
  return static_cast<float>(sum_over_warp(sum) / sample.width);
}

template <class Formula>
__global__ void loss_kernel(std::size_t threads, Formula formula, LossPass pass) {
  const auto thread = thread_index<std::size_t>();
  if (thread >= threads) return;
  const auto index = static_cast<unsigned>(thread / warp_threads);
  const Sample sample{pass, index, static_cast<unsigned>(pass.table.columns), threadIdx.x % warp_threads,
                      pass.scale / static_cast<float>(pass.positions) *
                          (pass.weights == nullptr ? 1 : pass.weights[index / pass.positions])};
  const float loss = loss_of(formula, sample);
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
  const auto launch_for = [&]<class Formula>(Formula chosen) {
    launch(loss_kernel<Formula>, pass.table.rows * warp_threads, queue.stream, chosen, pass);
  };
  std::visit(launch_for, loss);
}

void add_to_total(Queue queue, std::size_t count, const double* losses, double* total) {
  launch_grid(total_kernel, 1, warp_threads, queue.stream, count, losses, total);
}

}  // namespace troupe::gpu
