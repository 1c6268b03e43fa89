#pragma once

// What a topology is to the rest of Troupe. Each has a folder here, and a line in registry.cpp.

#include "actors/coordinator/coordinator.hpp"
#include "actors/factories.hpp"
#include "troupe/job_section.hpp"

namespace troupe {

/// Starts one node's actors.
class Spawner {
 public:
  Spawner(ActorContext& context, std::shared_ptr<const Node> node) : context_(context), node_(std::move(node)) {}

  [[nodiscard]] ActorContext& context() const { return context_; }
  [[nodiscard]] const Node& node() const { return *node_; }

  /// The actor is sent each roster, and must answer Retire.
  template <class Make, class... Arguments>
  ActorId spawn(ActorId id, Make make, const Arguments&... arguments) {
    context_.spawn(id, make({context_, node_, id}, arguments...));
    return spawned_.emplace_back(id);
  }
  /// Each with its feeder, which serves the actor of that role and the trainer's index.
  void spawn_trainers(Role fed = Role::trainer);
  /// Without threads of their own, feeders use their trainers'.
  [[nodiscard]] std::vector<WorkerId> feeder_threads(std::uint32_t trainer) const;
  /// Comes last: the listeners, the node's agent and, on the leader, the coordinator. Deciding listeners share one
  /// thread. Where training waits for them, the first trainer's is free and already awake. `make_driver` must own what
  /// it uses, since any node may come to lead.
  void finish(const MakeDriver& make_driver, WorkerId for_deciding = {ThreadRole::trainer, 0});

 private:
  ActorContext& context_;
  std::shared_ptr<const Node> node_;
  std::vector<ActorId> spawned_;
};

/// A job's topology. It adds its messages to the context's codec, and spawns its actors.
using Wiring = std::function<void(Spawner&)>;

struct TopologyType {
  /// Its values of `topology.type` in a job file.
  JobSection::Names names;
  /// Reads [topology], whose type is one of those.
  Topology (*read)(std::string_view name, const JobSection& keys);
  /// Returns nothing if the job has another topology. Otherwise it checks the options, throwing InputError, and fills
  /// in the job's settings and traits.
  Wiring (*check)(CheckedJob& checked);
};

/// Each folder's topology.cpp defines this for its options.
template <class Options>
TopologyType topology_type();

/// What the topology saved under that name in the checkpoint that the job resumes, or else null.
const Payload* resumed_section(const Job& job, const std::string& name, std::uint64_t version);

}  // namespace troupe
