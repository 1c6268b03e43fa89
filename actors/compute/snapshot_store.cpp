#include "actors/compute/snapshot_store.hpp"

namespace troupe {

const Weights& Follower::latest() noexcept {
  Slots& slots = *slots_;
  if ((slots.between.load() & Slots::is_new) != 0) slots.read = slots.between.exchange(slots.read) & ~Slots::is_new;
  return slots.weights[slots.read];
}

void SnapshotStore::publish(Weights latest, Weights best) {
  const std::scoped_lock lock(mutex_);
  latest_ = std::move(latest);
  best_ = std::move(best);
  pulled_ = {};
  tell_followers();
}

void SnapshotStore::publish_pulled(Weights pulled) {
  const std::scoped_lock lock(mutex_);
  if (pulled.step() <= pulled_.step()) return;
  pulled_ = std::move(pulled);
  tell_followers();
}

Weights SnapshotStore::newest() const {
  const std::scoped_lock lock(mutex_);
  return newer();
}

Weights SnapshotStore::latest() const {
  const std::scoped_lock lock(mutex_);
  return latest_;
}

Weights SnapshotStore::model() const {
  const std::scoped_lock lock(mutex_);
  return best_.empty() ? latest_ : best_;
}

std::shared_ptr<Follower::Slots> SnapshotStore::follow() {
  const std::scoped_lock lock(mutex_);
  auto slots = std::make_shared<Follower::Slots>();
  slots->weights.at(slots->read) = newer();
  followers_.push_back(slots);
  return slots;
}

void SnapshotStore::tell_followers() {
  std::erase_if(followers_, [this](const std::weak_ptr<Follower::Slots>& follower) {
    const auto slots = follower.lock();
    if (!slots) return true;
    slots->weights.at(slots->written) = newer();
    slots->written = slots->between.exchange(slots->written | Follower::Slots::is_new) & ~Follower::Slots::is_new;
    return false;
  });
}

}  // namespace troupe
