#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <troupe/ppo.hpp>

/// Gymnasium's Pendulum-v1: swing a pendulum up with a motor that is too weak to lift it, and keep it there.
class Pendulum final : public troupe::Environment {
 public:
  static troupe::Policy policy() { return {.inputs = 3, .actions = troupe::continuous(1, -2, 2)}; }

  void reset(troupe::Observation first, troupe::Random& random) override {
    angle_ = random.uniform(-pi, pi);
    spin_ = random.uniform(-1, 1);
    moves_ = 0;
    show(first);
  }

  troupe::Outcome step(troupe::Action action, troupe::Observation next, troupe::Random& /*random*/) override {
    constexpr float tick = 0.05F;
    const float torque = action.numbers[0];
    const float tilt = std::remainder(angle_, 2 * pi);
    const float cost = (tilt * tilt) + (0.1F * spin_ * spin_) + (0.001F * torque * torque);
    spin_ = std::clamp(spin_ + (tick * ((15 * std::sin(angle_)) + (3 * torque))), -8.0F, 8.0F);
    angle_ += tick * spin_;
    show(next);
    return {.reward = -cost, .cut_off = ++moves_ == 200};
  }

 private:
  static constexpr float pi = std::numbers::pi_v<float>;

  void show(troupe::Observation seen) const {
    std::ranges::copy(std::array{std::cos(angle_), std::sin(angle_), spin_}, seen.values.begin());
  }

  float angle_ = 0;
  float spin_ = 0;
  int moves_ = 0;
};
