#include "models/row_rules.hpp"

#include <cmath>

#include "core/check.hpp"
#include "core/overloaded.hpp"

namespace troupe {
namespace {

/// `formula_for` gets the row's state.
template <class FormulaFor>
struct RowSweep {
  TROUPE_VECTORIZED static bool run(const RowStep& step, std::size_t length, FormulaFor formula_for) {
    const std::size_t width = step.width;
    const MeanGradient gradient = step.gradient;
    FiniteCheck check;
    for (std::size_t number = 0; number < gradient.size / width; ++number) {
      float* row = step.rows.data() + (number * length);
      const float* sums = gradient.left + (number * width);
      const auto formula = formula_for(row + width);
      constexpr std::size_t slots = decltype(formula)::slots;
      TROUPE_INDEPENDENT_ITERATIONS
      for (std::size_t i = 0; i < width; ++i) {
        float weight = row[i];
        float a = slots > 0 ? row[width + i] : 0;
        float b = slots > 1 ? row[(2 * width) + i] : 0;
        formula(weight, formula::mean_gradient(sums[i], gradient.scale, gradient.bound, check), a, b);
        check.see(row[i] = weight);
        if constexpr (slots > 0) check.see(row[width + i] = a);
        if constexpr (slots > 1) check.see(row[(2 * width) + i] = b);
      }
    }
    return check.passed();
  }
};

template <class FormulaFor>
bool sweep_rows(const RowStep& step, std::size_t length, FormulaFor formula_for) {
  return RowSweep<FormulaFor>::run(step, length, formula_for);
}

bool sweep_with_one_sum(const RowStep& step, float initial_sum, bool means_over_sightings) {
  const std::size_t width = step.width;
  const auto decay = static_cast<float>(step.weight_decay);
  FiniteCheck check;
  for (std::size_t number = 0; number < step.gradient.size / width; ++number) {
    float* row = step.rows.data() + (number * (width + 1));
    const float* sums = step.gradient.left + (number * width);
    const float rate = static_cast<float>(step.lr) * std::sqrt(initial_sum / (initial_sum + row[width]));
    // Paddle multiplies the batch's mean by its size, and divides by the key's shows.
    const float gain = means_over_sightings ? static_cast<float>(step.batch_weight / step.sightings[number]) : 1;
    float squares = 0;
    for (std::size_t i = 0; i < width; ++i) {
      const float g =
          (gain * formula::mean_gradient(sums[i], step.gradient.scale, step.gradient.bound, check)) + (decay * row[i]);
      squares += g * g;
      check.see(row[i] -= rate * g);
    }
    check.see(row[width] += squares / static_cast<float>(width));
  }
  return check.passed();
}

}  // namespace

RowRule::RowRule(const RowOptimizer& optimizer, bool begun_by_0_1) : means_over_sightings_(!begun_by_0_1) {
  std::visit(
      Overloaded{[&](const RowAdaGrad& options) {
                   initial_sum_ = static_cast<float>(options.initial_sum);
                   require(initial_sum_ > 0 && std::isfinite(initial_sum_), "optimizer.initial_sum must be above 0");
                 },
                 [&](const auto& options) {
                   elementwise_ = std::dynamic_pointer_cast<const BuiltInRule>(std::shared_ptr(make_rule(options)));
                   counts_updates_ = requires { options.beta1; };
                 }},
      optimizer);
}

std::size_t RowRule::state_size(std::size_t width) const {
  return elementwise_ ? (elementwise_->slot_count() * width) + (counts_updates_ ? 1 : 0) : 1;
}

bool RowRule::apply(const RowStep& step) const {
  if (!elementwise_) return sweep_with_one_sum(step, initial_sum_, means_over_sightings_);
  const std::size_t length = step.width + state_size(step.width);
  const auto formula_at = [&](std::uint64_t count) { return elementwise_->formula(step.lr, step.weight_decay, count); };
  if (counts_updates_) {
    // The count stops at 2^24, long after it has ceased to matter.
    return sweep_rows(step, length, [&](float* state) {
      return std::get<formula::Adam>(formula_at(static_cast<std::uint64_t>(++state[2 * step.width])));
    });
  }
  return std::visit([&](auto same) { return sweep_rows(step, length, [same](float*) { return same; }); },
                    formula_at(1));
}

Settings RowRule::settings() const {
  return elementwise_ ? elementwise_->settings()
                      : Settings{{"type", "row_adagrad"}, {"initial_sum", fmt::to_string(initial_sum_)}};
}

}  // namespace troupe
