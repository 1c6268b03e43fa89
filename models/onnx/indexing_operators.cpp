#include <algorithm>
#include <charconv>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/onnx/importer.hpp"
#include "models/onnx/recovery.hpp"

namespace troupe::onnx {
namespace {

Results slice(Call& c) {
  const Integers starts = c.integers("starts", 1).value_or(Integers());
  const Integers ends = c.integers("ends", 2).value_or(Integers());
  const Integers axes = c.integers("axes", 3).value_or(Value::indices(starts.size()).read_integers());
  const Integers steps = c.has(4) ? c[4].read_integers() : Integers(starts.size(), 1);
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size() &&
              std::ranges::count(steps, 0) == 0,
          "its starts, ends, axes and steps do not fit");
  Value result = c[0];
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const std::size_t axis = result.axis(axes[i]);
    const auto size = static_cast<std::int64_t>(result.shape[axis]);
    const std::int64_t back = steps[i] < 0 ? 1 : 0;
    const auto place = [&](std::int64_t index, std::int64_t lowest) {
      return std::min(std::max(index < 0 ? index + size : index, lowest), size - back);
    };
    const std::int64_t first = place(starts[i], 0);
    const std::int64_t count = (place(ends[i], -back) - first + steps[i] - 1 + (2 * back)) / steps[i];
    result = result.sliced(axis, static_cast<std::size_t>(first),
                           static_cast<std::size_t>(std::max<std::int64_t>(count, 0)), steps[i]);
  }
  return result;
}

Results gather(Call& c) {
  std::size_t untrained = SIZE_MAX;
  if (const auto row = c.node.metadata.find(padding_row_key); row != c.node.metadata.end())
    std::from_chars(row->second.data(), row->second.data() + row->second.size(), untrained);
  return c.b.gather(c[0], c[1], c.axis(0), untrained);
}

/// 0, 1, 2 and so on along one axis of a tensor of that shape.
Value indices_along(const Shape& shape, std::size_t axis) {
  Value indices = Value::indices(shape[axis]);
  while (indices.rank() + axis < shape.size()) indices = indices.with_axis(indices.rank());
  return indices.expanded(shape);
}

/// The row-major place of an index along each of the first axes of that shape.
Value flat_indices(Builder& b, const Shape& shape, const Values& indices) {
  require(indices.size() <= shape.size(), "it has more indices than the tensor has axes");
  Value flat = Value::scalar(0, Kind::integer);
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const Value size = Value::scalar(static_cast<double>(shape[i]), Kind::integer);
    const Value wrap = b.multiply(size, b.apply(Builder::Binary::less, indices[i], Value::scalar(0)));
    flat = b.add(b.multiply(flat, size), b.add(indices[i], wrap));
  }
  return flat;
}

Value as_rows(Builder& b, const Value& x, std::size_t axes) {
  return b.reshape(x, joined({element_count(part_of(x.shape, 0, axes))}, part_of(x.shape, axes)));
}

Results gather_elements(Call& c) {
  const std::size_t axis = c.axis(0);
  require(c[1].rank() == c[0].rank(), "its indices need the data's rank");
  Values indices;
  for (std::size_t i = 0; i < c[0].rank(); ++i) indices.push_back(i == axis ? c[1] : indices_along(c[1].shape, i));
  return c.b.gather(as_rows(c.b, c[0], indices.size()), flat_indices(c.b, c[0].shape, indices), 0);
}

/// The last axis of the node's second input has an index for each of some axes of its first, after `leading` ones.
Values tuples_of(const Call& c, std::int64_t leading) {
  const std::size_t last = c[1].axis(-1);
  require(leading >= 0 && std::cmp_less_equal(leading, last) && c[1].shape[last] <= c[0].rank(),
          "its indices do not fit the data");
  Values indices;
  for (std::size_t i = 0; std::cmp_less(i, leading); ++i)
    indices.push_back(indices_along(part_of(c[1].shape, 0, last), i));
  for (std::size_t i = 0; i < c[1].shape[last]; ++i) indices.push_back(c[1].at(last, i));
  return indices;
}

Results gather_nd(Call& c) {
  const Values indices = tuples_of(c, c.integer("batch_dims", 0));
  return c.b.gather(as_rows(c.b, c[0], indices.size()), flat_indices(c.b, c[0].shape, indices), 0);
}

// Each row of the result is one of the data's or one of the updates', so it is gathered from both.
Results scatter_nd(Call& c) {
  require(c.text("reduction", "none") == "none", "a reduction is not supported");
  const Values indices = tuples_of(c, 0);
  const Integers places = flat_indices(c.b, c[0].shape, indices).read_integers();
  const Value rows = as_rows(c.b, c[0], indices.size());
  std::vector<double> sources = Value::indices(rows.shape[0]).read();
  for (std::size_t i = 0; i < places.size(); ++i) {
    require(places[i] >= 0 && places[i] < std::ssize(sources), "an index is out of range");
    sources[static_cast<std::size_t>(places[i])] = static_cast<double>(sources.size() + i);
  }
  const Value both = c.b.concat({rows, as_rows(c.b, c[2], c[1].rank() - 1)}, 0);
  return c.b.reshape(c.b.gather(both, Value::constant({rows.shape[0]}, sources), 0), c[0].shape);
}

/// Where a padded line takes each of its numbers from.
Value padding_sources(const std::string& mode, std::size_t length, std::size_t before, std::size_t after) {
  require(length > 0 && (mode == "edge" || mode == "reflect" || mode == "wrap"), "the mode \"{}\" is not supported",
          mode);
  const auto size = static_cast<std::int64_t>(length);
  const std::int64_t period = mode == "wrap" ? size : std::max<std::int64_t>((2 * size) - 2, 1);
  std::vector<double> sources(foldable(before + length + after));
  for (std::int64_t place = -static_cast<std::int64_t>(before); double& source : sources) {
    const std::int64_t turn = ((place % period) + period) % period;
    source = static_cast<double>(mode == "edge" ? std::clamp<std::int64_t>(place, 0, size - 1)
                                                : std::min(turn, turn < size ? turn : period - turn));
    ++place;
  }
  return Value::constant({before + length + after}, std::move(sources));
}

Results pad(Call& c) {
  const std::string mode = c.text("mode", "constant");
  const Integers pads = c.integers("pads", 1).value_or(Integers());
  const Integers axes = (c.has(3) ? c[3] : Value::indices(c[0].rank())).read_integers();
  require(pads.size() == 2 * axes.size(), "it needs two numbers for each axis");
  const Value filler = c.has(2) ? c.b.reshape(c[2], {}) : Value::scalar(c.real("value", 0));
  Value result = c[0];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::size_t axis = result.axis(axes[i]);
    const auto above_zero = [&](std::int64_t sign) {
      return shape_from(
          {std::max<std::int64_t>(sign * pads[i], 0), std::max<std::int64_t>(sign * pads[axes.size() + i], 0)});
    };
    const Shape cut = above_zero(-1);
    const Shape added = above_zero(1);
    result = result.sliced(axis, cut[0], result.shape[axis] - std::min(result.shape[axis], cut[0] + cut[1]));
    result = mode == "constant"
                 ? c.b.pad(result, axis, added[0], added[1], filler)
                 : c.b.gather(result, padding_sources(mode, result.shape[axis], added[0], added[1]), axis);
  }
  return result;
}

/// Whether each column's number, less its row's, is at least `diagonal`.
Value upper_triangle(Builder& b, std::size_t rows, std::size_t columns, double diagonal) {
  return b.apply(Builder::Binary::less, b.affine(Value::indices(rows), 1, diagonal - 1).with_axis(1),
                 Value::indices(columns));
}

Results trilu(Call& c) {
  const bool is_upper = c.integer("upper", 1) != 0;
  const double diagonal = c.has(1) ? c[1].read_one() : 0;
  const Value upper =
      upper_triangle(c.b, c[0].shape[c[0].axis(-2)], c[0].shape.back(), is_upper ? diagonal : diagonal + 1);
  return c.b.apply(Builder::Binary::keep, c[0], is_upper ? upper : c.b.negation(upper));
}

// Each round doubles how many numbers every sum has.
Results cumulative_sum(Call& c) {
  require(c[1].size() == 1, "it needs one axis");
  const std::size_t axis = c[0].axis(c[1].read_integers()[0]);
  const std::size_t length = c[0].shape[axis];
  const auto in_order = [&, reverses = c.integer("reverse", 0) != 0](const Value& x) {
    return reverses ? x.sliced(axis, length - 1, length, -1) : x;
  };
  const auto shifted = [&](const Value& x, std::size_t by) {
    return c.b.pad(x.sliced(axis, 0, length - std::min(by, length)), axis, by, 0, Value::scalar(0));
  };
  Value sums = in_order(c[0]);
  if (c.integer("exclusive", 0) != 0) sums = shifted(sums, 1);
  for (std::size_t by = 1; by < length; by *= 2) sums = c.b.add(sums, shifted(sums, by));
  return in_order(sums);
}

}  // namespace

Operators indexing_operators() {
  constexpr unsigned first = Operator::first;
  return {
      {"CumSum", {cumulative_sum, first}}, {"Gather", {gather, first}}, {"GatherElements", {gather_elements, first}},
      {"GatherND", {gather_nd, first}},    {"Pad", {pad, first}},       {"ScatterND", {scatter_nd, 0b101}},
      {"Slice", {slice, first}},           {"Trilu", {trilu, first}},
  };
}

}  // namespace troupe::onnx
