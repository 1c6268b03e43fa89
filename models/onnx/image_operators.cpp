// Convolutions and poolings. A square window over an image is one kernel, and any other is made of slices.

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/onnx/importer.hpp"

namespace troupe::onnx {
namespace {

/// How a window moves along one of the axes after the channels.
struct Side {
  [[nodiscard]] std::size_t extent() const { return ((kernel - 1) * dilation) + 1; }
  /// With `ceil_mode`, a last window may hang over the padding, if it begins before the end of the image.
  [[nodiscard]] std::size_t windows(bool ceil_mode = false) const {
    require(before + length + after + (ceil_mode ? stride - 1 : 0) >= extent(), "its window is larger than its input");
    const std::size_t count = ((before + length + after + (ceil_mode ? stride - 1 : 0) - extent()) / stride) + 1;
    return ceil_mode && (count - 1) * stride >= before + length ? count - 1 : count;
  }
  void pad_evenly(std::size_t total, bool is_more_after) {
    before = is_more_after ? total / 2 : total - (total / 2);
    after = total - before;
  }

  std::size_t length;
  std::size_t kernel;
  std::size_t stride;
  std::size_t dilation;
  std::size_t before;
  std::size_t after;
};

using Sides = std::vector<Side>;

Shape sizes_for_each(Call& c, const std::string& name, std::size_t count, std::int64_t fallback) {
  const Shape sizes = shape_from(c.integers(name).value_or(Integers(count, fallback)));
  require(sizes.size() == count &&
              std::ranges::all_of(
                  sizes, [&](std::size_t size) { return std::cmp_greater_equal(size, fallback) && size <= 1U << 16U; }),
          "its {} do not fit its input", name);
  return sizes;
}

/// `filters` is null for a pooling.
Sides sides_of(Call& c, const Value* filters) {
  require(c[0].rank() > 2 && c[0].size() > 0 &&
              (filters == nullptr || (filters->rank() == c[0].rank() && filters->size() > 0)),
          "it cannot take the shape {}", to_text(c[0].shape));
  const std::size_t count = c[0].rank() - 2;
  const Shape given = sizes_for_each(c, "kernel_shape", count, 1);
  const Shape kernel = filters != nullptr ? part_of(filters->shape, 2) : given;
  const Shape strides = sizes_for_each(c, "strides", count, 1);
  const Shape dilations = sizes_for_each(c, "dilations", count, 1);
  const Shape pads = sizes_for_each(c, "pads", 2 * count, 0);
  const std::string automatic = c.text("auto_pad", "NOTSET");
  Sides sides;
  for (std::size_t i = 0; i < count; ++i) {
    Side& side =
        sides.emplace_back(Side{c[0].shape[2 + i], kernel[i], strides[i], dilations[i], pads[i], pads[count + i]});
    const std::size_t needed = ((side.length - 1) / side.stride * side.stride) + side.extent();
    if (automatic.starts_with("SAME"))
      side.pad_evenly(needed - std::min(needed, side.length), automatic == "SAME_UPPER");
  }
  return sides;
}

bool is_square(const Sides& sides) {
  return sides.size() == 2 && sides[0].kernel == sides[1].kernel && sides[0].stride == sides[1].stride &&
         sides[0].dilation == 1 && sides[1].dilation == 1;
}

bool is_padded_evenly(const Sides& sides) {
  return std::ranges::all_of(
      sides, [&](const Side& side) { return side.before == sides[0].before && side.after == side.before; });
}

graph::Window window_of(const Value& x, const Sides& sides) {
  return {x.shape[1], x.shape[2], x.shape[3], sides[0].kernel, sides[0].stride, sides[0].before};
}

/// Applies the operation, with those further inputs, to each image of the batch that x holds.
Value for_each_image(Builder& b, const Value& x, const graph::Operation& operation,
                     std::vector<graph::ValueId> inputs) {
  Values results;
  inputs.insert(inputs.begin(), 0);
  for (std::size_t i = 0; i < x.shape[0]; ++i) {
    inputs[0] = b.image_id_of(x.sliced(0, i, 1));
    const graph::ValueId id = b.add_node(operation, inputs)[0];
    results.push_back(Value::whole(id, joined({1}, b.graph().values[id].shape)));
  }
  return b.concat(results, 0);
}

/// Pads x so that its windows need no padding.
Value padded(Builder& b, Value x, Sides& sides, double filler, bool ceil_mode = false) {
  for (std::size_t axis = 2; Side& side : sides) {
    const std::size_t reach = ((side.windows(ceil_mode) - 1) * side.stride) + side.extent();
    x = b.pad(x, axis, side.before, reach - std::min(reach, side.before + side.length), Value::scalar(filler))
            .sliced(axis, 0, reach);
    side = {reach, side.kernel, side.stride, side.dilation, 0, 0};
    ++axis;
  }
  return x;
}

/// For each position in the window, what lies there in all windows.
Values taps_of(const Value& x, const Sides& sides) {
  Values taps = {x};
  for (std::size_t axis = 2; const Side& side : sides) {
    require(taps.size() * side.kernel <= 4096, "its window has more than 4096 positions");
    for (const Value& earlier : std::exchange(taps, {})) {
      for (std::size_t i = 0; i < side.kernel; ++i)
        taps.push_back(
            earlier.sliced(axis, i * side.dilation, side.windows(), static_cast<std::ptrdiff_t>(side.stride)));
    }
    ++axis;
  }
  return taps;
}

Value with_bias(Call& c, const Value& x) {
  if (!c.has(2)) return x;
  return c.b.add(x, c.b.reshape(c[2], joined({x.shape[1]}, Shape(x.rank() - 2, 1))));
}

std::size_t groups_of(Call& c) {
  const std::size_t groups = shape_from({c.integer("group", 1)})[0];
  require(groups > 0 && c[1].shape[0] % groups == 0, "its groups do not divide its filters");
  return groups;
}

Value convolve(Call& c, Value x, const Value& filters, Sides sides, std::size_t groups) {
  Builder& b = c.b;
  const std::size_t out = filters.shape[0];
  require(filters.shape[1] * groups == x.shape[1], "its filters {} do not fit its input {}", to_text(filters.shape),
          to_text(x.shape));
  for (const Side& side : sides) static_cast<void>(side.windows());
  if (!is_square(sides) || !is_padded_evenly(sides) || b.is_per_sample(filters)) x = padded(b, x, sides, 0);
  if (is_square(sides) && !b.is_per_sample(filters)) {
    std::vector parameters = {b.fixed_id_of(filters, filters.shape)};
    if (c.has(2)) parameters.push_back(b.fixed_id_of(c[2], {out}));
    return for_each_image(b, x, op::Convolution{{window_of(x, sides), out, groups}}, parameters);
  }
  Values taps = taps_of(x, sides);
  const Shape positions = part_of(taps[0].shape, 2);
  for (Value& tap : taps) tap = tap.with_axis(2);
  const std::size_t depth = filters.size() / out;
  const Value patches = b.reshape(b.concat(taps, 2), {x.shape[0], groups, depth, element_count(positions)});
  const Value result = b.matmul(b.reshape(filters, {groups, out / groups, depth}), patches);
  return with_bias(c, b.reshape(result, joined({x.shape[0], out}, positions)));
}

Results convolution(Call& c) {
  Sides sides = sides_of(c, &c[1]);
  return convolve(c, c[0], c[1], std::move(sides), groups_of(c));
}

Results transposed_convolution(Call& c) {
  Builder& b = c.b;
  Sides sides = sides_of(c, &c[1]);
  const std::size_t groups = groups_of(c);
  require(c[1].shape[0] == c[0].shape[1], "its filters {} do not fit its input {}", to_text(c[1].shape),
          to_text(c[0].shape));
  const Shape extra = sizes_for_each(c, "output_padding", sides.size(), 0);
  const Shape wanted = sizes_for_each(c, "output_shape", sides.size(), 0);
  const std::string automatic = c.text("auto_pad", "NOTSET");
  Shape lengths;
  for (std::size_t i = 0; Side& side : sides) {
    const std::size_t full = ((side.length - 1) * side.stride) + side.extent() + extra[i];
    const std::size_t given = wanted[i] == 0 && automatic.starts_with("SAME") ? side.length * side.stride : wanted[i];
    if (given > 0) side.pad_evenly(full - std::min(full, given), automatic == "SAME_UPPER");
    require(full > side.before + side.after, "its padding leaves no output");
    lengths.push_back(given > 0 ? given : full - side.before - side.after);
    ++i;
  }
  const std::size_t out = c[1].shape[1] * groups;
  if (is_square(sides) && is_padded_evenly(sides) && std::ranges::max(extra) < sides[0].stride && wanted[0] == 0 &&
      !automatic.starts_with("SAME")) {
    const graph::Window window{out, lengths[0], lengths[1], sides[0].kernel, sides[0].stride, sides[0].before};
    return with_bias(c, for_each_image(b, c[0], op::ConvolutionInputGradient{{window, c[0].shape[1], groups}},
                                       {b.fixed_id_of(c[1], c[1].shape)}));
  }
  // It is a convolution with the filters reversed, over the input with zeros between its numbers.
  Value x = c[0];
  Value filters = b.reshape(c[1], joined({groups, c[1].shape[0] / groups}, part_of(c[1].shape, 1))).moved(2, 1);
  filters = b.reshape(filters, joined({out}, part_of(filters.shape, 2)));
  for (std::size_t axis = 2; Side& side : sides) {
    Shape spread = x.shape;
    spread[axis] *= side.stride;
    x = b.reshape(b.pad(x.with_axis(axis + 1), axis + 1, 0, side.stride - 1, Value::scalar(0)), spread);
    const std::size_t length = lengths[axis - 2] + side.extent() - 1;
    x = b.pad(x, axis, side.extent() - 1, length + side.before, Value::scalar(0)).sliced(axis, side.before, length);
    filters = filters.sliced(axis++, side.kernel - 1, side.kernel, -1);
    side = {length, side.kernel, 1, side.dilation, 0, 0};
  }
  return convolve(c, x, filters, sides, groups);
}

Results max_pool(Call& c) {
  Sides sides = sides_of(c, nullptr);
  const bool ceil_mode = c.integer("ceil_mode", 0) != 0;
  c.integer("storage_order", 0);
  if (is_square(sides) && is_padded_evenly(sides) && sides[0].before <= sides[0].kernel / 2 &&
      std::min(sides[0].length, sides[1].length) + (2 * sides[0].before) >= sides[0].kernel) {
    graph::Window window = window_of(c[0], sides);
    window.ceil_mode = ceil_mode;
    return for_each_image(c.b, c[0], op::MaxPool{window}, {});
  }
  const Value x = padded(c.b, c[0], sides, -std::numeric_limits<double>::infinity(), ceil_mode);
  const Values taps = taps_of(x, sides);
  Value highest = taps[0];
  for (const Value& tap : std::span(taps).subspan(1)) highest = c.b.apply(Builder::Binary::first_maximum, highest, tap);
  return highest;
}

/// What each cell counts for in each window.
Value averaging_matrix(const Side& side, bool ceil_mode, bool counts_padding) {
  const std::size_t windows = side.windows(ceil_mode);
  foldable(windows * side.kernel);
  std::vector<double> shares(foldable(side.length * windows));
  for (std::size_t window = 0; window < windows; ++window) {
    Shape cells;
    double counted = 0;
    for (std::size_t i = 0; i < side.kernel; ++i) {
      const std::size_t place = (window * side.stride) + (i * side.dilation);
      const bool is_inside = place >= side.before && place < side.before + side.length;
      if (is_inside) cells.push_back(place - side.before);
      counted += is_inside || (counts_padding && place < side.before + side.length + side.after) ? 1 : 0;
    }
    for (const std::size_t cell : cells) shares[(cell * windows) + window] = 1 / counted;
  }
  return Value::constant({side.length, windows}, std::move(shares));
}

Results average_pool(Call& c) {
  const Sides sides = sides_of(c, nullptr);
  const bool ceil_mode = c.integer("ceil_mode", 0) != 0;
  const bool counts_padding = c.integer("count_include_pad", 0) != 0;
  if (is_square(sides) && is_padded_evenly(sides) && !ceil_mode &&
      sides[0].before <= (counts_padding ? sides[0].kernel / 2 : 0)) {
    const graph::Window window = window_of(c[0], sides);
    const Shape output = {window.channels, sides[0].windows(), sides[1].windows()};
    return for_each_image(c.b, c[0], op::Means{window.down(), window.across(), output}, {});
  }
  Value x = c[0];
  for (std::size_t i = sides.size(); i-- > 0;)
    x = c.b.map_axis(x, 2 + i, averaging_matrix(sides[i], ceil_mode, counts_padding));
  return x;
}

Shape axes_after_channels(const Value& x) { return part_of(shape_from(Value::indices(x.rank()).read_integers()), 2); }

}  // namespace

Operators image_operators() {
  return {
      {"AveragePool", {average_pool}},
      {"Conv", {convolution}},
      {"ConvTranspose", {transposed_convolution}},
      {"GlobalAveragePool", {[](Call& c) -> Results { return c.b.mean(c[0], axes_after_channels(c[0])); }}},
      {"GlobalMaxPool", {[](Call& c) -> Results {
         return c.b.reduce(Builder::Binary::first_maximum, c[0], axes_after_channels(c[0]));
       }}},
      {"MaxPool", {max_pool}},
      {"Resize", {resize, Operator::first}},
  };
}

}  // namespace troupe::onnx
