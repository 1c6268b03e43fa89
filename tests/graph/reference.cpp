#include "tests/graph/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/graph/sequence_reference.hpp"

namespace troupe::test {
namespace {

/// Where a number of the first output, or of another value, lies.
struct Place {
  Place(const graph::Value& value, std::size_t index)
      : channels(value.channels()),
        pixels(value.size() / channels),
        sample(index / pixels / channels),
        channel(index / pixels % channels),
        pixel(index % pixels) {}

  [[nodiscard]] std::size_t with_channel(std::size_t other) const {
    return (((sample * channels) + other) * pixels) + pixel;
  }

  std::size_t channels, pixels, sample, channel, pixel;
};

/// Calls `visit(pixel, tap)` for each input pixel under an output pixel.
template <class Visit>
void for_each_under(const graph::Window& window, std::size_t out_width, std::size_t out_pixel, const Visit& visit) {
  for (std::size_t tap = 0; tap < window.kernel * window.kernel; ++tap) {
    const std::size_t y = (out_pixel / out_width * window.stride) + (tap / window.kernel);
    const std::size_t x = (out_pixel % out_width * window.stride) + (tap % window.kernel);
    if (y >= window.padding && y < window.height + window.padding && x >= window.padding &&
        x < window.width + window.padding)
      visit(((y - window.padding) * window.width) + x - window.padding, tap);
  }
}

/// What a cell counts for in a window's mean.
double share_of(const graph::Axis& axis, std::size_t window, std::size_t cell) {
  if (axis.kind == graph::Axis::Kind::first_and_rest) {
    if (window == 0) return cell == 0 ? 1 : 0;
    return cell == 0 ? 0 : 1 / static_cast<double>(axis.cells - 1);
  }
  const auto place = [&](std::size_t edge) {
    return static_cast<double>(edge * axis.cells) / static_cast<double>(axis.windows);
  };
  const bool slides = axis.kind == graph::Axis::Kind::sliding;
  const double begin = slides ? static_cast<double>(window * axis.stride) - static_cast<double>(axis.padding)
                              : std::floor(place(window));
  const double end = slides ? begin + static_cast<double>(axis.kernel) : std::ceil(place(window + 1));
  return static_cast<double>(cell) >= begin && static_cast<double>(cell) < end ? 1 / (end - begin) : 0;
}

// Each gives number `i` of the first output.

double element(const op::Reshape& /*op*/, const Operands& in, std::size_t i) { return in[0][i]; }
double element(const op::Add& /*op*/, const Operands& in, std::size_t i) { return in[0][i] + in[1][i]; }

double element(const op::Activation& op, const Operands& in, std::size_t i) {
  const double x = in[0][i];
  if (std::holds_alternative<formula::Tanh>(op.function)) return std::tanh(x);
  if (std::holds_alternative<formula::Sigmoid>(op.function)) return 1 / (1 + std::exp(-x));
  in.output(0).margins.push_back(std::abs(x));
  return std::max(x, 0.0);
}

double element(const op::Dropout& op, const Operands& in, std::size_t i) {
  const Place at(in.value(0), i);
  const std::size_t draw =
      op.layout == Layout::channels_first ? i : (((at.sample * at.pixels) + at.pixel) * at.channels) + at.channel;
  return in.arguments.random.fork(op.key.value()).after(draw).uniform() < op.probability
             ? 0
             : in[0][i] / (1 - op.probability);
}

double element(const op::Concat& op, const Operands& in, std::size_t i) {
  const Shape& whole = in.graph.values[in.node.outputs[0]].shape;
  const auto inner = static_cast<std::size_t>(graph::strides_of(whole)[op.dimension]);
  std::size_t along = i / inner % whole[op.dimension];
  std::size_t part = 0;
  for (; along >= in.value(part).shape[op.dimension]; ++part) along -= in.value(part).shape[op.dimension];
  return in[part]
           [(((i / inner / whole[op.dimension] * in.value(part).shape[op.dimension]) + along) * inner) + (i % inner)];
}

double element(const op::Product& op, const Operands& in, std::size_t i) {
  const std::size_t depth = in.value(0).shape.back();
  const std::size_t columns = in.value(1).size() / depth;
  const double* row = &in[0][i / columns * depth];
  const double* column = &in[1][op.transposed ? i % columns * depth : i % columns];
  double sum = in.bias(i % columns);
  for (std::size_t k = 0; k < depth; ++k) sum += row[k] * column[op.transposed ? k : k * columns];
  return sum;
}

double element(const op::Convolution& op, const Operands& in, std::size_t i) {
  const auto& [window, out, groups] = op.filters;
  const graph::Value& output = in.graph.values[in.node.outputs[0]];
  const Place at(output, i);
  const std::size_t channels = window.channels / groups;
  const std::size_t pixels = window.height * window.width;
  const std::size_t taps = window.kernel * window.kernel;
  const double* image = &in[0][((at.sample * window.channels) + (at.channel / (out / groups) * channels)) * pixels];
  const double* filter = &in[1][at.channel * channels * taps];
  double sum = in.bias(at.channel);
  for_each_under(window, output.shape[2], at.pixel, [&](std::size_t pixel, std::size_t tap) {
    for (std::size_t c = 0; c < channels; ++c) sum += image[(c * pixels) + pixel] * filter[(c * taps) + tap];
  });
  return sum;
}

double element(const op::ConvolutionInputGradient& op, const Operands& in, std::size_t i) {
  const auto& [window, out, groups] = op.filters;
  const Place at(in.graph.values[in.node.outputs[0]], i);
  const std::size_t channels = window.channels / groups;
  const std::size_t pixels = in.value(0).size() / out;
  double sum = 0;
  for (std::size_t from = 0; from < pixels; ++from) {
    for_each_under(window, in.value(0).shape[2], from, [&](std::size_t pixel, std::size_t tap) {
      for (std::size_t k = 0; pixel == at.pixel && k < out / groups; ++k) {
        const std::size_t filter = (at.channel / channels * (out / groups)) + k;
        sum += in[0][(((at.sample * out) + filter) * pixels) + from] *
               in[1][(((filter * channels) + (at.channel % channels)) * window.taps()) + tap];
      }
    });
  }
  return sum;
}

double element(const op::MaxPool& op, const Operands& in, std::size_t i) {
  const graph::Value& output = in.graph.values[in.node.outputs[0]];
  const Place at(output, i);
  const std::size_t image = i / at.pixels * op.window.height * op.window.width;
  const Doubles& earlier = in.all[in.node.inputs[0]].margins;
  std::vector<std::pair<double, double>> seen;
  for_each_under(op.window, output.shape[2], at.pixel, [&](std::size_t pixel, std::size_t) {
    seen.emplace_back(in[0][image + pixel], earlier.empty() ? INFINITY : earlier[image + pixel]);
  });
  std::ranges::sort(seen, std::greater());
  in.output(0).margins.push_back(seen.size() == 1 ? seen[0].second
                                                  : std::min(seen[0].second, seen[0].first - seen[1].first));
  return seen[0].first;
}

double element(const op::Means& op, const Operands& in, std::size_t i) {
  const std::size_t channels = op.channels();
  const std::size_t windows = op.down.windows * op.across.windows;
  const std::size_t cells = op.down.cells * op.across.cells;
  const std::size_t own = i % (channels * windows);
  // With the layout channels_first, the windows are along the first dimension.
  const bool is_image = op.layout == Layout::channels_last;
  const std::size_t window = is_image ? own % windows : own / channels;
  double sum = 0;
  for (std::size_t cell = 0; cell < cells; ++cell) {
    const std::size_t from = is_image ? (own / windows * cells) + cell : (cell * channels) + (own % channels);
    sum += in[0][(i / (channels * windows) * channels * cells) + from] *
           share_of(op.down, window / op.across.windows, cell / op.across.cells) *
           share_of(op.across, window % op.across.windows, cell % op.across.cells);
  }
  return sum;
}

double element(const op::LocalResponse& op, const Operands& in, std::size_t i) {
  const Place at(in.value(0), i);
  double squares = 0;
  for (std::size_t other = 0; other < at.channels; ++other) {
    if (other + (op.formula.size / 2) >= at.channel && other <= at.channel + ((op.formula.size - 1) / 2))
      squares += std::pow(in[0][at.with_channel(other)], 2);
  }
  return in[0][i] / std::pow(op.formula.k + (op.formula.share * squares), op.formula.beta);
}

double element(const op::BatchNorm& op, const Operands& in, std::size_t i) {
  const Place at(in.value(0), i);
  double mean = in[3][at.channel];
  double variance = in[3][at.channels + at.channel];
  if (op.training) {
    Doubles& sums = in.output(2).values;
    if (i == 0) sums.resize((2 * at.channels) + 1);
    for (std::size_t j = 0; i == 0 && j < in[0].size(); ++j) {
      const std::size_t channel = j / at.pixels % at.channels;
      sums[channel] += in[0][j];
      sums[at.channels + channel] += in[0][j] * in[0][j];
      sums.back() += channel == 0 ? 1 : 0;
    }
    mean = sums[at.channel] / sums.back();
    variance = (sums[at.channels + at.channel] / sums.back()) - (mean * mean);
  }
  return ((in[0][i] - mean) / std::sqrt(variance + op.options.eps) * in[1][at.channel]) + in[2][at.channel];
}

double element(const op::Loss& op, const Operands& in, std::size_t row) {
  const std::size_t width = in.value(0).size() / op.positions;
  const std::size_t sample = row / op.positions;
  const auto place = [&](std::size_t k) {
    return op.layout == Layout::channels_first ? (row * width) + k
                                               : (((sample * width) + k) * op.positions) + (row % op.positions);
  };
  const auto* softmax = std::get_if<formula::CrossEntropy>(&op.formula);
  if (softmax != nullptr && in[1][row] == softmax->ignored) return 0;
  double sum = 0;
  for (std::size_t k = 0; k < width; ++k) {
    const std::size_t i = place(k);
    const double x = in[0][i];
    if (softmax != nullptr) {
      sum += std::exp(x - in[0][place(static_cast<std::size_t>(in[1][row]))]);
    } else if (std::holds_alternative<formula::Logistic>(op.formula)) {
      sum += (in[1][i] * std::log1p(std::exp(-x))) + ((1 - in[1][i]) * std::log1p(std::exp(x)));
    } else {
      sum += std::pow(x - in[1][i], 2);
    }
  }
  const double loss = softmax != nullptr ? std::log(sum) : sum / static_cast<double>(width);
  return op.weight * (in.node.inputs.size() > 2 ? in[2][sample] : 1) * loss / static_cast<double>(op.positions);
}

}  // namespace

std::vector<Exact> evaluate(const graph::Graph& graph, const Arguments& arguments) {
  std::vector<Exact> all(graph.values.size());
  for (std::size_t id = 0; id < all.size(); ++id) {
    const graph::Value& value = graph.values[id];
    if (value.place == graph::Place::input) all[id].values = arguments.inputs.at(value.offset);
    if (value.place == graph::Place::constants)
      std::ranges::copy(std::span(graph.constants).subspan(value.offset, value.size()),
                        std::back_inserter(all[id].values));
    if (value.place == graph::Place::weights)
      std::ranges::copy(std::span(arguments.weights).subspan(value.offset, value.size()),
                        std::back_inserter(all[id].values));
  }
  for (const graph::Node& node : graph.nodes) {
    if (node.is<op::Seed>()) continue;
    const Operands in{graph, node, arguments, all};
    const auto compute = [&](const auto& op) {
      if constexpr (requires { compute_whole(op, in); }) {
        compute_whole(op, in);
      } else if constexpr (requires { element(op, in, 0); }) {
        const std::size_t size =
            graph.values[node.outputs[0]].size() * (graph.values[node.outputs[0]].per_sample ? arguments.samples : 1);
        for (std::size_t i = 0; i < size; ++i) in.output(0).values.push_back(element(op, in, i));
      } else {
        throw std::logic_error("the reference lacks an operation");
      }
    };
    std::visit(compute, node.operation);
  }
  return all;
}

}  // namespace troupe::test
