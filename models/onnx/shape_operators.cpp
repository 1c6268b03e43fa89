// Operators that make constants, or change a tensor's shape.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/onnx/importer.hpp"

namespace troupe::onnx {
namespace {

Results constant(Call& c) {
  using Type = Attribute::Type;
  if (const Attribute* value = c.find("value", Type::tensor)) return Value::constant(value->tensor);
  if (const Attribute* value = c.find("value_floats", Type::reals))
    return Value::constant({value->reals.size()}, {value->reals.begin(), value->reals.end()});
  if (const auto list = c.integers("value_ints"))
    return Value::constant({list->size()}, {list->begin(), list->end()}, Kind::integer);
  if (c.find("value_float", Type::real) != nullptr) return Value::scalar(c.real("value_float", 0));
  return Value::scalar(static_cast<double>(c.integer("value_int", 0)), Kind::integer);
}

Results constant_of_shape(Call& c) {
  const Attribute* value = c.find("value", Attribute::Type::tensor);
  const Value one = value == nullptr ? Value::scalar(0) : c.b.reshape(Value::constant(value->tensor), {});
  return one.expanded(shape_from(c[0].read_integers()));
}

Results range(Call& c) {
  const double count = std::ceil((c[1].read_one() - c[0].read_one()) / c[2].read_one());
  require(count < 0x1p40, "it has no end");
  return c.b.add(c.b.multiply(Value::indices(static_cast<std::size_t>(std::max(count, 0.0))).as(c[0].kind), c[2]),
                 c[0]);
}

Results shape(Call& c) {
  const auto rank = static_cast<std::int64_t>(c[0].rank());
  const auto place = [&](std::int64_t index) {
    return static_cast<std::size_t>(std::max<std::int64_t>(index < 0 ? index + rank : index, 0));
  };
  return Value::list(part_of(c[0].shape, place(c.integer("start", 0)), place(c.integer("end", rank))));
}

Results reshape(Call& c) {
  Integers sizes = c[1].read_integers();
  const bool zero_copies = c.integer("allowzero", 0) == 0;
  for (std::size_t i = 0; i < std::min(sizes.size(), c[0].rank()); ++i) {
    if (sizes[i] == 0 && zero_copies) sizes[i] = static_cast<std::int64_t>(c[0].shape[i]);
  }
  if (const auto free = std::ranges::find(sizes, -1); free != sizes.end()) {
    *free = 1;
    *free = static_cast<std::int64_t>(c[0].size() / std::max<std::size_t>(element_count(shape_from(sizes)), 1));
  }
  return c.b.reshape(c[0], shape_from(sizes));
}

Results flatten(Call& c) {
  const std::int64_t given = c.integer("axis", 1);
  const std::size_t axis = c[0].axis(given, given < 0 ? 0 : 1);
  return c.b.reshape(c[0], {element_count(part_of(c[0].shape, 0, axis)), element_count(part_of(c[0].shape, axis))});
}

Results squeeze(Call& c) {
  const std::optional<Integers> axes = c.integers("axes", 1);
  std::set<std::size_t> dropped;
  for (const std::int64_t axis : axes.value_or(Integers())) dropped.insert(c[0].axis(axis));
  Shape shape;
  for (std::size_t i = 0; i < c[0].rank(); ++i) {
    if (axes ? !dropped.contains(i) : c[0].shape[i] != 1) shape.push_back(c[0].shape[i]);
  }
  return c.b.reshape(c[0], shape);
}

Results unsqueeze(Call& c) {
  const Integers axes = c.integers("axes", 1).value_or(Integers());
  std::set<std::size_t> added;
  for (const std::int64_t axis : axes) added.insert(c[0].axis(axis, axes.size()));
  Value result = c[0];
  for (const std::size_t axis : added) result = result.with_axis(axis);
  return result;
}

Results transpose(Call& c) {
  Integers reversed(c[0].rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return c[0].transposed(shape_from(c.integers("perm").value_or(reversed)));
}

Results tile(Call& c) {
  const Shape repeats = shape_from(c[1].read_integers());
  require(repeats.size() == c[0].rank(), "it needs a number for each axis");
  Value result = c[0];
  Shape shape = c[0].shape;
  for (std::size_t i = 0; i < repeats.size(); ++i) {
    result = result.with_axis(2 * i, repeats[i]);
    shape[i] = element_count({shape[i], repeats[i]});
  }
  return c.b.reshape(result, shape);
}

Results depth_to_space(Call& c) {
  const std::size_t block = shape_from({c.integer("blocksize", 0)})[0];
  require(c[0].rank() == 4 && block > 0, "it needs images and a block size");
  const Shape& in = c[0].shape;
  const std::size_t channels = in[1] / block / block;
  const Value blocks =
      c.text("mode", "DCR") == "DCR"
          ? c.b.reshape(c[0], {in[0], block, block, channels, in[2], in[3]}).transposed({0, 3, 4, 1, 5, 2})
          : c.b.reshape(c[0], {in[0], channels, block, block, in[2], in[3]}).transposed({0, 1, 4, 2, 5, 3});
  return c.b.reshape(blocks, {in[0], channels, in[2] * block, in[3] * block});
}

Results space_to_depth(Call& c) {
  const std::size_t block = shape_from({c.integer("blocksize", 0)})[0];
  require(c[0].rank() == 4 && block > 0, "it needs images and a block size");
  const Shape& in = c[0].shape;
  const Value blocks = c.b.reshape(c[0], {in[0], in[1], in[2] / block, block, in[3] / block, block});
  return c.b.reshape(blocks.transposed({0, 3, 5, 1, 2, 4}),
                     {in[0], in[1] * block * block, in[2] / block, in[3] / block});
}

/// Parts of that size, and a shorter last one.
Shape even_parts(std::size_t length, std::size_t size) {
  require(size > 0 && length / size <= 1U << 16U, "it makes too many parts");
  Shape parts(length / size, size);
  if (length % size > 0) parts.push_back(length % size);
  return parts;
}

Values split_into(const Value& x, std::size_t axis, const Shape& sizes) {
  Values parts;
  for (std::size_t first = 0; const std::size_t size : sizes)
    parts.push_back(x.sliced(axis, std::exchange(first, first + size), size));
  return parts;
}

Results split(Call& c) {
  const std::size_t axis = c.axis(0);
  c.integer("num_outputs", 0);
  const std::size_t count = c.node.outputs.size();
  const std::optional<Integers> sizes = c.integers("split", 1);
  return split_into(c[0], axis,
                    sizes ? shape_from(*sizes) : even_parts(c[0].shape[axis], (c[0].shape[axis] + count - 1) / count));
}

Results split_to_sequence(Call& c) {
  const std::size_t axis = c.axis(0);
  const Shape sizes = c.has(1) ? shape_from(c[1].read_integers()) : Shape{1};
  Values parts = split_into(c[0], axis, c.has(1) && c[1].rank() > 0 ? sizes : even_parts(c[0].shape[axis], sizes[0]));
  if (c.integer("keepdims", 1) == 0 && !c.has(1)) {
    for (Value& part : parts) part = part.at(axis, 0);
  }
  Value sequence = Value::scalar(0);
  sequence.items = std::make_shared<const Values>(std::move(parts));
  return sequence;
}

Results sequence_at(Call& c) {
  require(c[0].items != nullptr && c[1].size() == 1, "it needs a sequence and one position");
  const std::int64_t place = c[1].read_integers()[0];
  const std::int64_t count = std::ssize(*c[0].items);
  require(place >= -count && place < count, "the sequence has no position {}", place);
  return (*c[0].items)[static_cast<std::size_t>(place < 0 ? place + count : place)];
}

Results branch(Call& c) {
  const Attribute* yes = c.find("then_branch", Attribute::Type::graph);
  const Attribute* no = c.find("else_branch", Attribute::Type::graph);
  require(yes != nullptr && no != nullptr, "it lacks a branch");
  require(c[0].is_constant(), "its condition depends on the data, which is not supported");
  return c.importer.convert_subgraph(*(c[0].read_one() != 0 ? yes : no)->graph);
}

}  // namespace

Operators shape_operators() {
  constexpr unsigned none = Operator::none;
  constexpr unsigned first = Operator::first;
  return {
      {"Concat", {[](Call& c) -> Results { return c.b.concat(c.all(), c.axis(0)); }}},
      {"Constant", {constant, none}},
      {"ConstantOfShape", {constant_of_shape, none}},
      {"DepthToSpace", {depth_to_space}},
      {"Einsum", {einsum}},
      {"Expand",
       {[](Call& c) -> Results { return c[0].expanded(broadcast(c[0].shape, shape_from(c[1].read_integers()))); },
        first}},
      {"Flatten", {flatten}},
      {"If", {branch}},
      {"Range", {range, none}},
      {"Reshape", {reshape, first}},
      {"SequenceAt", {sequence_at, first}},
      {"Shape", {shape, none}},
      {"Size",
       {[](Call& c) -> Results { return Value::scalar(static_cast<double>(c[0].size()), Kind::integer); }, none}},
      {"SpaceToDepth", {space_to_depth}},
      {"Split", {split, first}},
      {"SplitToSequence", {split_to_sequence, first}},
      {"Squeeze", {squeeze, first}},
      {"Tile", {tile, first}},
      {"Transpose", {transpose}},
      {"Unsqueeze", {unsqueeze, first}},
  };
}

}  // namespace troupe::onnx
