// Trainers work at their own pace, but the driver decides the order in which their pushes count. Every copy of every
// shard applies the same commits in that order, so copies stay equal, a push counts on all shards or on none, and
// between two commits the model stands still to be scored or saved.

#include "actors/shards/shard.hpp"
#include "actors/topologies/parameter_server/dispatcher.hpp"
#include "actors/topologies/parameter_server/row_saver.hpp"
#include "core/archive.hpp"

namespace troupe {
namespace {

class ServerDriver final : public Driver {
 public:
  ServerDriver(Coordinator& coordinator, const ParameterServer& options, const SavedServers& saved)
      : run_(coordinator), options_(options), recovery_(run_, options_, log_, saved) {
    run_.handle<TicketReport, Answer, Gathered, TrainerStateSent>(this);
    dispatcher_.set_saved_states(run_.progress().step, saved.trainers);
  }

  void on(TicketReport& report) {
    run_.history().add_trainer_times(run_.sender(), report.compute_seconds, report.exchange_seconds);
    dispatcher_.collect(std::move(report));
  }
  void on(Answer& answer) { answer.failure ? run_.give_up(*answer.failure) : run_.accept(std::move(answer)); }
  void on(Gathered& gathered) { run_.accept(std::move(gathered)); }
  void on(TrainerStateSent& sent) { run_.accept(std::move(sent)); }

  Task<> recover() override {
    if (!std::exchange(has_started_, true) && options_.mode == ParameterServer::Mode::sync)
      run_.warn_of_spare_trainers();
    if (!recovery_.is_done()) {
      run_.tracker().record_repeats(dispatcher_.begin_again());
      gathered_.reset();
      bounds_.forget();
      rows_.forget();
      co_await recovery_.recover();
    }
    if (log_.wants_best()) log_.append_best(run_.new_number(), run_.nodes());
    if (log_.is_pending()) co_await apply_head();
    if (!gathered_) co_await gather();
  }

  Task<> round() override {
    // The next commit would tell a later coordinator that the checkpoint has been written.
    if (run_.is_saving_a_validation()) co_return co_await run_.next_message();
    Dispatcher::Finished finished = dispatcher_.take_finished(bounds_);
    if (finished.entries.empty()) {
      dispatch();
      if (!run_.checked().stream && dispatcher_.is_idle()) co_return run_.skip_rest_of_epoch();
      co_return co_await run_.next_message();
    }
    if (measures_gradients(run_.checked()) && !steps_locally(options_.mode)) co_await measure(finished.entries);
    if (finished.needs_trial) co_await try_update(finished.entries[0]);
    note_times(finished.entries);
    log_.append_steps(run_.new_number(), run_.nodes(), std::move(finished.entries));
    co_await apply_head(true);
  }

  Task<Snapshot> settle(Need need) override {
    if (run_.is_ending() && !has(need)) {
      co_await run_.assemble();
      co_await recover();
    }
    if (gathered_ != log_.head().id) co_await gather();
    if (lacks_trainer_states(need)) co_await gather_trainer_states();
    if (!rows_.has(need)) co_await rows_.save(need, run_.progress().best && !best_is_latest());
    Snapshot snapshot = rows_.snapshot(need);
    if (need == Need::checkpoint) {
      const SavedServers saved{log_.head().run, recovery_.servers(), trainer_states_};
      snapshot.sections[SavedServers::section] = {SavedServers::version, pack(saved)};
      dispatcher_.set_saved_states(run_.progress().step, trainer_states_);
      recovery_.fall_back_on(run_.checkpoint(), snapshot.tables);
    }
    co_return snapshot;
  }

  std::optional<Announcement> next_event() override { return log_.next_event(); }

  void follow(const ListenerReply& reply) override {
    if (reply.keep_as_best) best_is_latest() ? gathered_.reset() : log_.want_best();
  }

  // The shards' last commit has all else.

  [[nodiscard]] bool survives_leader() const override { return recovery_.survives_leader(); }
  [[nodiscard]] std::string record() const override { return recovery_.record(); }

  void take_over(const std::string& record) override {
    recovery_.take_over(record);
    dispatcher_.set_saved_states(0, {});
  }

 private:
  // Training

  void dispatch() {
    const bool takes_short_batches = !run_.checked().stream || run_.partitioner().is_complete();
    dispatcher_.dispatch(takes_short_batches);
    if (!takes_short_batches && run_.is_overdue(dispatcher_.samples_waiting())) dispatcher_.dispatch(true);
  }

  void ask_all_holders(Apply apply) {
    for (; apply.shard < recovery_.holders().size(); ++apply.shard) {
      for (const NodeId holder : recovery_.holders()[apply.shard]) run_.ask(holder, {Role::shard}, apply);
    }
  }

  /// Finds the gradients' norms, for clipping and for listeners.
  Task<> measure(std::vector<CommitLog::Entry>& entries) {
    Apply apply{.action = Apply::Action::measure_gradients};
    for (const CommitLog::Entry& entry : entries) apply.commit.updates.push_back(entry.update);
    for (; apply.shard < recovery_.holders().size(); ++apply.shard)
      run_.ask(one_holder(recovery_.holders(), apply.shard), {Role::shard}, apply);
    dispatch();
    std::vector<Reply<Answer>> answers = co_await run_.replies<Answer>();
    std::ranges::sort(answers, {}, [](const Reply<Answer>& answer) { return answer.body.shard; });
    for (std::size_t i = 0; i < entries.size(); ++i) {
      std::vector<double> squares(answers[0].body.squares.at(i).size());
      for (const Reply<Answer>& answer : answers)
        std::ranges::transform(squares, answer.body.squares.at(i), squares.begin(), std::plus());
      TakenStep& step = entries[i].steps[0];
      entries[i].update.scale = gradient_scale(run_.checked(), step.training.weight, squares);
      step.event.gradient_norms = gradient_norms(run_.checked(), step.training.weight, squares);
    }
  }

  /// An update that might overflow is first tried on all shards, and is skipped by all if any overflows.
  Task<> try_update(CommitLog::Entry& entry) {
    ask_all_holders({.commit = {.updates = {entry.update}}, .action = Apply::Action::try_update});
    dispatch();
    const std::vector<Reply<Answer>> answers = co_await run_.replies<Answer>();
    bounds_.forget();
    if (std::ranges::none_of(answers, [](const Reply<Answer>& answer) { return answer.body.overflows; })) co_return;
    entry.update.kind = ShardUpdate::Kind::skip;
    for (TakenStep& step : entry.steps)
      step.event.skipped = step.event.skipped.value_or(NonFinite{"optimizer", "update"});
  }

  /// Has every copy apply the log's last commit. A copy that has it already only answers.
  Task<> apply_head(bool keeps_trainers_busy = false) {
    const bool measures = bounds_.are_loose();
    ask_all_holders(
        {.commit = log_.head(), .action = measures ? Apply::Action::commit_and_measure_state : Apply::Action::commit});
    if (keeps_trainers_busy) dispatch();
    const std::vector<Reply<Answer>> answers = co_await run_.replies<Answer>();
    float largest = 0;
    for (const Reply<Answer>& answer : answers) largest = std::max(largest, answer.body.largest);
    if (measures) bounds_.set(largest);
    log_.settle();
    dispatcher_.release();
    if (run_.checked().stream) release_streams();
  }

  void note_times(std::vector<CommitLog::Entry>& entries) {
    const std::uint64_t steps = entries.back().update.steps.end - entries[0].update.steps.begin;
    const double seconds = run_.take_training_seconds() / static_cast<double>(steps);
    for (CommitLog::Entry& entry : entries) {
      for (TakenStep& step : entry.steps) {
        step.seconds = seconds;
        step.event.elapsed_seconds = run_.elapsed_seconds();
      }
    }
  }

  void release_streams() {
    for (const NodeList::Entry& entry : run_.nodes().entries()) {
      const std::vector<Range> runs = run_.partitioner().unused(entry, run_.progress().data);
      const std::uint64_t position = runs.empty() ? entry.data[0].samples.end : runs[0].begin;
      if (std::exchange(released_[entry.peer.id], position) != position)
        run_.context().tell(entry.peer.id, {Role::model}, Release{position});
    }
  }

  // Settling

  /// A longer run would not have made the last evaluation, so the shards must not know of it. See BestIsLatest.
  [[nodiscard]] bool best_is_latest() const {
    const Progress& progress = run_.progress();
    return run_.has_begun_last_evaluation() && progress.best && progress.best->step == progress.step;
  }

  [[nodiscard]] bool lacks_trainer_states(Need need) const {
    return need == Need::checkpoint && steps_locally(options_.mode) && trainers_commit_ != log_.head().id;
  }

  [[nodiscard]] bool has(Need need) const {
    return gathered_ == log_.head().id && !log_.wants_best() && !lacks_trainer_states(need) && rows_.has(need);
  }

  Task<> gather() {
    const Progress& progress = run_.progress();
    Gather request{.step = progress.step, .best_is_latest = best_is_latest()};
    if (progress.best) request.best_step = progress.best->step;
    for (const NodeList::Entry& entry : run_.nodes().entries()) run_.ask(entry.peer.id, {Role::model}, request);
    std::vector<Reply<Gathered>> replies = co_await run_.replies<Gathered>();
    run_.tracker().set_state(std::move(replies[0].body.state));
    gathered_ = log_.head().id;
  }

  Task<> gather_trainer_states() {
    trainer_states_.clear();
    for (const NodeList::Entry& entry : run_.nodes().entries()) {
      for (std::uint32_t i = 0; i < entry.peer.trainers; ++i) {
        const std::uint32_t number = entry.peer.first_trainer + i;
        const std::uint64_t ticket = log_.last_ticket_of(entry.peer.id, i);
        if (ticket == 0) trainer_states_[number] = dispatcher_.first_state_of(number);
        if (ticket != 0)
          run_.ask(entry.peer.id, {Role::runner, i}, RequestTrainerState{0, run_.progress().step, number, ticket});
      }
    }
    std::vector<Reply<TrainerStateSent>> replies = co_await run_.replies<TrainerStateSent>();
    for (Reply<TrainerStateSent>& reply : replies) trainer_states_[reply.body.trainer] = std::move(reply.body.state);
    trainers_commit_ = log_.head().id;
  }

  Coordinator& run_;
  ParameterServer options_;
  CommitLog log_{run_.tracker()};
  ShardRecovery recovery_;
  Dispatcher dispatcher_{run_, options_, log_};
  RowSaver rows_{run_, log_, recovery_};
  StepBounds bounds_{run_.checked(), steps_locally(options_.mode)};
  bool has_started_ = false;
  /// The commit whose dense weights all nodes have. Nothing until they have any, in this generation.
  std::optional<std::uint64_t> gathered_;
  /// Under geo and elastic: the trainers' states, and the commit that they are of.
  TrainerStates trainer_states_;
  std::uint64_t trainers_commit_ = 0;
  std::map<NodeId, std::uint64_t> released_;
};

}  // namespace

std::unique_ptr<Driver> make_server_driver(Coordinator& coordinator, const ParameterServer& options,
                                           const SavedServers& saved) {
  return std::make_unique<ServerDriver>(coordinator, options, saved);
}

}  // namespace troupe
