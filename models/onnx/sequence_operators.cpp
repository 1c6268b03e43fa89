// Matrix products, attention and recurrent layers.

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/onnx/importer.hpp"

namespace troupe::onnx {
namespace {

constexpr double unseen = -std::numeric_limits<double>::infinity();

Results gemm(Call& c) {
  require(c[0].rank() == 2 && c[1].rank() == 2, "it needs two matrices");
  const Value product = c.b.matmul(c.integer("transA", 0) != 0 ? c[0].swapped() : c[0],
                                   c.integer("transB", 0) != 0 ? c[1].swapped() : c[1]);
  const Value scaled = c.b.affine(product, c.real("alpha", 1));
  const float beta = c.real("beta", 1);
  return c.has(2) ? c.b.add(scaled, c.b.affine(c[2], beta)) : scaled;
}

/// Whether a mask of [heads, queries, keys] hides just the later keys.
bool is_causal(const Value& mask) {
  if (!mask.is_constant() || mask.shape[0] != 1 || mask.shape[1] != mask.shape[2]) return false;
  const std::vector<double> numbers = mask.read();
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    if (i % mask.shape[2] > i / mask.shape[2] ? numbers[i] > -1e9 : numbers[i] != 0) return false;
  }
  return true;
}

Results attention(Call& c) {
  require(!c.has(4) && !c.has(6), "past keys and their lengths are not supported");
  require(c.real("softcap", 0) == 0, "softcap is not supported");
  c.integer("qk_matmul_output_mode", 0);
  c.integer("softmax_precision", 0);
  const auto by_head = [&](const Value& x, const char* key) {
    const std::size_t heads = shape_from({c.integer(key, 1)})[0];
    require((x.rank() == 3 || x.rank() == 4) && heads > 0 && x.size() > 0, "it cannot take the shape {}",
            to_text(x.shape));
    return x.rank() == 4 ? x : c.b.reshape(x, {x.shape[0], x.shape[1], heads, x.shape[2] / heads}).moved(2, 1);
  };
  const Value queries = by_head(c[0], "q_num_heads");
  // Neighbouring heads may share their keys and values.
  const auto shared = [&](const Value& x) {
    return c.b.reshape(x.with_axis(2, queries.shape[1] / x.shape[1]),
                       {x.shape[0], queries.shape[1], x.shape[2], x.shape[3]});
  };
  AttentionInputs inputs{queries, shared(by_head(c[1], "kv_num_heads")), shared(by_head(c[2], "kv_num_heads")),
                         c.real("scale", 1 / std::sqrt(static_cast<float>(queries.shape[3])))};
  if (c.has(3))
    inputs.mask = c[3].kind == Kind::truth ? c.b.where(c[3], Value::scalar(0), Value::scalar(unseen)) : c[3];
  inputs.is_causal = c.integer("is_causal", 0) != 0;
  const Value result = attend(c.b, inputs);
  if (c[0].rank() == 4) return result;
  return c.b.reshape(result.moved(1, 2), {result.shape[0], result.shape[2], result.shape[1] * result.shape[3]});
}

/// One direction of a recurrent layer, for one sequence.
struct Direction {
  formula::Cell cell;
  bool reverses = false;
  /// [positions, gates], from the input.
  Value gates;
  Value weights;
  Value bias;
  Value state;
  Value is_active;
};

/// These return each position's output, and the last state.
std::pair<Value, Value> run_cells(Builder& b, const Direction& own) {
  const formula::Cell& cell = own.cell;
  const std::vector<graph::ValueId> made =
      b.add_node(op::Recurrence{cell, own.reverses},
                 {b.id_of(own.gates, {own.gates.shape}), b.fixed_id_of(own.weights, own.weights.shape),
                  b.fixed_id_of(own.bias, {cell.gates()}), b.id_of(own.state, {{cell.state()}}),
                  b.id_of(own.is_active, {own.is_active.shape})});
  return {Value::whole(made[0], {own.gates.shape[0], cell.width}), Value::whole(made[1], {cell.state()})};
}

/// ONNX's usual GRU resets the state before the product. The kernel does so after it, as PyTorch does.
std::pair<Value, Value> run_cells_that_reset_first(Builder& b, const Direction& own) {
  const std::size_t length = own.gates.shape[0];
  const std::size_t width = own.cell.width;
  Values outputs(length);
  Value state = own.state;
  for (std::size_t i = 0; i < length; ++i) {
    const std::size_t position = own.reverses ? length - 1 - i : i;
    const auto gate = [&](std::size_t number, formula::Unary::Kind function, const Value& from) {
      const auto part = [&](const Value& all) { return all.sliced(0, number * width, width); };
      return b.apply({function}, b.add(b.add(b.matmul(from, part(own.weights).swapped()), part(own.bias)),
                                       part(own.gates.at(0, position))));
    };
    const Value fresh =
        gate(2, formula::Unary::Kind::tanh, b.multiply(gate(1, formula::Unary::Kind::sigmoid, state), state));
    const Value next =
        b.add(fresh, b.multiply(gate(0, formula::Unary::Kind::sigmoid, state), b.subtract(state, fresh)));
    state = b.where(own.is_active.at(0, position), next, state);
    outputs[position] = b.where(own.is_active.at(0, position), next, Value::scalar(0)).with_axis(0);
  }
  return {b.concat(outputs, 0), state};
}

formula::Cell cell_of(Call& c) {
  using CellKind = formula::Cell::Kind;
  c.expect("input_forget", 0);
  c.integer("hidden_size", 0);
  require(!c.has(7), "peepholes are not supported");
  formula::Cell cell{CellKind::tanh, c[2].shape[c[2].axis(2)]};
  Names usual = {"Tanh"};
  const Attribute* given = c.find("activations", Attribute::Type::texts);
  // ONNX has the gates in the orders input, output, forget, cell; and update, reset, new.
  if (c.node.op == "LSTM") cell = {CellKind::lstm, cell.width, {0, 2, 3, 1}}, usual = {"Sigmoid", "Tanh", "Tanh"};
  if (c.node.op == "GRU") cell = {CellKind::gru, cell.width, {1, 0, 2, 3}}, usual = {"Sigmoid", "Tanh"};
  if (c.node.op == "RNN" && given != nullptr && std::ranges::count(given->texts, "Relu") > 0)
    cell.kind = CellKind::relu, usual = {"Relu"};
  for (std::size_t i = 0; given != nullptr && i < given->texts.size(); ++i)
    require(given->texts[i] == usual[i % usual.size()], "the activation {} is not supported there", given->texts[i]);
  return cell;
}

Results recurrent(Call& c) {
  Builder& b = c.b;
  const formula::Cell cell = cell_of(c);
  const std::string direction = c.text("direction", "forward");
  const bool resets_first = cell.kind == formula::Cell::Kind::gru && c.integer("linear_before_reset", 0) == 0;
  const bool has_batch_first = c.integer("layout", 0) != 0;
  const auto by_sequence = [&](const Value& value) { return has_batch_first ? value : value.moved(1, 0); };
  const Value x = by_sequence(c[0]);
  const std::size_t directions = direction == "bidirectional" ? 2 : 1;
  require(x.rank() == 3 && x.size() > 0 && cell.width > 0 &&
              c[1].shape == Shape{directions, cell.gates(), x.shape[2]} &&
              c[2].shape == Shape{directions, cell.gates(), cell.width},
          "its weights do not fit its input {}", to_text(c[0].shape));
  const Value biases = (c.has(3) ? c[3] : Value::scalar(0)).expanded({directions, 2 * cell.gates()});
  const auto first_of = [&](std::size_t input) {
    return (c.has(input) ? by_sequence(c[input]) : Value::scalar(0)).expanded({x.shape[0], directions, cell.width});
  };
  const Value states = cell.state() > cell.width ? b.concat({first_of(5), first_of(6)}, 2) : first_of(5);
  Values outputs;
  Values last_states;
  for (std::size_t i = 0; i < x.shape[0] * directions; ++i) {
    const std::size_t sequence = i / directions;
    const std::size_t way = i % directions;
    const Value bias = biases.at(0, way);
    const Direction own{
        cell,
        way == 1 || direction == "reverse",
        b.add(b.matmul(x.at(0, sequence), c[1].at(0, way).swapped()), bias.sliced(0, 0, cell.gates())),
        c[2].at(0, way),
        bias.sliced(0, cell.gates(), cell.gates()),
        states.at(0, sequence).at(0, way),
        c.has(4) ? b.apply(Builder::Binary::less, Value::indices(x.shape[1]), b.reshape(c[4].at(0, sequence), {}))
                 : Value::scalar(1).expanded({x.shape[1]})};
    const auto [output, state] = resets_first ? run_cells_that_reset_first(b, own) : run_cells(b, own);
    outputs.push_back(output);
    last_states.push_back(state);
  }
  const Value all = b.reshape(b.concat(outputs, 1), {x.shape[1], x.shape[0], directions, cell.width});
  const Value last = by_sequence(b.reshape(b.concat(last_states, 0), states.shape));
  return Values{all.moved(1, has_batch_first ? 0 : 2), last.sliced(2, 0, cell.width),
                last.sliced(2, cell.state() - cell.width, cell.width)};
}

}  // namespace

Value attend(Builder& b, const AttentionInputs& attention) {
  const auto& [queries, keys, values, scale, given_mask, causal, dropout] = attention;
  const auto stack_of = [](const Value& x) { return part_of(x.shape, 0, x.axis(-2)); };
  const Shape stack = broadcast(stack_of(queries), broadcast(stack_of(keys), stack_of(values)));
  graph::Heads heads{element_count(stack),
                     queries.shape[queries.axis(-2)],
                     keys.shape[keys.axis(-2)],
                     queries.shape.back(),
                     values.shape.back(),
                     static_cast<float>(scale),
                     causal};
  const auto by_position = [&](const Value& x, std::size_t positions, std::size_t depth) {
    return b.id_of(x.expanded(joined(stack, {positions, depth})).moved(stack.size(), 0),
                   {{positions, heads.count * depth}});
  };
  std::vector inputs = {by_position(queries, heads.queries, heads.depth), by_position(keys, heads.keys, heads.depth),
                        by_position(values, heads.keys, heads.value_depth)};
  require(!b.learns(given_mask), "a mask that is trained is not supported");
  const Value own = given_mask.expanded(joined(stack, {heads.queries, heads.keys})).compact();
  heads.masks_each_head = element_count(stack_of(own)) > 1;
  heads.masks_each_query = own.shape[stack.size()] > 1;
  const Shape each = {own.shape[stack.size()], heads.keys};
  const Value mask = b.reshape(own.expanded(joined(heads.masks_each_head ? stack : stack_of(own), each)),
                               joined({heads.masks_each_head ? heads.count : 1}, each));
  if (heads.masks_each_query && heads.queries == heads.keys && is_causal(mask)) {
    heads.is_causal = true;
  } else if (mask.uniform() != 0.0) {
    inputs.push_back(b.id_of(mask, graph::fixed(mask.shape)));
  }
  const graph::ValueId id = b.add_node(op::Attention{{heads, dropout}}, inputs)[0];
  return Value::whole(id, joined(joined({heads.queries}, stack), {heads.value_depth})).moved(0, stack.size());
}

Operators sequence_operators() {
  constexpr unsigned all_but_lengths = ~(1U << 4U);
  return {
      {"Attention", {attention, 0b1111}},
      {"GRU", {recurrent, all_but_lengths}},
      {"Gemm", {gemm}},
      {"LSTM", {recurrent, all_but_lengths}},
      {"MatMul", {[](Call& c) -> Results { return c.b.matmul(c[0], c[1]); }}},
      {"RNN", {recurrent, all_but_lengths}},
  };
}

}  // namespace troupe::onnx
