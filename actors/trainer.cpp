#include <fmt/format.h>

#include "actors/compute/tree.hpp"
#include "actors/factories.hpp"

namespace troupe {
namespace {

constexpr std::size_t prefetched_portions = 2;

bool has_same_result(const Work& one, const Work& other) {
  return one.now == other.now && one.weights.mirror() == other.weights.mirror() &&
         one.hyperparameters == other.hyperparameters;
}

class Trainer final : public Actor {
 public:
  explicit Trainer(const ActorArgs& args) : Actor(args, "trainer"), runner_(node(), id().index) {
    handle<Work, FetchedBatch, UseModel, Retire>(this);
  }

  void on(Work& work) {
    if (has_retired_) return;
    rename(fmt::format("trainer {}", work.trainer));
    const bool has_run_ahead = round_ && !round_->reply_to && has_same_result(round_->work, work);
    if (!has_run_ahead) round_ = std::make_shared<Round>(work, runner_for(work.now.variant), work.now.mine.begin);
    round_->number = work.round;
    round_->reply_to = work.reply_to;
    has_run_ahead ? reply_if_done() : fetch();
  }

  void on(FetchedBatch& fed) {
    if (!round_ || fed.ticket != ticket_) return;
    offload({.worker = worker_,
             .step = round_->work.now.step,
             .work = [this, round = round_, fed, stop = context().stop_token()] { compute(*round, fed, stop); },
             .done =
                 [this, round = round_, batch = fed.batch, began = context().now()] {
                   if (!node().device->traits().only_queues_work)
                     round->seconds += Seconds(context().now() - began).count();
                   spent_ = batch;
                   if (round != round_) return;
                   (round->portion += round->count) < round->work.now.mine.end ? fetch() : reply_if_done();
                 },
             .failed =
                 [this, round = round_](const TaskOutcome& outcome) {
                   if (round->reply_to)
                     return tell({Role::node_agent}, StopRequest{failure(round->work.now.step, outcome)});
                   // If the step does come, it fails again, at its proper time.
                   if (round == round_) round_.reset();
                 }});
  }

  void on(UseModel& use) {
    if (has_retired_) return;
    rename(fmt::format("trainer {}", use.trainer));
    offload({.worker = worker_,
             .step = use.step,
             .work = [this, work = std::move(use.work), stop = context().stop_token()] { work(runner_, stop); },
             .done = [this, to = use.reply_to, done = std::move(use.done)] { tell(to, done); }});
  }

  void on(Retire& /*retire*/) {
    has_retired_ = true;
    round_.reset();
    close_variant();
    retire_after(worker_, [this] { runner_.close(); });
  }

 private:
  /// Shared with the task in progress, which may belong to a round that has been given up.
  struct Round {
    Work work;
    ModelRunner& runner;
    std::uint64_t portion;
    /// The portions in the batch that is being fetched or computed.
    std::uint64_t count = 1;
    std::vector<PartialSum> terms{};
    double seconds = 0;
    // Work that began ahead learns these later.
    std::uint64_t number = 0;
    std::optional<ActorId> reply_to{};
  };

  /// A member's own job, and its model.
  struct Variant {
    std::shared_ptr<const Node> node;
    ModelRunner runner;
  };

  ModelRunner& runner_for(const std::shared_ptr<const Node>& variant) {
    if (variant_ && variant_->node != variant) close_variant();
    if (variant && !variant_) variant_ = std::make_shared<Variant>(variant, ModelRunner(*variant, id().index));
    return variant ? variant_->runner : runner_;
  }

  /// It lasts until the tasks that use it have ended, which come before this one.
  void close_variant() {
    if (variant_)
      offload({.worker = worker_,
               .work = [old = std::exchange(variant_, nullptr)] { old->runner.close(); },
               .done = [] {}});
  }

  void fetch() {
    const Work& work = round_->work;
    std::vector<Portion> upcoming;
    const auto look_ahead = [&](const Assignment& assignment, std::uint64_t index) {
      while (index < assignment.mine.end && upcoming.size() < prefetched_portions) {
        const std::uint64_t count = round_->runner.portions_at_once(assignment, index);
        upcoming.push_back(portion_of(assignment, index, count));
        index += count;
      }
    };
    round_->count = round_->runner.portions_at_once(work.now, round_->portion);
    look_ahead(work.now, round_->portion + round_->count);
    for (const Assignment& later : work.next) look_ahead(later, later.mine.begin);
    tell({Role::feeder, id().index}, Fetch{++ticket_, portion_of(work.now, round_->portion, round_->count),
                                           std::move(upcoming), std::move(spent_)});
  }

  void reply_if_done() {
    if (!round_->reply_to || round_->portion < round_->work.now.mine.end) return;
    tell(*round_->reply_to,
         Computed{round_->number, round_->work.trainer, id().index, std::move(round_->terms), round_->seconds});
    round_.reset();
  }

  void compute(Round& round, const FetchedBatch& fed, const std::stop_token& stop) {
    const Assignment& work = round.work.now;
    ModelRunner::Inputs inputs{work, round.portion, fed, round.work.weights, round.work.hyperparameters, stop};
    inputs.count = round.count;
    inputs.estimator = round.work.estimator.get();
    inputs.carried = round.work.carried;
    const bool is_last = round.portion + round.count == work.mine.end;
    if (round.work.reports_buckets && is_last) return compute_in_stages(round, inputs);
    PartialSum term = round.runner.compute(inputs);
    const Node& own = work.variant ? *work.variant : node();
    if (!node().nccl || work.split != Split::train)
      return push_and_merge(round.terms, std::move(term), work.portions, own.device.get(), id().index);
    // NCCL keeps to no tree, and adds the last gradient bucket by bucket, while the GPU is still computing the rest.
    if (round.terms.empty() || is_last) return round.terms.push_back(std::move(term));
    merge(round.terms[0], term, node().device.get(), id().index);
  }

  /// The term is not merged into the earlier ones, which the averager is reading.
  void compute_in_stages(Round& round, ModelRunner::Inputs& inputs) {
    // The last bucket waits for the loss sums.
    BucketProgress progress(std::span(checked().buckets).first(checked().buckets.size() - 1));
    inputs.advanced = [&](const PartialSum& term, std::size_t offset) {
      const Range reached = progress.reach(offset);
      if (reached.size() == 0) return;
      Advanced advanced{round.work.round, id().index, round.terms, reached.end};
      advanced.terms.push_back(term);
      context().post({Role::averager}, {context().node(), std::move(advanced)});
    };
    round.terms.push_back(runner_.compute(inputs));
  }

  WorkerId worker_{ThreadRole::trainer, id().index};
  bool has_retired_ = false;
  ModelRunner runner_;
  std::shared_ptr<Variant> variant_;
  std::uint64_t ticket_ = 0;
  std::shared_ptr<Round> round_;
  std::shared_ptr<Batch> spent_;
};

}  // namespace

std::shared_ptr<Actor> make_trainer(const ActorArgs& args) { return std::make_shared<Trainer>(args); }

}  // namespace troupe
