#include "models/rules.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/floats.hpp"
#include "core/overloaded.hpp"
#include "core/vector_math.hpp"

namespace troupe {
namespace {

/// By squaring, because std::pow may differ between processors.
double power(double base, std::uint64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

/// The check comes first, because clamping would hide an infinity.
template <bool has_right>
[[gnu::always_inline]] inline float element_of(const MeanGradient& gradient, std::size_t i, FiniteCheck& check) {
  const float mean = (has_right ? gradient.left[i] + gradient.right[i] : gradient.left[i]) * gradient.scale;
  check.see(mean);
  return std::min(std::max(mean, -gradient.bound), gradient.bound);
}

template <std::size_t slot_count, bool has_right, class Formula>
TROUPE_VECTORIZED bool sweep(const RuleStep& step, Formula formula) {
  const MeanGradient gradient = step.gradient;
  const Change weights = step.weights;
  const Change first = slot_count > 0 ? step.slots[0] : Change{};
  const Change second = slot_count > 1 ? step.slots[1] : Change{};
  FiniteCheck check;
#pragma GCC ivdep
  for (std::size_t i = 0; i < gradient.size; ++i) {
    float weight = weights.before[i];
    float a = slot_count > 0 ? first.before[i] : 0;
    float b = slot_count > 1 ? second.before[i] : 0;
    formula(weight, element_of<has_right>(gradient, i, check), a, b);
    check.see(weights.after[i] = weight);
    if constexpr (slot_count > 0) check.see(first.after[i] = a);
    if constexpr (slot_count > 1) check.see(second.after[i] = b);
  }
  return check.passed();
}

/// Applies `formula(weight, gradient, slots...)`, which changes its arguments, to every element.
template <std::size_t slot_count, class Formula>
bool for_each_element(const RuleStep& step, Formula formula) {
  return step.gradient.right == nullptr ? sweep<slot_count, false>(step, formula)
                                        : sweep<slot_count, true>(step, formula);
}

float single(double value) { return static_cast<float>(value); }

class SgdRule final : public Rule {
 public:
  explicit SgdRule(const Sgd& options) : options_(options) {
    require(options.momentum >= 0 && options.momentum <= 1, "optimizer.momentum must be from 0 to 1");
    require(!options.nesterov || options.momentum > 0, "optimizer.nesterov needs a momentum above 0");
  }

  [[nodiscard]] std::size_t slot_count() const override { return options_.momentum > 0 ? 1 : 0; }

  [[nodiscard]] bool apply(const RuleStep& step) const override {
    const float lr = single(step.lr);
    const float decay = single(step.weight_decay);
    const float momentum = single(options_.momentum);
    if (slot_count() == 0) {
      return for_each_element<0>(step, [=](float& w, float g, float&, float&) { w -= lr * (g + (decay * w)); });
    }
    const float of_gradient = options_.nesterov ? 1 : 0;
    const float of_velocity = options_.nesterov ? momentum : 1;
    return for_each_element<1>(step, [=](float& w, float g, float& velocity, float&) {
      g += decay * w;
      velocity = (momentum * velocity) + g;
      w -= lr * ((of_gradient * g) + (of_velocity * velocity));
    });
  }

  [[nodiscard]] Settings settings() const override {
    return {{"type", "sgd"},
            {"momentum", fmt::to_string(options_.momentum)},
            {"nesterov", fmt::to_string(options_.nesterov)}};
  }

 private:
  Sgd options_;
};

class AdamRule final : public Rule {
 public:
  AdamRule(double beta1, double beta2, double eps, bool decoupled)
      : beta1_(beta1), beta2_(beta2), eps_(eps), decoupled_(decoupled) {
    require(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1, "optimizer.betas must be at least 0 and below 1");
    require(eps > 0, "optimizer.eps must be above 0");
  }

  [[nodiscard]] std::size_t slot_count() const override { return 2; }

  [[nodiscard]] bool apply(const RuleStep& step) const override {
    const float shrink = decoupled_ ? single(1 - (step.lr * step.weight_decay)) : 1;
    const float decay = decoupled_ ? 0 : single(step.weight_decay);
    const float mean_rate = single(1 - beta1_);
    const float square_keep = single(beta2_);
    const float square_rate = single(1 - beta2_);
    // Both bias corrections are folded into the rate and eps, which leaves one division for each element.
    const double correction = std::sqrt(1 - power(beta2_, step.count));
    const float lr = single(step.lr * correction / (1 - power(beta1_, step.count)));
    const float eps = single(eps_ * correction);
    return for_each_element<2>(step, [=](float& w, float g, float& mean, float& square) {
      g += decay * w;
      mean += mean_rate * (g - mean);
      square = (square_keep * square) + (square_rate * g * g);
      w = (shrink * w) - (lr * mean / (std::sqrt(square) + eps));
    });
  }

  [[nodiscard]] Settings settings() const override {
    return {{"type", decoupled_ ? "adamw" : "adam"},
            {"betas", fmt::format("[{}, {}]", beta1_, beta2_)},
            {"eps", fmt::to_string(eps_)}};
  }

 private:
  double beta1_;
  double beta2_;
  double eps_;
  bool decoupled_;
};

class AdaGradRule final : public Rule {
 public:
  explicit AdaGradRule(double eps) : eps_(eps) { require(eps > 0, "optimizer.eps must be above 0"); }

  [[nodiscard]] std::size_t slot_count() const override { return 1; }

  [[nodiscard]] bool apply(const RuleStep& step) const override {
    const float lr = single(step.lr);
    const float decay = single(step.weight_decay);
    const float eps = single(eps_);
    return for_each_element<1>(step, [=](float& w, float g, float& squares, float&) {
      g += decay * w;
      squares += g * g;
      w -= lr * g / (std::sqrt(squares) + eps);
    });
  }

  [[nodiscard]] Settings settings() const override { return {{"type", "adagrad"}, {"eps", fmt::to_string(eps_)}}; }

 private:
  double eps_;
};

/// Lets a host's rule work in place, on a copy.
class HostRule final : public Rule {
 public:
  explicit HostRule(std::shared_ptr<const UpdateRule> rule) : rule_(std::move(rule)) {
    require(rule_ != nullptr, "optimizer: the custom optimizer has no rule");
  }

  [[nodiscard]] std::size_t slot_count() const override { return rule_->state_count(); }
  [[nodiscard]] bool needs_whole_tensors() const override { return true; }

  [[nodiscard]] bool apply(const RuleStep& step) const override {
    const Floats gradient = scratch_.take(step.gradient.size);
    FiniteCheck check;
    for (std::size_t i = 0; i < gradient.size(); ++i) {
      gradient.data()[i] = step.gradient.right == nullptr ? element_of<false>(step.gradient, i, check)
                                                          : element_of<true>(step.gradient, i, check);
    }
    if (!check.passed()) return false;
    const auto copied = [size = gradient.size()](Change change) {
      std::copy_n(change.before, size, change.after);
      return std::span(change.after, size);
    };
    const std::span<float> weights = copied(step.weights);
    std::vector<std::span<float>> state;
    std::ranges::transform(step.slots, std::back_inserter(state), copied);
    rule_->apply(
        {step.tensor, weights, gradient.span(), state, single(step.lr), single(step.weight_decay), step.count});
    return all_finite(weights) && std::ranges::all_of(state, [](std::span<float> slot) { return all_finite(slot); });
  }

  [[nodiscard]] Settings settings() const override {
    return {{"type", rule_->description()}, {"state_count", fmt::to_string(slot_count())}};
  }

 private:
  std::shared_ptr<const UpdateRule> rule_;
  FloatPool scratch_;
};

}  // namespace

std::unique_ptr<const Rule> make_rule(const Optimizer& optimizer) {
  using Made = std::unique_ptr<const Rule>;
  return std::visit(
      Overloaded{
          [](const Sgd& sgd) -> Made { return std::make_unique<SgdRule>(sgd); },
          [](const Adam& adam) -> Made { return std::make_unique<AdamRule>(adam.beta1, adam.beta2, adam.eps, false); },
          [](const AdamW& adam) -> Made { return std::make_unique<AdamRule>(adam.beta1, adam.beta2, adam.eps, true); },
          [](const AdaGrad& adagrad) -> Made { return std::make_unique<AdaGradRule>(adagrad.eps); },
          [](const CustomOptimizer& custom) -> Made { return std::make_unique<HostRule>(custom.rule); }},
      optimizer);
}

}  // namespace troupe
