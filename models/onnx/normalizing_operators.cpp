// Reductions, and the norms and softmaxes that rest on them.

#include <algorithm>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/onnx/importer.hpp"

namespace troupe::onnx {
namespace {

using Reduction = Value (*)(Builder&, const Value&, const Shape&);

template <Builder::Binary function>
Value reduce_by(Builder& b, const Value& x, const Shape& axes) {
  return b.reduce(function, x, axes);
}
Value sum_over(Builder& b, const Value& x, const Shape& axes) { return b.sum(x, axes); }
Value mean_over(Builder& b, const Value& x, const Shape& axes) { return b.mean(x, axes); }

Value sum_of_sizes(Builder& b, const Value& x, const Shape& axes) {
  return b.sum(b.apply({formula::Unary::Kind::absolute}, x), axes);
}

Value log_sum_exp(Builder& b, const Value& x, const Shape& axes) {
  const Value highest = b.reduce(Builder::Binary::first_maximum, x, axes);
  const Value total = b.sum(b.apply({formula::Unary::Kind::exponential}, b.subtract(x, highest)), axes);
  return b.add(b.apply({formula::Unary::Kind::logarithm}, total), highest);
}

// As in PyTorch, a length of 0 passes no gradient on.
Value length_over(Builder& b, const Value& x, const Shape& axes) {
  const Value squares = b.apply(Builder::Binary::maximum, b.sum(b.multiply(x, x), axes), Value::scalar(0));
  return b.apply({formula::Unary::Kind::square_root}, b.apply(Builder::Binary::keep, squares, squares));
}

template <Reduction reduce>
Results reduction(Call& c) {
  Integers given = c.integers("axes", 1).value_or(Integers());
  if (c.integer("noop_with_empty_axes", 0) == 0 && given.empty()) given = Value::indices(c[0].rank()).read_integers();
  std::set<std::size_t, std::greater<>> axes;
  for (const std::int64_t axis : given) axes.insert(c[0].axis(axis));
  Value result = reduce(c.b, c[0], {axes.begin(), axes.end()});
  if (c.integer("keepdims", 1) != 0) return result;
  for (const std::size_t axis : axes) result = result.at(axis, 0);
  return result;
}

template <Builder::Binary extreme>
Results index_of_extreme(Call& c) {
  const std::size_t axis = c.axis(0);
  const bool takes_last = c.integer("select_last_index", 0) != 0;
  const Value lines = c[0].moved(axis, c[0].axis(-1));
  const Shape last = {lines.axis(-1)};
  const Value is_extreme = c.b.apply(Builder::Binary::equal, lines, c.b.reduce(extreme, lines, last));
  const Value passed_over = Value::scalar(takes_last ? 0 : static_cast<double>(lines.shape.back() - 1));
  const Value indices = c.b.where(is_extreme, Value::indices(lines.shape.back()), passed_over);
  const Value found = c.b.reduce(takes_last ? Builder::Binary::maximum : Builder::Binary::minimum, indices, last);
  return (c.integer("keepdims", 1) != 0 ? found.moved(last[0], axis) : found.at(last[0], 0)).as(Kind::integer);
}

template <bool takes_logarithm>
Results softmax(Call& c) {
  // Before opset 13, it is over all axes from this one on.
  const std::size_t axis = c.axis(c.opset < 13 ? 1 : -1);
  const Shape& shape = c[0].shape;
  const Value x =
      c.opset < 13 ? c.b.reshape(c[0], joined(part_of(shape, 0, axis), {element_count(part_of(shape, axis))})) : c[0];
  if (!takes_logarithm) return c.b.reshape(c.b.softmax(x, axis), shape);
  const Value shifted = c.b.subtract(x, c.b.reduce(Builder::Binary::first_maximum, x, {axis}));
  const Value total = c.b.sum(c.b.apply({formula::Unary::Kind::exponential}, shifted), {axis});
  return c.b.reshape(c.b.subtract(shifted, c.b.apply({formula::Unary::Kind::logarithm}, total)), shape);
}

template <bool centers>
Results layer_norm(Call& c) {
  Builder& b = c.b;
  const float eps = c.real("epsilon", 1e-5F);
  const Value scaled = b.multiply(b.normalize(c[0], c.axis(-1), eps, centers), c[1]);
  const Value result = c.has(2) ? b.add(scaled, c[2]) : scaled;
  if (c.node.outputs.size() == 1) return result;
  const Shape axes = part_of(shape_from(Value::indices(c[0].rank()).read_integers()), c.axis(-1));
  const Value mean = b.mean(c[0], axes);
  const Value centered = b.subtract(c[0], mean);
  const Value variance = b.affine(b.mean(b.multiply(centered, centered), axes), 1, eps);
  return Values{result, mean, b.apply({formula::Unary::Kind::power, -0.5F}, variance)};
}

/// An input with a number for each channel, so that it fits the first input.
Value for_each_channel(Call& c, std::size_t input) {
  return c.b.reshape(c[input], joined({c[0].shape[c[0].axis(1)]}, Shape(c[0].rank() - 2, 1)));
}

Value scaled_by_channel(Call& c, const Value& x) {
  return c.b.add(c.b.multiply(x, for_each_channel(c, 1)), for_each_channel(c, 2));
}

Results group_norm(Call& c) {
  const std::size_t channels = c[0].shape[c[0].axis(1)];
  const std::size_t groups = shape_from({c.integer("num_groups", static_cast<std::int64_t>(channels))})[0];
  require(groups > 0 && channels % groups == 0 && c[0].size() > 0, "its groups do not divide its channels");
  const Value rows = c.b.reshape(c[0], {c[0].shape[0] * groups, c[0].size() / c[0].shape[0] / groups});
  return scaled_by_channel(c, c.b.reshape(c.b.normalize(rows, 1, c.real("epsilon", 1e-5F), true), c[0].shape));
}

// An exporter's training_mode says nothing, so a batch norm trains wherever the model keeps its running statistics.
Results batch_norm(Call& c) {
  Builder& b = c.b;
  c.integer("training_mode", 0);
  const BatchNormOptions options{1 - double{c.real("momentum", 0.9F)}, c.real("epsilon", 1e-5F)};
  const Value by_channel = c[0].moved(c[0].axis(1), 0);
  const std::size_t channels = by_channel.shape[0];
  const std::optional<Importer::RunningStatistics> running = c.importer.running_statistics(c, options);
  if (!running) {
    const Value deviation =
        b.apply({formula::Unary::Kind::square_root}, b.affine(for_each_channel(c, 4), 1, options.eps));
    return scaled_by_channel(c, b.apply(Builder::Binary::divide, b.subtract(c[0], for_each_channel(c, 3)), deviation));
  }
  const Shape own = c[0].shape[0] == 1 ? part_of(c[0].shape, 1) : by_channel.shape;
  const graph::ValueId id = b.add_node(running->operation, {b.id_of(by_channel, {own}), b.fixed_id_of(c[1], {channels}),
                                                            b.fixed_id_of(c[2], {channels}), running->id})[0];
  return Value::whole(id, by_channel.shape).moved(0, 1);
}

Results local_response(Call& c) {
  const std::size_t size = shape_from({c.integer("size", 0)})[0];
  const std::size_t channels = c[0].shape[c[0].axis(1)];
  require(size > 0 && size <= 1024, "its size must be from 1 to 1024");
  const Value squares = c.b.pad(c.b.multiply(c[0], c[0]), 1, (size - 1) / 2, size / 2, Value::scalar(0));
  Value sums = squares.sliced(1, 0, channels);
  for (std::size_t i = 1; i < size; ++i) sums = c.b.add(sums, squares.sliced(1, i, channels));
  const Value divisor = c.b.affine(sums, c.real("alpha", 1e-4F) / static_cast<float>(size), c.real("bias", 1));
  return c.b.multiply(c[0], c.b.apply({formula::Unary::Kind::power, -c.real("beta", 0.75F)}, divisor));
}

}  // namespace

Operators normalizing_operators() {
  constexpr unsigned first = Operator::first;
  return {
      {"ArgMax", {index_of_extreme<Builder::Binary::maximum>, Operator::none}},
      {"ArgMin", {index_of_extreme<Builder::Binary::minimum>, Operator::none}},
      {"BatchNormalization", {batch_norm, 0b111}},
      {"GroupNormalization", {group_norm}},
      {"InstanceNormalization", {group_norm}},
      {"LRN", {local_response}},
      {"LayerNormalization", {layer_norm<true>}},
      {"LogSoftmax", {softmax<true>}},
      {"RMSNormalization", {layer_norm<false>}},
      {"ReduceL1", {reduction<sum_of_sizes>, first}},
      {"ReduceL2", {reduction<length_over>, first}},
      {"ReduceLogSumExp", {reduction<log_sum_exp>, first}},
      {"ReduceMax", {reduction<reduce_by<Builder::Binary::first_maximum>>, first}},
      {"ReduceMean", {reduction<mean_over>, first}},
      {"ReduceMin", {reduction<reduce_by<Builder::Binary::minimum>>, first}},
      {"ReduceProd", {reduction<reduce_by<Builder::Binary::multiply>>, first}},
      {"ReduceSum", {reduction<sum_over>, first}},
      {"Softmax", {softmax<false>}},
  };
}

}  // namespace troupe::onnx
