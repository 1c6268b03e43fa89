// Takes the node's replicas through each round, with a lane for each trainer, and keeps their states between rounds.

#include <algorithm>

#include "actors/cast.hpp"
#include "actors/local/round_update.hpp"
#include "actors/replica.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

std::uint64_t bytes_in(const ReplicaState& state) {
  return (1 + state.slots.size()) * state.vector.span().size_bytes();
}

class LocalReplica final : public Replica {
 public:
  explicit LocalReplica(const Casting& casting) : Replica(casting) {}

  using Replica::on;

  // No round spans two generations, and a coordinator that has restarted numbers its rounds anew.
  void on(Roster& roster) override {
    Replica::on(roster);
    begin_round(0);
    inbox_.clear();
  }

  void on(LocalRound& local) {
    begin_round(local.step.round);
    if (takes_mean(checked(), local)) tell({Role::averager}, local.step);
    round_.emplace(
        Round{.from = std::make_shared<Beginnings>(std::move(local), state(), kept_), .began = stage().now()});
    begin_when_ready();
  }

  void on(Hand& hand) {
    Handed handed{hand.round, hand.replica, hand.is_gift, kept_.at(hand.replica)};
    if (hand.is_gift) handed.state.slots.clear();
    if (hand.node != stage().node()) inbox_[hand.round].bytes_sent += bytes_in(handed.state);
    tell(hand.node, hand.role, std::move(handed));
  }

  // Another node may be a round ahead of this one's coordinator link, so these wait in the inbox.

  void on(Handed& handed) {
    const auto fits = [&](const Floats& vector) { return vector.size() == checked().size; };
    require(fits(handed.state.vector) && std::ranges::all_of(handed.state.slots, fits) &&
                handed.state.slots.size() == (handed.is_gift ? 0 : checked().rule->slot_count()),
            "a replica's state has the wrong size");
    Inbox& inbox = inbox_[handed.round];
    (handed.is_gift ? inbox.gifts : inbox.states)[handed.replica] = std::move(handed.state);
    begin_when_ready();
  }

  void on(SharedSigns& shared) {
    require(shared.statistics.empty() || shared.statistics.size() == checked().spec.statistics,
            "a node sent statistics of the wrong size");
    inbox_[shared.round].signs[shared.replica] = std::move(shared);
    apply_signs_when_complete();
  }

  void on(Computed& computed) override {
    if (!round_ || computed.round != round()) return Replica::on(computed);
    const std::uint32_t index = computed.local_trainer;
    advance(index, std::move(computed));
  }

  void on(Averaged& averaged) {
    if (!round_ || averaged.round != round()) return;
    round_->report.node.exchange_seconds = averaged.exchange_seconds;
    inbox_[round()].bytes_sent += averaged.bytes_sent;
    // Every step was skipped.
    if (averaged.training.weight == 0) return report();
    const auto update = round_->update = std::make_shared<RoundUpdate>(node(), round_->from);
    const auto sum = std::make_shared<const Averaged>(std::move(averaged));
    offload_parts(
        checked().size, last_step(), [update, sum](Range range) { update->apply_mean(*sum, range); },
        unless_given_up([this] { report(); }));
  }

  void on(Commit& commit) {
    if (!round_ || commit.round != round()) return;
    kept_ = std::move(round_->made);
    adopt(round_->report.node.state);
    round_.reset();
  }

 private:
  struct Round {
    std::shared_ptr<Beginnings> from;
    Time began;
    bool has_begun = false;
    std::vector<std::shared_ptr<Lane>> lanes{};
    std::size_t busy_lanes = 0;
    std::map<std::uint32_t, ReplicaState> made{};
    std::shared_ptr<RoundUpdate> update{};
    LocalReport report{};
  };

  struct Inbox {
    std::map<std::uint32_t, ReplicaState> states;
    std::map<std::uint32_t, ReplicaState> gifts;
    std::map<std::uint32_t, SharedSigns> signs;
    std::uint64_t bytes_sent = 0;
  };

  void receive(Envelope& envelope) override { dispatch(*this, envelope); }

  void forget_round() override {
    round_.reset();
    inbox_.erase(inbox_.begin(), inbox_.lower_bound(round()));
  }

  [[nodiscard]] const LocalRound& local() const { return round_->from->round; }
  [[nodiscard]] std::uint64_t last_step() const { return local().steps.end; }

  void begin_when_ready() {
    if (!round_ || round_->has_begun) return;
    const Inbox& inbox = inbox_[round()];
    const Range mine = local().step.work.mine;
    for (std::uint32_t i = 0; i < mine.size(); ++i) {
      const Outset& outset = local().outsets.at(i);
      if (outset.state == Outset::State::handed && !inbox.states.contains(static_cast<std::uint32_t>(mine.begin) + i))
        return;
      if (!std::ranges::all_of(outset.gifts, [&](const auto& gift) { return inbox.gifts.contains(gift.first); }))
        return;
    }
    for (const auto& [replica, handed] : inbox.states) round_->from->states[replica] = handed;
    round_->from->gifts = inbox.gifts;
    round_->has_begun = true;
    round_->report.node.exchange_seconds = Seconds(stage().now() - std::exchange(round_->began, stage().now())).count();
    round_->busy_lanes = std::min<std::uint64_t>(node().placement.trainers, mine.size());
    if (round_->busy_lanes == 0) return finish_lanes();
    for (std::uint32_t i = 0; i < round_->busy_lanes; ++i) {
      round_->lanes.push_back(std::make_shared<Lane>(node(), round_->from, mine.part(i, node().placement.trainers)));
      advance(i, std::nullopt);
    }
  }

  void advance(std::uint32_t index, std::optional<Computed> computed) {
    const std::shared_ptr<Lane> lane = round_->lanes.at(index);
    offload({.worker = {ThreadRole::trainer, index},
             .step = computed ? lane->work().now.step : last_step(),
             .work = [lane, computed]() mutable { lane->advance(std::move(computed)); },
             .done = unless_given_up([this, lane, index] {
               if (lane->is_done()) return finish_lane(index, lane->outcome());
               Work work = lane->work();
               work.trainer = first_trainer() + index;
               work.reply_to = id();
               tell({Role::trainer, index}, std::move(work));
             })});
  }

  void finish_lane(std::uint32_t index, Lane::Outcome& outcome) {
    StepReport& own = round_->report.node;
    own.compute_seconds = Seconds(stage().now() - round_->began).count();
    own.portion_seconds += own.compute_seconds / static_cast<double>(local().step.work.mine.size());
    round_->report.steps.merge(outcome.steps);
    round_->made.merge(outcome.states);
    if (!outcome.terms.empty())
      tell({Role::averager}, Computed{round(), first_trainer() + index, index, std::move(outcome.terms)});
    for (const SharedSigns& shared : outcome.signs) {
      for (const NodeId peer : local().step.nodes) {
        if (peer != stage().node()) inbox_[round()].bytes_sent += std::span(shared.signs.words).size_bytes();
        tell(peer, Role::replica, shared);
      }
    }
    if (--round_->busy_lanes == 0) finish_lanes();
  }

  void finish_lanes() {
    round_->began = stage().now();
    if (takes_mean(checked(), local())) return;
    checked().replicas->travels == Travels::signs ? apply_signs_when_complete() : report();
  }

  void apply_signs_when_complete() {
    if (!round_ || round_->update || inbox_[round()].signs.size() < checked().replicas->count) return;
    round_->report.node.exchange_seconds += Seconds(stage().now() - round_->began).count();
    const auto update = round_->update = std::make_shared<RoundUpdate>(node(), round_->from);
    offload({.step = last_step(),
             .work = [update, signs = std::move(inbox_[round()].signs)] { update->apply_signs(signs); },
             .done = unless_given_up([this] { report(); })});
  }

  void report() {
    StepReport& own = round_->report.node;
    const std::shared_ptr<RoundUpdate>& update = round_->update;
    own.round = round();
    own.bytes_sent = inbox_[round()].bytes_sent;
    if (update && !update->is_finite()) own.fault = {.actor = "optimizer", .value = "update"};
    own.state = update && !own.fault ? update->after() : state();
    // Under gossip, the common state is the last mean that was taken.
    if (update || takes_mean(checked(), local())) own.state.step = last_step();
    tell(coordinator_node, Role::coordinator, LocalReport{own, std::move(round_->report.steps)});
  }

  std::map<std::uint32_t, ReplicaState> kept_;
  std::optional<Round> round_;
  std::map<std::uint64_t, Inbox> inbox_;
};

}  // namespace

std::shared_ptr<Actor> make_local_replica(const Casting& casting) { return std::make_shared<LocalReplica>(casting); }

}  // namespace troupe
