#pragma once

// Any function of one or two values, number by number.

#include "models/functions.hpp"
#include "models/graph/operation.hpp"

namespace troupe::op {

/// (gradient, x) -> the gradient of x
struct UnaryGradient {
  formula::Unary function;
  static constexpr bool in_place = true;

  [[nodiscard]] static Outputs outputs(Inputs in) { return {like(in[0])}; }
};

/// (x) -> function(x)
struct Unary {
  formula::Unary function;
  static constexpr bool in_place = true;

  [[nodiscard]] static Outputs outputs(Inputs in) { return {like(in[0])}; }
  void differentiate(auto& d) const {
    if (function.kind == formula::Unary::Kind::affine) return d.give(0, Unary{{function.kind, function.a}}, {d.grad()});
    d.give(0, UnaryGradient{function}, {d.grad(), d.input(0)});
  }
};

/// (gradient, x, y) -> the gradient of x, or of y
struct BinaryGradient {
  formula::Binary function;
  bool by_x = true;
  static constexpr bool in_place = true;

  [[nodiscard]] static Outputs outputs(Inputs in) { return {like(in[0])}; }
};

/// (x, y) -> function(x, y)
struct Binary {
  formula::Binary function;
  static constexpr bool in_place = true;

  [[nodiscard]] static Outputs outputs(Inputs in) {
    expect_shape("binary", in[1], in[0].shape);
    return {like(in[0])};
  }
  void differentiate(auto& d) const {
    for (const std::size_t i : {0, 1}) {
      if (function.kind == formula::Binary::Kind::multiply) {
        d.give(i, *this, {d.grad(), d.input(1 - i)});
      } else {
        d.give(i, BinaryGradient{function, i == 0}, {d.grad(), d.input(0), d.input(1)});
      }
    }
  }
};

}  // namespace troupe::op
