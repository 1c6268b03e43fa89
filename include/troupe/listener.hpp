#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>

#include "troupe/checkpoint.hpp"
#include "troupe/result.hpp"

namespace troupe {

struct StartEvent {
  /// Above 0 when the run resumes. A parameter server that goes back to a checkpoint starts again.
  std::uint64_t step = 0;
  std::uint64_t epoch = 0;
  /// 0 where it is not known.
  std::uint64_t total_steps = 0;
  /// What evaluations will report, and for each whether higher is better.
  std::map<std::string, bool> metrics{};
  /// Of a population. Its steps and epochs are then each member's own.
  std::uint32_t members = 0;
  /// This node has taken the run over from a lost coordinator. `evaluations` then has all that were made before.
  bool is_takeover = false;
  std::vector<Evaluation> evaluations{};
};

/// Why a step was not applied.
struct NonFinite {
  /// "trainer 2", "member 5", or "optimizer" when finite gradients overflowed.
  std::string actor{};
  /// "loss", "gradient", "untrained state" or "update".
  std::string value{};
  /// How many steps in a row were skipped, with this one.
  std::uint64_t in_a_row = 0;
};

struct StepEvent {
  /// Counted from 1.
  std::uint64_t step = 0;
  /// The epoch that the step belongs to, counted from 1.
  std::uint64_t epoch = 0;
  std::uint64_t samples = 0;
  double loss = 0;
  double lr = 0;
  std::optional<NonFinite> skipped{};
  /// The step's time: the slowest node's arithmetic, the exchange between nodes, and all the rest.
  double compute_seconds = 0;
  double exchange_seconds = 0;
  double wait_seconds = 0;
  /// The nodes that took part, and the most bytes of gradients or weights that one of them sent. Replicas that step
  /// alone count theirs in a round's last step.
  std::uint32_t nodes = 0;
  std::uint64_t bytes_sent = 0;
  /// Since the run started or resumed.
  double elapsed_seconds = 0;
  /// For each trained tensor, before clipping, if a listener asked for them.
  std::map<std::string, double> gradient_norms{};
  /// Under the parameter server: the steps that the shards took between this one's pull and its push.
  std::uint64_t staleness = 0;
  Records records{};
  std::optional<std::uint32_t> member{};
  /// As `Result::nodes`. It is filled once a second, and when a node has come or gone.
  std::vector<NodeReport> node_reports{};
};

struct ValidationEvent {
  Evaluation evaluation{};
  /// The weights that were scored, however far the run has gone since. Their tables are live.
  Weights weights{};
  /// In a population, the best first. The evaluation and the weights are the first's.
  std::vector<Standing> leaderboard{};
};

struct EpochEvent {
  /// Counted from 1.
  std::uint64_t epoch = 0;
  std::uint64_t step = 0;
  double train_loss = 0;
  std::optional<std::uint32_t> member{};
};

/// What a listener can do to its run, during one event.
class TROUPE_API Control {
 public:
  virtual ~Control() = default;

  /// The first reason stands, unless a graver one follows: cancelled, then non_finite, then failed.
  virtual void stop(Stop why) = 0;
  /// As `Run::set`.
  virtual void set(const std::string& name, double value) = 0;
  /// Requested when the run is cancelled or fails. A long call should then return.
  [[nodiscard]] virtual std::stop_token stop_token() const = 0;

  // The rest is for deciding listeners.

  /// Ranks a member of a population last. It trains no further, unless the strategy replaces it.
  virtual void stop_member(std::uint32_t member, Stop why) = 0;
  /// During `on_validation`: makes the scored weights the run's model.
  virtual void keep_as_best() = 0;
  /// Takes a checkpoint before the next step, and hands it to `write` on another thread. If that throws, the run
  /// fails. A run that stops on a non-finite value takes no more checkpoints. A model with tables needs `tables`.
  virtual void save(std::function<void(const Checkpoint&)> write, TableSaves tables) = 0;
  void save(std::function<void(const Checkpoint&)> write) { save(std::move(write), {}); }
  /// Numbers that the run keeps for this listener, also across a resume.
  virtual std::map<std::string, double>& state() = 0;
};

enum class ListenerMode : std::uint8_t {
  /// Gets every event, and training waits for it, so what it does cannot depend on timing.
  decide,
  /// Runs on a thread of its own and never holds training up. If it falls behind, events are dropped and counted.
  watch,
  /// As `watch`, but on every node and not only the coordinator's.
  watch_on_every_node,
};

struct ListenerSpec {
  /// For errors, and to find its state in a checkpoint. Listeners of one name are told apart by their order.
  std::string name = "custom";
  ListenerMode mode = ListenerMode::decide;
  bool wants_gradient_norms = false;
  /// What a deciding listener decides by, in words. A node takes over only if its listeners have the coordinator's.
  std::string settings{};
};

/// Implement the events that you want. A run calls a listener once at a time, in the order of the events.
class TROUPE_API Listener {
 public:
  virtual ~Listener() = default;

  [[nodiscard]] virtual ListenerSpec spec() const { return {}; }

  virtual void on_start(const StartEvent& /*event*/, Control& /*control*/) {}
  virtual void on_step(const StepEvent& /*event*/, Control& /*control*/) {}
  virtual void on_validation(const ValidationEvent& /*event*/, Control& /*control*/) {}
  virtual void on_epoch(const EpochEvent& /*event*/, Control& /*control*/) {}
  /// Comes once to every listener that got `on_start` and has not thrown, unless its node has lost the lead.
  virtual void on_end(const Result& /*result*/, Control& /*control*/) {}
};

}  // namespace troupe
