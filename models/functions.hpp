#pragma once

// Functions of one or two numbers, with their derivatives. Kernels call them on floats, and the folding of an imported
// model's constants on doubles.

#include <cstdint>
#include <numbers>

#include "models/formulas.hpp"

namespace troupe::formula {

struct Unary {
  enum class Kind : std::uint8_t {
    /// a * x + b
    affine,
    /// From a to b.
    clip,
    /// x^a
    power,
    absolute,
    square_root,
    exponential,
    logarithm,
    erf,
    sine,
    cosine,
    floor,
    truncate,
    tanh,
    sigmoid,
    softplus,
    /// These two have the factor a below 0.
    elu,
    leaky_relu,
    hard_swish,
    gelu,
    gelu_tanh,
    silu,
  };

  /// The GELU that is made with tanh is x * sigmoid(x * (linear + cubic * x * x)).
  static constexpr double gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double gelu_cubic = 0.044715 * gelu_linear;
  static constexpr double normal_peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

  Kind kind = Kind::affine;
  float a = 1;
  float b = 0;

  template <class Real>
  [[nodiscard]] TROUPE_ANYWHERE Real value(Real x) const {
    switch (kind) {
      case Kind::affine: return (a * x) + b;
      case Kind::clip: return std::min<Real>(std::max<Real>(x, a), b);
      case Kind::power: return std::pow(x, Real{a});
      case Kind::absolute: return std::abs(x);
      case Kind::square_root: return std::sqrt(x);
      case Kind::exponential: return std::exp(x);
      case Kind::logarithm: return std::log(x);
      case Kind::erf: return std::erf(x);
      case Kind::sine: return std::sin(x);
      case Kind::cosine: return std::cos(x);
      case Kind::floor: return std::floor(x);
      case Kind::truncate: return std::trunc(x);
      case Kind::tanh: return std::tanh(x);
      case Kind::sigmoid: return logistic(x);
      case Kind::softplus: return std::max<Real>(x, 0) + std::log1p(std::exp(-std::abs(x)));
      case Kind::elu: return x > 0 ? x : a * std::expm1(x);
      case Kind::leaky_relu: return x > 0 ? x : a * x;
      case Kind::hard_swish: return x * std::min<Real>(std::max<Real>(x + 3, 0), 6) / 6;
      case Kind::gelu: return x * share_below(x);
      case Kind::gelu_tanh:
        return x * logistic(x * (static_cast<Real>(gelu_linear) + (static_cast<Real>(gelu_cubic) * x * x)));
      case Kind::silu: break;
    }
    return x * logistic(x);
  }

  [[nodiscard]] TROUPE_ANYWHERE float derivative(float x) const {
    switch (kind) {
      case Kind::affine: return a;
      case Kind::clip: return x > a && x < b ? 1 : 0;
      case Kind::power: return a == 0 ? 0 : a * std::pow(x, a - 1);
      case Kind::absolute: return x == 0 ? 0 : std::copysign(1.0F, x);
      case Kind::square_root: return 0.5F / std::sqrt(x);
      case Kind::exponential: return std::exp(x);
      case Kind::logarithm: return 1 / x;
      case Kind::erf: return 2 * static_cast<float>(std::numbers::inv_sqrtpi) * std::exp(-x * x);
      case Kind::sine: return std::cos(x);
      case Kind::cosine: return -std::sin(x);
      case Kind::floor:
      case Kind::truncate: return 0;
      case Kind::tanh: return Tanh::chain(std::tanh(x), 1);
      case Kind::sigmoid: return Sigmoid::chain(logistic(x), 1);
      case Kind::softplus: return logistic(x);
      case Kind::elu: return x > 0 ? 1 : a * std::exp(x);
      case Kind::leaky_relu: return x > 0 ? 1 : a;
      case Kind::hard_swish: return std::abs(x) < 3 ? (x / 3) + 0.5F : static_cast<float>(x > 0);
      case Kind::gelu: return share_below(x) + (x * static_cast<float>(normal_peak) * std::exp(-x * x / 2));
      case Kind::gelu_tanh: {
        const float gate = logistic(x * (static_cast<float>(gelu_linear) + (static_cast<float>(gelu_cubic) * x * x)));
        return gate + Sigmoid::chain(
                          gate, x * (static_cast<float>(gelu_linear) + (3 * static_cast<float>(gelu_cubic) * x * x)));
      }
      case Kind::silu: break;
    }
    return logistic(x) + Sigmoid::chain(logistic(x), x);
  }

 private:
  template <class Real>
  TROUPE_ANYWHERE static Real logistic(Real x) {
    return 1 / (1 + std::exp(-x));
  }
  /// Of the standard normal distribution.
  template <class Real>
  TROUPE_ANYWHERE static Real share_below(Real x) {
    return std::erfc(-x / static_cast<Real>(std::numbers::sqrt2)) / 2;
  }
};

/// Truth is 1, and falsehood 0.
struct Binary {
  enum class Kind : std::uint8_t {
    add,
    multiply,
    divide,
    /// With the sign of x.
    remainder,
    power,
    /// Equal numbers share the gradient of these two.
    minimum,
    maximum,
    /// As in a max pooling, x alone gets it then.
    first_maximum,
    equal,
    less,
    /// x where y is true, and otherwise 0, even if x is not finite.
    keep,
  };

  Kind kind = Kind::add;

  template <class Real>
  [[nodiscard]] TROUPE_ANYWHERE Real value(Real x, Real y) const {
    switch (kind) {
      case Kind::add: return x + y;
      case Kind::multiply: return x * y;
      case Kind::divide: return x / y;
      case Kind::remainder: return std::fmod(x, y);
      case Kind::power: return std::pow(x, y);
      case Kind::minimum: return x <= y || std::isnan(x) ? x : y;
      case Kind::maximum:
      case Kind::first_maximum: return x >= y || std::isnan(x) ? x : y;
      case Kind::equal: return x == y ? 1 : 0;
      case Kind::less: return x < y ? 1 : 0;
      case Kind::keep: break;
    }
    return y != 0 ? x : 0;
  }

  /// The gradient of x, or of y, from that of the value.
  [[nodiscard]] TROUPE_ANYWHERE float chain(float grad, float x, float y, bool by_x) const {
    switch (kind) {
      case Kind::add: return grad;
      case Kind::multiply: return grad * (by_x ? y : x);
      case Kind::divide: return by_x ? grad / y : -grad * (x / y) / y;
      case Kind::remainder: return by_x ? grad : -grad * std::trunc(x / y);
      case Kind::power:
        if (by_x) return y == 0 ? 0 : grad * y * std::pow(x, y - 1);
        return x == 0 ? 0 : grad * std::pow(x, y) * std::log(x);
      case Kind::minimum:
      case Kind::maximum:
        if (x == y) return grad / 2;
        [[fallthrough]];
      case Kind::first_maximum: return (value(x, y) == x) == by_x ? grad : 0;
      case Kind::keep: return by_x && y != 0 ? grad : 0;
      case Kind::equal:
      case Kind::less: break;
    }
    return 0;
  }
};

}  // namespace troupe::formula
