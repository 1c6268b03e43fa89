#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <troupe/ppo.hpp>

/// The cart-pole of Barto, Sutton and Anderson, as in Gymnasium's CartPole-v1. A move is 20 ms, and is worth 1.
class CartPole final : public troupe::Environment {
 public:
  static troupe::Policy policy() { return {.inputs = 4, .actions = troupe::discrete(2)}; }

  void reset(troupe::Observation first, troupe::Random& random) override {
    for (float& value : state_) value = random.uniform(-0.05F, 0.05F);
    moves_ = 0;
    std::ranges::copy(state_, first.values.begin());
  }

  troupe::Outcome step(troupe::Action action, troupe::Observation next, troupe::Random& /*random*/) override {
    constexpr float gravity = 9.8F;
    constexpr float mass = 1.1F;
    constexpr float pole_mass = 0.1F;
    constexpr float half_length = 0.5F;
    constexpr float tick = 0.02F;
    constexpr float twelve_degrees = 0.2094F;

    auto& [place, speed, angle, spin] = state_;
    const float force = action.choices[0] == 1 ? 10 : -10;
    const float push = (force + (pole_mass * half_length * spin * spin * std::sin(angle))) / mass;
    const float turning = ((gravity * std::sin(angle)) - (push * std::cos(angle))) /
                          (half_length * ((4.0F / 3) - (pole_mass * std::cos(angle) * std::cos(angle) / mass)));
    place += tick * speed;
    speed += tick * (push - (pole_mass * half_length * turning * std::cos(angle) / mass));
    angle += tick * spin;
    spin += tick * turning;
    std::ranges::copy(state_, next.values.begin());
    return {
        .reward = 1, .ended = std::abs(place) >= 2.4F || std::abs(angle) >= twelve_degrees, .cut_off = ++moves_ == 500};
  }

 private:
  std::array<float, 4> state_{};
  int moves_ = 0;
};
