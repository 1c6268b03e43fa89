#include "models/policies/distribution.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/check.hpp"

namespace troupe {
namespace {

/// ln(2 pi) / 2
constexpr float normal_constant = 0.9189385332F;

/// The softmax of one choice.
class Softmax {
 public:
  Softmax(const Distribution::Parameters& given, std::size_t first, std::size_t count)
      : logits_(given.outputs.subspan(first, count)),
        allowed_(given.allowed.empty() ? nullptr : &given.allowed[first]) {
    float total = 0;
    const float top = logits_[likeliest()];
    for_each([&](std::size_t i) { total += std::exp(logits_[i] - top); });
    shift_ = top + std::log(total);
  }

  /// Over the allowed options.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (std::size_t i = 0; i < logits_.size(); ++i) {
      if (allowed_ == nullptr || allowed_[i] != 0) visit(i);
    }
  }

  [[nodiscard]] float log_probability(std::size_t option) const { return logits_[option] - shift_; }

  [[nodiscard]] float entropy() const {
    float sum = 0;
    for_each([&](std::size_t i) { sum -= std::exp(log_probability(i)) * log_probability(i); });
    return sum;
  }

  // These two give an allowed option even if the logits are not finite.

  [[nodiscard]] std::size_t likeliest() const {
    std::size_t best = logits_.size();
    for_each([&](std::size_t i) { best = best == logits_.size() || logits_[i] > logits_[best] ? i : best; });
    return best;
  }

  [[nodiscard]] std::size_t draw(Random& random) const {
    float left = random.uniform();
    std::size_t drawn = 0;
    for_each([&](std::size_t i) {
      if (!(left >= 0)) return;
      drawn = i;
      left -= std::exp(log_probability(i));
    });
    return drawn;
  }

 private:
  std::span<const float> logits_;
  const std::uint8_t* allowed_;
  float shift_ = 0;
};

}  // namespace

Distribution::Distribution(Actions actions, const std::string& policy)
    : actions_(std::move(actions)), choices_(actions_.choices.size()), numbers_(actions_.low.size()) {
  // An action is kept as floats.
  constexpr std::size_t most_options = 1U << 24U;
  for (const std::size_t count : actions_.choices) {
    require(count > 0 && count <= most_options, "the policy \"{}\": a choice needs from 1 to {} options, not {}",
            policy, most_options, count);
    options_ += count;
  }
  require(actions_.low.size() == actions_.high.size(), "the policy \"{}\" has {} lower bounds, but {} upper ones",
          policy, actions_.low.size(), actions_.high.size());
  for (std::size_t i = 0; i < numbers(); ++i) {
    require(actions_.low[i] < actions_.high[i] && std::isfinite(actions_.high[i] - actions_.low[i]),
            "the policy \"{}\": an action's bounds must be finite and rising, not {} and {}", policy, actions_.low[i],
            actions_.high[i]);
  }
}

void Distribution::check(Mask allowed) const {
  if (allowed.empty()) return;
  require(allowed.size() == options_, "a mask has {} flags, but the policy has {} options", allowed.size(), options_);
  for (std::size_t first = 0; const std::size_t count : actions_.choices) {
    require(std::ranges::any_of(allowed.subspan(std::exchange(first, first + count), count), std::identity()),
            "a mask allows no option of a choice; end the episode there, or allow an option that does nothing");
  }
}

bool Distribution::is_possible(std::span<const float> action, Mask allowed) const {
  for (std::size_t i = 0, first = 0; i < choices_.size(); first += actions_.choices[i++]) {
    if (std::isnan(action[i]) || action[i] < 0 || action[i] >= static_cast<float>(actions_.choices[i])) return false;
    if (!allowed.empty() && allowed[first + static_cast<std::size_t>(action[i])] == 0) return false;
  }
  return true;
}

void Distribution::draw(const Parameters& given, Random* random, std::span<float> action) const {
  check(given.allowed);
  for (std::size_t i = 0, first = 0; i < choices_.size(); first += actions_.choices[i++]) {
    const Softmax softmax(given, first, actions_.choices[i]);
    action[i] = static_cast<float>(random != nullptr ? softmax.draw(*random) : softmax.likeliest());
  }
  for (std::size_t i = 0; i < numbers(); ++i) {
    const float noise = random != nullptr ? std::exp(given.log_deviations[i]) * random->normal() : 0;
    action[choices_.size() + i] = given.outputs[options_ + i] + noise;
  }
}

void Distribution::draw_evenly(Mask allowed, Random& random, std::span<float> action) const {
  const std::vector<float> zeros(outputs());
  draw({zeros, zeros, allowed}, &random, action);
  for (float& number : action.subspan(choices_.size())) number = random.uniform(-1, 1);
}

Distribution::Likelihood Distribution::likelihood(const Parameters& given, std::span<const float> action) const {
  Likelihood sum;
  for (std::size_t i = 0, first = 0; i < choices_.size(); first += actions_.choices[i++]) {
    const Softmax softmax(given, first, actions_.choices[i]);
    sum.log_probability += softmax.log_probability(static_cast<std::size_t>(action[i]));
    sum.entropy += softmax.entropy();
  }
  for (std::size_t i = 0; i < numbers(); ++i) {
    const float log_deviation = given.log_deviations[i];
    const float z = (action[choices_.size() + i] - given.outputs[options_ + i]) * std::exp(-log_deviation);
    sum.log_probability -= (z * z / 2) + log_deviation + normal_constant;
    sum.entropy += 0.5F + log_deviation + normal_constant;
  }
  return sum;
}

void Distribution::grads(const Parameters& given, std::span<const float> action, Likelihood by,
                         std::span<float> of_outputs, std::span<float> of_log_deviations) const {
  std::ranges::fill(of_outputs, 0.0F);
  if (by.log_probability == 0 && by.entropy == 0) return;
  for (std::size_t i = 0, first = 0; i < choices_.size(); first += actions_.choices[i++]) {
    const Softmax softmax(given, first, actions_.choices[i]);
    const float entropy = by.entropy == 0 ? 0 : softmax.entropy();
    softmax.for_each([&](std::size_t option) {
      const float log_probability = softmax.log_probability(option);
      of_outputs[first + option] =
          -std::exp(log_probability) * (by.log_probability + (by.entropy * (log_probability + entropy)));
    });
    of_outputs[first + static_cast<std::size_t>(action[i])] += by.log_probability;
  }
  for (std::size_t i = 0; i < numbers(); ++i) {
    const float inverse = std::exp(-given.log_deviations[i]);
    const float z = (action[choices_.size() + i] - given.outputs[options_ + i]) * inverse;
    of_outputs[options_ + i] = by.log_probability * z * inverse;
    of_log_deviations[i] += (by.log_probability * ((z * z) - 1)) + by.entropy;
  }
}

Action Distribution::hand_out(std::span<const float> action) {
  for (std::size_t i = 0; i < choices_.size(); ++i) choices_[i] = static_cast<std::size_t>(action[i]);
  for (std::size_t i = 0; i < numbers(); ++i) {
    // fmin and fmax also turn NaN into a bound.
    const float share = (std::fmax(std::fmin(action[choices_.size() + i], 1.0F), -1.0F) + 1) / 2;
    numbers_[i] = std::lerp(actions_.low[i], actions_.high[i], share);
  }
  return {choices_, numbers_};
}

std::size_t only_choice(Action action) {
  require(action.choices.size() == 1 && action.numbers.empty(),
          "act: it is for actions of one choice; an Agent has `choose` for others, and a Player `draw`");
  return action.choices[0];
}

}  // namespace troupe
