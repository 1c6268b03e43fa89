#pragma once

// Launchers of the kernels on whole weights and gradients. They give the same bits as the CPU's code.

#include <array>
#include <cstdint>

#include "core/range.hpp"
#include "models/cuda/resources.hpp"
#include "models/formulas.hpp"

namespace troupe::gpu {

/// A gradient on a GPU, with the sums that go with it.
struct Gradient {
  static constexpr std::size_t weight = 0;
  static constexpr std::size_t loss = 1;
  static constexpr std::size_t first_statistic = 2;

  std::span<float> values{};
  std::span<double> sums{};
};

/// Puts a pass's batch and random numbers where the model always finds them, and starts its sums.
void begin_pass(cudaStream_t stream, const std::byte* batch, std::span<std::byte> batch_place, Random random,
                Random* random_place, double weight, std::span<double> sums);

/// `sum` may be `left`, and either operand may be null, for zeros.
void add(cudaStream_t stream, const float* left, const float* right, std::span<float> sum);
void add(cudaStream_t stream, const double* left, const double* right, std::span<double> sum);
void add_into_bf16(cudaStream_t stream, const float* left, const float* right, std::span<std::uint16_t> sum);
void widen_bf16(cudaStream_t stream, const std::uint16_t* from, std::span<float> to);

/// A Block, as kernels read it.
struct Piece {
  static constexpr std::int32_t untrained = -1;

  Range range{};
  std::int32_t group = untrained;
};

/// In pinned memory.
struct StepResult {
  double weight = 0;
  double loss = 0;
  bool is_finite = true;
};

struct VectorChange {
  const float* before = nullptr;
  float* after = nullptr;
};

struct StepLaunch {
  std::span<const Piece> pieces{};
  Gradient gradient{};
  /// Null unless the gradient was measured.
  const float* scale = nullptr;
  float bound = 0;
  VectorChange weights{};
  std::array<VectorChange, 2> slots{};
  StepResult* news = nullptr;
};

/// Writes each piece's sum of squares, and the scale that gives the clipped mean.
void measure(cudaStream_t stream, const StepLaunch& step, double most_norm, double* squares, float* scale);
/// The first launch of a step also carries the untrained pieces over.
void apply_step(cudaStream_t stream, const StepLaunch& step, std::int32_t group, bool is_first, formula::Step rule);
void blend_statistics(cudaStream_t stream, std::size_t channels, double momentum, const double* statistics,
                      float* running);
void check_finite(cudaStream_t stream, std::span<const float> values, StepResult* news);

}  // namespace troupe::gpu
