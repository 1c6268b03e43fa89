#pragma once

// Launchers of the kernels that work only on floats. Where a sample's stride is 0, all samples share the numbers.

#include "models/cells.hpp"
#include "models/cuda/layer_kernels.hpp"
#include "models/functions.hpp"
#include "models/graph/attention_heads.hpp"
#include "models/graph/indexing_operations.hpp"

namespace troupe::gpu {

// indexing.cu

void convert_integers(Queue queue, std::size_t size, const std::int64_t* from, float* to);
/// With a gradient, these two give the gradient of an input.
void apply_unary(Queue queue, std::size_t size, formula::Unary function, const float* x, const float* grad,
                 float* result);
void apply_binary(Queue queue, std::size_t size, formula::Binary function, const float* x, const float* y,
                  const float* grad, bool by_x, float* result);

struct Viewed {
  graph::View view{};
  std::size_t samples = 1;
  /// Of the tensor that the view is of.
  std::size_t sample_stride = 0;
};

void rearrange(Queue queue, const Viewed& viewed, const float* from, float* to);
/// `to` has been zeroed.
void accumulate(Queue queue, const Viewed& viewed, const float* from, float* to);

struct Indices {
  op::TableRows table{};
  const float* all = nullptr;
  std::size_t count = 0;
  std::size_t in_a_sample = 0;
  std::size_t sample_stride = 0;
};

/// An index that names no row gives NaN, since a kernel cannot throw.
void look_up(Queue queue, const Indices& indices, const float* table, float* rows);
/// `table` has been zeroed.
void add_to_rows(Queue queue, const Indices& indices, const float* rows, float* table);

// rows.cu

struct LayerRows {
  Table table{};
  bool centers = true;
  float eps = 0;
  const float* input = nullptr;
  /// Either may be null.
  const float* gain = nullptr;
  const float* bias = nullptr;
  float* moments = nullptr;
  /// Backward, the input's gradient.
  float* output = nullptr;
};

void normalize_rows(Queue queue, const LayerRows& rows);
/// The last two are null if there is no gain.
void normalize_rows_backward(Queue queue, const LayerRows& rows, const float* grad, float* by_gain, float* by_bias);
void softmax(Queue queue, Table table, const float* input, float* output);
void softmax_backward(Queue queue, Table table, const float* grad, const float* output, float* result);

struct Matrices {
  const float* first = nullptr;
  bool transposed = false;
};

void multiply_each(Queue queue, std::size_t count, Table result, std::size_t depth, Matrices left, Matrices right,
                   float* to);
void step_cells(Queue queue, std::size_t samples, const formula::CellStep& step, bool is_backward);
/// Adds `hidden` to the state's gradient, after the last step back.
void finish_cells_backward(Queue queue, std::size_t samples, const formula::CellStep& step);

// attention.cu

struct AttentionPass {
  graph::Heads heads{};
  std::size_t samples = 0;
  /// By `Heads::Part`.
  std::array<const float*, 3> sources{};
  /// May be null.
  const float* mask = nullptr;
  std::size_t mask_stride = 0;
  formula::Dropout dropout{};
  /// Null without a dropout.
  const Random* random = nullptr;
  std::size_t key = 0;
  float* output = nullptr;
  float* moments = nullptr;
  /// Backward only.
  const float* grad = nullptr;
  std::array<float*, 3> source_grads{};
};

void attend(Queue queue, const AttentionPass& pass);
void attend_backward(Queue queue, const AttentionPass& pass);

}  // namespace troupe::gpu
