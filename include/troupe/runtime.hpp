#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "troupe/job.hpp"
#include "troupe/result.hpp"

namespace troupe {

using Seconds = std::chrono::duration<double>;

enum class LogLevel : std::uint8_t { info, warning };

enum class ThreadRole : std::uint8_t { trainer, feeder, listener, storage, actors, network, shard };

/// What a node does under the parameter server. A server has no trainers, in any topology.
enum class NodeRole : std::uint8_t { both, server, trainer };

/// How tensors travel between nodes. All of a launch's processes must choose the same.
enum class Exchange : std::uint8_t {
  /// Through the hosts' memory and Troupe's own links, summed in a fixed order.
  host,
  /// Between GPUs. Much faster, but the bits depend on the cluster, and NCCL opens sockets of its own that TLS does not
  /// cover.
  nccl,
  /// The same, with gradients rounded to bf16 and summed in it.
  nccl_bf16,
  /// As `host`, with the same bits, but over the cluster's MPI, which TLS does not cover. It is for the ranks of mpirun
  /// or srun, which must all make their runtimes in the same order.
  mpi,
};

/// A process's place among those that divide one machine's cores and GPUs.
struct MachineShare {
  std::uint32_t index = 0;
  std::uint32_t processes = 1;
};

struct RuntimeOptions {
  /// "cpu", "cuda" for all of the machine's NVIDIA GPUs, or a list of them, as in "cuda:0,1".
  std::string device = "cpu";
  Exchange exchange = Exchange::host;
  /// Trainers, each with a thread, for every run. Unset: one for each core or GPU in this process's share.
  std::optional<std::uint32_t> trainers{};
  /// Threads for reading data, for every run. With none, feeders use the trainers' threads between steps.
  /// Unset: none on the CPU; with GPUs, the cores that drive no GPU, and at least one for each GPU.
  std::optional<std::uint32_t> feeders{};
  /// Unset: what a launcher says, or else the whole machine.
  std::optional<MachineShare> share{};

  /// Unset: what a launcher says, or else both.
  std::optional<NodeRole> role{};
  /// For the coordinator: the parameter shards, each with a thread. Unset: one for each server at the start, or up
  /// to four in a single process with tables.
  std::optional<std::uint32_t> shards{};
  /// For the coordinator: on how many servers each shard is kept, as far as there are so many.
  std::uint32_t copies = 2;

  // With neither `listen` nor `join`, a process that a launcher started takes its place from the environment,
  // and any other process works alone.

  /// "HOST:PORT" to listen at; port 0 picks a free one. Without `join`, this makes the node the coordinator.
  /// A node that joins listens by default on a free port of the interface that leads to the coordinator.
  std::string listen{};
  /// The "HOST:PORT" of the coordinator or, once the run has begun, of any of its nodes.
  std::string join{};
  /// For a node that joins: the "HOST" or "HOST:PORT" that others reach it at, if not where it listens.
  std::string advertise{};
  /// For the coordinator: a run starts once this many nodes, itself included, have started it.
  std::uint32_t nodes = 1;
  /// For the coordinator: with fewer nodes than this, a run that has started waits for more.
  std::uint32_t min_nodes = 1;
  /// With three nodes or more, a majority of them chooses a successor if the coordinator is lost, and fewer than half
  /// never train on. Turned off on the coordinator, the run goes on with any nodes that are left, but not without it.
  /// Turned off on another node, that one neither takes over nor votes.
  bool takeover = true;
  /// A folder from `troupe certs`. Any address but loopback needs either this or `insecure`.
  std::filesystem::path tls{};
  bool insecure = false;
  /// Text that the coordinator gives to any node that asks, such as a job file.
  std::string briefing{};

  /// How long a run waits for enough nodes, and a node for the run to start.
  Seconds join_timeout{300};
  /// How long a node that has lost the coordinator tries to join again.
  Seconds rejoin_timeout{60};
  /// Silence after which a node counts as lost.
  Seconds failure_timeout{10};
  /// How long one call of a model, data source, optimizer or listener may take before it fails the run.
  Seconds callback_timeout{600};
  /// The same, once the call's stop token has been requested.
  Seconds stop_timeout{10};

  /// Gets the log, one call at a time, and must return quickly. Without it nothing is logged.
  std::function<void(LogLevel, std::string_view)> log{};
  /// Runs first on every thread that the runtime starts: the place to set priority and affinity.
  std::function<void(ThreadRole, std::uint32_t index)> on_thread_start{};
};

/// One thread's view of a run's latest weights, for a loop that must not wait. It may outlive the run.
class TROUPE_API Follower {
 public:
  Follower(Follower&&) noexcept = default;
  Follower& operator=(Follower&&) noexcept = default;
  ~Follower() = default;

  /// As `Run::snapshot`, with no lock, and without allocating or freeing. They are valid until the next call.
  [[nodiscard]] const Weights& latest() noexcept;

  struct Slots;

 private:
  friend class Run;
  explicit Follower(std::shared_ptr<Slots> slots) : slots_(std::move(slots)) {}

  std::shared_ptr<Slots> slots_;
};

/// A running job. Any thread on any node may call it. Destroying it calls `leave` and waits.
class TROUPE_API Run {
 public:
  Run(Run&& other) noexcept;
  Run& operator=(Run&& other) noexcept;
  ~Run();

  /// A run that fails returns too: see `Result::ok`.
  [[nodiscard]] Result wait() const;
  [[nodiscard]] std::optional<Result> wait_for(Seconds timeout) const;

  /// Cancels the run on all nodes, giving up the step in progress.
  void stop() const;
  /// Takes this node out after the step in progress, and the others go on. On the coordinator it is `stop`.
  void leave() const;
  /// Holds the run after the step in progress.
  void pause() const;
  void unpause() const;
  /// From the next step on, changes one of the job's hyperparameters, a dropout's "model.layers[2].p", or "optimizer."
  /// and lr or weight_decay. Apart from the parameter server, there are also momentum, beta1, beta2 and eps.
  void set(const std::string& name, double value) const;
  /// The weights after the latest step, with no copy and no wait. Empty until the run has its first ones.
  /// Under the parameter server, they are the latest that this node has pulled: for its trainers, for a validation or,
  /// on a node without trainers, up to ten times a second while its tables are being read.
  [[nodiscard]] Weights snapshot() const;
  [[nodiscard]] Follower follow() const;

 private:
  friend class Runtime;
  struct State;
  explicit Run(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

/// This process's threads and connections. Its destructor leaves its runs and joins every thread.
class TROUPE_API Runtime {
 public:
  explicit Runtime(RuntimeOptions options = {});
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  /// Checks the job, throwing InputError if it is wrong, and starts it. Several runs may go on at once.
  /// In a cluster, every node starts the same jobs in the same order.
  [[nodiscard]] Run start(Job job);

  /// True also for a process that works alone: the node that should write the results. It changes when another
  /// node takes over, so ask again once the run has ended.
  [[nodiscard]] bool is_coordinator() const;
  /// This process's number among `nodes`, as its launcher says: the way to choose a share of local data.
  /// Without a launcher it is 0 of 1. Processes that the launcher makes servers are not counted, and are 0.
  [[nodiscard]] std::uint32_t rank() const;
  [[nodiscard]] std::uint32_t nodes() const;
  /// Where the first coordinator listens, with the real port; empty for a process that works alone.
  [[nodiscard]] std::string address() const;
  /// The coordinator's `briefing`. On another node this waits, up to the join timeout.
  [[nodiscard]] std::string briefing() const;
  /// Tells this start of the cluster from any other, also of the same job. On a node that joins, it waits as `briefing`
  /// does.
  [[nodiscard]] std::string cluster_name() const;
  /// For a node that joins: waits for the coordinator to start the run that this node starts next, and returns the
  /// notes of the weights that it starts from, if any. They are for `Job::starting_notes`.
  [[nodiscard]] std::optional<Notes> starting_notes() const;
  /// Calls a listener on this thread with the events of a run of the coordinator at `join`, without taking part in it.
  /// Runs are numbered from 1 as they start. Returns the result, or nothing if `stop` or the listener ended the
  /// watching, and throws Error if the coordinator is lost and has no successor. Weights stay there, and a slow
  /// listener misses events.
  [[nodiscard]] std::optional<Result> watch(Listener& listener, const std::stop_token& stop = {},
                                            std::uint64_t run = 1) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The NVIDIA GPUs that `device` can name: 0 without a driver, CUDA's libraries, or a build that has CUDA.
TROUPE_API std::uint32_t cuda_cards();

/// Such as "0.2.0".
TROUPE_API std::string_view version();

}  // namespace troupe
