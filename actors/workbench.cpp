#include "actors/workbench.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/seeds.hpp"
#include "core/vector_math.hpp"
#include "storage/checkpoint.hpp"

namespace troupe {
namespace {

double weight_of(const Batch& batch) {
  if (batch.weights().empty()) return static_cast<double>(batch.size());
  double sum = 0;
  for (const float weight : batch.weights()) {
    if (weight < 0) reject("a sample has the negative weight {}", weight);
    sum += weight;
  }
  return sum;
}

}  // namespace

Portion portion_of(const Assignment& work, std::uint64_t index) {
  return {work.split, work.epoch, work.samples.part(index - work.cut.begin, work.cut.size()), work.step};
}

std::vector<Work> share_among_trainers(const Work& whole, std::uint32_t trainers, std::uint32_t first_trainer) {
  std::vector<Work> shares(std::min<std::uint64_t>(trainers, whole.now.mine.size()), whole);
  for (std::uint32_t i = 0; i < shares.size(); ++i) {
    shares[i].now.mine = whole.now.mine.part(i, trainers);
    for (Assignment& later : shares[i].next) later.mine = later.mine.part(i, trainers);
    shares[i].trainer = first_trainer + i;
  }
  return shares;
}

ModelState first_state(const Node& node) {
  const CheckedJob& checked = node.checked;
  if (checked.job.resume) {
    const Checkpoint::Contents& saved = checked.job.resume->contents();
    ModelState state = saved.state;
    if (!checked.has_listener(saved.progress.best_kept_by)) state.best = {};
    return state;
  }
  const auto zeros = [&] {
    Floats vector = node.pool.take(checked.size);
    std::ranges::fill(vector.span(), 0.0F);
    return vector;
  };
  ModelState state{.weights = zeros()};
  std::generate_n(std::back_inserter(state.slots), checked.rule->slot_count(), zeros);
  Random random = random_for(checked.job.seed, Draw::first_weights);
  if (checked.job.init.empty()) checked.model->initialize(state.weights.span(), random);
  std::ranges::copy(checked.job.init.values(), state.weights.data());
  require(all_finite(state.weights.span()), "its first weights hold a non-finite value");
  return state;
}

Term Workbench::compute(const Inputs& inputs) {
  if (!model_ && card_ == nullptr) model_ = node_.checked.job.model();
  // If the call overruns, the run ends without it, and this keeps the model alive.
  const std::shared_ptr<Model> model = model_;
  require(model != nullptr || card_ != nullptr, "the job's model factory returned nothing");

  const Batch& batch = *inputs.fed.batch;
  const Floats& weights = inputs.weights;
  const Assignment& work = inputs.work;
  const auto pass_for = [&](Draw purpose, std::uint64_t key) {
    return Pass{.weights = card_ != nullptr ? std::span<float>() : weights.span(),
                .batch = batch,
                .training = purpose == Draw::training,
                .step = work.step,
                .random = random_for(node_.checked.job.seed, purpose).fork(key).fork(inputs.portion),
                .stop = inputs.stop,
                .hyperparameters = inputs.hyperparameters,
                .rows = inputs.rows,
                .weight = weight_of(batch)};
  };
  Term term{.portions = {inputs.portion, inputs.portion + 1}};
  // Scoring draws the same numbers at every step, so that equal weights get equal scores.
  if (work.split != Split::train || node_.checked.scores_stream()) {
    Pass pass = pass_for(Draw::scoring, 0);
    term.scoring =
        tally_scores(pass, card_ != nullptr ? card_->score(pass, *inputs.fed.staged, weights) : model->score(pass));
    // A model may score by computing its gradient.
    for (const Floats& gradient : inputs.row_gradients) std::ranges::fill(gradient.span(), 0.0F);
  }
  if (work.split == Split::train) {
    Pass pass = pass_for(Draw::training, work.step);
    term.gradient = node_.new_vector();
    card_ != nullptr ? card_->compute_gradient(pass, *inputs.fed.staged, weights, term.gradient)
                     : train(*model, pass, term);
    term.training.samples = batch.size();
    term.training.weight = pass.weight;
  }
  return term;
}

void Workbench::train(Model& model, Pass& pass, Term& term) const {
  if (!node_.checked.spec.overwrites_gradient) std::ranges::fill(term.gradient.span(), 0.0F);
  term.training.sums.resize(node_.checked.spec.statistics);
  pass.statistics = term.training.sums;
  term.training.loss = model.gradient(pass, term.gradient.span());
}

Tally Workbench::tally_scores(const Pass& pass, double loss) const {
  Tally tally{.samples = pass.batch.size(), .loss = loss};
  tally.weight = pass.weight;
  require(node_.checked.metrics.empty() || !pass.outputs.empty(),
          "the job has metrics, but the model's score() left pass.outputs empty");
  for (const auto& metric : node_.checked.metrics) {
    tally.sums.resize(tally.sums.size() + metric->sum_count());
    metric->add(pass.outputs, pass.batch, std::span(tally.sums).last(metric->sum_count()));
  }
  return tally;
}

void Workbench::close() {
  model_.reset();
  if (card_ != nullptr) card_->close();
}

const char* non_finite_part(const Term& term) {
  if (!term.training.has_finite_loss()) return "loss";
  if (!all_finite(term.gradient.span())) return "gradient";
  return std::ranges::all_of(term.training.sums, [](double sum) { return std::isfinite(sum); }) ? nullptr
                                                                                                : "untrained state";
}

}  // namespace troupe
