#include "actors/compute/rollout_update.hpp"
#include "actors/topologies/sync/sync.hpp"
#include "comm/message_types.hpp"

namespace troupe {
namespace {

Topology read_sync(std::string_view /*name*/, const JobSection& topology) {
  if (topology.has("mode")) topology.refuse("mode", "is only for the type parameter_server");
  if (topology.has("strategy")) topology.refuse("strategy", "is only for the type population");
  if (topology.has("replicas")) topology.refuse("replicas", "is only for the types local_sgd, gossip and threshold");
  topology.allow({"type", "portions", "compression"});
  if (topology.has("compression") && topology.required<std::string>("compression") == "threshold")
    topology.refuse("compression", "cannot be threshold, which is a type of topology");
  const JobSection::Names types = {"none", "fp16", "bf16"};
  Sync sync{.compression = static_cast<Compression>(
                std::ranges::find(types, topology.choice("compression", types, "none")) - types.begin())};
  topology.read("portions", sync.portions);
  return sync;
}

Wiring check_sync(CheckedJob& checked) {
  const auto* sync = std::get_if<Sync>(&checked.job.topology);
  if (sync == nullptr) return nullptr;
  if (sync->compression != Compression::none && checked.computes_gradients) {
    checked.compression = sync->compression;
    checked.shared_settings["topology.compression"] = sync->compression == Compression::fp16 ? "fp16" : "bf16";
  }
  return sync_wiring(nullptr);
}

}  // namespace

Wiring sync_wiring(const Estimator& estimator) {
  return [estimator](Spawner& spawner) {
    add_message_types<Step, StepReport, LearntState>(spawner.context().codec());
    spawner.spawn({Role::model}, make_sync_model, estimator);
    spawner.spawn({Role::averager}, spawner.node().nccl ? make_nccl_averager : make_averager);
    spawner.spawn_trainers();
    spawner.finish([=](Coordinator& coordinator) { return make_sync_driver(coordinator, estimator); });
  };
}

template <>
TopologyType topology_type<Sync>() {
  return {{"sync"}, read_sync, check_sync};
}

}  // namespace troupe
