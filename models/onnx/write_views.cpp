// The ONNX nodes for operations that pick numbers by their places.

#include <algorithm>
#include <numeric>

#include "models/onnx/node_writer.hpp"
#include "models/onnx/value.hpp"

namespace troupe::onnx {
namespace {

/// The numbers of x that a view without repetitions names, if slices and a transposition give them; or no name.
std::string write_slices(NodeWriter& w, const std::string& x, std::size_t size, const Value& view) {
  Shape order(view.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](std::size_t i) { return view.strides[i]; });
  // x becomes a grid, with an axis for each of the view's and one for what lies below them all.
  Shape grid;
  Integers starts;
  Integers ends;
  std::size_t above = size;
  for (std::size_t i = 0; i <= order.size(); ++i) {
    const std::ptrdiff_t stride = i < order.size() ? view.strides[order[i]] : 1;
    if (stride <= 0 || above % stride != 0) return "";
    grid.push_back(above / stride);
    starts.push_back(signed_size(view.offset % above / stride));
    ends.push_back(starts.back() + signed_size(i < order.size() ? view.shape[order[i]] : 1));
    if (ends.back() > signed_size(grid.back())) return "";
    above = static_cast<std::size_t>(stride);
  }
  Integers axes(grid.size());
  std::iota(axes.begin(), axes.end(), 1);
  std::string result = w.reshape(x, grid);
  if (view.size() < size) result = w.add("Slice", {result, w.list(starts), w.list(ends), w.list(axes)});
  Integers back = {0};
  for (std::size_t i = 0; i <= order.size(); ++i) back.push_back(1 + (std::ranges::find(order, i) - order.begin()));
  return std::ranges::is_sorted(back) ? result : w.transpose(result, back);
}

/// Between [batch, channels, the rest] and [batch, the rest, channels].
std::string swap_channels(NodeWriter& w, const std::string& x, const graph::Value& value, bool to_last) {
  const std::size_t channels = value.channels();
  const std::size_t pixels = value.size() / channels;
  return w.transpose(w.reshape(x, to_last ? Shape{channels, pixels} : Shape{pixels, channels}), {0, 2, 1});
}

std::string means_matrix(NodeWriter& w, const graph::Axis& axis) {
  std::vector<float> shares(axis.windows * axis.cells);
  for (std::size_t window = 0; window < axis.windows; ++window) {
    const Range cells = axis.cells_in(window);
    for (std::size_t cell = cells.begin; cell < cells.end; ++cell)
      shares[(cell * axis.windows) + window] = axis.share(window);
  }
  return w.numbers({axis.cells, axis.windows}, shares);
}

}  // namespace

std::string write_node(NodeWriter& w, const op::Rearrange& op, const graph::Node& node) {
  const graph::Value& source = w.graph.values[node.inputs[0]];
  const bool has_channels_last = op.layout == Layout::channels_last;
  std::string x = w[node.inputs[0]];
  if (has_channels_last && source.per_sample) x = swap_channels(w, x, source, true);
  Shape all;
  Shape once;
  Value picked{.offset = op.view.offset};
  for (std::size_t i = 0; i < op.view.rank; ++i) {
    all.push_back(op.view.sizes[i]);
    once.push_back(op.view.strides[i] == 0 ? 1 : all.back());
    if (op.view.strides[i] == 0) continue;
    picked.shape.push_back(all.back());
    picked.strides.push_back(op.view.strides[i]);
  }
  std::string result = write_slices(w, x, source.size(), picked);
  if (result.empty()) {
    Integers places(picked.size());
    for (std::size_t i = 0; i < places.size(); ++i) places[i] = signed_size(picked.view().place(i));
    result = w.add("Gather", {w.reshape(x, {source.size()}), w.list(places)}, {{"axis", integer(1)}});
  }
  if (op.result.per_sample != source.per_sample) result = w.for_each_sample(w.reshape(result, once), all);
  if (op.result.per_sample == source.per_sample && once != all)
    result = w.add("Expand", {w.reshape(result, once), w.list({all.begin(), all.end()})});
  return w.reshape(has_channels_last ? swap_channels(w, result, op.result, false) : result, op.result.shape,
                   op.result.per_sample);
}

// In a forward graph, it only sums along axes.
std::string write_node(NodeWriter& w, const op::Accumulate& op, const graph::Node& node) {
  Integers axes;
  for (std::size_t i = 0; i < op.view.rank; ++i) {
    if (op.view.strides[i] == 0) axes.push_back(signed_size(i + 1));
  }
  const std::string x =
      w.reshape(w[node.inputs[0]], {op.view.sizes.begin(), op.view.sizes.begin() + signed_size(op.view.rank)});
  return w.reshape(axes.empty() ? x : w.add("ReduceSum", {x, w.list(axes)}), op.result.shape, op.result.per_sample);
}

std::string write_node(NodeWriter& w, const op::Means& op, const graph::Node& node) {
  const auto& [down, across, output, layout, transposed] = op;
  const bool has_channels_last = layout == Layout::channels_last;
  std::string x =
      has_channels_last
          ? w.reshape(w[node.inputs[0]], {op.channels(), down.cells, across.cells})
          : w.transpose(w.reshape(w[node.inputs[0]], {down.cells, across.cells, op.channels()}), {0, 3, 1, 2});
  if (down.kind == graph::Axis::Kind::sliding) {
    const std::int64_t pad = signed_size(down.padding);
    x = w.add("AveragePool", {x},
              {{"kernel_shape", integers(Integers(2, signed_size(down.kernel)))},
               {"strides", integers(Integers(2, signed_size(down.stride)))},
               {"pads", integers(Integers(4, pad))},
               {"count_include_pad", integer(1)}});
  } else if (down.windows * across.windows == 1) {
    x = w.add("GlobalAveragePool", {x});
  } else {
    for (const graph::Axis& axis : {across, down})
      x = w.transpose(w.add("MatMul", {x, means_matrix(w, axis)}), {0, 1, 3, 2});
  }
  return w.reshape(has_channels_last ? x : w.transpose(x, {0, 2, 3, 1}), output);
}

}  // namespace troupe::onnx
