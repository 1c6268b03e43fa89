#pragma once

#include "troupe/simulator.hpp"

namespace troupe {

/// The probabilities of a policy's actions. Each choice is a softmax over its allowed options. Each number is normal
/// around its output, in units in which the bounds are -1 and 1, and is clipped only when it is handed out.
/// An action is kept as floats: its choices, and then its numbers.
class Distribution {
 public:
  /// For one observation.
  struct Parameters {
    std::span<const float> outputs;
    /// One for each number.
    std::span<const float> log_deviations{};
    Mask allowed{};
  };

  struct Likelihood {
    float log_probability = 0;
    float entropy = 0;
  };

  /// Throws InputError unless the actions are valid.
  Distribution(Actions actions, const std::string& policy);

  [[nodiscard]] const Actions& actions() const { return actions_; }
  [[nodiscard]] std::size_t options() const { return options_; }
  [[nodiscard]] std::size_t numbers() const { return actions_.low.size(); }
  [[nodiscard]] std::size_t outputs() const { return options_ + numbers(); }
  [[nodiscard]] std::size_t action_size() const { return actions_.choices.size() + numbers(); }

  /// Throws InputError unless the mask has the right size, and leaves each choice an option.
  void check(Mask allowed) const;
  /// Whether the mask allows its choices.
  [[nodiscard]] bool is_possible(std::span<const float> action, Mask allowed) const;
  /// Without `random`, it is the likeliest.
  void draw(const Parameters& given, Random* random, std::span<float> action) const;
  /// Any allowed action, with equal chances.
  void draw_evenly(Mask allowed, Random& random, std::span<float> action) const;
  [[nodiscard]] Likelihood likelihood(const Parameters& given, std::span<const float> action) const;
  /// Of a loss whose gradients by the likelihood are `by`. It writes those of the outputs, and adds to the others.
  void grads(const Parameters& given, std::span<const float> action, Likelihood by, std::span<float> of_outputs,
             std::span<float> of_log_deviations) const;
  /// As the host sees it. It is valid until the next call.
  Action hand_out(std::span<const float> action);

 private:
  Actions actions_;
  std::size_t options_ = 0;
  std::vector<std::size_t> choices_;
  std::vector<float> numbers_;
};

/// Throws InputError unless the action is one choice.
std::size_t only_choice(Action action);

}  // namespace troupe
