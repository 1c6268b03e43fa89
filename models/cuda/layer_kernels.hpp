#pragma once

// Launchers of the layers' and losses' kernels. Sums are taken in an order that follows from the sizes alone.

#include <cstdint>

#include "models/cuda/resources.hpp"
#include "models/formulas.hpp"
#include "models/graph/window.hpp"

namespace troupe::gpu {

/// Floats or bf16 numbers on a GPU, fewer than 2^31. Null where there are none.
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
void add(Queue queue, Table table, Numbers left, Numbers right, Numbers sum);
void drop(Queue queue, std::size_t size, formula::Dropout dropout, const Random* random, std::size_t key, Numbers from,
          Numbers to);

/// Adds the bias, if there is one, to each row first. `output` may be `input`.
void activate(Queue queue, Table table, formula::Activation function, const float* bias, Numbers input, Numbers output);
void activate_backward(Queue queue, std::size_t size, formula::Activation function, Numbers output, Numbers by_output,
                       Numbers by_input);
void sum_columns(Queue queue, Table table, Numbers input, float* sums);

/// What both directions of a batch norm have.
struct NormRows {
  Table table{};
  Numbers input{};
  /// As `formula::Coefficients` lays them out.
  float* coefficients = nullptr;
  bool relu = false;
};

struct NormParameters {
  double eps = 0;
  const float* gain = nullptr;
  const float* bias = nullptr;
  const float* running = nullptr;
  /// Null when it keeps to the running statistics.
  double* statistics = nullptr;
};

struct NormGradients {
  bool training = false;
  Numbers output{};
  Numbers input{};
  float* gain = nullptr;
  float* bias = nullptr;
  /// Room for two floats for each channel.
  float* terms = nullptr;
};

/// How many numbers of a row one thread loads at once.
constexpr std::size_t lanes_for(std::size_t columns, bool is_bf16) {
  const std::size_t most = is_bf16 ? 8 : 4;
  return columns % most == 0 ? most : 1;
}

/// The addend may be null.
void normalize(Queue queue, const NormRows& rows, const NormParameters& parameters, Numbers addend, Numbers output);
void normalize_backward(Queue queue, const NormRows& rows, const NormGradients& gradients);

/// Over channels-last images.
struct Windows {
  std::size_t samples = 0;
  graph::Axis down{};
  graph::Axis across{};
  std::size_t channels = 0;
};

/// An input must be above `floor` to win.
void take_maxima(Queue queue, const Windows& windows, float floor, Numbers input, Numbers output,
                 std::int32_t* winners);
void route_to_winners(Queue queue, const Windows& windows, Numbers by_output, const std::int32_t* winners,
                      Numbers by_input);
void take_means(Queue queue, const Windows& windows, bool is_backward, Numbers from, Numbers to);

void respond(Queue queue, std::size_t size, formula::LocalResponse layer, Numbers input, Numbers output);
void respond_backward(Queue queue, std::size_t size, formula::LocalResponse layer, Numbers input, Numbers output,
                      Numbers by_output, Numbers by_input);

struct LossPass {
  /// So many rows for each sample.
  Table table{};
  std::size_t positions = 1;
  const float* outputs = nullptr;
  /// One of the two is null.
  const float* dense_targets = nullptr;
  const std::int64_t* integer_targets = nullptr;
  /// May be null.
  const float* weights = nullptr;
  /// Of this loss among the network's.
  float scale = 1;
  float* gradient = nullptr;
  /// Of each row, weighted.
  double* losses = nullptr;
};

void apply_loss(Queue queue, formula::Loss loss, const LossPass& pass);
void add_to_total(Queue queue, std::size_t count, const double* losses, double* total);

}  // namespace troupe::gpu
