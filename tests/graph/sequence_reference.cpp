#include "tests/graph/sequence_reference.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace troupe::test {
namespace {

double logistic_of(double x) { return 1 / (1 + std::exp(-x)); }

std::size_t place_in(const graph::View& view, std::size_t index) {
  auto place = static_cast<std::ptrdiff_t>(view.offset);
  for (std::size_t i = 0, rest = view.count(); i < view.rank; ++i) {
    rest /= view.sizes[i];
    place += static_cast<std::ptrdiff_t>(index / rest % view.sizes[i]) * view.strides[i];
  }
  return static_cast<std::size_t>(place);
}

/// The row that number `i` of the first input is in.
std::span<const double> row_around(const Operands& in, std::size_t i) {
  const std::size_t width = in.value(0).shape.back();
  return std::span(in[0]).subspan(i / width * width, width);
}

/// One sample's next state.
Doubles next_state(const formula::Cell& cell, std::span<const double> from_input, const Doubles& from_state,
                   Doubles state) {
  const std::size_t width = cell.width;
  for (std::size_t unit = 0; unit < width; ++unit) {
    const auto x = [&](std::size_t gate) { return from_input[(cell.order.at(gate) * width) + unit]; };
    const auto h = [&](std::size_t gate) { return from_state[(cell.order.at(gate) * width) + unit]; };
    const auto gate = [&](std::size_t number) { return logistic_of(x(number) + h(number)); };
    switch (cell.kind) {
      case formula::Cell::Kind::tanh: state[unit] = std::tanh(x(0) + h(0)); break;
      case formula::Cell::Kind::relu: state[unit] = std::max(x(0) + h(0), 0.0); break;
      case formula::Cell::Kind::gru:
        state[unit] = ((1 - gate(1)) * std::tanh(x(2) + (gate(0) * h(2)))) + (gate(1) * state[unit]);
        break;
      case formula::Cell::Kind::lstm:
        state[width + unit] = (gate(1) * state[width + unit]) + (gate(0) * std::tanh(x(2) + h(2)));
        state[unit] = gate(3) * std::tanh(state[width + unit]);
    }
  }
  return state;
}

}  // namespace

double element(const op::Convert& /*op*/, const Operands& in, std::size_t i) { return in[0][i]; }

double element(const op::Unary& op, const Operands& in, std::size_t i) {
  using enum formula::Unary::Kind;
  const double x = in[0][i];
  const double a = op.function.a;
  const double b = op.function.b;
  // The cases' bounds are whole numbers, so that is where any gradient jumps.
  in.output(0).margins.push_back(std::abs(x - std::round(x)));
  switch (op.function.kind) {
    case affine: return (a * x) + b;
    case clip: return std::clamp(x, a, b);
    case power: return std::pow(x, a);
    case absolute: return std::abs(x);
    case square_root: return std::sqrt(x);
    case exponential: return std::exp(x);
    case logarithm: return std::log(x);
    case erf: return std::erf(x);
    case sine: return std::sin(x);
    case cosine: return std::cos(x);
    case floor: return std::floor(x);
    case truncate: return std::trunc(x);
    case tanh: return std::tanh(x);
    case sigmoid: return logistic_of(x);
    case softplus: return std::log(1 + std::exp(x));
    case elu: return x > 0 ? x : a * (std::exp(x) - 1);
    case leaky_relu: return x > 0 ? x : a * x;
    case hard_swish: return x * std::clamp((x / 6) + 0.5, 0.0, 1.0);
    case gelu: return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case gelu_tanh: return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x))));
    case silu: break;
  }
  return x * logistic_of(x);
}

double element(const op::Binary& op, const Operands& in, std::size_t i) {
  using enum formula::Binary::Kind;
  const double x = in[0][i];
  const double y = in[1][i];
  in.output(0).margins.push_back(std::abs(op.function.kind == remainder ? std::remainder(x, y) : x - y));
  switch (op.function.kind) {
    case add: return x + y;
    case multiply: return x * y;
    case divide: return x / y;
    case remainder: return x - (y * std::trunc(x / y));
    case power: return std::exp(y * std::log(x));
    case minimum: return std::min(x, y);
    case maximum:
    case first_maximum: return std::max(x, y);
    case equal: return x == y ? 1 : 0;
    case less: return x < y ? 1 : 0;
    case keep: break;
  }
  return y == 0 ? 0 : x;
}

double element(const op::Rearrange& op, const Operands& in, std::size_t i) {
  return in[0][(i / op.view.count() * in.value(0).sample_stride()) + place_in(op.view, i % op.view.count())];
}

double element(const op::Lookup& op, const Operands& in, std::size_t i) {
  const std::size_t index = i / op.rows.width;
  const auto row = static_cast<std::size_t>(in[1][index] + (in[1][index] < 0 ? static_cast<double>(op.rows.rows) : 0));
  return in[0]
           [(index / in.value(1).size() * in.value(0).sample_stride()) + (row * op.rows.width) + (i % op.rows.width)];
}

double element(const op::LayerNorm& op, const Operands& in, std::size_t i) {
  const std::span row = row_around(in, i);
  const auto count = static_cast<double>(row.size());
  const double mean = op.centers ? std::accumulate(row.begin(), row.end(), 0.0) / count : 0;
  const double variance = (std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / count) - (mean * mean);
  const double gain = in.node.inputs.size() > 1 ? in[1][i % row.size()] : 1;
  return ((in[0][i] - mean) / std::sqrt(variance + op.eps) * gain) + in.bias(i % row.size());
}

double element(const op::Softmax& /*op*/, const Operands& in, std::size_t i) {
  double total = 0;
  for (const double x : row_around(in, i)) total += std::exp(x - in[0][i]);
  return 1 / total;
}

double element(const op::MatrixProducts& op, const Operands& in, std::size_t i) {
  const Shape& shape = in.graph.values[in.node.outputs[0]].shape;
  const auto at = [&](std::size_t input, bool transposed, std::size_t row, std::size_t column) {
    const Shape& own = in.value(input).shape;
    if (transposed) std::swap(row, column);
    return in[input][(((i / shape[2] / shape[1] * own[1]) + row) * own[2]) + column];
  };
  double sum = 0;
  for (std::size_t k = 0; k < in.value(0).shape[op.transposes_x ? 1 : 2]; ++k)
    sum += at(0, op.transposes_x, i / shape[2] % shape[1], k) * at(1, op.transposes_y, k, i % shape[2]);
  return sum;
}

void compute_whole(const op::Accumulate& op, const Operands& in) {
  Doubles& sums = in.output(0).values;
  sums.resize(op.result.size() * (op.result.per_sample ? in.arguments.samples : 1));
  for (std::size_t i = 0; i < in[0].size(); ++i)
    sums[(i / op.view.count() * op.result.sample_stride()) + place_in(op.view, i % op.view.count())] += in[0][i];
}

void compute_whole(const op::Attention& op, const Operands& in) {
  const graph::Heads& h = op.heads;
  const auto row_at = [&](std::size_t part, std::size_t sample, std::size_t position, std::size_t head) {
    const std::size_t input = h.is_packed ? 0 : part;
    const Shape& shape = in.value(input).shape;
    return &in[input][(((sample * shape[0]) + position) * shape[1]) + (h.is_packed ? part * h.count * h.depth : 0) +
                      (head * (part == 2 ? h.value_depth : h.depth))];
  };
  const auto mask_at = [&](std::size_t sample, std::size_t head, std::size_t query, std::size_t key) {
    if (in.node.inputs.size() == op.sources()) return 0.0;
    const graph::Value& mask = in.value(op.sources());
    return in[op.sources()][(sample * mask.sample_stride()) +
                            ((((head % mask.shape[0]) * mask.shape[1]) + (query % mask.shape[1])) * h.keys) + key];
  };
  for (std::size_t i = 0; i < in.arguments.samples * h.queries * h.count; ++i) {
    const std::size_t head = i % h.count;
    const std::size_t query = i / h.count % h.queries;
    const std::size_t sample = i / h.count / h.queries;
    const double* asked = row_at(0, sample, query, head);
    Doubles sums(h.value_depth);
    double total = 0;
    for (std::size_t key = 0; key < h.keys && (!h.is_causal || key <= query); ++key) {
      double odds = std::exp((h.scale * std::inner_product(asked, asked + h.depth, row_at(1, sample, key, head), 0.0)) +
                             mask_at(sample, head, query, key));
      total += odds;
      if (op.dropout.key) {
        const std::size_t draw = (((((sample * h.count) + head) * h.queries) + query) * h.keys) + key;
        const bool drops = in.arguments.random.fork(*op.dropout.key).after(draw).uniform() < op.dropout.probability;
        odds *= drops ? 0 : 1 / (1 - op.dropout.probability);
      }
      for (std::size_t k = 0; k < h.value_depth; ++k) sums[k] += odds * row_at(2, sample, key, head)[k];
    }
    for (const double sum : sums) in.output(0).values.push_back(total == 0 ? 0 : sum / total);
  }
}

void compute_whole(const op::Recurrence& op, const Operands& in) {
  const formula::Cell& cell = op.cell;
  const std::size_t length = in.value(4).size();
  in.output(0).values.resize(in.arguments.samples * length * cell.width);
  for (std::size_t sample = 0; sample < in.arguments.samples; ++sample) {
    const std::span first = std::span(in[3]).subspan(sample * cell.state(), cell.state());
    Doubles state(first.begin(), first.end());
    for (std::size_t i = 0; i < length; ++i) {
      const std::size_t row = (sample * length) + (op.reverses ? length - 1 - i : i);
      if (in[4][row] == 0) continue;
      Doubles from_state = in[2];
      for (std::size_t k = 0; k < in[1].size(); ++k) from_state[k / cell.width] += in[1][k] * state[k % cell.width];
      state = next_state(cell, std::span(in[0]).subspan(row * cell.gates()), from_state, state);
      std::copy_n(state.begin(), cell.width, &in.output(0).values[row * cell.width]);
    }
    std::ranges::copy(state, std::back_inserter(in.output(1).values));
  }
}

}  // namespace troupe::test
