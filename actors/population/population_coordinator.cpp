// Members go to whichever trainer is free, and finish in any order. But a round counts only once all have, and then
// listeners and the strategy see them in the order of their numbers, so the cluster cannot change the result.

#include <algorithm>
#include <limits>

#include "actors/cast.hpp"
#include "actors/coordinator/coordinator.hpp"
#include "actors/population/round.hpp"
#include "core/check.hpp"
#include "models/population/ensemble.hpp"
#include "models/population/strategies.hpp"
#include "storage/checkpoint.hpp"

namespace troupe {
namespace {

class PopulationCoordinator final : public Coordinator {
 public:
  explicit PopulationCoordinator(const Casting& casting)
      : Coordinator(casting),
        population_(checked().population.value()),
        pedigree_(job().resume ? CheckpointContents::of(*job().resume).pedigree : Pedigree{}),
        registry_(node(), stage(), members(), pedigree_, [this] { return new_number(); }) {}

  using Coordinator::on;

  void on(FirstState& first) {
    if (job().resume) {
      for (const auto& [spot, state] : CheckpointContents::of(*job().resume).member_states) {
        registry_.install(spot, state);
        saved_spots_.insert(spot);
      }
    }
    // Only this node has the weights of model.init, so the others borrow them.
    if (checked().saved_settings.contains("model.init") && ledger().progress().step == 0)
      registry_.install({}, {first.state});
    ranked_ = standings_of(checked(), pedigree_.members);
    begin_with(std::move(first.state));
  }

  void on(Obtained& obtained) { registry_.collect(sender(), std::move(obtained)); }

  void on(LegReport& report) {
    const std::optional<Registry::Route> route = registry_.collect(sender(), report);
    if (!route) return;
    if (route->member && report.failure) node().log.warn("{}", report.failure->detail);
    if (route->member) return round_->collect(*route, std::move(report));
    ledger().record_repeats(route->steps.size());
    report.failure ? give_up(*report.failure) : drop_spare_states();
  }

 private:
  void handle(Envelope& envelope) override {
    dispatch(*this, envelope);
    if (!members().is_settled()) return;
    for (const Registry::Route& lost : registry_.keep_up()) {
      ledger().record_repeats(lost.steps.size());
      if (lost.member) round_->repeat(lost);
    }
  }

  /// The run ends with the weights that were last shown.
  void give_up(const Stop& why) {
    has_given_up_ = true;
    forbid_saving();
    stop(why);
  }

  // Goals

  [[nodiscard]] bool has_reached(Goal goal) const override {
    if (has_given_up_) return true;
    if (told_ || !is_ranked_ || !is_shown_) return false;
    if (goal == Goal::steady) return true;
    const auto is_here = [this](Spot spot) { return registry_.is_on(spot, coordinator_node); };
    return !round_ && !is_selecting_ && (is_aborted() || !registry_.has_legs_out()) &&
           std::ranges::all_of(spots_for(goal), is_here);
  }

  bool work_towards(Goal goal) override {
    if (is_ending() && !doorkeeper().assemble(true)) return false;
    if (told_) return tell_next_event();
    if (!is_ranked_) return rank_members();
    if (!is_shown_) return show_leader();
    if (round_ || is_selecting_) {
      round_.reset();
      is_selecting_ = false;
      registry_.give_up_members_legs();
      return true;
    }
    for (const Spot spot : spots_for(goal)) bring(spot, coordinator_node);
    return has_reached(goal);
  }

  /// What the coordinator's node must hold.
  [[nodiscard]] std::set<Spot> spots_for(Goal goal) const {
    std::size_t count = stopping() ? std::max(*population_.keep, population_.ensemble) : 0;
    if (goal == Goal::checkpoint) count = ranked_.size();
    std::set<Spot> spots;
    for (const Standing& standing : std::span(ranked_).first(std::min(count, ranked_.size())))
      spots.insert(pedigree_.members[standing.member].at);
    spots.erase(Spot{});
    return spots;
  }

  bool bring(Spot spot, NodeId to) {
    if (registry_.is_held(spot) || (!is_aborted() && members().trainers() > 0)) return registry_.bring(spot, to);
    give_up({.reason = StopReason::failed,
             .detail = "a member was lost as the run ended, so its last checkpoint is an earlier one"});
    return false;
  }

  // Training

  bool train() override {
    if (is_selecting_) return false;
    if (!round_) return stop_if_none_is_left() || begin_round();
    if (!round_->deal(registry_)) return false;
    if (const std::optional<Stop> failure = round_->total_failure()) {
      stop(*failure);
      return true;
    }
    told_ = std::move(round_);
    ledger().record_round(told_->commit(
        {take_training_seconds(), elapsed_seconds(), static_cast<std::uint32_t>(members().entries().size())}));
    return true;
  }

  bool begin_round() {
    const std::uint64_t step = ledger().progress().step;
    const std::uint64_t limit = dealer().total_steps();
    const std::uint64_t room = population_.interval - (step % population_.interval);
    const Range steps{step, step + (limit == 0 ? room : std::min(room, limit - step))};
    const auto starters = std::make_shared<std::vector<Starter>>();
    is_selecting_ = true;
    rename("the strategy");
    offload({.step = step,
             .work = [this, starters, step,
                      entrants = pedigree_.members] { *starters = select(checked(), entrants, step); },
             .done =
                 [this, starters, steps] {
                   rename("coordinator");
                   if (!std::exchange(is_selecting_, false)) return;
                   round_ = std::make_unique<Round>(checked(), pedigree_, std::move(*starters), steps,
                                                    ledger().progress().changes);
                   advance();
                 }});
    return false;
  }

  bool tell_next_event() {
    if (std::optional<Event> event = told_->next_event()) {
      event_step_ = std::visit(
          [](const auto& each) -> std::uint64_t {
            if constexpr (requires { each.member; }) return each.step;
            return 0;
          },
          *event);
      return announce(*event);
    }
    told_.reset();
    event_step_ = ledger().progress().step;
    return rank_members();
  }

  bool rank_members() {
    ranked_ = standings_of(checked(), pedigree_.members);
    is_ranked_ = true;
    stop_if_none_is_left();
    is_shown_ = has_failed(ranked_[0]);
    if (!is_shown_) pedigree_.leader = pedigree_.members[ranked_[0].member];
    drop_spare_states();
    return true;
  }

  bool show_leader() {
    const Entrant& leader = pedigree_.leader.value();
    bool is_everywhere = true;
    for (const Membership::Entry& entry : members().entries()) is_everywhere &= bring(leader.at, entry.peer.id);
    if (!is_everywhere) return has_given_up_;
    broadcast(Role::replica, Show{registry_.number_of(leader.at), leader.evaluation.step});
    ledger().follow_leader(leader, registry_.own(leader.at).state);
    // It walks all lineages, so it waits until that is worth while.
    if (!registry_.has_legs_out() && pedigree_.branches.size() > 2 * branches_when_pruned_) {
      pedigree_.prune();
      branches_when_pruned_ = pedigree_.branches.size();
    }
    return is_shown_ = true;
  }

  void drop_spare_states() {
    std::set<Spot> needed = saved_spots_;
    for (const Entrant& member : pedigree_.members) needed.insert(member.at);
    if (round_) round_->add_spots(needed);
    registry_.keep_only(needed);
  }

  // Listeners

  void stop_member(std::uint32_t member, const Stop& why) override {
    if (member >= pedigree_.members.size() || pedigree_.members[member].stopped || has_announced_the_end()) return;
    is_ranked_ = false;
    Stop& stopped = pedigree_.members[member].stopped.emplace(why);
    if (stopped.actor.empty()) stopped.actor = fmt::format("member {}", member);
    if (stopped.step == 0) stopped.step = event_step_;
    node().log.info("member {} stopped: {}", member, why.detail);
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
    stop(why);
    return true;
  }

  void keep_best() override {
    pedigree_.best = spot_of_model(false);
    broadcast(Role::replica, KeepBest{});
  }

  [[nodiscard]] Spot spot_of_model(bool of_best) const {
    if (of_best) return pedigree_.best;
    return pedigree_.leader ? pedigree_.leader->at : Spot{};
  }

  [[nodiscard]] std::optional<Scores> known_scores() const override {
    if (!pedigree_.leader || !population_.ranks_by_validation) return std::nullopt;
    return pedigree_.leader->evaluation.validation;
  }

  [[nodiscard]] Hyperparameters own_settings(bool of_best) const override {
    const std::vector<Stretch> last = pedigree_.lineage(spot_of_model(of_best), 1);
    return last.empty() ? Hyperparameters{} : last[0].settings;
  }

  [[nodiscard]] std::vector<Standing> leaderboard() const override { return ranked_; }

  // The end

  /// A longer run would not have evaluated here, so checkpoints must not know of it.
  void before_last_evaluation() override {
    if (!last_checkpoint_) last_checkpoint_ = ledger().checkpoint();
  }

  Checkpoint take_checkpoint() override {
    CheckpointContents contents = CheckpointContents::of(last_checkpoint_ ? *last_checkpoint_ : ledger().checkpoint());
    contents.pedigree = pedigree_;
    contents.pedigree.prune();
    saved_spots_ = spots_for(Goal::checkpoint);
    for (const Spot spot : saved_spots_) contents.member_states[spot] = registry_.own(spot);
    return std::move(contents).sealed();
  }

  void before_the_end() override {
    if (ranked_.empty() || std::isfinite(ranked_[0].score) || ledger().progress().best || is_aborted()) return;
    stop({.reason = StopReason::non_finite, .detail = fmt::format("no member has a finite {}", population_.metric)});
  }

  void complete(Result& result) const override {
    constexpr std::size_t most_stretches = 1000;
    result.lineage = pedigree_.lineage(spot_of_model(result.best.has_value()), std::numeric_limits<std::size_t>::max());
    result.leaderboard = ranked_;
    // The last evaluation may have made a listener stop the member that it was of.
    if (!result.best && result.validation && pedigree_.leader &&
        result.evaluations.back().member != pedigree_.leader->evaluation.member)
      result.validation = known_scores();
    std::vector<Weights> ensemble;
    for (std::size_t place = 0; place < ranked_.size(); ++place) {
      Standing& standing = result.leaderboard[place];
      const Entrant& member = pedigree_.members[standing.member];
      standing.lineage = pedigree_.lineage(member.at, most_stretches);
      if (member.at.branch == 0 || !registry_.is_on(member.at, coordinator_node)) continue;
      const Weights weights = checked().as_weights(registry_.own(member.at).state.weights, member.evaluation.step);
      if (place < population_.keep) standing.weights = weights;
      if (place < population_.ensemble && !has_failed(standing) && std::isfinite(standing.score))
        ensemble.push_back(weights);
    }
    if (!ensemble.empty()) result.ensemble = join_ensemble(ensemble);
  }

  const CheckedPopulation& population_;
  Pedigree pedigree_;
  std::size_t branches_when_pruned_ = 0;
  Registry registry_;
  bool is_selecting_ = false;
  std::unique_ptr<Round> round_;
  /// Committed, and being told to the listeners.
  std::unique_ptr<Round> told_;
  std::uint64_t event_step_ = 0;
  std::vector<Standing> ranked_;
  bool is_ranked_ = true;
  /// Whether all nodes have the leader's weights.
  bool is_shown_ = true;
  bool has_given_up_ = false;
  /// Those of the last checkpoint stay on this node, which bounds the work after a loss.
  std::set<Spot> saved_spots_;
  std::optional<Checkpoint> last_checkpoint_;
};

}  // namespace

std::shared_ptr<Actor> make_population_coordinator(const Casting& casting) {
  return std::make_shared<PopulationCoordinator>(casting);
}

}  // namespace troupe
