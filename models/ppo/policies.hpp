#pragma once

#include <deque>

#include "models/policies/actor_critic.hpp"

namespace troupe::rl {

/// A job's policies, side by side in its weights, for one thread.
class Policies {
 public:
  explicit Policies(const std::vector<Policy>& policies) {
    for (const Policy& policy : policies) offsets_.push_back(offsets_.back() + all_.emplace_back(policy).size());
  }

  [[nodiscard]] std::size_t size() const { return all_.size(); }
  ActorCritic& operator[](std::size_t policy) { return all_[policy]; }
  const ActorCritic& operator[](std::size_t policy) const { return all_[policy]; }
  [[nodiscard]] Range range(std::size_t policy) const { return {offsets_[policy], offsets_[policy + 1]}; }

 private:
  std::deque<ActorCritic> all_;
  std::vector<std::size_t> offsets_ = {0};
};

/// Its place in the list. Throws InputError if there is none of that name.
std::size_t find_policy(const std::vector<Policy>& policies, std::string_view name);

}  // namespace troupe::rl
