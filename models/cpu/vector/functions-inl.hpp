// The functions of functions.hpp that networks spend time in, and the recurrent cells, on vectors.

using UnaryKind = formula::Unary::Kind;

struct ValueAndDerivative {
  Vector value;
  Vector derivative;
};

/// With formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7 of the error function.
HWY_INLINE ValueAndDerivative gelu(Vector x) {
  const auto [scale, rest] = split_exponential(hn::Max(x * x * all(-0.5F), all(-88)));
  const Vector bell = hn::MulAdd(scale, rest, scale);
  const Vector t = all(1) / hn::MulAdd(hn::Abs(x), all(0.3275911F / std::numbers::sqrt2_v<float>), all(1));
  Vector series = all(1.061405429F / 2);
#pragma GCC unroll 4
  for (const float term : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F})
    series = hn::MulAdd(series, t, all(term / 2));
  const Vector tail = series * t * bell;
  const Vector share = hn::IfThenElse(x < zeros(), tail, all(1) - tail);
  return {x * share, hn::MulAdd(x * all(static_cast<float>(formula::Unary::normal_peak)), bell, share)};
}

/// x * sigmoid(inner)
HWY_INLINE ValueAndDerivative gated(Vector x, Vector inner, Vector inner_derivative) {
  const Vector gate = sigmoid(inner);
  return {x * gate, hn::MulAdd(x * inner_derivative, gate * (all(1) - gate), gate)};
}

template <UnaryKind kind>
HWY_INLINE ValueAndDerivative unary(const formula::Unary& function, Vector x) {
  const Vector a = all(function.a);
  if constexpr (kind == UnaryKind::affine) return {hn::MulAdd(a, x, all(function.b)), a};
  if constexpr (kind == UnaryKind::clip)
    return {clamped(x, function.a, function.b), hn::IfThenElseZero(hn::And(x > a, x < all(function.b)), all(1))};
  if constexpr (kind == UnaryKind::leaky_relu) {
    const Vector factor = hn::IfThenElse(x > zeros(), all(1), a);
    return {x * factor, factor};
  }
  if constexpr (kind == UnaryKind::hard_swish) {
    const Vector gate = clamped(hn::MulAdd(x, all(1.0F / 6), all(0.5F)), 0, 1);
    return {x * gate, hn::IfThenElse(hn::Abs(x) < all(3), hn::MulAdd(x, all(1.0F / 3), all(0.5F)), gate)};
  }
  if constexpr (kind == UnaryKind::gelu_tanh) {
    const Vector linear = all(static_cast<float>(formula::Unary::gelu_linear));
    const Vector cubic = all(static_cast<float>(formula::Unary::gelu_cubic)) * x * x;
    return gated(x, x * (linear + cubic), hn::MulAdd(all(3), cubic, linear));
  }
  return kind == UnaryKind::silu ? gated(x, x, all(1)) : gelu(x);
}

template <UnaryKind kind>
HWY_NOINLINE void apply_kind(formula::Unary function, std::size_t size, const float* input, const float* grad,
                             float* result) {
  if (grad == nullptr) {
    return for_each_vector(size, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
      store(unary<kind>(function, load(input + i, count)).value, result + i, count);
    });
  }
  for_each_vector(size, [&](std::size_t i, std::size_t count) TROUPE_INLINED {
    store(unary<kind>(function, load(input + i, count)).derivative * load(grad + i, count), result + i, count);
  });
}

void apply_unary(formula::Unary function, std::size_t size, const float* input, const float* grad, float* result) {
  switch (function.kind) {
    case UnaryKind::affine: return apply_kind<UnaryKind::affine>(function, size, input, grad, result);
    case UnaryKind::clip: return apply_kind<UnaryKind::clip>(function, size, input, grad, result);
    case UnaryKind::leaky_relu: return apply_kind<UnaryKind::leaky_relu>(function, size, input, grad, result);
    case UnaryKind::hard_swish: return apply_kind<UnaryKind::hard_swish>(function, size, input, grad, result);
    case UnaryKind::gelu: return apply_kind<UnaryKind::gelu>(function, size, input, grad, result);
    case UnaryKind::gelu_tanh: return apply_kind<UnaryKind::gelu_tanh>(function, size, input, grad, result);
    case UnaryKind::silu: return apply_kind<UnaryKind::silu>(function, size, input, grad, result);
    default:
      for (std::size_t i = 0; i < size; ++i)
        result[i] = grad == nullptr ? function.value(input[i]) : function.derivative(input[i]) * grad[i];
  }
}

struct CellMath {
  using Number = Vector;

  [[nodiscard]] HWY_INLINE Vector get(const float* from) const { return load(from, count); }
  // NOLINTNEXTLINE(modernize-use-nodiscard): it returns what it has stored
  HWY_INLINE Vector set(float* to, Vector values) const {
    store(values, to, count);
    return values;
  }
  HWY_INLINE static Vector one() { return all(1); }
  HWY_INLINE static Vector zero() { return zeros(); }
  HWY_INLINE static Vector gate(Vector x) { return sigmoid(x); }
  HWY_INLINE static Vector squash(Vector x) { return hyperbolic_tangent(x); }
  HWY_INLINE static Vector positive(Vector x) { return relu(x); }
  HWY_INLINE static Vector if_positive(Vector x, Vector y) { return hn::IfThenZeroElse(x <= zeros(), y); }

  std::size_t count;
};

#undef TROUPE_CELL_FUNCTION
#define TROUPE_CELL_FUNCTION HWY_INLINE
#include "models/cells-inl.hpp"

void step_cells(const formula::CellStep& step, Range samples, bool is_backward) {
  for (std::size_t sample = samples.begin; sample < samples.end; ++sample) {
    for_each_vector(step.cell.width, [&](std::size_t unit, std::size_t count) TROUPE_INLINED {
      is_backward ? step_cell_backward({count}, {step, sample, unit}) : step_cell({count}, {step, sample, unit});
    });
  }
}
