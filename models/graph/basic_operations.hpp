#pragma once

// Operations that move numbers, or treat each by itself.

#include <optional>

#include "core/range.hpp"
#include "models/graph/operation.hpp"

namespace troupe::op {

/// () -> zeros
struct Zeros {
  Value value;

  [[nodiscard]] Outputs outputs(Inputs /*in*/) const { return {value}; }
};

/// (x) -> a copy of x, of that type. Kernels compute on floats, which hold each integer up to 2^24.
struct Convert {
  Type type = Type::float32;

  [[nodiscard]] Outputs outputs(Inputs in) const { return {{in[0].shape, type, in[0].per_sample}}; }
};

/// (x) -> x with another shape. It shares x's memory, and so has no kernel.
struct Reshape {
  Shape shape;
  bool stops_gradient = false;
  static constexpr Layout layout = Layout::channels_first;

  [[nodiscard]] Outputs outputs(Inputs in) const {
    expect_shape("reshape", {{in[0].size()}}, {element_count(shape)});
    return {{shape, in[0].type, in[0].per_sample}};
  }
  void differentiate(auto& d) const {
    if (!stops_gradient) d.give(0, Reshape{d.value(0).shape}, {d.grad()});
  }
};

/// (x) -> x in the other layout
struct Transpose {
  Layout to;

  [[nodiscard]] Outputs outputs(Inputs in) const { return {{.shape = in[0].shape, .layout = to}}; }
  void differentiate(auto& d) const { d.give(0, Transpose{d.value(0).layout}, {d.grad()}); }
};

/// (x) -> some columns of x, which in memory is so many rows
struct Slice {
  std::size_t rows = 1;
  Range columns;
  Value part;

  [[nodiscard]] Outputs outputs(Inputs /*in*/) const { return {like(part)}; }
};

/// (x...) -> all of them, along one dimension
struct Concat {
  std::size_t dimension = 0;
  /// Only channels are joined in the layout channels_last.
  Layout layout = Layout::channels_last;

  /// In memory, each part is so many rows.
  [[nodiscard]] std::size_t rows(const Value& part) const {
    if (layout == Layout::channels_last) return part.size() / part.channels();
    return element_count({part.shape.begin(), part.shape.begin() + static_cast<std::ptrdiff_t>(dimension)});
  }

  [[nodiscard]] Outputs outputs(Inputs in) const {
    Value whole = like(in[0]);
    for (const Value& part : in.subspan(1)) {
      Shape expected = whole.shape;
      expected.at(dimension) = part.shape.at(dimension);
      expect_shape("concat", part, expected);
      whole.shape[dimension] += expected[dimension];
    }
    return {whole};
  }
  void differentiate(auto& d) const {
    Range columns;
    for (std::size_t i = 0; i < d.inputs(); ++i) {
      const Value part = d.value(i);
      columns = {columns.end, columns.end + (part.size() / rows(part))};
      d.give(i, Slice{rows(part), columns, part}, {d.grad()});
    }
  }
};

/// (x, y) -> x + y
struct Add {
  static constexpr bool in_place = true;

  [[nodiscard]] static Outputs outputs(Inputs in) {
    expect_shape("add", in[1], in[0].shape);
    return {like(in[0])};
  }
  static void differentiate(auto& d) {
    d.give(0, d.grad());
    d.give(1, d.grad());
  }
};

/// (gradient, the activation's output) -> the gradient of its input
struct ActivationGradient {
  formula::Activation function;
  static constexpr bool in_place = true;

  [[nodiscard]] static Outputs outputs(Inputs in) { return {like(in[0])}; }
};

/// For an operation that ends in an activation: the gradient before it.
ValueId grad_before(const formula::Activation& function, auto& d) {
  if (std::holds_alternative<formula::Identity>(function)) return d.grad();
  return d.add(ActivationGradient{function}, {d.grad(), d.output(0)})[0];
}

/// (x) -> function(x)
struct Activation {
  formula::Activation function;
  static constexpr bool in_place = true;

  [[nodiscard]] static Outputs outputs(Inputs in) { return {like(in[0])}; }
  void differentiate(auto& d) const { d.give(0, grad_before(function, d)); }
};

/// (x) -> x with some numbers zeroed, and the others scaled to keep the mean
struct Dropout {
  double probability = 0;
  /// The hyperparameter that overrides the probability.
  std::string setting{};
  /// What it forks a pass's random numbers by, unless they are its own already. It draws in the order of the layout.
  std::optional<std::size_t> key{};
  Layout layout = Layout::channels_first;
  static constexpr bool in_place = true;

  [[nodiscard]] formula::Dropout with(const Hyperparameters& changes) const {
    const auto changed = changes.find(setting);
    const double p = changed == changes.end() ? probability : changed->second;
    return {static_cast<float>(p), static_cast<float>(1 / (1 - p))};
  }

  [[nodiscard]] static Outputs outputs(Inputs in) { return {like(in[0])}; }
  void differentiate(auto& d) const { d.give(0, *this, {d.grad()}); }
};

}  // namespace troupe::op
