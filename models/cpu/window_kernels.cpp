// Poolings and depthwise convolutions. Each goes through tables of which pixels meet which.

#include <limits>

#include "models/cpu/kernels.hpp"

namespace troupe::cpu {
namespace {

/// From the cells to their windows, or back.
class WindowTables {
 public:
  WindowTables(const graph::Axis& down, const graph::Axis& across, std::size_t channels, bool is_backward)
      : channels_(channels),
        source_row_((is_backward ? across.windows : across.cells) * channels),
        source_size_((is_backward ? down.windows : down.cells) * source_row_),
        down_(taps_along(down, source_row_, across.kernel, is_backward)),
        across_(taps_along(across, channels, 1, is_backward)) {}
  WindowTables(const graph::Window& window, bool is_backward)
      : WindowTables(window.down(), window.across(), window.channels, is_backward) {}

  [[nodiscard]] std::size_t row_size() const { return across_.destinations() * channels_; }

  /// Calls `body(row, offset of its source image, its own offset)` for some rows, which are counted over all samples.
  template <class Body>
  void visit(Range rows, Numbers from, Numbers to, const Body& body) const {
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      const std::size_t image = row / down_.destinations() * source_size_;
      body(WindowRow{down_.of(row % down_.destinations()), across_, channels_, from + image, to + (row * row_size())},
           image, row * row_size());
    }
  }

  /// From the call's first input to its first output.
  template <class Body>
  void for_each_row(const Call& call, const Body& body) const {
    const std::size_t rows = call.samples * down_.destinations();
    tiles_of_rows(rows, std::max(row_size(), source_size_ / down_.destinations())).for_each([&](Range own) {
      visit(own, call.in[0].numbers(), call.out[0].numbers(), body);
    });
  }

 private:
  static Taps taps_along(const graph::Axis& axis, std::size_t offset_step, std::size_t number_step, bool is_backward) {
    Taps taps;
    for (std::size_t to = 0; to < (is_backward ? axis.cells : axis.windows); ++to) {
      const Range sources = is_backward ? axis.windows_over(to) : axis.cells_in(to);
      for (std::size_t from = sources.begin; from < sources.end; ++from) {
        const std::size_t window = is_backward ? from : to;
        const std::size_t tap = axis.kind == graph::Axis::Kind::sliding ? axis.tap(window, is_backward ? to : from) : 0;
        taps.all.push_back({from * offset_step, static_cast<std::int32_t>(tap * number_step), axis.share(window)});
      }
      taps.ends.push_back(taps.all.size());
    }
    return taps;
  }

  std::size_t channels_;
  std::size_t source_row_;
  std::size_t source_size_;
  Taps down_;
  Taps across_;
};

Kernel weighing_kernel(const graph::Window& window, bool is_backward, const formula::Activation& activation) {
  const auto run = [=, tables = WindowTables(window, is_backward)](const Call& call) {
    const VectorCode& code = vector_code();
    float* by_tap = call.workspace.filters.floats(call.in[1].size);
    transpose_each(1, window.channels, window.taps(), call.in[1].as(), by_tap);
    const Epilogue epilogue = call.epilogue(activation);
    tables.for_each_row(
        call, [&](const WindowRow& row, std::size_t, std::size_t) { code.weigh_taps(row, by_tap, epilogue); });
  };
  return {run, true};
}

/// For each of the window's columns, the pixels of a row that it lies on. A tap's number is that of its window.
Taps pixels_under_columns(const graph::Window& window) {
  Taps taps;
  for (std::size_t column = 0; column < window.kernel; ++column) {
    for (std::size_t x = 0; x < window.out_width(); ++x) {
      // In the padding, this wraps round to a cell that is out of range too.
      const std::size_t cell = (x * window.stride) + column - window.padding;
      if (cell < window.width) taps.all.push_back({cell * window.channels, static_cast<std::int32_t>(x)});
    }
    taps.ends.push_back(taps.all.size());
  }
  return taps;
}

}  // namespace

Kernel kernel_for(const op::MaxPool& op, const Signature& /*values*/) {
  const float floor = op.relu ? 0 : -std::numeric_limits<float>::infinity();
  const auto run = [floor, tables = WindowTables(op.window, false)](const Call& call) {
    const VectorCode& code = vector_code();
    tables.for_each_row(call, [&](const WindowRow& row, std::size_t, std::size_t own) {
      code.take_maxima(row, floor, call.out[1].as<std::int32_t>() + own);
    });
  };
  return {run, true};
}

Kernel kernel_for(const op::MaxPoolGradient& op, const Signature& /*values*/) {
  const auto run = [tables = WindowTables(op.window, true)](const Call& call) {
    const VectorCode& code = vector_code();
    tables.for_each_row(call, [&](const WindowRow& row, std::size_t image, std::size_t) {
      code.route_to_winners(row, call.in[1].as<std::int32_t>() + image);
    });
  };
  return {run, true};
}

Kernel kernel_for(const op::Means& op, const Signature& /*values*/) {
  const auto run = [tables = WindowTables(op.down, op.across, op.channels(), op.transposed)](const Call& call) {
    const VectorCode& code = vector_code();
    tables.for_each_row(call, [&](const WindowRow& row, std::size_t, std::size_t) { code.take_means(row); });
  };
  return {run, true};
}

Kernel depthwise_kernel(const op::Convolution& op) { return weighing_kernel(op.filters.window, false, op.activation); }

Kernel depthwise_kernel(const op::ConvolutionInputGradient& op) { return weighing_kernel(op.filters.window, true, {}); }

Kernel depthwise_kernel(const op::ConvolutionFilterGradient& op) {
  const graph::Window window = op.filters.window;
  return {[window, tables = WindowTables(window, false), columns = pixels_under_columns(window)](const Call& call) {
    const VectorCode& code = vector_code();
    const std::size_t rows = call.samples * window.out_height();
    const Tiling parts(rows, std::max(divide_up(rows, 4 * enough_tiles), numbers_in_a_tile / tables.row_size()));
    const std::span by_tap(call.workspace.filters.floats(call.out[0].size), call.out[0].size);
    const PartialSums sums(by_tap, parts.count(), call.workspace.partial_sums);
    for_each_tile(parts.count(), [&](std::size_t part) {
      std::fill_n(sums[part], by_tap.size(), 0.0F);
      tables.visit(parts[part], call.in[1].numbers(), call.in[0].numbers(),
                   [&](const WindowRow& row, std::size_t, std::size_t) {
                     code.add_tap_grads({row.down, columns, row.channels, row.image, row.row}, sums[part]);
                   });
    });
    sums.add_up();
    transpose_each(1, window.taps(), window.channels, by_tap.data(), call.out[0].as());
  }};
}

}  // namespace troupe::cpu
