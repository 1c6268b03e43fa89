#pragma once

#include <list>

#include "actors/server/journal.hpp"
#include "actors/server/step_bounds.hpp"

namespace troupe {

/// Hands out tickets as the mode allows, and turns the trainers' reports into the journal's entries.
class Dispatcher {
 public:
  Dispatcher(const CheckedJob& checked, Stage& stage, const Membership& members, Dealer& dealer, const Ledger& ledger,
             const Journal& journal, std::function<std::uint64_t()> new_number)
      : checked_(checked),
        server_(*checked.server),
        stage_(stage),
        members_(members),
        dealer_(dealer),
        ledger_(ledger),
        journal_(journal),
        new_number_(std::move(new_number)) {}

  /// For new members. Returns how many steps were out, and are given up.
  std::uint64_t begin_again();
  void deal(bool takes_short_batches);
  /// Samples that a free trainer could begin on, if short batches would do.
  [[nodiscard]] std::uint64_t samples_waiting() const;
  [[nodiscard]] bool is_idle() const { return orders_.empty(); }

  struct Finished {
    std::vector<Journal::Entry> entries{};
    /// There is one entry, and the bounds cannot rule out that it overflows.
    bool needs_trial = false;
  };

  void collect(TicketReport report);
  /// In the order that they were finished, and up to the first that met a non-finite value.
  Finished take_finished(StepBounds& bounds);
  /// Frees the trainers whose entries have been taken. Call it once the ledger has them.
  void release();

  /// Under geo and elastic: the trainers' states in the last checkpoint, by their numbers.
  void set_saved_states(std::uint64_t step, std::map<std::uint32_t, TrainerState> states);
  /// What a trainer starts from if none of its periods has been committed.
  [[nodiscard]] TrainerState first_state_of(std::uint32_t trainer) const;

 private:
  struct Seat {
    NodeId node = 0;
    std::uint32_t index = 0;
    std::uint32_t number = 0;
    std::uint32_t load = 0;
  };

  struct Part {
    Ticket ticket{};
    /// The node whose local data it is.
    std::optional<NodeId> owner{};
    Seat* seat = nullptr;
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
  [[nodiscard]] const Membership::Entry& entry_of(const Seat& seat) const;
  [[nodiscard]] std::uint64_t steps_out() const;
  /// How many more steps may be dealt, before the run ends or validates.
  [[nodiscard]] std::uint64_t room() const;
  void deal_portions(bool takes_short_batches);
  bool deal_to(Seat& seat, bool takes_short_batches);
  void send(Part& part, Seat& seat);
  Journal::Entry entry_for(const Order& order, std::uint64_t step, std::uint64_t ahead, DataPosition& position) const;
  [[nodiscard]] TakenStep taken(const Order& order, std::size_t step) const;

  const CheckedJob& checked_;
  const ParameterServer& server_;
  Stage& stage_;
  const Membership& members_;
  Dealer& dealer_;
  const Ledger& ledger_;
  const Journal& journal_;
  std::function<std::uint64_t()> new_number_;

  std::vector<Seat> seats_;
  std::size_t next_seat_ = 0;
  std::list<Order> orders_;
  std::deque<Order*> finished_;
  /// The ledger's position, and the samples that are out.
  DataPosition dealt_;
  std::uint64_t saved_step_ = 0;
  std::map<std::uint32_t, TrainerState> saved_states_;
};

/// By tensor and by table, from sums of squares.
std::map<std::string, double> gradient_norms(const CheckedJob& checked, double weight, std::span<const double> squares);

}  // namespace troupe
