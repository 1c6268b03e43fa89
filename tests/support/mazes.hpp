#pragma once

#include <algorithm>
#include <cmath>

#include "troupe/ppo.hpp"

namespace troupe::test {

/// Has all that an environment can: two choices, a number, masks, chance, and episodes that end or are cut off.
class Maze : public Environment {
 public:
  static Policy policy(std::size_t memory) {
    return {.inputs = 3, .layers = {linear(8), tanh(), linear(6)}, .actions = {{3, 2}, {-2}, {4}}, .memory = memory};
  }

  void reset(Observation first, Random& random) override {
    place_ = random.uniform(-1, 1);
    moves_ = 0;
    show(first, random);
  }

  Outcome step(Action action, Observation next, Random& random) override {
    if (action.choices[0] == closed_ || action.numbers[0] < -2 || action.numbers[0] > 4)
      throw Error("a forbidden action");
    const auto way = static_cast<float>(action.choices[0]) - 1;
    place_ += (0.3F * way) + (0.1F * action.numbers[0] * static_cast<float>(action.choices[1]));
    ++moves_;
    show(next, random);
    return {.reward = 5 - (10 * place_ * place_), .ended = std::abs(place_) > 1.2F, .cut_off = moves_ == 11};
  }

 private:
  void show(Observation seen, Random& random) {
    std::ranges::copy(std::array{place_, 100 + random.normal(), static_cast<float>(moves_)}, seen.values.begin());
    seen.allowed[closed_ = random.below(3)] = false;
  }

  float place_ = 0;
  int moves_ = 0;
  std::size_t closed_ = 0;
};

inline PpoOptions in_mazes(std::size_t memory) {
  return {.policies = {Maze::policy(memory)},
          .environment = [] { return std::make_unique<Maze>(); },
          .rollout = 32,
          .environments = 4,
          .passes = 2,
          .entropy = 0.02,
          .target_kl = 0.002,
          .sequence = 4};
}

}  // namespace troupe::test
