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

bool has_same_result(const Work& one, const Work& other) {
  return one.now == other.now && one.weights.mirror() == other.weights.mirror() &&
         one.hyperparameters == other.hyperparameters;
}

class Trainer final : public Actor {
 public:
  Trainer(const Casting& casting, WorkerId worker, ActorId feeder)
      : Actor(casting, "trainer"),
        worker_(worker),
        feeder_(feeder),
        card_(node().cards.empty() ? nullptr : node().cards[id().index].get()) {}

  void on(Work& work) {
    rename(fmt::format("trainer {}", work.trainer));
    const bool has_run_ahead = round_ && !round_->reply_to && has_same_result(round_->work, work);
    if (!has_run_ahead) round_ = std::make_shared<Round>(Round{.work = work, .portion = work.now.mine.begin});
    round_->number = work.round;
    round_->reply_to = work.reply_to;
    has_run_ahead ? reply_if_done() : fetch();
  }

  void on(Fed& fed) {
    if (!round_ || fed.ticket != ticket_) return;
    offload({.worker = worker_,
             .step = round_->work.now.step,
             .work = [this, round = round_, fed, stop = stage().stop_token()] { compute(*round, fed, stop); },
             .done =
                 [this, round = round_, batch = fed.batch, began = stage().now()] {
                   if (card_ == nullptr) round->seconds += Seconds(stage().now() - began).count();
                   spent_ = batch;
                   if (round != round_) return;
                   ++round->portion < round->work.now.mine.end ? fetch() : reply_if_done();
                 },
             .failed =
                 [this, round = round_](const TaskOutcome& outcome) {
                   if (round->reply_to)
                     return tell({Role::member}, StopRequest{failure(round->work.now.step, outcome)});
                   // If the step does come, it fails again, at its proper time.
                   if (round == round_) round_.reset();
                 }});
  }

  void on(Retire& /*retire*/) {
    round_.reset();
    retire_after(worker_, [this] {
      model_.reset();
      if (card_ != nullptr) card_->close();
    });
  }

 private:
  /// Shared with the task in progress, which may belong to a round that has been given up.
  struct Round {
    Work work;
    std::uint64_t portion;
    std::vector<Term> terms{};
    double seconds = 0;
    // Work that began ahead learns these later.
    std::uint64_t number = 0;
    std::optional<ActorId> reply_to{};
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
    for (const Assignment& later : work.next) look_ahead(later, later.mine.begin);
    tell(feeder_, Fetch{++ticket_, portion_of(work.now, round_->portion), std::move(upcoming), std::move(spent_)});
  }

  void reply_if_done() {
    if (!round_->reply_to || round_->portion < round_->work.now.mine.end) return;
    tell(*round_->reply_to,
         Computed{round_->number, round_->work.trainer, id().index, std::move(round_->terms), round_->seconds});
    round_.reset();
  }

  void compute(Round& round, const Fed& fed, const std::stop_token& stop) {
    if (!model_ && card_ == nullptr) model_ = job().model();
    // If the call overruns, the run ends without it, and this keeps the model alive.
    const std::shared_ptr<Model> model = model_;
    require(model != nullptr || card_ != nullptr, "the job's model factory returned nothing");

    const Batch& batch = *fed.batch;
    const Floats& weights = round.work.weights;
    const Assignment& work = round.work.now;
    const auto pass_for = [&](Draw purpose, std::uint64_t key) {
      return Pass{.weights = card_ != nullptr ? std::span<float>() : weights.span(),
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
    if (work.split != Split::train || checked().scores_stream()) {
      Pass pass = pass_for(Draw::scoring, 0);
      term.scoring =
          tally_scores(pass, card_ != nullptr ? card_->score(pass, *fed.staged, weights) : model->score(pass));
    }
    if (work.split == Split::train) {
      Pass pass = pass_for(Draw::training, work.step);
      term.gradient = node().new_vector();
      card_ != nullptr ? card_->compute_gradient(pass, *fed.staged, weights, term.gradient) : train(*model, pass, term);
      term.training.samples = batch.size();
      term.training.weight = pass.weight;
    }
    if (node().nccl == nullptr || work.split != Split::train)
      return push_and_merge(round.terms, std::move(term), work.portions, card_);
    // NCCL keeps to no tree, and adds the last gradient bucket by bucket, while the card is still computing the rest.
    if (round.terms.empty() || round.portion + 1 == work.mine.end) return round.terms.push_back(std::move(term));
    merge(round.terms[0], term, card_);
  }

  void train(Model& model, Pass& pass, Term& term) const {
    if (!checked().spec.overwrites_gradient) std::ranges::fill(term.gradient.span(), 0.0F);
    term.training.sums.resize(checked().spec.statistics);
    pass.statistics = term.training.sums;
    term.training.loss = model.gradient(pass, term.gradient.span());
  }

  [[nodiscard]] Tally tally_scores(const Pass& pass, double loss) const {
    Tally tally{.samples = pass.batch.size(), .loss = loss};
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
  /// Null on the CPU.
  Card* card_;
  std::uint64_t ticket_ = 0;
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
