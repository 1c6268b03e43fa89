#pragma once

// A game that owns its loop. A mouse learns to find cheese, and a cat to follow the mouse.

#include <algorithm>
#include <array>
#include <cmath>
#include <troupe/troupe.hpp>

class Game {
 public:
  static constexpr std::size_t ticks_in_a_trajectory = 32;

  static std::vector<troupe::Policy> policies() {
    const std::vector layers = {troupe::linear(64), troupe::relu(), troupe::linear(64), troupe::relu(),
                                troupe::linear(4)};
    return {{"mouse", 2, layers}, {"cat", 2, layers}};
  }

  static troupe::Job job(troupe::Data moves) {
    return {.model = troupe::policy_gradient(policies(), {.entropy = 0.2}), .train = std::move(moves), .batch = 256};
  }

  Game() {
    for (const troupe::Policy& policy : policies()) players_.emplace_back(policy);
  }

  /// Each animal takes a step. Nothing here locks or allocates.
  void tick(const troupe::Weights& weights) {
    move(0, weights, mouse_, cheese_);
    move(1, weights, cat_, mouse_);
    if (distance(mouse_, cheese_) < 2 * stride) {
      ++meals_;
      cheese_ = {random_.uniform(-1, 1), random_.uniform(-1, 1)};
    }
    ++ticks_;
  }

  /// The moves of the last few ticks, each time that there are enough.
  [[nodiscard]] const troupe::Batch* trajectory() const {
    return ticks_ % ticks_in_a_trajectory == 0 ? &moves_ : nullptr;
  }
  [[nodiscard]] int meals() const { return meals_; }

 private:
  using Point = std::array<float, 2>;
  static constexpr float stride = 0.05F;

  static float distance(Point one, Point other) { return std::hypot(one[0] - other[0], one[1] - other[1]); }

  void move(std::size_t policy, const troupe::Weights& weights, Point& own, Point goal) {
    const float before = std::max(distance(own, goal), 1e-3F);
    const Point seen = {(goal[0] - own[0]) / before, (goal[1] - own[1]) / before};
    const std::size_t action = players_[policy].act(weights, seen, random_);
    own.at(action / 2) = std::clamp(own.at(action / 2) + (action % 2 == 0 ? stride : -stride), -1.0F, 1.0F);

    const std::size_t row = (2 * (ticks_ % ticks_in_a_trajectory)) + policy;
    std::ranges::copy(seen, moves_.dense("input").subspan(2 * row).begin());
    moves_.integers("policy")[row] = static_cast<std::int64_t>(policy);
    moves_.integers("action")[row] = static_cast<std::int64_t>(action);
    moves_.integers("step")[row] = static_cast<std::int64_t>(weights.step());
    moves_.dense("advantage")[row] = (before - distance(own, goal)) / stride;
  }

  std::vector<troupe::Player> players_;
  troupe::Batch moves_{troupe::move_schema(policies()), 2 * ticks_in_a_trajectory};
  troupe::Random random_;
  Point mouse_{};
  Point cat_{1, 1};
  Point cheese_{-0.5F, 0.5F};
  std::size_t ticks_ = 0;
  int meals_ = 0;
};
