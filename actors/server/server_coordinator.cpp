// Trainers work at their own pace, but the coordinator decides the order in which their pushes count. Every copy of
// every shard applies the same commits in that order, so copies stay equal, a push counts on all shards or on none,
// and between two commits the model stands still to be scored or saved.

#include <algorithm>

#include "actors/cast.hpp"
#include "actors/coordinator/coordinator.hpp"
#include "actors/server/checks.hpp"
#include "actors/server/dispatcher.hpp"
#include "actors/server/shard.hpp"
#include "actors/server/steward.hpp"
#include "storage/checkpoint.hpp"
#include "storage/safetensors.hpp"
#include "storage/tables/row_files.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

using TrainerStates = std::map<std::uint32_t, TrainerState>;

TrainerStates trainer_states_in(const Checkpoint& checkpoint) {
  const CheckpointContents& saved = CheckpointContents::of(checkpoint);
  TrainerStates states;
  for (const auto& [trainer, dense] : saved.replicas) states[trainer].dense = dense;
  for (const auto& [trainer, rows] : saved.replica_rows) states[trainer].rows = rows;
  return states;
}

class ServerCoordinator final : public Coordinator {
 public:
  explicit ServerCoordinator(const Casting& casting)
      : Coordinator(casting),
        errand_(stage(), [this] { return new_number(); }),
        journal_(ledger()),
        steward_(node(), stage(), members(), ledger(), journal_, errand_,
                 {[this] { return new_number(); }, [this](Seconds wait) { wake_after(wait); },
                  [this](const Stop& why) { give_up(why); }, [this] { return may_go_back(); },
                  [this](Progress earlier) { go_back(std::move(earlier)); }}),
        dispatcher_(checked(), stage(), members(), dealer(), ledger(), journal_, [this] { return new_number(); }),
        bounds_(checked()) {}

  using Coordinator::on;

  void on(FirstState& first) {
    steward_.start_from(first.state);
    if (job().resume) dispatcher_.set_saved_states(job().resume->step(), trainer_states_in(*job().resume));
    begin_with(std::move(first.state));
  }

  void on(TicketReport& report) { dispatcher_.collect(std::move(report)); }

  void on(Answer& answer) {
    if (answer.failure) return give_up(*answer.failure);
    // Whatever came next would be asked of nodes that are no longer the members.
    if (members().is_settled() && steward_.has_begun()) errand_.collect(sender(), std::move(answer));
  }

 private:
  /// Rows in files, and the commit that they are of.
  struct Saved {
    SavedTables tables{};
    std::uint64_t commit = 0;
  };

  void handle(Envelope& envelope) override { dispatch(*this, envelope); }

  /// The run ends with the weights that were last gathered.
  void give_up(const Stop& why) {
    has_given_up_ = true;
    errand_.drop();
    forbid_saving();
    stop(why);
  }

  void go_back(Progress earlier) {
    wants_best_ = best_is_latest_ = false;
    last_checkpoint_.reset();
    go_back_to(std::move(earlier));
  }

  // Goals

  [[nodiscard]] bool has_news() const { return journal_.has_news() && has_announced_the_start(); }

  [[nodiscard]] bool lacks_trainer_states(Goal goal) const {
    return goal == Goal::checkpoint && steps_locally(checked().server->mode) && trainers_commit_ != journal_.head().id;
  }

  [[nodiscard]] bool is_quiet() const {
    return journal_.has_begun() && !journal_.is_pending() && !has_news() && !wants_best_ && !errand_.is_out();
  }

  [[nodiscard]] bool has_reached(Goal goal) const override {
    if (has_given_up_) return true;
    if (!is_quiet() || !gathered_) return false;
    if (goal == Goal::steady) return steward_.is_open();
    if (gathered_ != journal_.head().id || lacks_trainer_states(goal)) return false;
    if (goal == Goal::state || checked().tables.empty()) return true;
    const Saved& saved = goal == Goal::model ? model_ : checkpoint_;
    return saved.commit == journal_.head().id && saved.tables.folder == folder_for(goal);
  }

  bool work_towards(Goal goal) override {
    if (is_ending() && !doorkeeper().assemble(true)) return false;
    if (!steward_.has_begun()) return !steward_.waits_for_earlier_servers() && begin_again();
    if (errand_.is_out()) return false;
    if (!steward_.is_open()) return steward_.resume(is_aborted());
    if (has_news()) {
      const Journal::News news = journal_.take_news();
      return news.is_from_earlier_coordinator ? announce_again(news.event) : announce(news.event);
    }
    if (std::exchange(wants_best_, false)) {
      journal_.append_best(new_number(), members());
      return send_head();
    }
    if (!gathered_ || (goal != Goal::steady && gathered_ != journal_.head().id)) return gather();
    if (lacks_trainer_states(goal)) return gather_trainer_states();
    return has_reached(goal) || save_rows(goal);
  }

  bool begin_again() {
    ledger().record_repeats(dispatcher_.begin_again());
    gathered_.reset();
    bounds_.forget();
    checkpoint_.commit = model_.commit = 0;
    steward_.begin();
    return true;
  }

  bool gather() {
    const Progress& progress = ledger().progress();
    const Gather request{.step = progress.step,
                         .best_step = progress.best ? std::optional(progress.best->step) : std::nullopt,
                         .best_is_latest = best_is_latest_};
    errand_.run(
        [&] {
          for (const Membership::Entry& entry : members().entries())
            errand_.ask(entry.peer.id, request, {Role::replica});
        },
        [this](Errand::Answers& answers) {
          ledger().set_state(std::move(
              std::ranges::find(answers, coordinator_node, &Errand::Answers::value_type::first)->second.state));
          gathered_ = journal_.head().id;
        });
    return true;
  }

  bool gather_trainer_states() {
    trainer_states_.clear();
    const auto send = [&] {
      for (const Membership::Entry& entry : members().entries()) {
        for (std::uint32_t i = 0; i < entry.peer.trainers; ++i) {
          const std::uint32_t number = entry.peer.first_trainer + i;
          const Gather request{.step = ledger().progress().step,
                               .last_committed = journal_.last_ticket_of(entry.peer.id, i)};
          if (request.last_committed == 0) trainer_states_[number] = dispatcher_.first_state_of(number);
          if (request.last_committed != 0) errand_.ask(entry.peer.id, request, {Role::trainer, i});
        }
      }
    };
    errand_.run(send, [this](Errand::Answers& answers) {
      for (auto& [peer, answer] : answers)
        trainer_states_[members().find(peer)->peer.first_trainer + answer.trainer] = std::move(answer.trainer_state);
      trainers_commit_ = journal_.head().id;
    });
    return true;
  }

  // Training

  bool train() override {
    // The next commit would tell a later coordinator that the checkpoint has been written.
    if (is_saving_a_validation()) return false;
    Dispatcher::Finished finished = dispatcher_.take_finished(bounds_);
    const bool commits = !finished.entries.empty();
    if (commits && measures_gradients(checked()) && !steps_locally(checked().server->mode)) {
      measure(std::move(finished));
    } else if (commits) {
      commit_if_finite(std::move(finished));
    }
    const bool takes_short_batches = !checked().stream || dealer().is_complete();
    dispatcher_.deal(takes_short_batches);
    if (!takes_short_batches && is_overdue(dispatcher_.samples_waiting())) dispatcher_.deal(true);
    return !checked().stream && dispatcher_.is_idle() && skip_rest_of_epoch();
  }

  void measure(Dispatcher::Finished finished) {
    Apply apply{.action = Apply::Action::measure_gradients};
    for (const Journal::Entry& entry : finished.entries) apply.commit.updates.push_back(entry.update);
    const auto send = [&] {
      for (; apply.shard < steward_.holders().size(); ++apply.shard) errand_.ask(first_holder(apply.shard), apply);
    };
    errand_.run(send, [this, finished = std::move(finished)](Errand::Answers& answers) mutable {
      std::vector<Journal::Entry>& entries = finished.entries;
      std::ranges::sort(answers, {}, [](const auto& answer) { return answer.second.shard; });
      for (std::size_t i = 0; i < entries.size(); ++i) {
        std::vector<double> squares(answers[0].second.squares.at(i).size());
        for (const auto& [holder, answer] : answers)
          std::ranges::transform(squares, answer.squares.at(i), squares.begin(), std::plus());
        TakenStep& step = entries[i].steps[0];
        entries[i].update.scale = gradient_scale(checked(), step.training.weight, squares);
        step.event.gradient_norms = gradient_norms(checked(), step.training.weight, squares);
      }
      commit_if_finite(std::move(finished));
    });
  }

  void ask_all_holders(Apply apply) {
    for (; apply.shard < steward_.holders().size(); ++apply.shard) {
      for (const NodeId holder : steward_.holders()[apply.shard]) errand_.ask(holder, apply);
    }
  }

  /// An update that might overflow is first tried on all shards, and is skipped by all if any overflows.
  void commit_if_finite(Dispatcher::Finished finished) {
    if (!finished.needs_trial) return commit(std::move(finished.entries));
    const Apply trial{.commit = {.updates = {finished.entries[0].update}}, .action = Apply::Action::try_update};
    errand_.run([&] { ask_all_holders(trial); },
                [this, entry = std::move(finished.entries[0])](Errand::Answers& answers) mutable {
                  if (std::ranges::any_of(answers, [](const auto& answer) { return answer.second.overflows; })) {
                    entry.update.kind = ShardUpdate::Kind::skip;
                    for (TakenStep& step : entry.steps)
                      step.event.skipped = step.event.skipped.value_or(NonFinite{"optimizer", "update"});
                  }
                  bounds_.forget();
                  commit({std::move(entry)});
                });
  }

  void commit(std::vector<Journal::Entry> entries) {
    note_times(entries);
    journal_.append_steps(new_number(), members(), std::move(entries));
    send_head();
  }

  bool send_head() {
    const bool measures = bounds_.are_loose();
    const Apply::Action action = measures ? Apply::Action::commit_and_measure_state : Apply::Action::commit;
    errand_.run([&] { ask_all_holders({.commit = journal_.head(), .action = action}); },
                [this, measures](Errand::Answers& answers) {
                  float largest = 0;
                  for (const auto& [holder, answer] : answers) largest = std::max(largest, answer.largest);
                  if (measures) bounds_.set(largest);
                  journal_.settle();
                  dispatcher_.release();
                  if (checked().stream) release_streams();
                });
    return true;
  }

  void note_times(std::vector<Journal::Entry>& entries) {
    const double seconds =
        take_training_seconds() / static_cast<double>(entries.back().update.steps.end - entries[0].update.steps.begin);
    for (Journal::Entry& entry : entries) {
      for (TakenStep& step : entry.steps) {
        step.seconds = seconds;
        step.event.elapsed_seconds = elapsed_seconds();
      }
    }
  }

  void release_streams() {
    for (const Membership::Entry& entry : members().entries()) {
      const std::vector<Range> runs = dealer().unused(entry, ledger().progress().data);
      const std::uint64_t position = runs.empty() ? entry.data[0].samples.end : runs[0].begin;
      if (std::exchange(released_[entry.peer.id], position) != position)
        tell(entry.peer.id, Role::replica, Release{position});
    }
  }

  /// A longer run would not have evaluated here, so neither checkpoints nor shards must know of it.
  void before_last_evaluation() override { last_checkpoint_ = ledger().checkpoint(); }

  void keep_best() override {
    (last_checkpoint_ ? best_is_latest_ : wants_best_) = true;
    if (best_is_latest_) gathered_.reset();
  }

  // Saving

  [[nodiscard]] NodeId first_holder(std::uint32_t shard) const {
    const std::vector<NodeId>& holders = steward_.holders()[shard];
    return holders[shard % holders.size()];
  }

  [[nodiscard]] fs::path folder_for(Goal goal) const {
    return goal == Goal::model ? tables_folder_for(job().model_file)
                               : fs::absolute(next_save().tables.folder) / "tables";
  }

  bool save_rows(Goal goal) {
    const std::uint32_t shards = journal_.head().shards;
    const SavedTables tables{folder_for(goal), job().seed, checked().spec.tables, std::vector<SavedPart>(shards)};
    const SavedTables& before = steward_.last_saved();
    const bool may_go_on = goal == Goal::checkpoint && before.folder == tables.folder && before.parts.size() == shards;
    SaveRows request;
    if (goal == Goal::model)
      request.what =
          ledger().progress().best && !best_is_latest_ ? SaveRows::What::best_rows : SaveRows::What::latest_rows;
    std::vector<SaveRows> requests;
    for (const std::uint64_t save = new_number(); request.shard < shards; ++request.shard) {
      request.file = fs::path(tables.folder) / row_file_name(ledger().progress().step, save, request.shard);
      const bool goes_on = may_go_on && before.parts[request.shard].files.size() < next_save().tables.whole_every;
      request.before = goes_on ? before.parts[request.shard] : SavedPart{};
      requests.push_back(request);
    }
    const auto note_parts = [this, goal, tables](Errand::Answers& answers) {
      Saved& saved = (goal == Goal::model ? model_ : checkpoint_) = Saved{tables, journal_.head().id};
      for (auto& [holder, answer] : answers) saved.tables.parts.at(answer.shard) = std::move(answer.part);
    };
    // Servers that share the coordinator's disk write only files that it has reserved.
    const auto reserve = [&] {
      for (const SaveRows& each : requests)
        errand_.ask(coordinator_node,
                    SaveRows{.shard = each.shard, .what = SaveRows::What::reservation, .file = each.file});
    };
    const auto send = [this, requests] {
      // Rows that the coordinator writes itself lie beside the model, whatever disks the other servers have.
      for (const SaveRows& each : requests) {
        const bool has_copy = std::ranges::count(steward_.holders()[each.shard], coordinator_node) > 0;
        errand_.ask(has_copy ? coordinator_node : first_holder(each.shard), each);
      }
    };
    errand_.run(reserve, [this, send, note_parts](Errand::Answers&) { errand_.run(send, note_parts); });
    return true;
  }

  Checkpoint take_checkpoint() override {
    CheckpointContents contents = CheckpointContents::of(last_checkpoint_ ? *last_checkpoint_ : ledger().checkpoint());
    contents.tables = checkpoint_.tables;
    for (const auto& [trainer, state] : trainer_states_) {
      contents.replicas[trainer] = state.dense;
      if (!state.rows.empty()) contents.replica_rows[trainer] = state.rows;
    }
    Checkpoint checkpoint = std::move(contents).sealed();
    dispatcher_.set_saved_states(checkpoint.step(), trainer_states_);
    steward_.fall_back_on(checkpoint);
    return checkpoint;
  }

  [[nodiscard]] SavedTables models_tables() const override { return model_.tables; }

  void after_saving(const SavedTables& tables, std::uint64_t step, bool is_model) override {
    if (tables.parts.empty()) return;
    const auto tidy = std::make_shared<Tidy>(tables, file_names(tables), step, is_model);
    const auto find_needed = [tidy] {
      try {
        const fs::path folder = fs::path(tidy->saved.folder).parent_path();
        tidy->kept.merge(tidy->is_model ? row_files_of_models_in(folder) : row_files_needed_in(folder));
      } catch (const std::exception&) {
        // A checkpoint that cannot be read may need any of the files.
        tidy->step = 0;
      }
    };
    write("tidying up", find_needed, [this, tidy] { broadcast(Role::shard, *tidy); });
  }

  Errand errand_;
  Journal journal_;
  Steward steward_;
  Dispatcher dispatcher_;
  StepBounds bounds_;
  /// The commit whose dense weights all nodes have. Nothing until they have any, in this generation.
  std::optional<std::uint64_t> gathered_;
  /// Under geo and elastic: by trainer, and the commit that they are of.
  TrainerStates trainer_states_;
  std::uint64_t trainers_commit_ = 0;
  std::optional<Checkpoint> last_checkpoint_;
  bool wants_best_ = false;
  /// See Gather.
  bool best_is_latest_ = false;
  bool has_given_up_ = false;
  Saved checkpoint_;
  Saved model_;
  std::map<NodeId, std::uint64_t> released_;
};

}  // namespace

std::shared_ptr<Actor> make_server_coordinator(const Casting& casting) {
  return std::make_shared<ServerCoordinator>(casting);
}

}  // namespace troupe
