#pragma once

// The inner loops of the CPU's kernels. They are written once, with Highway, in vector/, and compiled for each
// instruction set. Each runs on the calling thread.

#include <cstdint>
#include <span>
#include <vector>

#include "core/range.hpp"
#include "models/cells.hpp"
#include "models/functions.hpp"

namespace troupe::cpu {

/// Floats or bf16 numbers. Null where there are none.
struct Numbers {
  void* data = nullptr;
  bool is_bf16 = false;

  Numbers() = default;
  Numbers(void* numbers, bool are_bf16) : data(numbers), is_bf16(are_bf16) {}
  // NOLINTNEXTLINE(*-explicit-*): floats are the usual case
  Numbers(const float* floats) : data(const_cast<float*>(floats)) {}

  Numbers operator+(std::size_t count) const {
    return {data == nullptr ? nullptr : static_cast<std::byte*>(data) + (count * (is_bf16 ? 2 : 4)), is_bf16};
  }
};

/// Rows that begin `stride` floats apart.
template <class Float>
struct Strided {
  Float* first = nullptr;
  std::size_t stride = 0;

  [[nodiscard]] Strided at(std::size_t row, std::size_t column) const {
    return {first + (row * stride) + column, stride};
  }
  [[nodiscard]] Strided<const Float> to_read() const { return {first, stride}; }
};

template <class Function>
constexpr std::size_t index_of = formula::Activation(Function()).index();

/// The widest vector has so many floats. Scratch rows are longer by that, so that a last store may run over.
constexpr std::size_t most_lanes = 16;
/// The rows, columns and terms of a `Block` that fits a core's cache.
constexpr std::size_t block_rows = 96;
constexpr std::size_t block_columns = 256;
constexpr std::size_t block_depth = 192;
constexpr std::size_t most_parts = 16;

/// A product's right factor, in panels of `VectorCode::panel` columns. All of the last panel must be readable.
struct Panels {
  const float* first = nullptr;
  std::size_t row_stride = 0;
  std::size_t panel_stride = 0;
};

/// A product's left factor. Number `k` of a row lies at the sum of the row's offset and its own.
struct LeftBlock {
  const float* first = nullptr;
  std::size_t row_stride = 0;
  std::size_t step = 1;
  /// If they are set, they replace the stride and the step.
  const std::size_t* row_offsets = nullptr;
  const std::size_t* term_offsets = nullptr;
};

/// Matrices to add to a result, in their order. They lie `step` floats apart, and each bit of `chosen` names one.
struct Addends {
  Strided<const float> first{};
  std::size_t chosen = 0;
  std::size_t step = 0;

  [[nodiscard]] Strided<const float> lowest_of(std::size_t bits) const {
    return first.at(0, static_cast<std::size_t>(std::countr_zero(bits)) * step);
  }
};

/// Rows of memory that will be read soon.
struct Upcoming {
  Strided<const float> rows{};
  std::size_t count = 0;
  std::size_t width = 0;
};

/// result = start + left * right, for sizes that fit a core's cache. Each sum is one chain of multiply-adds in the
/// order of the depth, so its bits do not depend on how a product is cut into blocks.
struct Block {
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t depth = 0;
  LeftBlock left{};
  Panels right{};
  Strided<float> result{};
  /// Null for zeros. It may be the result, or a bias with the stride 0.
  Strided<const float> start{};
  /// If there are any, up to `most_parts`, each of these parts of the depth has sums of its own, which are added along
  /// the summation tree. There is no start then.
  std::span<const Range> parts{};
  /// These two follow the sums.
  Addends addends{};
  bool relu = false;
  Upcoming upcoming{};
};

/// The non-zeros of a left factor's rows, each with the place of the right factor's row that it multiplies.
struct NonZeros {
  /// Both have room for a vector more than there can be.
  float* values = nullptr;
  std::int32_t* places = nullptr;
  /// Where each row's begin, and where the last one's end.
  std::size_t* begins = nullptr;
};

/// What follows a sum: a bias for each column, unless it is null, and then an activation.
struct Epilogue {
  const float* bias = nullptr;
  /// An index into formula::Activation.
  std::size_t activation = 0;

  [[nodiscard]] Epilogue from(std::size_t column) const {
    return {bias == nullptr ? nullptr : bias + column, activation};
  }
  [[nodiscard]] bool is_empty() const { return bias == nullptr && activation == 0; }
};

/// A convolution's input as a matrix: a row for each output pixel, with the columns (tap, channel).
struct Patches {
  std::size_t height = 0;
  std::size_t width = 0;
  /// Of the images, and of those that a patch takes.
  std::size_t all_channels = 0;
  std::size_t channels = 0;
  std::size_t kernel = 0;
  std::size_t stride = 0;
  std::size_t padding = 0;
  std::size_t out_height = 0;
  std::size_t out_width = 0;
};

/// One of the cells along an axis that a destination reads.
struct Tap {
  /// Of the cell, in numbers.
  std::size_t offset = 0;
  /// The two axes' add up to the tap's number in the window.
  std::int32_t number = 0;
  /// The two axes' multiply to its share of a mean.
  float share = 0;
};

/// For each destination along an axis, its taps.
struct Taps {
  std::vector<Tap> all;
  std::vector<std::size_t> ends = {0};

  [[nodiscard]] std::size_t destinations() const { return ends.size() - 1; }
  [[nodiscard]] std::span<const Tap> of(std::size_t destination) const {
    return {all.data() + ends[destination], all.data() + ends[destination + 1]};
  }
};

/// One row of pixels, each of which combines some pixels of a channels-last image.
struct WindowRow {
  std::span<const Tap> down;
  const Taps& across;
  std::size_t channels = 0;
  Numbers image{};
  Numbers row{};
};

/// Rows with a number for each channel, as a batch norm sees them.
struct NormRows {
  std::size_t rows = 0;
  std::size_t channels = 0;
  Numbers input{};
  /// Added to the output; or, in the backward direction, the output's gradient.
  Numbers other{};
  Numbers output{};
  /// As `formula::Coefficients` lays them out.
  const float* coefficients = nullptr;
  bool relu = false;
};

/// The rows of a layer norm.
struct LayerRows {
  std::size_t count = 0;
  std::size_t width = 0;
  bool centers = true;
  float eps = 0;
  const float* input = nullptr;
  /// Either may be null.
  const float* gain = nullptr;
  const float* bias = nullptr;
  float* moments = nullptr;
  /// In the backward direction, the input's gradient.
  float* output = nullptr;
};

/// Of a softmax: its highest input, and the total of e^(input - highest).
struct SoftmaxTotals {
  float highest;
  float total;
};

/// One query's products with the keys, in whole vectors. Those that it does not see become zeros.
struct ScoreRow {
  float* scores = nullptr;
  std::size_t size = 0;
  std::size_t seen = 0;
  float scale = 1;
  /// May be null.
  const float* mask = nullptr;
  float* moments = nullptr;
  /// Of a dropout, or null.
  const float* factors = nullptr;
};

/// The transforms of Winograd's convolution with 3 x 3 filters and outputs in squares of `winograd_outputs`.
enum class Winograd : std::uint8_t { input, filters, output, output_grad, filter_grad };
constexpr std::size_t winograd_outputs = 2;
constexpr std::size_t winograd_inputs = winograd_outputs + 2;

/// Transforms squares whose cells, row by row, are each `count` floats. It repeats that further on in memory.
struct WinogradSquares {
  const float* const* from = nullptr;
  float* const* to = nullptr;
  std::size_t count = 0;
  std::size_t repeats = 1;
  std::size_t from_step = 0;
  std::size_t to_step = 0;
  /// Only for the output.
  Epilogue epilogue{};
};

struct VectorCode {
  std::size_t lanes;
  /// The columns in one of `Panels`. It divides 64.
  std::size_t panel;
  /// The most columns and terms of a block whose zeros are skipped. Its right factor fits the nearest cache.
  std::size_t sparse_columns;
  std::size_t sparse_depth;

  void (*transpose)(std::size_t rows, std::size_t columns, Strided<const float> from, Strided<float> to);
  /// Copies a matrix, which may be stored transposed, into panels of so many columns.
  void (*pack)(std::size_t depth, std::size_t columns, Strided<const float> from, bool transposed, std::size_t width,
               float* panels);
  void (*multiply)(const Block& block);
  std::size_t (*count_zeros)(std::size_t count, const float* values);
  /// `begins[0]` says where to go on. NaN is a non-zero.
  void (*list_non_zeros)(std::size_t rows, std::size_t depth, Strided<const float> left, NonZeros to);
  /// As `multiply`, with the same bits. The right factor is one panel of `sparse_columns`.
  void (*multiply_non_zeros)(const Block& block, NonZeros left);
  /// One row times a matrix that is stored transposed.
  void (*multiply_row)(std::size_t columns, std::size_t depth, const float* row, Strided<const float> right,
                       float* result);

  /// Over rows of `columns` numbers. It may change their type, and `to` may be `from`.
  void (*finish)(std::size_t rows, std::size_t columns, Epilogue epilogue, Numbers from, std::size_t from_stride,
                 Numbers to, std::size_t to_stride);
  void (*activation_gradient)(std::size_t count, std::size_t activation, Numbers grad, Numbers output, Numbers result);
  void (*add)(std::size_t count, Numbers left, Numbers right, Numbers sum);
  void (*scale)(std::size_t count, Numbers values, const float* factors, Numbers result);
  /// The function or, unless `grad` is null, its derivative times that.
  void (*apply_unary)(formula::Unary function, std::size_t count, const float* input, const float* grad, float* result);
  void (*step_cells)(const formula::CellStep& step, Range samples, bool is_backward);

  float (*dot)(std::size_t count, const float* left, const float* right);
  /// Writes e^(input - highest) for one row.
  SoftmaxTotals (*exponentiate)(std::size_t count, const float* row, float* odds);
  void (*softmax_backward)(std::size_t count, const float* grad, const float* output, float* result);
  /// The logistic loss of scores that count for their shares, as positives if those are above 0. It returns the sum,
  /// and turns the scores into their gradients, times `weight`.
  float (*logistic_pairs)(std::size_t count, const float* shares, float weight, float* scores);
  /// Leaves e^(score - highest) after the dropout, and writes the moments.
  void (*attend)(const ScoreRow& row);
  /// Leaves each key's share of the output, and turns the gradients of those shares into the gradients of the products.
  void (*attend_backward)(const ScoreRow& row, float mean_grad, float* grads);
  void (*normalize_rows)(const LayerRows& rows);
  /// `sums` gets two rows: the gradients of the gain and of the bias.
  void (*normalize_rows_backward)(const LayerRows& rows, const float* grads, float* sums);

  /// Writes a row: the input's sums.
  void (*sum_columns)(const NormRows& rows, float* sums);
  /// Writes three rows: the sums of the input less its first row, the sums of those squared, and that first row.
  void (*sum_moments)(const NormRows& rows, float* sums);
  /// Writes two rows: the sums of the gradient, and of its products with the input less the mean.
  void (*sum_grads)(const NormRows& rows, float* sums);
  void (*normalize)(const NormRows& rows);
  /// `terms` has two rows: the factors and offsets of `formula::NormalizationGradient`.
  void (*normalize_backward)(const NormRows& rows, const float* terms);

  void (*take_means)(const WindowRow& row);
  /// The winners are those of the row.
  void (*take_maxima)(const WindowRow& row, float floor, std::int32_t* winners);
  /// The winners are those of the image.
  void (*route_to_winners)(const WindowRow& row, const std::int32_t* winners);
  /// A depthwise convolution, whose filters are [tap, channel].
  void (*weigh_taps)(const WindowRow& row, const float* filters, Epilogue epilogue);
  /// Adds to the gradients of such filters. The row is the gradient of the output, and of the image's type.
  void (*add_tap_grads)(const WindowRow& row, float* grads);

  /// Writes part of the matrix, of at most `block_columns`, to scratch rows.
  void (*gather_patches)(const Patches& patches, const float* images, Range rows, Range columns, Strided<float> to);
  /// Adds such a part to the images.
  void (*scatter_patches)(const Patches& patches, float* images, Range rows, Range columns, Strided<float> from);
  void (*winograd)(Winograd transform, const WinogradSquares& squares);
};

/// For the best instruction set of this processor. Throws Error on one that is older than SSSE3.
const VectorCode& vector_code();

}  // namespace troupe::cpu
