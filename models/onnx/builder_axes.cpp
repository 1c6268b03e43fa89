// The Builder's operations that work along axes.

#include <algorithm>
#include <numeric>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/onnx/builder.hpp"

namespace troupe::onnx {
namespace {

Shape with_size(Shape shape, std::size_t axis, std::size_t size) {
  require(axis < shape.size(), "a tensor of shape {} has no axis {}", to_text(shape), axis);
  shape[axis] = size;
  return shape;
}

Shape reduced(Shape shape, const Shape& axes) {
  for (const std::size_t axis : axes) shape = with_size(shape, axis, 1);
  return shape;
}

}  // namespace

Value Builder::concat(Values parts, std::size_t axis) {
  require(!parts.empty(), "it joins nothing");
  const Kind kind = parts[0].kind;
  const Value first = parts[0];
  std::erase_if(parts, [](const Value& part) { return part.size() == 0; });
  if (parts.size() < 2) return parts.empty() ? first : parts[0];
  Shape shape = with_size(parts[0].shape, axis, 0);
  for (const Value& part : parts) {
    require(with_size(part.shape, axis, shape[axis]) == shape, "the shapes {} and {} do not fit",
            to_text(parts[0].shape), to_text(part.shape));
    shape[axis] += part.shape[axis];
  }
  if (std::ranges::all_of(parts, &Value::is_constant)) {
    foldable(element_count(shape));
    std::vector<double> numbers;
    for (const Value& part : parts) std::ranges::copy(read(part.moved(axis, 0)), std::back_inserter(numbers));
    return Value::constant(Value::whole(0, shape).moved(axis, 0).shape, std::move(numbers), kind).moved(0, axis);
  }
  const bool per_sample = std::ranges::any_of(parts, [&](const Value& part) { return is_per_sample(part); });
  const bool joins_channels =
      axis == 1 && std::ranges::any_of(parts, [&](const Value& part) { return is_image(part); });
  std::vector<graph::ValueId> ids;
  for (const Value& part : parts)
    ids.push_back(joins_channels ? image_id_of(part) : id_of(part, {.shape = part.shape, .per_sample = per_sample}));
  return Value::whole(add_node(joins_channels ? op::Concat{} : op::Concat{axis, Layout::channels_first}, ids)[0], shape,
                      kind);
}

Value Builder::pad(const Value& x, std::size_t axis, std::size_t before, std::size_t after, const Value& filler) {
  return concat(
             {filler.expanded(with_size(x.shape, axis, before)), x, filler.expanded(with_size(x.shape, axis, after))},
             axis)
      .as(x.kind);
}

// Known indices are mostly a few even steps. Slices keep weights shared by the batch, which a lookup would not.
std::optional<Value> Builder::gather_slices(const Value& x, const Value& indices, std::size_t axis) {
  constexpr std::size_t most_slices = 16;
  Integers places = indices.read_integers();
  for (std::int64_t& place : places) place += place < 0 ? static_cast<std::int64_t>(x.shape[axis]) : 0;
  Values slices;
  for (std::size_t first = 0, end = 1; first < places.size(); first = end++) {
    const std::int64_t step = end < places.size() ? places[end] - places[first] : 1;
    while (end < places.size() && places[end] - places[end - 1] == step) ++end;
    if (slices.size() == most_slices && !x.is_constant()) return std::nullopt;
    slices.push_back(x.sliced(axis, static_cast<std::size_t>(places[first]), end - first, step));
  }
  return slices.empty() ? x.sliced(axis, 0, 0) : concat(slices, axis);
}

Value Builder::gather(const Value& x, const Value& indices, std::size_t axis, std::size_t untrained) {
  const auto shape_for = [&](const Value& own) {
    return joined(joined(part_of(x.shape, 0, axis), own.shape), part_of(x.shape, axis + 1));
  };
  const Value own = indices.compact();
  if (const auto slices = own.is_constant() && untrained == SIZE_MAX ? gather_slices(x, own, axis) : std::nullopt)
    return reshape(*slices, shape_for(own)).expanded(shape_for(indices));
  const std::size_t rows = x.shape[axis];
  require(rows > 0 && rows <= 1U << 24U, "it looks up among {} rows, and the most is 16777216", rows);
  const std::size_t width = x.size() / rows;
  const graph::ValueId found =
      add_node(op::Lookup{{rows, width, true, untrained}},
               {id_of(x.moved(axis, 0), graph::fixed({rows, width})), id_of(own, {{own.size()}})})[0];
  const Value lines = Value::whole(found, joined({own.size()}, part_of(x.moved(axis, 0).shape, 1)), x.kind);
  return reshape(lines.moved(0, axis), shape_for(own)).expanded(shape_for(indices));
}

Value Builder::sum(const Value& x, const Shape& axes) {
  const Value result = Value::whole(0, reduced(x.shape, axes), x.kind);
  if (x.size() == 0) return Value::scalar(0, x.kind).expanded(result.shape);
  if (result.shape == x.shape) return x;
  const graph::View places = result.expanded(x.shape).view();
  if (x.is_constant()) {
    const std::vector<double> numbers = read(x);
    std::vector<double> sums(result.size());
    for (std::size_t i = 0; i < numbers.size(); ++i) sums[places.place(i)] += numbers[i];
    return Value::constant(result.shape, std::move(sums), x.kind);
  }
  const op::Accumulate op{places, {.shape = result.shape, .per_sample = is_per_sample(x)}};
  return Value::whole(add_node(op, {id_of(x, form_of(x))})[0], result.shape, x.kind);
}

Value Builder::mean(const Value& x, const Shape& axes) {
  const Shape shape = reduced(x.shape, axes);
  if (is_image(x) && shape == Shape{1, x.shape[1], 1, 1}) {
    constexpr auto adaptive = graph::Axis::Kind::adaptive;
    return Value::whole(
        add_node(op::Means{{adaptive, x.shape[2]}, {adaptive, x.shape[3]}, part_of(shape, 1)}, {x.id})[0], shape);
  }
  return affine(sum(x, axes), static_cast<double>(element_count(shape)) / static_cast<double>(x.size()));
}

Value Builder::reduce(Binary function, Value x, const Shape& axes) {
  require(x.size() > 0, "it takes an empty tensor");
  for (const std::size_t axis : axes) {
    while (x.shape.at(axis) > 1) {
      const std::size_t pairs = x.shape[axis] / 2;
      x = concat({apply(function, x.sliced(axis, 0, pairs, 2), x.sliced(axis, 1, pairs, 2)),
                  x.sliced(axis, 2 * pairs, x.shape[axis] % 2)},
                 axis);
    }
  }
  return x;
}

Value Builder::matmul(const Value& x, const Value& y) {
  if (x.rank() == 1) {
    const Value result = matmul(x.with_axis(0), y);
    return result.at(result.axis(y.rank() == 1 ? -1 : -2), 0);
  }
  if (y.rank() == 1) return matmul(x, y.with_axis(1)).at(x.axis(-1), 0);
  const std::size_t rows = x.shape[x.axis(-2)];
  const std::size_t depth = y.shape[y.axis(-2)];
  const std::size_t columns = y.shape.back();
  require(x.shape.back() == depth && depth > 0 && columns > 0 && rows > 0, "matrices of {} and {} cannot be multiplied",
          to_text(x.shape), to_text(y.shape));
  const Shape stack = broadcast(part_of(x.shape, 0, x.rank() - 2), part_of(y.shape, 0, y.rank() - 2));
  const Shape shape = joined(stack, {rows, columns});
  const auto lies_transposed = [](const Value& value) {
    return value.strides.back() != 1 && value.swapped().strides.back() == 1;
  };
  if (!is_per_sample(y) && y.size() == depth * columns) {
    const Value matrix = lies_transposed(y) ? y.swapped() : y;
    return Value::whole(
        add_node(op::Product{lies_transposed(y)},
                 {id_of(x, form_of_rows(x, depth)), fixed_id_of(matrix, part_of(matrix.shape, y.rank() - 2))})[0],
        shape, x.kind);
  }
  if (!is_per_sample(x) && x.size() == rows * depth) return matmul(y.swapped(), x.swapped()).swapped();
  const auto matrices = [&](const Value& value) {
    const Value own = lies_transposed(value) ? value.swapped() : value;
    const Shape each = part_of(own.shape, own.rank() - 2);
    return id_of(own.expanded(joined(stack, each)), {joined({element_count(stack)}, each)});
  };
  return Value::whole(
      add_node(op::MatrixProducts{lies_transposed(x), lies_transposed(y)}, {matrices(x), matrices(y)})[0], shape,
      x.kind);
}

Value Builder::map_axis(const Value& x, std::size_t axis, const Value& matrix) {
  return matmul(x.moved(axis, x.axis(-1)), matrix).moved(x.axis(-1), axis);
}

Value Builder::softmax(const Value& x, std::size_t axis) {
  const Value rows = x.moved(axis, x.axis(-1));
  graph::Value form = form_of_rows(rows, rows.shape.back());
  form.per_sample = true;
  return Value::whole(add_node(op::Softmax{}, {id_of(rows, form)})[0], rows.shape).moved(x.axis(-1), axis);
}

Value Builder::normalize(const Value& x, std::size_t first, float eps, bool centers) {
  graph::Value form = form_of_rows(x, element_count(part_of(x.shape, first)));
  form.per_sample = true;
  return Value::whole(add_node(op::LayerNorm{eps, centers}, {id_of(x, form)})[0], x.shape);
}

}  // namespace troupe::onnx
