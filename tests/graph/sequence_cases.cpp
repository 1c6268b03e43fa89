#include "tests/graph/sequence_cases.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace troupe::test {
namespace {

using graph::ValueId;

ValueId positive_input(Example& e, const Shape& shape) {
  const ValueId x = e.input(shape);
  for (double& number : e.arguments.inputs.back()) number = static_cast<float>(std::abs(number) + 0.25);
  return x;
}

Shape small_shape(Example& e) {
  e.arguments.samples = e.between(1, 4);
  Shape shape(e.between(1, 4));
  for (std::size_t& size : shape) size = e.between(1, shape.size() < 3 ? 40 : 7);
  return shape;
}

/// Of a tensor of that shape: its dimensions in any order, some of them sliced, reversed or repeated.
std::pair<graph::View, Shape> any_view(Example& e, const Shape& whole) {
  std::vector<std::size_t> order(whole.size());
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t i = 1; i < order.size(); ++i) std::swap(order[i], order[e.random.below(i + 1)]);
  const bool only_reorders = e.chance(0.4F);
  Shape shape;
  graph::Strides strides;
  std::size_t offset = 0;
  for (const std::size_t i : order) {
    const std::ptrdiff_t stride = graph::strides_of(whole)[i];
    const std::size_t step = only_reorders ? 1 : e.between(1, 2);
    const std::size_t first = only_reorders ? 0 : e.random.below((whole[i] + 1) / 2);
    const bool reverses = !only_reorders && e.chance(0.2F);
    shape.push_back((whole[i] - first + step - 1) / step);
    strides.push_back(stride * static_cast<std::ptrdiff_t>(step) * (reverses ? -1 : 1));
    offset += (reverses ? whole[i] - 1 - first : first) * stride;
    if (only_reorders || !e.chance(0.3F)) continue;
    shape.push_back(e.between(2, 4));
    strides.push_back(0);
  }
  return {graph::View::of(shape, strides, offset), shape};
}

ValueId flat(Example& e, ValueId x) { return e.add(op::Reshape{{e.graph.values[x].size()}}, {x}); }

/// With an input before it, which the suite's NaN then reaches the output through.
ValueId beside(Example& e, ValueId first, ValueId x) {
  return e.add(op::Concat{0, Layout::channels_first}, {flat(e, first), flat(e, x)});
}

}  // namespace

ValueId unary_case(Example& e) {
  using enum formula::Unary::Kind;
  const auto kind = static_cast<formula::Unary::Kind>(e.trial % (static_cast<std::size_t>(silu) + 1));
  const Shape shape = small_shape(e);
  if (kind == power || kind == square_root || kind == logarithm)
    return e.add(op::Unary{{kind, -1.5F}}, {positive_input(e, shape)});
  const ValueId x = e.input(shape);
  for (double& number : e.arguments.inputs.back()) number *= 2;
  return e.add(op::Unary{{kind, kind == clip ? -1 : 0.25F, 2}}, {x});
}

ValueId binary_case(Example& e) {
  using enum formula::Binary::Kind;
  const auto kind = static_cast<formula::Binary::Kind>(e.trial % (static_cast<std::size_t>(keep) + 1));
  const Shape shape = small_shape(e);
  if (kind == equal) return e.add(op::Binary{{kind}}, {e.whole_numbers({shape}, 2), e.whole_numbers({shape}, 2)});
  const ValueId x = kind == power ? positive_input(e, shape) : e.input(shape);
  if (kind == keep) return e.add(op::Binary{{kind}}, {x, e.whole_numbers({shape}, 2)});
  return e.add(op::Binary{{kind}}, {x, positive_input(e, shape)});
}

ValueId rearrange_case(Example& e) {
  const Shape whole = small_shape(e);
  const auto [view, shape] = any_view(e, whole);
  const ValueId first = e.input({1});
  return beside(e, first, e.add(op::Rearrange{view, {shape}}, {e.chance(0.6F) ? e.input(whole) : e.parameter(whole)}));
}

ValueId accumulate_case(Example& e) {
  const Shape whole = small_shape(e);
  const auto [view, shape] = any_view(e, whole);
  return e.add(op::Accumulate{view, {whole}}, {e.input(shape)});
}

ValueId concat_case(Example& e) {
  Shape shape = small_shape(e);
  const std::size_t dimension = e.random.below(shape.size());
  std::vector<ValueId> parts(e.between(1, 3));
  for (ValueId& part : parts) {
    part = e.input(shape);
    shape[dimension] = e.between(1, 9);
  }
  return e.add(op::Concat{dimension, Layout::channels_first}, parts);
}

ValueId lookup_case(Example& e) {
  e.arguments.samples = e.between(1, 5);
  const op::TableRows rows{e.between(1, 90), e.between(1, 150), e.chance(0.5F)};
  const ValueId first = e.input({1});
  const ValueId table = e.chance(0.7F) ? e.parameter({rows.rows, rows.width}) : e.input({rows.rows, rows.width});
  const ValueId indices = e.whole_numbers({{e.between(1, 30)}, graph::Type::int64}, rows.rows);
  for (double& index : e.arguments.inputs.back())
    index -= rows.wraps && e.chance(0.3F) ? static_cast<double>(rows.rows) : 0;
  return beside(e, first, e.add(op::Lookup{rows}, {table, e.add(op::Convert{}, {indices})}));
}

ValueId layer_norm_case(Example& e) {
  e.arguments.samples = e.between(1, 4);
  const std::size_t width = e.between(3, 150);
  std::vector inputs = {e.input({e.between(1, e.trial == 0 ? 200 : 12), width})};
  for (std::size_t left = e.trial == 0 ? 2 : e.between(0, 2); left > 0; --left) inputs.push_back(e.parameter({width}));
  return e.add(op::LayerNorm{0.01F, e.chance(0.6F)}, inputs);
}

ValueId softmax_case(Example& e) {
  e.arguments.samples = e.between(1, 4);
  return e.add(op::Softmax{}, {e.input({e.between(1, 5), e.between(2, 100)})});
}

ValueId matrix_products_case(Example& e) {
  e.arguments.samples = e.between(1, 3);
  const op::MatrixProducts op{e.trial % 2 == 0, e.trial % 4 < 2};
  const std::size_t count = e.between(1, 3);
  const std::size_t depth = e.between(1, 30);
  const auto matrices = [&](bool has_depth_first) {
    const std::size_t other = e.between(1, 30);
    return e.input(has_depth_first ? Shape{count, depth, other} : Shape{count, other, depth});
  };
  return e.add(op, {matrices(op.transposes_x), matrices(!op.transposes_y)});
}

ValueId attention_case(Example& e) {
  // The first few are longer than a band of queries.
  const std::size_t longest = e.trial < 5 ? 60 : 12;
  e.arguments.samples = e.between(1, 2);
  graph::Heads heads{e.between(1, e.trial < 5 ? 1 : 3),
                     e.between(longest / 3, longest),
                     e.between(longest / 3, longest),
                     e.between(1, 40),
                     e.between(1, 40),
                     0.3F,
                     e.chance(0.5F),
                     e.chance(0.4F),
                     e.chance(0.5F),
                     e.chance(0.5F)};
  if (heads.is_packed) heads.keys = heads.queries;
  using enum graph::Heads::Part;
  std::vector inputs = {e.input({heads.queries, heads.stride(query)})};
  if (!heads.is_packed)
    inputs.insert(inputs.end(), {e.input({heads.keys, heads.stride(key)}), e.input({heads.keys, heads.stride(value)})});
  const Shape masked = {heads.masks_each_head ? heads.count : 1, heads.masks_each_query ? heads.queries : 1,
                        heads.keys};
  if (e.trial % 3 == 1) {
    inputs.push_back(e.whole_numbers({masked}, 3));
    for (double& number : e.arguments.inputs.back()) number = number == 0 ? -HUGE_VAL : number;
  } else if (e.trial % 3 == 2) {
    std::vector<float> numbers(element_count(masked));
    for (float& number : numbers) number = e.random.normal();
    inputs.push_back(e.graph.constant(masked, numbers));
  }
  return e.add(op::Attention{{heads, e.chance(0.3F) ? op::Dropout{0.25, "", 5} : op::Dropout{}}}, inputs);
}

ValueId recurrence_case(Example& e) {
  e.arguments.samples = e.between(1, 7);
  formula::Cell cell{static_cast<formula::Cell::Kind>(e.trial % 4), e.between(1, 40)};
  if (cell.gates() > cell.width && e.chance(0.5F)) std::swap(cell.order[0], cell.order[2]);
  const std::size_t length = e.between(1, 7);
  const ValueId gates = e.input({length, cell.gates()});
  const ValueId first = e.input({cell.state()});
  const std::vector<ValueId> made = e.graph.add(
      op::Recurrence{cell, e.chance(0.5F)}, {gates, e.parameter({cell.gates(), cell.width}, 1 / std::sqrt(cell.width)),
                                             e.parameter({cell.gates()}), first, e.whole_numbers({{length}}, 5)});
  return e.chance(0.5F) ? beside(e, made[0], made[1]) : made[0];
}

}  // namespace troupe::test
