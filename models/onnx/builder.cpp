#include "models/onnx/builder.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/check.hpp"

namespace troupe::onnx {
namespace {

constexpr std::size_t most_graph_nodes = 200'000;
constexpr std::size_t most_numbers_read = std::size_t{1} << 28U;
constexpr float infinity = std::numeric_limits<float>::infinity();

/// A file's own arithmetic is in float32, which matters where a size is rounded down.
double rounded(double number, Kind kind) { return kind == Kind::real ? static_cast<float>(number) : number; }

/// Cuts both to the size 1 along each axis where both repeat.
void drop_common_repeats(Value& x, Value& y) {
  for (std::size_t i = 0; i < x.rank() && x.size() > 0; ++i) {
    if (x.strides[i] == 0 && y.strides[i] == 0) x.shape[i] = y.shape[i] = 1;
  }
}

}  // namespace

std::vector<graph::ValueId> Builder::add_node(graph::Operation operation, std::vector<graph::ValueId> inputs) {
  require(graph_.nodes.size() < most_graph_nodes, "it takes more than {} operations", most_graph_nodes);
  const bool learns_any = std::ranges::any_of(inputs, [&](graph::ValueId id) { return learns(Value{.id = id}); });
  const std::vector<graph::ValueId> outputs = graph_.add(std::move(operation), std::move(inputs));
  learns_.resize(graph_.values.size());
  for (const graph::ValueId id : outputs) {
    require(graph_.values[id].size() > 0, "it makes an empty tensor");
    // Lowering will choose the same layout.
    graph_.values[id].layout = graph::layout_of(graph_, graph_.nodes.back());
    learns_[id] = learns_any;
  }
  producers_[outputs[0]] = graph_.nodes.size() - 1;
  return outputs;
}

bool Builder::is_per_sample(const Value& value) const {
  return !value.is_constant() && graph_.values[value.id].per_sample;
}

bool Builder::learns(const Value& value) const {
  if (value.is_constant() || value.kind != Kind::real) return false;
  return graph_.values[value.id].wants_gradient || (value.id < learns_.size() && learns_[value.id]);
}

bool Builder::is_whole(const Value& value) const {
  return !value.is_constant() && value.view().is_whole(graph_.values[value.id].size());
}

bool Builder::is_image(const Value& value) const {
  return is_whole(value) && graph_.values[value.id].layout == Layout::channels_last && value.rank() == 4 &&
         value.shape == joined({1}, graph_.values[value.id].shape);
}

graph::Value Builder::form_of(const Value& value) const {
  if (!is_whole(value)) return {.shape = value.shape, .per_sample = is_per_sample(value)};
  const graph::Value& own = graph_.values[value.id];
  return {.shape = own.shape, .per_sample = own.per_sample, .layout = own.layout};
}

graph::Value Builder::form_of_rows(const Value& value, std::size_t width) const {
  require(value.size() > 0, "it takes an empty tensor");
  graph::Value form = form_of(value);
  if (form.shape.empty() || form.shape.back() != width) form.shape = {value.size() / width, width};
  form.layout = Layout::channels_first;
  return form;
}

std::vector<double> Builder::read(const Value& constant) {
  numbers_read_ += constant.size();
  require(numbers_read_ <= most_numbers_read, "its constants take more than {} numbers to compute", most_numbers_read);
  return constant.read();
}

// A crop, a repetition of pixels or a gate for each channel then needs no transposition before and after it.
std::optional<graph::View> Builder::with_channels_last(const Value& value, const graph::Value& form) const {
  if (form.layout != Layout::channels_last || !form.per_sample || form.shape.empty() || value.rank() < 3 ||
      value.shape[0] != 1 || value.shape[1] != form.shape[0])
    return std::nullopt;
  const graph::Value& source = graph_.values[value.id];
  Value last = value.moved(1, value.rank() - 1);
  if (!source.per_sample || source.has_one_layout()) return last.view();
  const std::size_t channels = source.channels();
  const std::size_t pixels = source.size() / channels;
  if (source.layout != Layout::channels_last || std::cmp_not_equal(value.strides[1], pixels)) return std::nullopt;
  std::size_t reach = value.offset % pixels;
  for (std::size_t i = 1; i + 1 < last.rank(); ++i) {
    if (last.strides[i] < 0) return std::nullopt;
    reach += (last.shape[i] - 1) * last.strides[i];
    last.strides[i] *= static_cast<std::ptrdiff_t>(channels);
  }
  last.strides.back() = 1;
  last.offset = (value.offset % pixels * channels) + (value.offset / pixels);
  return reach < pixels ? std::optional(last.view()) : std::nullopt;
}

graph::ValueId Builder::id_of(const Value& value, graph::Value form) {
  require(value.size() > 0 && value.size() == form.size(), "a tensor is empty, or has the wrong size");
  if (value.is_constant()) {
    const Value own = value.compact();
    const std::vector<double> numbers = read(own);
    const std::vector<float> floats(numbers.begin(), numbers.end());
    return id_of(Value::whole(graph_.constant(own.size() == form.size() ? form.shape : own.shape, floats), own.shape)
                     .expanded(value.shape),
                 form);
  }
  const bool was_per_sample = is_per_sample(value);
  form.per_sample |= was_per_sample;
  if (is_whole(value) && form.per_sample == was_per_sample)
    return graph_.values[value.id].shape == form.shape ? value.id : add_node(op::Reshape{form.shape}, {value.id})[0];
  const std::optional<graph::View> last = with_channels_last(value, form);
  return add_node(
      op::Rearrange{last.value_or(value.view()), form, last ? Layout::channels_last : Layout::channels_first},
      {value.id})[0];
}

graph::ValueId Builder::fixed_id_of(const Value& value, const Shape& shape) {
  require(!is_per_sample(value), "its weights depend on the data, which is not supported");
  return id_of(value, graph::fixed(shape));
}

graph::ValueId Builder::image_id_of(const Value& value) {
  return id_of(value, {.shape = part_of(value.shape, 1), .layout = Layout::channels_last});
}

Value Builder::reshape(const Value& x, const Shape& shape) {
  if (std::optional<Value> viewed = x.viewed_as(shape)) return *viewed;
  if (x.is_constant()) return Value::constant(shape, read(x), x.kind);
  const bool stays_image = shape.size() == 4 && shape[0] == 1 && graph_.values[x.id].layout == Layout::channels_last;
  return Value::whole(stays_image ? id_of(x, {.shape = part_of(shape, 1), .layout = Layout::channels_last})
                                  : id_of(x, graph::fixed(shape)),
                      shape, x.kind);
}

Value Builder::apply_to_all(graph::Operation operation, const Value& x) {
  Value own = x.compact();
  // In whatever order the view has all numbers, the operation can take them as they lie.
  if (own.is_constant() || own.size() != graph_.values[own.id].size())
    own = Value::whole(id_of(own, form_of(own)), own.shape, x.kind);
  own.id = add_node(std::move(operation), {own.id})[0];
  return own.expanded(x.shape);
}

Value Builder::apply(Unary function, const Value& x) {
  if (!x.is_constant()) return apply_to_all(op::Unary{function}, x);
  std::vector<double> numbers = read(x.compact());
  for (double& number : numbers) number = rounded(function.value(number), x.kind);
  return Value::constant(x.compact().shape, std::move(numbers), x.kind).expanded(x.shape);
}

Value Builder::affine(const Value& x, double factor, double addend) {
  if (factor == 1 && addend == 0) return x;
  return apply({Unary::Kind::affine, static_cast<float>(factor), static_cast<float>(addend)}, x);
}

Value Builder::fold(Binary function, const Value& x, const Value& y) {
  std::vector<double> numbers = read(x);
  const std::vector<double> others = read(y);
  for (std::size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = rounded(formula::Binary{function}.value(numbers[i], others[i]), x.kind);
  return Value::constant(x.shape, std::move(numbers), x.kind);
}

std::optional<Value> Builder::apply_with_number(Binary function, const Value& x, double number) {
  const auto single = static_cast<float>(number);
  if (function == Binary::add) return affine(x, 1, number);
  if (function == Binary::multiply) return affine(x, number);
  if (function == Binary::divide && x.kind == Kind::real) return affine(x, 1 / number);
  if (function == Binary::maximum) return apply({Unary::Kind::clip, single, infinity}, x);
  if (function == Binary::minimum) return apply({Unary::Kind::clip, -infinity, single}, x);
  if (function != Binary::power) return std::nullopt;
  if (number == 2 || number == 3) return multiply(number == 2 ? x : multiply(x, x), x);
  return apply({Unary::Kind::power, single}, x);
}

std::optional<Value> Builder::absorb_row(Binary function, const Value& x, const Value& row) {
  if (!is_whole(x) || is_per_sample(row) || !producers_.contains(x.id)) return std::nullopt;
  graph::Node node = graph_.nodes[producers_[x.id]];
  const bool lacks_bias = node.is<op::Product, op::LayerNorm>() && node.inputs.size() == 2;
  const bool lacks_gain = node.is<op::LayerNorm>() && node.inputs.size() == 1;
  const bool fits = (function == Binary::add && lacks_bias) || (function == Binary::multiply && lacks_gain);
  if (!fits) return std::nullopt;
  const std::size_t width = graph_.values[x.id].shape.back();
  const std::optional<Value> rows = row.viewed_as({x.size() / width, width});
  if (!rows || rows->compact().shape[0] != 1) return std::nullopt;
  // The node as it was is pruned, unless something else takes its output.
  node.inputs.push_back(fixed_id_of(rows->at(0, 0), {width}));
  return Value::whole(add_node(node.operation, node.inputs)[0], x.shape);
}

Value Builder::apply(Binary function, const Value& x, const Value& y) {
  const Shape shape = broadcast(x.shape, y.shape);
  const Kind kind = function == Binary::equal || function == Binary::less ? Kind::truth : x.kind;
  Value left = x.expanded(shape);
  Value right = y.expanded(shape);
  drop_common_repeats(left, right);
  const auto compute = [&] {
    if (left.is_constant() && right.is_constant()) return fold(function, left, right);
    const bool commutes = function == Binary::add || function == Binary::multiply;
    if (commutes && (left.is_constant() || (!is_per_sample(left) && is_per_sample(right)))) std::swap(left, right);
    const std::optional<double> number = right.uniform();
    if (auto result = number ? apply_with_number(function, left, *number) : absorb_row(function, left, right))
      return *result;
    graph::Value form = form_of(is_whole(left) && is_per_sample(left) ? left : right);
    form.per_sample = is_per_sample(left) || is_per_sample(right);
    const std::vector operands = {id_of(left, form), id_of(right, form)};
    return Value::whole(
        (function == Binary::add ? add_node(op::Add{}, operands) : add_node(op::Binary{{function}}, operands))[0],
        left.shape);
  };
  return compute().expanded(shape).as(kind);
}

Value Builder::where(const Value& condition, const Value& x, const Value& y) {
  const Shape shape = broadcast(condition.shape, broadcast(x.shape, y.shape));
  if (const std::optional<double> truth = condition.uniform()) return (*truth != 0 ? x : y).expanded(shape);
  const auto kept = [&](const Value& value, const Value& there) {
    return value.uniform() == 0.0 ? value : apply(Binary::keep, value, there);
  };
  return add(kept(x, condition), kept(y, negation(condition))).expanded(shape);
}

}  // namespace troupe::onnx
