#pragma once

// Pooling and normalization.

#include "models/graph/basic_operations.hpp"
#include "models/graph/window.hpp"

namespace troupe::op {

/// (gradient, winners) -> the gradient of the pooling's input
struct MaxPoolGradient {
  graph::Window window;

  [[nodiscard]] Outputs outputs(Inputs /*in*/) const {
    return {{.shape = window.input(), .is_mostly_zeros = window.stride > 1}};
  }
};

/// (x) -> (each window's maximum, the tap that won or -1)
struct MaxPool {
  graph::Window window;
  /// Of a ReLU of x, which is free: nothing wins unless it is above 0.
  bool relu = false;
  static constexpr Layout layout = Layout::channels_last;

  [[nodiscard]] Outputs outputs(Inputs in) const {
    expect_shape("max_pool", in[0], window.input());
    return {{window.output(window.channels)}, {window.output(window.channels), Type::int32}};
  }
  void differentiate(auto& d) const { d.give(0, MaxPoolGradient{window}, {d.grad(), d.output(1)}); }
};

/// (x) -> each window's mean. In memory, x is [down's cells, across's cells, the rest].
struct Means {
  graph::Axis down;
  graph::Axis across;
  Shape output;
  Layout layout = Layout::channels_last;
  /// From windows to cells, each of which gets its share of the windows over it.
  bool transposed = false;

  [[nodiscard]] std::size_t channels() const {
    return element_count(output) / (transposed ? down.cells * across.cells : down.windows * across.windows);
  }

  [[nodiscard]] Outputs outputs(Inputs in) const {
    expect_shape("means", {{in[0].size()}},
                 {channels() * (transposed ? down.windows * across.windows : down.cells * across.cells)});
    return {{output}};
  }
  void differentiate(auto& d) const {
    d.give(0, Means{down, across, d.value(0).shape, layout, !transposed}, {d.grad()});
  }
};

/// (gradient, x, y) -> the gradient of x
struct LocalResponseGradient {
  formula::LocalResponse formula;

  [[nodiscard]] static Outputs outputs(Inputs in) { return {like(in[0])}; }
};

/// (x) -> y, which is x divided by a power of the squares in neighbouring channels
struct LocalResponse {
  formula::LocalResponse formula;
  static constexpr Layout layout = Layout::channels_last;

  [[nodiscard]] static Outputs outputs(Inputs in) { return {like(in[0])}; }
  void differentiate(auto& d) const { d.give(0, LocalResponseGradient{formula}, {d.grad(), d.input(0), d.output(0)}); }
};

/// (gradient, x, coefficients) -> the gradients of (x, gain, bias)
struct BatchNormGradient {
  bool training = false;
  /// The gradient is that after a ReLU, whose input is computed again from x.
  bool relu = false;
  static constexpr bool in_place = true;

  [[nodiscard]] static Outputs outputs(Inputs in) {
    return {like(in[0]), fixed({in[0].channels()}), fixed({in[0].channels()})};
  }
};

/// (x, gain, bias, running, [addend]) -> (x normalized + addend, coefficients, statistics if it is training)
///
///   running       each channel's mean, each channel's variance, and the number of steps
///   coefficients  for the gradient: four rows, which `formula::Coefficients` names
///   statistics    each channel's sum, each channel's sum of squares, and the count
struct BatchNorm {
  BatchNormOptions options;
  /// It normalizes by the portion's own statistics, and not by the running ones.
  bool training = false;
  /// Of the statistics, among the model's.
  std::size_t offset = 0;
  bool relu = false;
  static constexpr Layout layout = Layout::channels_last;

  [[nodiscard]] Outputs outputs(Inputs in) const {
    const std::size_t channels = in[0].channels();
    for (const std::size_t i : {1, 2}) expect_shape("batch_norm", in[i], {channels});
    expect_shape("batch_norm", in[3], {(2 * channels) + 1});
    Outputs all = {like(in[0]), fixed({4, channels})};
    if (training) all.push_back({in[3].shape, Type::float64, false, layout, graph::Place::statistics, offset});
    return all;
  }
  void differentiate(auto& d) const {
    const bool adds = d.inputs() > 4;
    const ValueId grad = adds && relu ? grad_before(formula::Relu(), d) : d.grad();
    const std::vector<ValueId> grads =
        d.add(BatchNormGradient{training, relu && !adds}, {grad, d.input(0), d.output(1)});
    for (std::size_t i = 0; i < grads.size(); ++i) d.give(i, grads[i]);
    if (adds) d.give(4, grad);
  }
};

}  // namespace troupe::op
