#pragma once

// Launchers of the layers' and losses' kernels. Sums are taken in an order that follows from the sizes alone.

#include <cstdint>

#include "models/blueprint.hpp"
#include "models/cuda/resources.hpp"

namespace troupe::gpu {

/// Floats or bf16 numbers on a card, fewer than 2^31. Null where there are none.
struct Numbers {
  void* data = nullptr;
  bool is_bf16 = false;
};

/// Row-major.
struct Table {
  std::size_t rows = 0;
  std::size_t columns = 0;
};

/// A stream, and room for the partial sums of its kernels.
struct Queue {
  static constexpr std::size_t scratch_bytes = 4U << 20U;

  cudaStream_t stream = nullptr;
  double* scratch = nullptr;
};

/// Of `count` tables. With one row, it only changes the type.
void transpose(Queue queue, std::size_t count, Table table, Numbers from, Numbers to);
/// Some neighbouring columns of a table.
struct Band {
  Numbers table{};
  std::size_t all_columns = 0;
  std::size_t first = 0;
};

/// It may change the type.
void copy_band(Queue queue, Table size, Band from, Band to);
void add(Queue queue, std::size_t size, Numbers left, Numbers right, Numbers sum);
void drop(Queue queue, std::size_t size, formula::Dropout dropout, const Random* random, std::size_t layer,
          Numbers from, Numbers to);

/// Adds the bias, if there is one, to each row first. `output` may be `input`.
void activate(Queue queue, Table table, formula::Activation function, const float* bias, Numbers input, Numbers output);
/// `by_input` and `by_bias` may each be null.
void activate_backward(Queue queue, Table table, formula::Activation function, Numbers output, Numbers by_output,
                       Numbers by_input, float* by_bias);

/// A batch norm, then perhaps a sum, then perhaps a ReLU.
struct NormPass {
  static constexpr std::size_t bytes_per_channel = sizeof(double) + (5 * sizeof(float));

  Table table{};
  double eps = 0;
  /// Laid out as the layer's tensors.
  const float* weights = nullptr;
  /// Null when it keeps to the running statistics.
  double* statistics = nullptr;
  Numbers input{};
  /// Kept from the forward pass for the backward one, as is the mask.
  void* channels = nullptr;
  /// Null without a ReLU. A byte for each group of numbers that a thread loads.
  std::uint8_t* mask = nullptr;
};

struct NormGradients {
  /// The output's gradient is the sum of the two; the second may be null.
  Numbers first{};
  Numbers second{};
  /// Gets the gradient before the ReLU. It may be null if there is no second part.
  Numbers addend{};
  /// May be null.
  Numbers input{};
  float* weights = nullptr;
};

/// How many numbers of a row one thread loads at once.
constexpr std::size_t lanes_for(std::size_t columns, bool is_bf16) {
  const std::size_t most = is_bf16 ? 8 : 4;
  return columns % most == 0 ? most : 1;
}

void normalize(Queue queue, const NormPass& pass, Numbers addend, Numbers output);
void normalize_backward(Queue queue, const NormPass& pass, const NormGradients& gradients);

/// With `winners`, which holds one for each output, it takes maxima; without, means.
void pool(Queue queue, std::size_t samples, const Window& window, Numbers input, Numbers output, std::int32_t* winners);
void pool_backward(Queue queue, std::size_t samples, const Window& window, Numbers by_output,
                   const std::int32_t* winners, Numbers by_input);
/// Of the columns of `count` tables.
void take_means(Queue queue, std::size_t count, Table table, Numbers input, Numbers means);
void take_means_backward(Queue queue, std::size_t count, Table table, Numbers by_means, Numbers by_input);

void gather_values(Queue queue, std::size_t outputs, formula::Neighbourhood layer, Numbers input, Numbers output);
void gather_gradient(Queue queue, std::size_t inputs, formula::Neighbourhood layer, Numbers input, Numbers output,
                     Numbers by_output, Numbers by_input);

struct LossPass {
  /// A row for each sample.
  Table table{};
  Numbers outputs{};
  /// One of the two is null.
  const float* dense_targets = nullptr;
  const std::int64_t* integer_targets = nullptr;
  /// May be null.
  const float* weights = nullptr;
  /// Of this loss among the network's.
  float scale = 1;
  Numbers gradient{};
  /// Room for one for each sample.
  double* losses = nullptr;
  /// It is added to.
  double* total = nullptr;
};

void apply_loss(Queue queue, formula::Loss loss, const LossPass& pass);

}  // namespace troupe::gpu
