#include "models/cuda/launch.cuh"
#include "models/cuda/vector_kernels.hpp"

namespace troupe::gpu {
namespace {

__global__ void begin_pass_kernel(std::size_t /*threads*/, const uint4* batch, std::span<uint4> batch_place,
                                  Random random, Random* random_place, double weight, std::span<double> sums) {
  const auto i = thread_index<std::size_t>();
  if (i < batch_place.size()) batch_place[i] = batch[i];
  if (i < sums.size()) sums[i] = i == Gradient::weight ? weight : 0;
  if (i == 0) *random_place = random;
}

template <class From, class To>
__global__ void sum_kernel(std::size_t size, const From* left, const From* right, To* sum) {
  const auto i = thread_index<std::size_t>();
  if (i < size) sum[i] = static_cast<To>((left == nullptr ? 0 : left[i]) + (right == nullptr ? 0 : right[i]));
}

__global__ void widen_kernel(std::size_t size, const __nv_bfloat16* from, float* to) {
  const auto i = thread_index<std::size_t>();
  if (i < size) to[i] = static_cast<float>(from[i]);
}

// A thread stands for each lane of `sum_of_squares`.
__global__ void squares_kernel(std::size_t /*threads*/, StepLaunch step, double* squares) {
  const auto index = thread_index<std::size_t>() / square_lanes;
  const unsigned lane = threadIdx.x % square_lanes;
  const bool counts = index < step.pieces.size() && step.pieces[index].group != Piece::untrained;
  const Range range = counts ? step.pieces[index].range : Range{};
  const auto square = [&](std::size_t i) { return double{step.gradient.values[i]} * step.gradient.values[i]; };
  double sum = 0;
  std::size_t i = range.begin;
  for (; i + square_lanes <= range.end; i += square_lanes) sum += square(i + lane);
  for (; i < range.end && lane == 0; ++i) sum += square(i);
  double total = 0;
  for (int other = 0; other < int{square_lanes}; ++other) total += __shfl_sync(~0U, sum, other, square_lanes);
  if (lane == 0 && index < step.pieces.size()) squares[index] = total;
}

__global__ void scale_kernel(StepLaunch step, double most_norm, const double* squares, float* scale) {
  double total = 0;
  for (std::size_t i = 0; i < step.pieces.size(); ++i) total += squares[i];
  const double mean = formula::mean_scale(step.gradient.sums[Gradient::weight]);
  *scale = static_cast<float>(formula::clipped_scale(mean, total, most_norm));
}

constexpr unsigned step_threads = 1024;

template <class Formula>
__global__ __launch_bounds__(step_threads) void step_kernel(StepLaunch step, std::int32_t group, bool is_first,
                                                            Formula rule) {
  const Piece piece = step.pieces[blockIdx.x];
  const double weight = step.gradient.sums[Gradient::weight];
  if (is_first && thread_index<std::size_t>() == 0) {
    const double loss = step.gradient.sums[Gradient::loss];
    step.news->weight = weight;
    step.news->loss = loss;
    if (!std::isfinite(weight) || !std::isfinite(loss)) step.news->is_finite = false;
  }
  const bool is_trained = piece.group != Piece::untrained;
  if (is_trained ? piece.group != group : !is_first) return;

  const float scale = step.scale != nullptr ? *step.scale : static_cast<float>(formula::mean_scale(weight));
  FiniteCheck check;
  for (std::size_t i = piece.range.begin + threadIdx.x; i < piece.range.end; i += step_threads) {
    float value = step.weights.before[i];
    std::array<float, 2> state{};
    if (is_trained) {
      for (int slot = 0; slot < int{Formula::slots}; ++slot) state[slot] = step.slots[slot].before[i];
      rule(value, formula::mean_gradient(step.gradient.values[i], scale, step.bound, check), state[0], state[1]);
    }
    check.see(step.weights.after[i] = value);
    for (int slot = 0; slot < int{Formula::slots}; ++slot) check.see(step.slots[slot].after[i] = state[slot]);
  }
  if (!check.passed()) step.news->is_finite = false;
}

__global__ void blend_kernel(unsigned count, double momentum, const double* statistics, float* running) {
  const unsigned column = thread_index();
  const double rows = statistics[std::size_t{2} * count];
  if (column >= count || rows < 2) return;
  formula::Normalization::of_sums(statistics[column], statistics[count + column], rows)
      .blend_into(running[column], running[count + column], rows, momentum);
  if (column == 0) running[std::size_t{2} * count] += 1;
}

__global__ void finite_kernel(std::size_t size, const float* values, StepResult* news) {
  const auto i = thread_index<std::size_t>();
  if (i < size && !std::isfinite(values[i])) news->is_finite = false;
}

}  // namespace

void begin_pass(cudaStream_t stream, const std::byte* batch, std::span<std::byte> batch_place, Random random,
                Random* random_place, double weight, std::span<double> sums) {
  const std::span words(reinterpret_cast<uint4*>(batch_place.data()), batch_place.size() / sizeof(uint4));
  launch(begin_pass_kernel, std::max(words.size(), sums.size()), stream, reinterpret_cast<const uint4*>(batch), words,
         random, random_place, weight, sums);
}

void add(cudaStream_t stream, const float* left, const float* right, std::span<float> sum) {
  launch(sum_kernel<float, float>, sum.size(), stream, left, right, sum.data());
}

void add(cudaStream_t stream, const double* left, const double* right, std::span<double> sum) {
  launch(sum_kernel<double, double>, sum.size(), stream, left, right, sum.data());
}

void add_into_bf16(cudaStream_t stream, const float* left, const float* right, std::span<std::uint16_t> sum) {
  launch(sum_kernel<float, __nv_bfloat16>, sum.size(), stream, left, right,
         reinterpret_cast<__nv_bfloat16*>(sum.data()));
}

void widen_bf16(cudaStream_t stream, const std::uint16_t* from, std::span<float> to) {
  launch(widen_kernel, to.size(), stream, reinterpret_cast<const __nv_bfloat16*>(from), to.data());
}

void measure(cudaStream_t stream, const StepLaunch& step, double most_norm, double* squares, float* scale) {
  launch(squares_kernel, step.pieces.size() * square_lanes, stream, step, squares);
  launch_grid(scale_kernel, 1, 1, stream, step, most_norm, squares, scale);
}

void apply_step(cudaStream_t stream, const StepLaunch& step, std::int32_t group, bool is_first, formula::Step rule) {
  const auto launch_for = [&]<class Formula>(const Formula& chosen) {
    launch_grid(step_kernel<Formula>, static_cast<unsigned>(step.pieces.size()), step_threads, stream, step, group,
                is_first, chosen);
  };
  std::visit(launch_for, rule);
}

void blend_statistics(cudaStream_t stream, std::size_t channels, double momentum, const double* statistics,
                      float* running) {
  launch(blend_kernel, channels, stream, momentum, statistics, running);
}

void check_finite(cudaStream_t stream, std::span<const float> values, StepResult* news) {
  launch(finite_kernel, values.size(), stream, values.data(), news);
}

}  // namespace troupe::gpu
