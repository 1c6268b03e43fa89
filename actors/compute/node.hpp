#pragma once

#include "actors/compute/device.hpp"
#include "actors/compute/snapshot_store.hpp"
#include "actors/job/checked_job.hpp"
#include "core/communicator.hpp"
#include "core/log.hpp"

namespace troupe {

/// Where a node stands in its cluster.
struct Placement {
  std::uint32_t trainers = 1;
  std::uint32_t feeders = 0;
  /// The GPU of each trainer; empty on the CPU.
  std::vector<std::uint32_t> cards{};
  Exchange exchange = Exchange::host;
  /// Empty on the first coordinator.
  std::string join{};
  std::optional<std::uint32_t> rank{};
  /// The coordinator's own.
  std::string address{};
  std::uint32_t nodes = 1;
  std::uint32_t min_nodes = 1;
  bool takeover = false;
  Seconds join_timeout{};
  Seconds rejoin_timeout{};
  Seconds failure_timeout{};
  bool serves = true;
  /// 0 means one for each server.
  std::uint32_t shards = 0;
  std::uint32_t copies = 1;

  /// Long enough for a lost server to be noticed, and its shards to be put elsewhere.
  [[nodiscard]] Seconds query_timeout() const { return 3 * failure_timeout; }
  /// A node without trainers still applies every step.
  [[nodiscard]] std::uint32_t compute_threads() const { return std::max(trainers, 1U); }
};

/// What a node needs to sum gradients with NCCL.
struct Nccl {
  const Collectives& collectives;
  /// By trainer.
  std::vector<std::shared_ptr<Gpu>> cards;
};

/// What the actors of one run on one node share.
struct Node {
  CheckedJob checked;
  Placement placement;
  Log log;
  FloatPool pool{};
  std::shared_ptr<SnapshotStore> snapshots = std::make_shared<SnapshotStore>();
  std::shared_ptr<const Device> device = cpu_device();
  std::optional<Nccl> nccl{};
  /// The same device for another job; null for the CPU.
  std::function<std::shared_ptr<const Device>(const CheckedJob&)> make_device{};
};

}  // namespace troupe
