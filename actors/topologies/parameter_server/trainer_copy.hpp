#pragma once

#include "actors/shards/shard.hpp"
#include "actors/topologies/parameter_server/messages.hpp"

namespace troupe {

/// A trainer's own weights and optimizer, under geo and elastic. It remembers what its last period changed, because
/// that period may never be committed.
class TrainerCopy {
 public:
  TrainerCopy(const Node& node, ParameterServer::Mode mode) : node_(node), mode_(mode) {}

  /// Goes on from the last committed period, and takes what the mode needs of the pulled weights.
  void begin_period(const Ticket& ticket, const Needs& needs, const Parameters& pulled);
  [[nodiscard]] const Shard& shard() const { return shard_.value(); }
  [[nodiscard]] Parameters read(const Needs& needs) const;
  /// One optimizer step. Returns false, and changes nothing, if a value would not be finite.
  bool step(const Push& gradient, ShardUpdate update);
  /// Moves `share` of the way to these weights.
  void blend(const Needs& needs, const Parameters& target, double share);

  /// As it was after the period of that ticket, which is the last one or the one before.
  [[nodiscard]] TrainerState state_after(std::uint64_t ticket) const;

 private:
  void restore(const TrainerState& state);
  void remember(const Needs& needs);
  [[nodiscard]] LocalState dense_state() const;
  /// The trainer's own rows of the keys, and the pulled ones where it has none.
  [[nodiscard]] Floats own_or_pulled(std::size_t table, const Keys& keys, const Floats& pulled) const;

  const Node& node_;
  ParameterServer::Mode mode_;
  std::optional<Shard> shard_;
  std::uint64_t updates_ = 0;

  // The last period: its ticket, its keys for each table, and the state before it, with only the rows of those keys.
  std::uint64_t ticket_ = 0;
  std::vector<Keys> keys_;
  TrainerState before_;
};

}  // namespace troupe
