#pragma once

// A game that owns its loop. A mouse learns to find cheese, and a cat to follow the mouse.

#include <algorithm>
#include <array>
#include <cmath>
#include <troupe/troupe.hpp>
#include <tuple>

class Game {
 public:
  static std::vector<troupe::Policy> policies() {
    return {{.name = "mouse", .inputs = 2, .actions = troupe::discrete(4)},
            {.name = "cat", .inputs = 2, .actions = troupe::discrete(4)}};
  }

  /// A short queue keeps the moves fresh.
  static std::shared_ptr<troupe::Stream> stream() {
    return troupe::stream(troupe::LiveAgent::schema(policies()), {.capacity = 4096});
  }

  static troupe::Job job(troupe::Data moves) {
    return {.model = troupe::ppo({.policies = policies(), .discount = 0.5, .entropy = 0.05}),
            .train = std::move(moves)};
  }

  Game() {
    for (const troupe::Policy& policy : policies()) animals_.emplace_back(policies(), policy.name);
  }

  /// Each animal takes a step. Nothing here locks or allocates.
  void tick(const troupe::Weights& weights) {
    move(animals_[0], weights, mouse_, cheese_);
    move(animals_[1], weights, cat_, mouse_);
    if (distance(mouse_, cheese_) < 2 * stride) {
      ++meals_;
      cheese_ = {random_.uniform(-1, 1), random_.uniform(-1, 1)};
    }
  }

  /// If training has fallen behind, the moves are dropped, and the game goes on.
  void hand_over_moves(troupe::Stream& stream) {
    for (troupe::LiveAgent& animal : animals_) {
      if (const troupe::Batch* moves = animal.take_moves()) std::ignore = stream.push(*moves);
    }
  }

  [[nodiscard]] int meals() const { return meals_; }

 private:
  using Point = std::array<float, 2>;
  static constexpr float stride = 0.05F;

  static float distance(Point one, Point other) { return std::hypot(one[0] - other[0], one[1] - other[1]); }

  void move(troupe::LiveAgent& animal, const troupe::Weights& weights, Point& own, Point goal) {
    const float before = std::max(distance(own, goal), 1e-3F);
    const Point seen = {(goal[0] - own[0]) / before, (goal[1] - own[1]) / before};
    const std::size_t action = animal.draw(weights, seen, random_).choices[0];
    own.at(action / 2) = std::clamp(own.at(action / 2) + (action % 2 == 0 ? stride : -stride), -1.0F, 1.0F);
    animal.reward((before - distance(own, goal)) / stride);
  }

  std::vector<troupe::LiveAgent> animals_;
  troupe::Random random_;
  Point mouse_{};
  Point cat_{1, 1};
  Point cheese_{-0.5F, 0.5F};
  int meals_ = 0;
};
