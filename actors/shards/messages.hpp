#pragma once

// What parameter shards are asked, and what they answer.

#include <set>
#include <variant>

#include "actors/job/checked_job.hpp"
#include "comm/codec.hpp"
#include "core/keys.hpp"
#include "core/saved_tables.hpp"

namespace troupe {

/// For each shard, the nodes that hold it.
using Holders = std::vector<std::vector<NodeId>>;

void add_shard_messages(Codec& codec);

// Training

struct Pull {
  enum class Dense : std::uint8_t { none, weights, with_best, whole_state };

  std::uint64_t request = 0;
  ActorId reply_to{};
  std::uint32_t shard = 0;
  Dense dense = Dense::none;
  /// For each table. With none at all, it asks for the tables' sizes.
  std::vector<Keys> keys{};
  bool best = false;

  void serialize(auto& archive) { archive(request, reply_to, shard, dense, keys, best); }
};

/// A node that does not hold the shard gives no answer.
struct Pulled {
  std::uint64_t request = 0;
  std::uint32_t shard = 0;
  ModelState slice{};
  std::vector<Floats> rows{};
  std::vector<std::uint64_t> sizes{};

  void serialize(auto& archive) { archive(request, shard, slice, rows, sizes); }
};

/// From a host's thread to its node's reader, which lets go of `answer` uncalled if there is none to be had.
struct Query {
  Pull pull{};
  std::function<void(Pulled)> answer{};
};

struct PushedRows {
  /// Distinct.
  Keys keys{};
  Floats sightings{};
  Floats values{};

  void serialize(auto& archive) { archive(keys, sightings, values); }
};

/// A holder keeps it until an Apply names its ticket. In a gradient, untrained tensors have their new values.
struct Push {
  std::uint64_t generation = 0;
  std::uint64_t ticket = 0;
  ActorId reply_to{};
  std::uint32_t shard = 0;
  Floats dense{};
  std::vector<PushedRows> tables{};

  void serialize(auto& archive) { archive(generation, ticket, reply_to, shard, dense, tables); }
};

struct Pushed {
  std::uint64_t ticket = 0;

  void serialize(auto& archive) { archive(ticket); }
};

/// One change of a shard, from the sum of some pushes.
struct ShardUpdate {
  enum class Kind : std::uint8_t {
    /// An optimizer step, on `scale` times the push.
    gradient,
    /// w += scale * push
    add,
    /// w += scale * (push - w)
    blend,
    /// The pushes are only dropped.
    skip,
  };

  Kind kind = Kind::gradient;
  std::vector<std::uint64_t> tickets{};
  /// Of each push's samples.
  std::vector<double> weights{};
  /// The run's step count before and after it.
  Range steps{};
  double scale = 1;
  Rates rates{};
  /// See CheckedJob::policy_scales.
  std::vector<double> policy_scales{};

  void serialize(auto& archive) { archive(kind, tickets, weights, steps, scale, rates, policy_scales); }
};

/// A link in the one chain of changes that all copies of all shards go through.
struct ShardCommit {
  std::uint64_t id = 0;
  std::uint64_t previous = 0;
  std::uint64_t run = 0;
  std::uint64_t generation = 0;
  std::uint32_t shards = 0;
  /// After it.
  std::uint64_t step = 0;
  std::uint64_t length = 0;
  std::vector<ShardUpdate> updates{};
  bool keeps_best = false;
  /// What a coordinator that has been restarted needs, to go on from here.
  std::string record{};
  /// Those since the commit before. Servers collect them, for the same purpose.
  std::vector<Evaluation> evaluations{};

  void serialize(auto& archive) {
    archive(id, previous, run, generation, shards, step, length, updates, keeps_best, record, evaluations);
  }
};

// The coordinator's requests. Each of these gets an Answer with its `round`.

/// A copy that has the commit already only answers again.
struct Apply {
  enum class Action : std::uint8_t {
    commit,
    /// It also answers with the largest magnitude that the shard then holds.
    commit_and_measure_state,
    // These change nothing.
    measure_gradients,
    /// Would the one update leave all values finite?
    try_update,
  };

  std::uint64_t round = 0;
  std::uint32_t shard = 0;
  ShardCommit commit{};
  Action action = Action::commit;

  void serialize(auto& archive) { archive(round, shard, commit, action); }
};

/// Begins a generation: which copies does the node have, and which parts of the save?
struct ListCopies {
  std::uint64_t round = 0;
  std::uint64_t generation = 0;
  SavedTables saved{};

  void serialize(auto& archive) { archive(round, generation, saved); }
};

struct CopyMark {
  std::uint32_t shard = 0;
  /// The last commit that it has, and the last generation in which it was sent pushes.
  std::uint64_t commit = 0;
  std::uint64_t generation = 0;

  void serialize(auto& archive) { archive(shard, commit, generation); }
};

/// A shard's part of the dense state.
struct Slice {
  ModelState state{};
  bool has_best = false;

  void serialize(auto& archive) { archive(state, has_best); }
};

struct NewCopy {
  CopyMark mark{};
  /// Without it, another copy will send it.
  std::optional<Slice> slice{};

  void serialize(auto& archive) { archive(mark, slice); }
};

/// The node drops all copies but those `kept`, and makes empty ones.
struct Arrange {
  std::uint64_t round = 0;
  std::uint64_t generation = 0;
  ShardCommit head{};
  std::set<std::uint32_t> kept{};
  std::vector<NewCopy> made{};
  /// All of the run's.
  std::vector<Evaluation> evaluations{};

  void serialize(auto& archive) { archive(round, generation, head, kept, made, evaluations); }
};

/// The node sends rows to new copies, a block at a time.
struct Move {
  enum class Source : std::uint8_t { shard, checkpoint, saved_init, held_init };

  std::uint64_t round = 0;
  Source source = Source::shard;
  /// Of the shard, or of the save's part.
  std::uint32_t index = 0;
  SavedTables saved{};
  Holders targets{};

  void serialize(auto& archive) { archive(round, source, index, saved, targets); }
};

struct ShardPart {
  std::uint64_t generation = 0;
  std::uint64_t move = 0;
  std::uint32_t shard = 0;
  std::variant<Slice, RowBlock> part{};

  void serialize(auto& archive) { archive(generation, move, shard, part); }
};

struct PartReceived {
  std::uint64_t move = 0;

  void serialize(auto& archive) { archive(move); }
};

/// It comes twice, so that no old copy is dropped before every new one knows that it is complete.
struct ShardLayout {
  std::uint64_t round = 0;
  std::uint64_t generation = 0;
  Holders holders{};
  bool opens = false;

  [[nodiscard]] std::uint32_t shards() const { return static_cast<std::uint32_t>(holders.size()); }
  void serialize(auto& archive) { archive(round, generation, holders, opens); }
};

/// From the node's reader: the run ends with its latest weights as the best. Until then, shards keep the best before,
/// for the last checkpoint.
struct BestIsLatest {
  bool is_so = false;
};

struct SaveRows {
  /// A `reservation` goes to the coordinator's node first: see RowFolders.
  enum class What : std::uint8_t { everything, latest_rows, best_rows, reservation };

  std::uint64_t round = 0;
  std::uint32_t shard = 0;
  What what = What::everything;
  std::string file{};
  /// If it has files, and the last is this copy's last, then the rows that have changed since are enough.
  SavedPart before{};

  void serialize(auto& archive) { archive(round, shard, what, file, before); }
};

struct Answer {
  std::uint64_t round = 0;
  std::uint32_t shard = 0;
  std::optional<Stop> failure{};

  /// To Apply, by its action. Each update has sums of squares by tensor and then by table.
  bool overflows = false;
  float largest = 0;
  std::vector<std::vector<double>> squares{};

  /// To ListCopies. For each part of the save, a file that the node lacks, or else nothing.
  std::vector<CopyMark> copies{};
  std::optional<ShardCommit> head{};
  std::vector<std::string> missing{};
  std::vector<Evaluation> evaluations{};

  /// To SaveRows.
  SavedPart part{};

  void serialize(auto& archive) {
    archive(round, shard, failure, overflows, largest, squares, copies, head, missing, evaluations, part);
  }
};

/// A save has been committed: the node removes the files from before `step` that are not `kept`.
struct RemoveOldRows {
  SavedTables saved{};
  std::set<std::string> kept{};
  std::uint64_t step = 0;
  bool is_model = false;

  void serialize(auto& archive) { archive(saved, kept, step, is_model); }
};

}  // namespace troupe
