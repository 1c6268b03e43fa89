#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "troupe/runtime.hpp"

namespace troupe {

/// A triple buffer. Writers, who take turns, have one slot and the reader another, and each swaps with the third.
struct Follower::Slots {
  static constexpr unsigned is_new = 4;

  std::array<Weights, 3> weights{};
  unsigned written = 0;
  std::atomic<unsigned> between = 1;
  unsigned read = 2;
};

/// The committed weights, for any of the host's threads to take.
class SnapshotStore {
 public:
  void publish(Weights latest, Weights best);
  /// What has been pulled from the shards, between the times that the whole state is published.
  void publish_pulled(Weights pulled);

  [[nodiscard]] Weights newest() const;
  [[nodiscard]] Weights latest() const;
  /// The best, or else the latest.
  [[nodiscard]] Weights model() const;
  /// They get the newest for as long as someone holds them.
  [[nodiscard]] std::shared_ptr<Follower::Slots> follow();

 private:
  [[nodiscard]] const Weights& newer() const { return pulled_.step() > latest_.step() ? pulled_ : latest_; }
  void tell_followers();

  mutable std::mutex mutex_;
  Weights latest_;
  Weights best_;
  Weights pulled_;
  std::vector<std::weak_ptr<Follower::Slots>> followers_;
};

}  // namespace troupe
