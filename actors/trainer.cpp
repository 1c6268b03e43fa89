#include <algorithm>
#include <cmath>

#include "actors/cast.hpp"
#include "actors/tree.hpp"
#include "core/check.hpp"
#include "core/seeds.hpp"

namespace troupe {
namespace {

constexpr std::size_t prefetched_portions = 2;

Portion portion_of(const Assignment& work, std::uint64_t index) {
  return {work.split, work.epoch, work.samples.part(index - work.cut.begin, work.cut.size()), work.step};
}

double weight_of(const Batch& batch) {
  if (batch.weights().empty()) return static_cast<double>(batch.size());
  double sum = 0;
  for (const float weight : batch.weights()) {
    if (weight < 0) reject("a sample has the negative weight {}", weight);
    sum += weight;
  }
  return sum;
}

class Trainer final : public Actor {
 public:
  Trainer(const Casting& casting, WorkerId worker, ActorId feeder)
      : Actor(casting, "trainer"), worker_(worker), feeder_(feeder) {}

  void on(Work& work) {
    rename(fmt::format("trainer {}", work.trainer));
    const std::uint64_t first = work.now.mine.begin;
    round_ = std::make_shared<Round>(Round{.work = std::move(work), .portion = first});
    fetch();
  }

  void on(Fed& fed) {
    if (!round_ || fed.round != round_->work.round) return;
    offload({.worker = worker_,
             .step = round_->work.now.step,
             .work = [this, round = round_, batch = fed.batch,
                      stop = stage().stop_token()] { compute(*round, *batch, stop); },
             .done =
                 [this, round = round_, batch = fed.batch, began = stage().now()] {
                   round->seconds += Seconds(stage().now() - began).count();
                   spent_ = batch;
                   if (round == round_) finish_portion();
                 }});
  }

  void on(Retire& /*retire*/) {
    retire_after(worker_, [this] { model_.reset(); });
  }

 private:
  /// Shared with the task in progress, which may belong to a round that has been given up.
  struct Round {
    Work work;
    std::uint64_t portion;
    std::vector<Term> terms{};
    double seconds = 0;
  };

  void receive(Envelope& envelope) override { dispatch(*this, envelope); }

  void fetch() {
    const Work& work = round_->work;
    std::vector<Portion> upcoming;
    const auto look_ahead = [&](const Assignment& assignment, std::uint64_t index) {
      for (; index < assignment.mine.end && upcoming.size() < prefetched_portions; ++index) {
        upcoming.push_back(portion_of(assignment, index));
      }
    };
    look_ahead(work.now, round_->portion + 1);
    look_ahead(work.next, work.next.mine.begin);
    tell(feeder_, Fetch{work.round, portion_of(work.now, round_->portion), std::move(upcoming), std::move(spent_)});
  }

  void finish_portion() {
    const Work& work = round_->work;
    if (++round_->portion < work.now.mine.end) return fetch();
    tell(work.reply_to, Computed{work.round, work.trainer, std::move(round_->terms), round_->seconds});
    round_.reset();
  }

  void compute(Round& round, const Batch& batch, const std::stop_token& stop) {
    if (!model_) model_ = job().model();
    // If the call overruns, the run ends without it, and this keeps the model alive.
    const std::shared_ptr<Model> model = model_;
    require(model != nullptr, "the job's model factory returned nothing");

    const Assignment& work = round.work.now;
    const auto pass_for = [&](Draw purpose, std::uint64_t key) {
      return Pass{.weights = round.work.weights.span(),
                  .batch = batch,
                  .training = purpose == Draw::training,
                  .step = work.step,
                  .random = random_for(job().seed, purpose).fork(key).fork(round.portion),
                  .stop = stop,
                  .hyperparameters = round.work.hyperparameters,
                  .weight = weight_of(batch)};
    };
    Term term{.portions = {round.portion, round.portion + 1}};
    // Scoring draws the same numbers at every step, so that equal weights get equal scores.
    if (work.split != Split::train || checked().scores_stream())
      term.scoring = score(*model, pass_for(Draw::scoring, 0));
    if (work.split == Split::train) train(*model, pass_for(Draw::training, work.step), term);
    push_and_merge(round.terms, std::move(term), work.portions);
  }

  void train(Model& model, Pass pass, Term& term) const {
    term.gradient = node().pool.take(checked().size);
    if (!checked().spec.overwrites_gradient) std::ranges::fill(term.gradient.span(), 0.0F);
    term.training.sums.resize(checked().spec.statistics);
    pass.statistics = term.training.sums;
    term.training.loss = model.gradient(pass, term.gradient.span());
    term.training.samples = pass.batch.size();
    term.training.weight = pass.weight;
  }

  [[nodiscard]] Tally score(Model& model, Pass pass) const {
    Tally tally{.samples = pass.batch.size(), .loss = model.score(pass)};
    tally.weight = pass.weight;
    require(checked().metrics.empty() || !pass.outputs.empty(),
            "the job has metrics, but the model's score() left pass.outputs empty");
    for (const auto& metric : checked().metrics) {
      tally.sums.resize(tally.sums.size() + metric->sum_count());
      metric->add(pass.outputs, pass.batch, std::span(tally.sums).last(metric->sum_count()));
    }
    return tally;
  }

  WorkerId worker_;
  ActorId feeder_;
  std::shared_ptr<Round> round_;
  std::shared_ptr<Batch> spent_;
  /// Used only on the worker's thread.
  std::shared_ptr<Model> model_;
};

}  // namespace

std::shared_ptr<Actor> make_trainer(const Casting& casting, WorkerId worker, ActorId feeder) {
  return std::make_shared<Trainer>(casting, worker, feeder);
}

}  // namespace troupe
