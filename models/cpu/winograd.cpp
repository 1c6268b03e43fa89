#include "models/cpu/winograd.hpp"

#include <array>

namespace troupe::cpu {
namespace {

constexpr std::size_t filter_taps = 9;
constexpr std::size_t planes = winograd_inputs * winograd_inputs;
using Cells = std::array<float*, planes>;

/// One matrix for each cell of a transformed square. The gaps keep them from sharing the cache's sets.
struct Planes {
  Planes(ScratchBuffer& room, std::size_t rows, std::size_t columns)
      : stride(round_up(columns, std::max(vector_code().panel, most_lanes)) + most_lanes),
        size((rows * stride) | most_lanes),
        first(room.floats(planes * size)) {}

  Strided<float> operator[](std::size_t plane) const { return {first + (plane * size), stride}; }
  [[nodiscard]] Cells row(std::size_t index) const {
    Cells cells{};
    for (std::size_t plane = 0; plane < planes; ++plane) cells[plane] = (*this)[plane].at(index, 0).first;
    return cells;
  }

  std::size_t stride;
  std::size_t size;
  float* first;
};

/// Images, as the squares that begin at every `winograd_outputs` pixels, sample after sample.
struct Squares {
  float* images;
  std::size_t height;
  std::size_t width;
  std::size_t channels;
  /// Of each square, and before the first.
  std::size_t side;
  std::size_t padding;
  /// The squares in one image.
  std::size_t down;
  std::size_t across;

  /// The pixels of a square, from a channel on. Those beyond the edge are `outside`.
  [[nodiscard]] Cells cells(std::size_t square, std::size_t channel, float* outside) const {
    const std::size_t left = (square % across * winograd_outputs) - padding;
    const std::size_t top = (square / across % down * winograd_outputs) - padding;
    float* image = images + (square / across / down * height * width * channels) + channel;
    Cells all{};
    for (std::size_t y = 0; y < side; ++y) {
      for (std::size_t x = 0; x < side; ++x) {
        // Before the edge, the coordinate has wrapped round to one that is out of range too.
        const bool is_inside = top + y < height && left + x < width;
        all[(y * side) + x] = is_inside ? image + ((((top + y) * width) + left + x) * channels) : outside;
      }
    }
    return all;
  }

  /// Writes a row of the planes for each square.
  void transform(Winograd kind, Range squares, Range taken, const Planes& to) const {
    static constexpr std::array<float, block_columns> nothing{};
    const VectorCode& code = vector_code();
    for (std::size_t i = 0; i < squares.size(); ++i) {
      code.winograd(kind, {cells(squares.begin + i, taken.begin, const_cast<float*>(nothing.data())).data(),
                           to.row(i).data(), taken.size()});
    }
  }
};

/// The input's and the output's.
std::pair<Squares, Squares> squares_of(const graph::Window& window, std::size_t out, float* input, float* output) {
  const std::size_t down = divide_up(window.out_height(), winograd_outputs);
  const std::size_t across = divide_up(window.out_width(), winograd_outputs);
  return {{input, window.height, window.width, window.channels, winograd_inputs, window.padding, down, across},
          {output, window.out_height(), window.out_width(), out, winograd_outputs, 0, down, across}};
}

/// The transformed filters: for each plane, a matrix of depth x columns in panels.
class TransformedFilters {
 public:
  /// For the input's gradient, inputs and outputs change places and the taps are reversed.
  TransformedFilters(const op::Filters& filters, const Call& call, bool is_backward)
      : panel_(vector_code().panel),
        depth_(is_backward ? filters.out : filters.channels()),
        plane_size_((depth_ * round_up(is_backward ? filters.channels() : filters.out, panel_)) | most_lanes) {
    const auto write_to = [&](ScratchBuffer& room) { write(filters, call.in[1].as(), is_backward, room); };
    if (call.fixed == nullptr || is_backward) {
      write_to(call.workspace.transformed);
    } else {
      first_ = const_cast<float*>(call.fixed->copy_of(call.in[1].span(), FixedWeights::Form::winograd, write_to));
    }
  }

  [[nodiscard]] Panels at(std::size_t plane, std::size_t row, std::size_t column) const {
    return {corner(plane, row, column), panel_, depth_ * panel_};
  }

 private:
  void write(const op::Filters& filters, const float* weights, bool is_backward, ScratchBuffer& room) {
    const std::size_t columns = is_backward ? filters.channels() : filters.out;
    first_ = room.floats(planes * plane_size_);
    const VectorCode& code = vector_code();
    const std::size_t filter_size = filters.channels() * filter_taps;
    for_each_tile(divide_up(columns, panel_), [&](std::size_t index) {
      const std::size_t column = index * panel_;
      const std::size_t width = std::min(panel_, columns - column);
      // A few rows at a time, as [row, tap, column].
      constexpr std::size_t most_rows = 32;
      const std::size_t row_size = filter_taps * panel_;
      float* taps = Scratch::own().left.floats(most_rows * row_size);
      if (width < panel_) std::fill_n(taps, most_rows * row_size, 0.0F);
      for (std::size_t top = 0; top < depth_; top += most_rows) {
        const std::size_t rows = std::min(most_rows, depth_ - top);
        for (std::size_t row = 0; is_backward && row < rows; ++row)
          code.transpose(width, filter_taps,
                         {weights + ((top + row) * filter_size) + (column * filter_taps), filter_taps},
                         {taps + (row * row_size), panel_});
        if (!is_backward)
          code.transpose(width, rows * filter_taps,
                         {weights + (column * filter_size) + (top * filter_taps), filter_size}, {taps, panel_});
        Cells from{};
        Cells to{};
        for (std::size_t tap = 0; tap < filter_taps; ++tap)
          from[tap] = taps + ((is_backward ? filter_taps - 1 - tap : tap) * panel_);
        for (std::size_t plane = 0; plane < planes; ++plane) to[plane] = corner(plane, top, column);
        code.winograd(Winograd::filters, {from.data(), to.data(), panel_, rows, row_size, panel_});
      }
    });
  }

  [[nodiscard]] float* corner(std::size_t plane, std::size_t row, std::size_t column) const {
    return first_ + (plane * plane_size_) + (column * depth_) + (row * panel_);
  }

  std::size_t panel_;
  std::size_t depth_;
  std::size_t plane_size_;
  float* first_ = nullptr;
};

void convolve(const Squares& input, const Squares& output, std::size_t samples, const TransformedFilters& filters,
              Epilogue epilogue) {
  // Large filters do not stay in the cache, and so must serve more squares each time that they are read.
  const Tiling squares(samples * input.down * input.across,
                       input.channels * output.channels > numbers_in_a_tile ? block_rows : 24, 6);
  const Tiling columns(output.channels, block_columns / 2, block_columns / 4);
  const Tiling depths(input.channels, block_depth, most_lanes);
  for_each_tile(squares.count() * columns.count(), [&](std::size_t index) {
    const VectorCode& code = vector_code();
    Scratch& scratch = Scratch::own();
    const Range own = squares[index % squares.count()];
    const Range outs = columns[index / squares.count()];
    const Planes inputs(scratch.left, own.size(), depths.step());
    const Planes sums(scratch.sums, own.size(), outs.size());
    for (std::size_t k = 0; k < depths.count(); ++k) {
      input.transform(Winograd::input, own, depths[k], inputs);
      for (std::size_t plane = 0; plane < planes; ++plane) {
        code.multiply({own.size(),
                       outs.size(),
                       depths[k].size(),
                       {inputs[plane].first, inputs.stride},
                       filters.at(plane, depths[k].begin, outs.begin),
                       sums[plane],
                       k > 0 ? sums[plane].to_read() : Strided<const float>()});
      }
    }
    float* unused = scratch.right.floats(block_columns);
    for (std::size_t i = 0; i < own.size(); ++i) {
      code.winograd(Winograd::output, {.from = sums.row(i).data(),
                                       .to = output.cells(own.begin + i, outs.begin, unused).data(),
                                       .count = outs.size(),
                                       .epilogue = epilogue.from(outs.begin)});
    }
  });
}

}  // namespace

bool suits_winograd(const op::Filters& filters, std::size_t samples) {
  const graph::Window& window = filters.window;
  if (window.kernel != 3 || window.stride != 1 || window.padding > 2 || filters.groups != 1) return false;
  const std::size_t squares =
      divide_up(window.out_height(), winograd_outputs) * divide_up(window.out_width(), winograd_outputs);
  return std::min(filters.channels(), filters.out) >= 16 && samples * squares >= 24 &&
         squares * planes < window.out_height() * window.out_width() * filter_taps;
}

void winograd_output(const op::Filters& filters, const Call& call, Epilogue epilogue) {
  const auto [input, output] = squares_of(filters.window, filters.out, call.in[0].as(), call.out[0].as());
  convolve(input, output, call.samples, {filters, call, false}, epilogue);
}

void winograd_input_gradient(const op::Filters& filters, const Call& call) {
  const graph::Window& window = filters.window;
  const auto [grad, result] =
      squares_of({filters.out, window.out_height(), window.out_width(), 3, 1, 2 - window.padding}, window.channels,
                 call.in[0].as(), call.out[0].as());
  convolve(grad, result, call.samples, {filters, call, true}, {});
}

void winograd_filter_gradient(const op::Filters& filters, const Call& call) {
  constexpr std::size_t side = block_columns / 4;
  constexpr std::size_t squares_at_once = 48;
  const std::pair<Squares, Squares> both = squares_of(filters.window, filters.out, call.in[1].as(), call.in[0].as());
  const std::size_t all = call.samples * both.first.down * both.first.across;
  const Tiling outs(filters.out, block_rows + side, 6);
  const Tiling channels(filters.channels(), side, most_lanes);
  const std::size_t blocks = outs.count() * channels.count();
  const Tiling parts(all, std::max(divide_up(all * blocks, enough_tiles), 4 * squares_at_once));
  const PartialSums totals(call.out[0].span(), parts.count(), call.workspace.partial_sums);
  for_each_tile(parts.count() * blocks, [&](std::size_t index) {
    const VectorCode& code = vector_code();
    Scratch& scratch = Scratch::own();
    const Range part = parts[index / blocks];
    const Range rows = outs[index % blocks / channels.count()];
    const Range columns = channels[index % channels.count()];
    const Planes grads(scratch.left, squares_at_once, rows.size());
    const Planes inputs(scratch.right, squares_at_once, columns.size());
    const Planes sums(scratch.sums, rows.size(), columns.size());
    const Tiling runs(part.size(), squares_at_once);
    for (std::size_t run = 0; run < runs.count(); ++run) {
      const Range own{part.begin + runs[run].begin, part.begin + runs[run].end};
      both.first.transform(Winograd::input, own, columns, inputs);
      both.second.transform(Winograd::output_grad, own, rows, grads);
      for (std::size_t plane = 0; plane < planes; ++plane) {
        code.multiply({rows.size(),
                       columns.size(),
                       own.size(),
                       {grads[plane].first, 1, grads.stride},
                       {inputs[plane].first, inputs.stride, code.panel},
                       sums[plane],
                       run > 0 ? sums[plane].to_read() : Strided<const float>()});
      }
    }
    Cells taps{};
    for (std::size_t tap = 0; tap < filter_taps; ++tap) taps[tap] = inputs.first + (tap * side);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      code.winograd(Winograd::filter_grad, {sums.row(row).data(), taps.data(), columns.size()});
      float* filter =
          totals[index / blocks] + ((((rows.begin + row) * filters.channels()) + columns.begin) * filter_taps);
      code.transpose(filter_taps, columns.size(), {inputs.first, side}, {filter, filter_taps});
    }
  });
  totals.add_up();
}

}  // namespace troupe::cpu
