// Members go to whichever trainer is free, and finish in any order. But a round counts only once all have, and then
// listeners and the strategy see them in the order of their numbers, so the cluster cannot change the result.

#include <cmath>
#include <limits>

#include "actors/topologies/population/round.hpp"
#include "actors/topologies/population/strategies.hpp"
#include "core/archive.hpp"
#include "core/check.hpp"
#include "models/population/ensemble.hpp"

namespace troupe {
namespace {

class PopulationDriver final : public Driver {
 public:
  PopulationDriver(Coordinator& coordinator, CheckedPopulation population, SavedPopulation saved)
      : run_(coordinator),
        population_(std::move(population)),
        lineages_(std::move(saved.lineages)),
        resumed_states_(std::move(saved.states)) {
    run_.handle<Obtained, IntervalReport, HeldStates>(this);
  }

  void on(Obtained& obtained) {
    registry_.collect(run_.sender(), std::move(obtained));
    keep_up();
  }

  void on(HeldStates& held) { run_.accept(std::move(held)); }

  void on(IntervalReport& report) {
    run_.history().add_trainer_times(run_.sender(), report.training_seconds, 0);
    const std::optional<StateRegistry::Route> route = registry_.collect(run_.sender(), report);
    if (route && route->member) {
      if (report.failure) run_.node().log.warn("{}", report.failure->detail);
      round_->collect(*route, std::move(report));
    } else if (route) {
      run_.tracker().record_repeats(route->steps.size());
      report.failure ? run_.give_up(*report.failure) : drop_spare_states();
    }
    keep_up();
  }

  Task<> recover() override {
    if (!std::exchange(has_started_, true)) install_first_states();
    if (inherited_) co_await find_inherited_states();
    keep_up();
    has_spread_states_ = run_.nodes().voters().size() > 1 && (has_spread_states_ || registry_.is_safe());
    // Until then, a successor would go on from the states of the round before.
    while (has_spare_states_ && !run_.is_replicated()) co_await run_.next_message();
    if (std::exchange(has_spare_states_, false)) drop_spare_states();
    while (!is_shown_ && !show_leader()) co_await run_.next_message();
  }

  // A change of membership cancels this task, and the next call goes on with the same intervals.
  Task<> round() override {
    if (!round_ && stop_if_none_is_left()) co_return;
    if (!round_) co_await begin_round();
    while (!round_->dispatch(registry_)) {
      co_await run_.next_message();
      if (!run_.wants_training()) co_return;
    }
    if (const std::optional<Stop> failure = round_->total_failure()) co_return run_.stop(*failure);
    committed_ = std::move(round_);
    const auto nodes = static_cast<std::uint32_t>(run_.nodes().entries().size());
    run_.tracker().record_round(committed_->commit({run_.take_training_seconds(), run_.elapsed_seconds(), nodes}));
  }

  Task<Snapshot> settle(Need need) override {
    if (run_.is_ending() && !has(need)) {
      co_await run_.assemble();
      co_await recover();
    }
    if (std::exchange(round_, nullptr)) registry_.give_up_members_intervals();
    while (!has(need)) {
      for (const StateId id : states_for(need)) bring(id, run_.context().node());
      co_await run_.next_message();
    }
    if (need == Need::result) require_a_finite_score();
    Snapshot snapshot{known_scores(), settings_of(id_of_model(false)), settings_of(id_of_model(true)), ranked_};
    if (need == Need::checkpoint) snapshot.sections[SavedPopulation::section] = {SavedPopulation::version, save()};
    co_return snapshot;
  }

  std::optional<Announcement> next_event() override {
    if (std::optional<Event> event = committed_ ? committed_->next_event() : std::nullopt) {
      const auto* step = std::get_if<StepEvent>(&*event);
      event_step_ = step != nullptr ? step->step : std::get<EpochEvent>(*event).step;
      return Announcement{std::move(*event)};
    }
    if (std::exchange(committed_, nullptr)) {
      event_step_ = run_.progress().step;
      is_ranked_ = false;
    }
    if (!is_ranked_) rank_members();
    return std::nullopt;
  }

  void follow(const ListenerReply& reply) override {
    if (reply.keep_as_best) lineages_.best = id_of_model(false);
    for (const auto& [member, why] : reply.stopped_members) stop_member(member, why);
  }

  void complete(Result& result) const override {
    constexpr std::size_t most_stretches = 1000;
    result.lineage = lineages_.lineage(id_of_model(result.best.has_value()), std::numeric_limits<std::size_t>::max());
    result.leaderboard = ranked_;
    // The last evaluation may have made a listener stop the member that it was of.
    if (!result.best && result.validation && lineages_.leader &&
        result.evaluations.back().member != lineages_.leader->evaluation.member)
      result.validation = known_scores();
    std::vector<Weights> ensemble;
    for (std::size_t place = 0; place < ranked_.size(); ++place) {
      Standing& standing = result.leaderboard[place];
      const MemberRecord& member = lineages_.members[standing.member];
      standing.lineage = lineages_.lineage(member.at, most_stretches);
      if (member.at.branch == 0 || !registry_.is_on(member.at, run_.context().node())) continue;
      const Weights weights = run_.checked()
                                  .of_member(standing.member)
                                  .as_weights(registry_.own(member.at).state.weights, member.evaluation.step);
      if (place < population_.keep) standing.weights = weights;
      if (place < population_.ensemble && !has_failed(standing) && std::isfinite(standing.score))
        ensemble.push_back(weights);
    }
    if (!ensemble.empty()) result.ensemble = join_ensemble(ensemble);
  }

  [[nodiscard]] bool survives_leader() const override { return has_spread_states_; }

  [[nodiscard]] std::string record() const override {
    return pack(lineages_, saved_ids_, inherited_.value_or(registry_.record())).bytes;
  }

  void take_over(const std::string& record) override {
    unpack({.bytes = record}, lineages_, saved_ids_, inherited_.emplace());
    resumed_states_.clear();
    has_started_ = has_spread_states_ = true;
    ranked_ = standings_of(population_, lineages_.members);
    is_shown_ = !lineages_.leader || has_failed(ranked_[0]);
  }

 private:
  // States

  Task<> find_inherited_states() {
    for (const NodeList::Entry& entry : run_.nodes().entries()) run_.ask(entry.peer.id, {Role::model}, ListStates{});
    std::vector<Reply<HeldStates>> held = co_await run_.replies<HeldStates>();
    registry_.take_over(*std::exchange(inherited_, std::nullopt), std::move(held));
  }

  void install_first_states() {
    for (const auto& [id, state] : std::exchange(resumed_states_, {})) {
      registry_.install(id, state);
      saved_ids_.insert(id);
    }
    // Only this node has the weights of model.init, so the others copy them from it.
    if (run_.checked().saved_settings.contains("model.init") && run_.progress().step == 0)
      registry_.install({}, {run_.tracker().state()});
  }

  void keep_up() {
    if (!run_.nodes().is_settled() || inherited_) return;
    for (const StateRegistry::Route& lost : registry_.keep_up()) {
      run_.tracker().record_repeats(lost.steps.size());
      if (lost.member) round_->repeat(lost);
    }
  }

  void add_state_of(const Standing& standing, std::set<StateId>& ids) const {
    const StateId id = lineages_.members[standing.member].at;
    if (!standing.stopped || registry_.can_provide(id)) ids.insert(id);
  }

  /// Those of the members that go on, and of as many stopped ones as the result might have.
  [[nodiscard]] std::set<StateId> useful_states() const {
    std::size_t places = std::max({*population_.keep, population_.ensemble, 1U});
    std::set<StateId> ids;
    for (const Standing& standing : ranked_) {
      if (standing.stopped && places-- == 0) break;
      add_state_of(standing, ids);
    }
    ids.erase(StateId{});
    return ids;
  }

  /// What the leader must hold.
  [[nodiscard]] std::set<StateId> states_for(Need need) const {
    if (need == Need::checkpoint) return useful_states();
    const std::size_t count = run_.stopping() ? std::max(*population_.keep, population_.ensemble) : 0;
    std::set<StateId> ids;
    for (const Standing& standing : std::span(ranked_).first(std::min(count, ranked_.size()))) {
      add_state_of(standing, ids);
    }
    ids.erase(StateId{});
    return ids;
  }

  [[nodiscard]] bool has(Need need) const {
    const auto is_here = [this](StateId id) { return registry_.is_on(id, run_.context().node()); };
    return is_shown_ && !round_ && (run_.is_aborted() || !registry_.has_intervals_out()) &&
           std::ranges::all_of(states_for(need), is_here);
  }

  bool bring(StateId id, NodeId to) {
    if (!registry_.is_held(id) && (run_.is_aborted() || run_.nodes().trainers() == 0))
      throw Unrecoverable("a member was lost as the run ended, so its last checkpoint is an earlier one");
    return registry_.bring(id, to);
  }

  void drop_spare_states() {
    if (has_spare_states_) return;
    // After a takeover, these may have been lost.
    std::erase_if(saved_ids_, [&](StateId id) { return !registry_.is_held(id); });
    std::set<StateId> needed = useful_states();
    // A checkpoint's state only shortens the way to a later one of its branch.
    std::set<std::uint64_t> branches;
    for (StateId id : needed) {
      while (id.branch != 0 && branches.insert(id.branch).second) id = lineages_.branches.at(id.branch).parent;
    }
    std::erase_if(saved_ids_, [&](StateId id) { return !branches.contains(id.branch); });
    needed.insert(saved_ids_.begin(), saved_ids_.end());
    if (round_) round_->add_states(needed);
    registry_.keep_only(needed);
  }

  Payload save() {
    SavedPopulation saved{lineages_};
    saved.lineages.prune();
    saved_ids_ = states_for(Need::checkpoint);
    for (const StateId id : saved_ids_) saved.states[id] = registry_.own(id);
    return pack(saved);
  }

  // Rounds

  Task<> begin_round() {
    const std::uint64_t step = run_.progress().step;
    const std::uint64_t limit = run_.partitioner().total_steps();
    const std::uint64_t end = population_.end_of_round_after(step);
    const Range steps{step, limit == 0 ? end : std::min(end, limit)};
    if (population_.rungs) stop_losers(step);
    const auto next = std::make_shared<std::vector<NextMember>>();
    std::function<void()> work = [this, next, step, members = lineages_.members] {
      *next = select(run_.checked(), population_, members, step);
    };
    co_await run_.compute("the strategy", std::move(work));
    round_ = std::make_unique<PopulationRound>(run_.checked(), population_, lineages_, std::move(*next), steps,
                                               run_.progress().changes);
  }

  void rank_members() {
    ranked_ = standings_of(population_, lineages_.members);
    is_ranked_ = true;
    stop_if_none_is_left();
    is_shown_ = has_failed(ranked_[0]);
    if (!is_shown_) lineages_.leader = lineages_.members[ranked_[0].member];
    has_spare_states_ = true;
  }

  /// Makes the leading member the run's model on every node. Returns false while its state is on its way to some.
  bool show_leader() {
    const MemberRecord& leader = lineages_.leader.value();
    bool is_everywhere = true;
    for (const NodeList::Entry& entry : run_.nodes().entries()) is_everywhere &= bring(leader.at, entry.peer.id);
    if (!is_everywhere) return false;
    run_.broadcast(Role::model,
                   PublishState{registry_.number_of(leader.at), leader.evaluation.step, leader.evaluation.member});
    run_.tracker().follow_member(leader.evaluation, leader.interval_loss, registry_.own(leader.at).state);
    // It walks all lineages, so it waits until that is worth while.
    if (!registry_.has_intervals_out() && lineages_.branches.size() > 2 * branches_when_pruned_) {
      lineages_.prune();
      branches_when_pruned_ = lineages_.branches.size();
    }
    return is_shown_ = true;
  }

  // Members that stop

  void stop_member(std::uint32_t member, const Stop& why) {
    if (member >= lineages_.members.size() || lineages_.members[member].stopped || run_.has_announced_the_end()) return;
    is_ranked_ = false;
    Stop& stopped = lineages_.members[member].stopped.emplace(why);
    if (stopped.actor.empty()) stopped.actor = fmt::format("member {}", member);
    if (stopped.step == 0) stopped.step = event_step_;
    run_.node().log.info("member {} stopped: {}", member, why.detail);
  }

  // Not as a round ends: if it is the last, the members stay, so that the run can be extended.
  void stop_losers(std::uint64_t step) {
    for (auto& [member, why] : population_.rungs->losers(ranked_, step)) {
      why.actor = fmt::format("member {}", member);
      lineages_.members[member].stopped = why;
    }
    ranked_ = standings_of(population_, lineages_.members);
    drop_spare_states();
  }

  bool stop_if_none_is_left() {
    if (ranked_.empty() || !ranked_[0].stopped) return false;
    const Standing& first = ranked_[0];
    Stop why =
        *(has_failed(first)
              ? std::ranges::max_element(ranked_, {}, [](const Standing& each) { return each.stopped->step; })->stopped
              : first.stopped);
    why.detail =
        fmt::format("every member has stopped, the {} because {}", has_failed(first) ? "last" : "best", why.detail);
    run_.stop(why);
    return true;
  }

  void require_a_finite_score() {
    if (ranked_.empty() || std::isfinite(ranked_[0].score) || run_.progress().best || run_.is_aborted()) return;
    run_.stop(
        {.reason = StopReason::non_finite, .detail = fmt::format("no member has a finite {}", population_.metric)});
  }

  // The run's model

  [[nodiscard]] StateId id_of_model(bool of_best) const {
    if (of_best) return lineages_.best;
    return lineages_.leader ? lineages_.leader->at : StateId{};
  }

  [[nodiscard]] std::optional<Scores> known_scores() const {
    if (!lineages_.leader || !population_.ranks_by_validation) return std::nullopt;
    return lineages_.leader->evaluation.validation;
  }

  [[nodiscard]] Hyperparameters settings_of(StateId id) const {
    const std::vector<Stretch> last = lineages_.lineage(id, 1);
    return last.empty() ? Hyperparameters{} : last[0].settings;
  }

  Coordinator& run_;
  CheckedPopulation population_;
  LineageTree lineages_;
  std::map<StateId, LocalState> resumed_states_;
  StateRegistry registry_{run_, population_, lineages_};
  /// On a successor, until it has asked the nodes for their states.
  std::optional<StateRegistry::Record> inherited_;
  bool has_started_ = false;
  bool has_spread_states_ = false;
  bool has_spare_states_ = false;
  std::size_t branches_when_pruned_ = 0;
  std::unique_ptr<PopulationRound> round_;
  /// Listeners are hearing of it.
  std::unique_ptr<PopulationRound> committed_;
  std::uint64_t event_step_ = 0;
  std::vector<Standing> ranked_ = standings_of(population_, lineages_.members);
  bool is_ranked_ = true;
  /// Whether all nodes have the leading member's weights.
  bool is_shown_ = true;
  /// Those of the last checkpoint stay on this node, which bounds the work after a loss.
  std::set<StateId> saved_ids_;
};

}  // namespace

std::unique_ptr<Driver> make_population_driver(Coordinator& coordinator, const CheckedPopulation& population,
                                               const SavedPopulation& saved) {
  return std::make_unique<PopulationDriver>(coordinator, population, saved);
}

}  // namespace troupe
