#pragma once

// Matrix products and convolutions.

#include "models/graph/basic_operations.hpp"
#include "models/graph/window.hpp"

namespace troupe::op {

/// (x) -> the sum of its rows of so many numbers, over all samples
struct ColumnSums {
  std::size_t columns = 0;

  [[nodiscard]] Outputs outputs(Inputs /*in*/) const { return {fixed({columns})}; }
};

/// (x, y) -> the transpose of x, times y. Each is a matrix whose rows are its last dimension, over all samples.
struct OuterProducts {
  [[nodiscard]] static Outputs outputs(Inputs in) { return {fixed({in[0].shape.back(), in[1].shape.back()})}; }
};

/// (x, w, [bias]) -> activation(x w + bias), along x's last dimension. w is a matrix for the whole batch.
struct Product {
  /// w is [out, in], as a linear layer has it.
  bool transposed = true;
  formula::Activation activation{};
  static constexpr Layout layout = Layout::channels_first;

  [[nodiscard]] Outputs outputs(Inputs in) const {
    const std::size_t depth = in[0].shape.at(in[0].shape.size() - 1);
    const std::size_t out = in[1].shape.at(transposed ? 0 : 1);
    expect_shape("product", in[1], transposed ? Shape{out, depth} : Shape{depth, out});
    if (in.size() > 2) expect_shape("product", in[2], {out});
    Value result = like(in[0]);
    result.shape.back() = out;
    return {result};
  }
  void differentiate(auto& d) const {
    const ValueId grad = grad_before(activation, d);
    if (d.inputs() > 2) d.give(2, ColumnSums{d.value(2).size()}, {grad});
    d.give(1, OuterProducts{}, transposed ? std::vector{grad, d.input(0)} : std::vector{d.input(0), grad});
    d.give(0, Product{!transposed}, {grad, d.input(1)});
  }
};

/// The sizes of a convolution. Its filters are as PyTorch has them: [out, in / groups, kernel, kernel].
struct Filters {
  graph::Window window;
  std::size_t out = 0;
  std::size_t groups = 1;

  /// How many of the input's channels each filter sees.
  [[nodiscard]] std::size_t channels() const { return window.channels / groups; }
  [[nodiscard]] Shape shape() const { return {out, channels(), window.kernel, window.kernel}; }
  [[nodiscard]] bool is_depthwise() const { return groups > 1 && groups == window.channels && groups == out; }
};

/// (gradient, the convolution's input) -> the gradient of its filters
struct ConvolutionFilterGradient {
  Filters filters;

  [[nodiscard]] Outputs outputs(Inputs /*in*/) const { return {fixed(filters.shape())}; }
};

struct Convolution;

/// (gradient, filters) -> the gradient of the convolution's input. In a forward pass, it is a transposed convolution.
struct ConvolutionInputGradient {
  Filters filters;
  static constexpr Layout layout = Layout::channels_last;

  [[nodiscard]] Outputs outputs(Inputs in) const {
    expect_shape("transposed convolution", in[0], filters.window.output(filters.out));
    expect_shape("transposed convolution", in[1], filters.shape());
    return {{filters.window.input()}};
  }
  template <class Derivation, class Transposed = Convolution>
  void differentiate(Derivation& d) const {
    d.give(1, ConvolutionFilterGradient{filters}, {d.input(0), d.grad()});
    d.give(0, Transposed{filters}, {d.grad(), d.input(1)});
  }
};

/// (x, filters, [bias]) -> activation(x convolved + bias)
struct Convolution {
  Filters filters;
  formula::Activation activation{};
  static constexpr Layout layout = Layout::channels_last;

  [[nodiscard]] Outputs outputs(Inputs in) const {
    expect_shape("convolution", in[0], filters.window.input());
    expect_shape("convolution", in[1], filters.shape());
    if (in.size() > 2) expect_shape("convolution", in[2], {filters.out});
    return {{filters.window.output(filters.out)}};
  }
  void differentiate(auto& d) const {
    const ValueId grad = grad_before(activation, d);
    if (d.inputs() > 2) d.give(2, ColumnSums{filters.out}, {grad});
    d.give(1, ConvolutionFilterGradient{filters}, {grad, d.input(0)});
    d.give(0, ConvolutionInputGradient{filters}, {grad, d.input(1)});
  }
};

}  // namespace troupe::op
