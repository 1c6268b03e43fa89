#pragma once

#include <list>

#include "actors/topologies/parameter_server/commit_log.hpp"
#include "actors/topologies/parameter_server/step_bounds.hpp"
#include "actors/topologies/parameter_server/topology.hpp"

namespace troupe {

/// Hands out tickets as the mode allows, and turns the trainers' reports into the log's entries.
class Dispatcher {
 public:
  Dispatcher(Coordinator& coordinator, const ParameterServer& options, const CommitLog& log)
      : run_(coordinator), server_(options), log_(log) {}

  /// For new members. Returns how many steps were out, and are given up.
  std::uint64_t begin_again();
  void dispatch(bool takes_short_batches);
  /// Samples that a free trainer could begin on, if short batches would do.
  [[nodiscard]] std::uint64_t samples_waiting() const;
  [[nodiscard]] bool is_idle() const { return orders_.empty(); }

  struct Finished {
    std::vector<CommitLog::Entry> entries{};
    /// There is one entry, and the bounds cannot rule out that it overflows.
    bool needs_trial = false;
  };

  void collect(TicketReport report);
  /// In the order that they were finished, and up to the first that met a non-finite value.
  Finished take_finished(StepBounds& bounds);
  /// Frees the trainers whose entries have been taken. Call it once the tracker has them.
  void release();

  /// Under geo and elastic: the trainers' states in the last checkpoint, by their numbers.
  void set_saved_states(std::uint64_t step, TrainerStates states);
  /// What a trainer starts from if none of its periods has been committed.
  [[nodiscard]] TrainerState first_state_of(std::uint32_t trainer) const;

 private:
  struct TrainerSlot {
    NodeId node = 0;
    std::uint32_t index = 0;
    std::uint32_t number = 0;
    std::uint32_t load = 0;
  };

  struct Part {
    Ticket ticket{};
    /// The node whose local data it is.
    std::optional<NodeId> owner{};
    TrainerSlot* slot = nullptr;
    std::optional<TicketReport> report{};
  };

  /// The work behind one update.
  struct Order {
    std::vector<Part> parts{};
    /// Of its data. Under sync, `after` says where all of it stands.
    std::uint64_t key = 0;
    DataPosition after{};
    /// How many other orders have been out with it.
    std::uint64_t overlaps = 0;
    bool is_taken = false;

    [[nodiscard]] std::size_t steps() const { return parts[0].ticket.steps.size(); }
  };

  [[nodiscard]] bool is_sync() const { return server_.mode == ParameterServer::Mode::sync; }
  [[nodiscard]] const NodeList::Entry& entry_of(const TrainerSlot& slot) const;
  [[nodiscard]] std::uint64_t steps_out() const;
  /// How many more steps may be dispatched, before the run ends or validates.
  [[nodiscard]] std::uint64_t room() const;
  void dispatch_portions(bool takes_short_batches);
  bool dispatch_to(TrainerSlot& slot, bool takes_short_batches);
  void send(Part& part, TrainerSlot& slot);
  CommitLog::Entry entry_for(const Order& order, std::uint64_t step, std::uint64_t ahead, DataPosition& position) const;
  [[nodiscard]] TakenStep taken(const Order& order, std::size_t step) const;

  Coordinator& run_;
  const ParameterServer& server_;
  const CommitLog& log_;
  const CheckedJob& checked_ = run_.checked();
  const NodeList& nodes_ = run_.nodes();
  Partitioner& partitioner_ = run_.partitioner();
  const ProgressTracker& tracker_ = run_.tracker();

  std::vector<TrainerSlot> slots_;
  std::size_t next_slot_ = 0;
  std::list<Order> orders_;
  std::deque<Order*> finished_;
  /// The tracker's position, and the samples that are out.
  DataPosition dispatched_;
  std::uint64_t saved_step_ = 0;
  TrainerStates saved_states_;
};

/// By tensor and by table, from sums of squares.
std::map<std::string, double> gradient_norms(const CheckedJob& checked, double weight, std::span<const double> squares);

}  // namespace troupe
