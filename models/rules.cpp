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

template <bool has_right>
[[gnu::always_inline]] inline float element_of(const MeanGradient& gradient, std::size_t i, FiniteCheck& check) {
  const float sum = has_right ? gradient.left[i] + gradient.right[i] : gradient.left[i];
  return formula::mean_gradient(sum, gradient.scale, gradient.bound, check);
}

template <bool has_right, class Formula>
struct Sweep {
  TROUPE_VECTORIZED static bool run(const RuleStep& step, Formula formula) {
    constexpr std::size_t slot_count = Formula::slots;
    const MeanGradient gradient = step.gradient;
    const Change weights = step.weights;
    const Change first = slot_count > 0 ? step.slots[0] : Change{};
    const Change second = slot_count > 1 ? step.slots[1] : Change{};
    FiniteCheck check;
    TROUPE_INDEPENDENT_ITERATIONS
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
};

float single(double value) { return static_cast<float>(value); }

class SgdRule final : public BuiltInRule {
 public:
  explicit SgdRule(const Sgd& options) : options_(options) {
    require(options.momentum >= 0 && options.momentum <= 1, "optimizer.momentum must be from 0 to 1");
    require(!options.nesterov || options.momentum > 0, "optimizer.nesterov needs a momentum above 0");
  }

  [[nodiscard]] std::size_t slot_count() const override { return options_.momentum > 0 ? 1 : 0; }

  [[nodiscard]] formula::Step formula(double lr, double weight_decay, std::uint64_t /*count*/) const override {
    if (slot_count() == 0) return formula::Descent{single(lr), single(weight_decay)};
    return formula::Momentum{.lr = single(lr),
                             .decay = single(weight_decay),
                             .momentum = single(options_.momentum),
                             .of_gradient = options_.nesterov ? 1.0F : 0.0F,
                             .of_velocity = options_.nesterov ? single(options_.momentum) : 1};
  }

  [[nodiscard]] Settings settings() const override {
    return {{"type", "sgd"},
            {"momentum", fmt::to_string(options_.momentum)},
            {"nesterov", fmt::to_string(options_.nesterov)}};
  }

 private:
  Sgd options_;
};

class AdamRule final : public BuiltInRule {
 public:
  AdamRule(double beta1, double beta2, double eps, bool decoupled)
      : beta1_(beta1), beta2_(beta2), eps_(eps), decoupled_(decoupled) {
    require(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1, "optimizer.betas must be at least 0 and below 1");
    require(eps > 0, "optimizer.eps must be above 0");
  }

  [[nodiscard]] std::size_t slot_count() const override { return 2; }

  [[nodiscard]] formula::Step formula(double lr, double weight_decay, std::uint64_t count) const override {
    // Both bias corrections are folded into the rate and eps, which leaves one division for each element.
    const double correction = std::sqrt(1 - power(beta2_, count));
    return formula::Adam{.lr = single(lr * correction / (1 - power(beta1_, count))),
                         .eps = single(eps_ * correction),
                         .decay = decoupled_ ? 0 : single(weight_decay),
                         .shrink = decoupled_ ? single(1 - (lr * weight_decay)) : 1,
                         .mean_rate = single(1 - beta1_),
                         .square_keep = single(beta2_),
                         .square_rate = single(1 - beta2_)};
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

class AdaGradRule final : public BuiltInRule {
 public:
  explicit AdaGradRule(double eps) : eps_(eps) { require(eps > 0, "optimizer.eps must be above 0"); }

  [[nodiscard]] std::size_t slot_count() const override { return 1; }

  [[nodiscard]] formula::Step formula(double lr, double weight_decay, std::uint64_t /*count*/) const override {
    return formula::AdaGrad{single(lr), single(eps_), single(weight_decay)};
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
      if (change.before != change.after) std::copy_n(change.before, size, change.after);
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

bool BuiltInRule::apply(const RuleStep& step) const {
  const auto sweep_with = [&]<class Formula>(const Formula& each) {
    return step.gradient.right == nullptr ? Sweep<false, Formula>::run(step, each)
                                          : Sweep<true, Formula>::run(step, each);
  };
  return std::visit(sweep_with, formula(step.lr, step.weight_decay, step.count));
}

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
