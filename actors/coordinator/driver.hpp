#pragma once

#include "actors/messages.hpp"
#include "storage/checkpoint.hpp"
#include "troupe/coroutine.hpp"

namespace troupe {

// GCC 12 mishandles an aggregate, or a lambda that captures by value, written inside a `co_await` expression, and a
// `co_await` in a condition. So such values get a name first.
using coroutine::Task;
using coroutine::until;

/// What the coordinator is about to do with the model.
enum class Need : std::uint8_t { weights, result, checkpoint, model_file };

/// What a topology adds to the weights that it has settled.
struct Snapshot {
  /// The validation scores, if they need not be computed.
  std::optional<Scores> scores{};
  /// What the latest and the best weights are scored with, beside the run's own changes.
  Hyperparameters settings{};
  Hyperparameters best_settings{};
  std::vector<Standing> leaderboard{};

  // For a checkpoint or the model's file.
  SavedTables tables{};
  Sections sections{};
  std::function<void()> after_writing = [] {};
};

struct Announcement {
  Event event{};
  /// An earlier coordinator took this step, so only deciding listeners hear it.
  bool is_repeated = false;
};

/// A topology's part of the coordinator. Its tasks run one at a time, on the coordinator's actor. If a node is lost or
/// the run is aborted, the task in progress is destroyed wherever it is waiting, so what must last lives in members.
class Driver {
 public:
  virtual ~Driver() = default;

  /// Runs before every other task. It finishes what a cancelled task, a change of membership or a listener has left
  /// undone, and usually has nothing to do.
  virtual Task<> recover() = 0;
  /// Trains, and commits what was done. It may also wait for a message, and return with nothing.
  virtual Task<> round() = 0;
  /// Brings the latest weights to the tracker and to all nodes.
  virtual Task<Snapshot> settle(Need need) = 0;

  /// An event that listeners have yet to hear, apart from the steps given to `Coordinator::commit`.
  virtual std::optional<Announcement> next_event() { return std::nullopt; }
  /// What a deciding listener has asked for, once the tracker has recorded it.
  virtual void follow(const ListenerReply& /*reply*/) {}
  virtual void complete(Result& /*result*/) const {}

  // Takeover. A successor gets the progress and its node's model without the driver's help.

  /// Whether the other nodes hold all that the run needs.
  [[nodiscard]] virtual bool survives_leader() const { return true; }
  /// What a successor's driver must know. It is asked for before `recover`, once listeners have heard all events.
  [[nodiscard]] virtual std::string record() const { return {}; }
  /// Comes before any task, and replaces whatever the job resumes.
  virtual void take_over(const std::string& /*record*/) {}
};

}  // namespace troupe
