// Layer norms, softmaxes, products of small matrices, and recurrent cells.

#include <limits>

#include "models/cuda/columns.cuh"
#include "models/cuda/sequence_kernels.hpp"
#include "models/cuda/warps.cuh"

namespace troupe::gpu {
namespace {

struct NormalizeRow {
  __device__ void operator()(std::size_t row) const {
    const std::size_t width = rows.table.columns;
    const float share = 1 / static_cast<float>(width);
    const float* x = rows.input + (row * width);
    const float mean = rows.centers ? share * sum_by_warp(width, [&](std::size_t i) { return x[i]; }) : 0;
    const float squares = sum_by_warp(width, [&](std::size_t i) { return (x[i] - mean) * (x[i] - mean); });
    const float inverse = 1 / std::sqrt((share * squares) + rows.eps);
    for (std::size_t i = own_lane(); i < width; i += warp_threads) {
      rows.output[(row * width) + i] = formula::normalized(
          x[i], mean, inverse * (rows.gain == nullptr ? 1 : rows.gain[i]), rows.bias == nullptr ? 0 : rows.bias[i]);
    }
    if (own_lane() < 2) rows.moments[(2 * row) + own_lane()] = own_lane() == 0 ? mean : inverse;
  }

  LayerRows rows;
};

__device__ float normalized_at(const LayerRows& rows, std::size_t index) {
  const float* moments = rows.moments + (2 * (index / rows.table.columns));
  return (rows.input[index] - moments[0]) * moments[1];
}

struct NormalizeRowBackward {
  __device__ void operator()(std::size_t row) const {
    const std::size_t width = rows.table.columns;
    const std::size_t first = row * width;
    const float share = 1 / static_cast<float>(width);
    const auto gained = [&](std::size_t i) { return grad[first + i] * (rows.gain == nullptr ? 1 : rows.gain[i]); };
    const float plain = rows.centers ? share * sum_by_warp(width, gained) : 0;
    const float weighted =
        share * sum_by_warp(width, [&](std::size_t i) { return gained(i) * normalized_at(rows, first + i); });
    for (std::size_t i = own_lane(); i < width; i += warp_threads)
      rows.output[first + i] =
          (gained(i) - plain - (normalized_at(rows, first + i) * weighted)) * rows.moments[(2 * row) + 1];
  }

  LayerRows rows;
  const float* grad;
};

struct SumGainGrads {
  using Packet = gpu::Packet<float, 1>;
  static constexpr unsigned sum_count = 2;

  __device__ void begin(unsigned /*column*/) {}
  [[nodiscard]] __device__ float load(unsigned i) const { return grad[i]; }
  __device__ void use(float own, unsigned i, ThreadSums<Packet>& sums) const {
    sums[0][0] += own * normalized_at(rows, i);
    sums[1][0] += own;
  }
  __device__ void finish(unsigned column, const Totals& totals) const {
    by_gain[column] = static_cast<float>(totals[0]);
    by_bias[column] = static_cast<float>(totals[1]);
  }

  LayerRows rows;
  const float* grad;
  float* by_gain;
  float* by_bias;
};

struct SoftmaxRow {
  __device__ void operator()(std::size_t row) const {
    const float* x = input + (row * width);
    float highest = std::numeric_limits<float>::lowest();
    for (std::size_t i = own_lane(); i < width; i += warp_threads) highest = fmaxf(highest, x[i]);
    highest = highest_in_warp(highest);
    const float total = sum_by_warp(width, [&](std::size_t i) { return std::exp(x[i] - highest); });
    for (std::size_t i = own_lane(); i < width; i += warp_threads)
      output[(row * width) + i] = std::exp(x[i] - highest) / total;
  }

  std::size_t width;
  const float* input;
  float* output;
};

struct SoftmaxRowBackward {
  __device__ void operator()(std::size_t row) const {
    const std::size_t first = row * width;
    const float mean = sum_by_warp(width, [&](std::size_t i) { return grad[first + i] * output[first + i]; });
    for (std::size_t i = first + own_lane(); i < first + width; i += warp_threads)
      result[i] = output[i] * (grad[i] - mean);
  }

  std::size_t width;
  const float* grad;
  const float* output;
  float* result;
};

__global__ void multiply_each_kernel(unsigned size, Table shape, std::size_t depth, Matrices left, Matrices right,
                                     float* to) {
  const unsigned i = thread_index();
  if (i >= size) return;
  const std::size_t matrix = i / shape.columns / shape.rows;
  const std::size_t row = i / shape.columns % shape.rows;
  const std::size_t column = i % shape.columns;
  const float* x = left.first + (matrix * shape.rows * depth) + (left.transposed ? row : row * depth);
  const float* y = right.first + (matrix * shape.columns * depth) + (right.transposed ? column * depth : column);
  float sum = 0;
  for (std::size_t k = 0; k < depth; ++k)
    sum += x[left.transposed ? k * shape.rows : k] * y[right.transposed ? k : k * shape.columns];
  to[i] = sum;
}

struct CellMath {
  using Number = float;

  // NOLINTBEGIN(*-member-functions-to-static, modernize-use-nodiscard): they are called as the CPU's are
  __device__ float get(const float* from) const { return *from; }
  __device__ float set(float* to, float value) const { return *to = value; }
  // NOLINTEND(*-member-functions-to-static, modernize-use-nodiscard)
  __device__ static float one() { return 1; }
  __device__ static float zero() { return 0; }
  __device__ static float gate(float x) { return formula::Sigmoid::value(x); }
  __device__ static float squash(float x) { return formula::Tanh::value(x); }
  __device__ static float positive(float x) { return formula::Relu::value(x); }
  __device__ static float if_positive(float x, float y) { return formula::Relu::chain(x, y); }
};

#define TROUPE_CELL_FUNCTION __device__
#include "models/cells-inl.hpp"

__global__ void cells_kernel(unsigned units, formula::CellStep step, bool is_backward) {
  const unsigned i = thread_index();
  if (i >= units) return;
  const formula::CellUnit at(step, i / step.cell.width, i % step.cell.width);
  is_backward ? step_cell_backward({}, at) : step_cell({}, at);
}

__global__ void finish_cells_kernel(unsigned units, formula::CellStep step) {
  const unsigned i = thread_index();
  if (i >= units) return;
  const formula::CellUnit at(step, i / step.cell.width, i % step.cell.width);
  *at.state(0) += *at.hidden();
}

}  // namespace

void normalize_rows(Queue queue, const LayerRows& rows) { launch_warps(queue, rows.table.rows, NormalizeRow{rows}); }

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes them
void normalize_rows_backward(Queue queue, const LayerRows& rows, const float* grad, float* by_gain, float* by_bias) {
  // First, since the second may overwrite the gradient.
  if (by_gain != nullptr) sweep(queue, rows.table, SumGainGrads{rows, grad, by_gain, by_bias});
  launch_warps(queue, rows.table.rows, NormalizeRowBackward{rows, grad});
}

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes it
void softmax(Queue queue, Table table, const float* input, float* output) {
  launch_warps(queue, table.rows, SoftmaxRow{table.columns, input, output});
}

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes it
void softmax_backward(Queue queue, Table table, const float* grad, const float* output, float* result) {
  launch_warps(queue, table.rows, SoftmaxRowBackward{table.columns, grad, output, result});
}

void multiply_each(Queue queue, std::size_t count, Table result, std::size_t depth, Matrices left, Matrices right,
                   float* to) {
  launch(multiply_each_kernel, count * result.rows * result.columns, queue.stream, result, depth, left, right, to);
}

void step_cells(Queue queue, std::size_t samples, const formula::CellStep& step, bool is_backward) {
  launch(cells_kernel, samples * step.cell.width, queue.stream, step, is_backward);
}

void finish_cells_backward(Queue queue, std::size_t samples, const formula::CellStep& step) {
  launch(finish_cells_kernel, samples * step.cell.width, queue.stream, step);
}

}  // namespace troupe::gpu
