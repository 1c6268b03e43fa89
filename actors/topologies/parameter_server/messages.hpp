#pragma once

// What the driver and the nodes' clients say to each other. actors/shards/messages.hpp has what shards are asked.

#include "actors/job/batches.hpp"
#include "actors/shards/messages.hpp"

namespace troupe {

/// What a trainer keeps between periods, under geo and elastic. It is empty until the trainer has trained.
struct TrainerState {
  LocalState dense{};
  /// With their optimizer's state.
  std::vector<RowBlock> rows{};

  void serialize(auto& archive) { archive(dense, rows); }
};

/// To a trainer: the work behind one push. That is one portion, or the steps of a period.
struct Ticket {
  std::uint64_t number = 0;
  /// Its number in the cluster.
  std::uint32_t trainer = 0;
  std::vector<Assignment> steps{};
  /// For each step that the trainer takes on its own copy.
  std::vector<Rates> rates{};
  Hyperparameters hyperparameters{};
  /// Only the coordinator knows what its listeners want.
  bool measures = false;
  std::uint64_t generation = 0;
  /// Under geo and elastic: the trainer's last ticket that was committed. If there is none, the state to start from.
  std::uint64_t last_committed = 0;
  TrainerState start{};

  void serialize(auto& archive) {
    archive(number, trainer, steps, rates, hyperparameters, measures, generation, last_committed, start);
  }
};

struct Attempt {
  LossSums training{};
  LossSums scoring{};
  std::optional<NonFinite> fault{};
  /// Of a step on the trainer's own copy, if they were measured: see Answer.
  std::vector<double> squares{};

  void serialize(auto& archive) { archive(training, scoring, fault, squares); }
};

/// Every holder has the push, or there is none because the gradient was not finite.
struct TicketReport {
  std::uint64_t number = 0;
  std::vector<Attempt> steps{};
  std::uint64_t pulled_step = 0;
  double compute_seconds = 0;
  double exchange_seconds = 0;
  std::uint64_t bytes_sent = 0;
  /// The largest magnitude in the push.
  float largest = 0;

  void serialize(auto& archive) {
    archive(number, steps, pulled_step, compute_seconds, exchange_seconds, bytes_sent, largest);
  }
};

/// To a node's reader: its stream's samples before this position have been committed.
struct Release {
  std::uint64_t position = 0;

  void serialize(auto& archive) { archive(position); }
};

/// To a node's reader: fetch the dense weights, which stand still meanwhile.
struct Gather {
  std::uint64_t round = 0;
  std::uint64_t step = 0;
  std::optional<std::uint64_t> best_step{};
  /// See BestIsLatest.
  bool best_is_latest = false;

  void serialize(auto& archive) { archive(round, step, best_step, best_is_latest); }
};

struct Gathered {
  std::uint64_t round = 0;
  /// The driver takes it from its own node, so it does not travel.
  ModelState state{};

  void serialize(auto& archive) { archive(round); }
};

/// For a checkpoint under geo and elastic: a trainer's state after its last committed ticket.
struct RequestTrainerState {
  std::uint64_t round = 0;
  std::uint64_t step = 0;
  std::uint32_t trainer = 0;
  std::uint64_t last_committed = 0;

  void serialize(auto& archive) { archive(round, step, trainer, last_committed); }
};

struct TrainerStateSent {
  std::uint64_t round = 0;
  std::uint32_t trainer = 0;
  TrainerState state{};

  void serialize(auto& archive) { archive(round, trainer, state); }
};

}  // namespace troupe
