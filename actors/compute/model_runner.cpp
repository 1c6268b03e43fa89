#include "actors/compute/model_runner.hpp"

#include <algorithm>
#include <cmath>
#include <system_error>

#include "actors/compute/gradient_estimator.hpp"
#include "actors/compute/tree.hpp"
#include "core/check.hpp"
#include "core/seeds.hpp"
#include "core/threads.hpp"
#include "core/tree_sum.hpp"
#include "core/vector_math.hpp"
#include "models/class_outputs.hpp"
#include "storage/checkpoint.hpp"

namespace troupe {
namespace {

/// Beyond this, more portions in one call save next to nothing.
constexpr std::uint64_t most_portions_at_once = 16;

}  // namespace

Portion portion_of(const Assignment& work, std::uint64_t index, std::uint64_t count) {
  const auto part = [&](std::uint64_t i) { return work.samples.part(i - work.cut.begin, work.cut.size()); };
  const Range samples = work.cut.size() == 0 ? work.samples : Range{part(index).begin, part(index + count - 1).end};
  return {work.split, work.epoch, samples, work.step, work.members_seed, work.variant};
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
    const CheckpointContents& saved = CheckpointContents::of(*checked.job.resume);
    ModelState state = saved.state;
    state.member = saved.progress.member;
    if (saved.progress.best) state.best_member = saved.progress.best->member;
    if (!checked.has_listener(saved.progress.best_kept_by)) state.best = {};
    return state;
  }
  return fresh_state(node, checked.job.seed);
}

std::shared_ptr<const Node> node_for(const Node& node, CheckedJob variant) {
  const auto own = std::make_shared<Node>(std::move(variant), node.placement, node.log, node.pool, node.snapshots);
  if (node.make_device) own->device = node.make_device(own->checked);
  return own;
}

Floats zeros(const Node& node) {
  Floats vector = node.pool.take(node.checked.size);
  std::ranges::fill(vector.span(), 0.0F);
  return vector;
}

std::vector<Floats> zeroed_slots(const Node& node, std::size_t count) {
  std::vector<Floats> slots;
  std::generate_n(std::back_inserter(slots), count, [&] { return zeros(node); });
  return slots;
}

ModelState fresh_state(const Node& node, std::uint64_t seed) {
  const CheckedJob& checked = node.checked;
  ModelState state{.weights = zeros(node), .slots = zeroed_slots(node, checked.slots)};
  Random random = random_for(seed, Draw::first_weights);
  if (checked.job.init.empty()) checked.model->initialize(state.weights.span(), random);
  std::ranges::copy(checked.job.init.values(), state.weights.data());
  require(all_finite(state.weights.span()), "its first weights hold a non-finite value");
  return state;
}

bool is_members_own_failure() {
  try {
    throw;
  } catch (const InputError&) {
    return false;
  } catch (const std::bad_alloc&) {
    return false;
  } catch (const std::system_error&) {
    return false;
  } catch (...) {
    // CUDA, cuBLAS, cuDNN, oneDNN and LibTorch each have a type of their own for it.
    const std::string message = current_exception_message();
    return std::ranges::none_of(
        std::array{"out of memory", "out_of_memory", "allocate memory", "ALLOC_FAILED", "ALLOCATION_FAILED"},
        [&](const char* words) { return message.find(words) != std::string::npos; });
  }
}

std::uint64_t ModelRunner::portions_at_once(const Assignment& work, std::uint64_t first) const {
  const CheckedJob& checked = node_.checked;
  // Each of these treats a portion by itself.
  if (work.split != Split::train || work.cut.size() < 2 || !checked.computes_gradients || checked.scores_stream() ||
      checked.compression != Compression::none)
    return 1;
  const std::uint64_t most = node_.device->portions_at_once(node_, work.samples.size() / work.cut.size());
  std::uint64_t count = std::min({most, most_portions_at_once, work.mine.end - first});
  while (count > 1 && !is_subtree({first, first + count}, work.portions)) --count;
  return count;
}

PartialSum ModelRunner::compute(const Inputs& inputs) {
  if (const GradientEstimator* estimator = inputs.estimator) {
    // All variants meet the same random numbers, so that only their weights tell them apart.
    PartialSum term = contain(inputs, estimator->variant(node_, inputs.weights, inputs.work.step, inputs.portion), 0);
    term.training = estimator->as_fitness(node_.checked, std::move(term.training), inputs.portion);
    return term;
  }
  return inputs.work.members_seed ? contain(inputs, inputs.weights, inputs.portion)
                                  : compute_with(inputs, inputs.weights, inputs.portion);
}

PartialSum ModelRunner::contain(const Inputs& inputs, const Floats& weights, std::uint64_t random_key) {
  try {
    return compute_with(inputs, weights, random_key);
  } catch (...) {
    if (!is_members_own_failure()) throw;
    model_->forget_model();
    const std::string message = current_exception_message();
    return {.portions = {inputs.portion, inputs.portion + inputs.count},
            .training = {.exception = message.empty() ? "an exception" : message}};
  }
}

PartialSum ModelRunner::compute_with(const Inputs& inputs, const Floats& weights, std::uint64_t random_key) {
  const CheckedJob& checked = node_.checked;
  const Batch& batch = *inputs.fed.batch;
  const Assignment& work = inputs.work;
  std::array<Range, most_portions_at_once> portions{};
  std::array<Random, most_portions_at_once> random;
  for (std::uint64_t i = 0, begin = 0; i < inputs.count; begin = portions.at(i++).end)
    portions.at(i) = {
        begin, i + 1 < inputs.count ? begin + portion_of(work, inputs.portion + i).samples.size() : batch.size()};
  Operands operands{inputs.fed, weights, std::span(portions).first(inputs.count),
                    std::span(random).first(inputs.count)};

  const auto pass_for = [&](Draw purpose, std::uint64_t key) {
    const Random of_step = random_for(work.members_seed.value_or(checked.job.seed), purpose).fork(key);
    for (std::uint64_t i = 0; i < inputs.count; ++i) random.at(i) = of_step.fork(random_key + i);
    Pass pass{.weights = {},
              .batch = batch,
              .training = purpose == Draw::training && checked.computes_gradients,
              .step = work.step,
              .random = random[0],
              .stop = inputs.stop,
              .hyperparameters = inputs.hyperparameters,
              .rows = inputs.rows,
              .precision = checked.job.precision,
              .weight = sum_along_tree(inputs.count, [&](std::size_t i) {
                return weight_of(checked.spec.class_outputs, batch, portions.at(i));
              })};
    for (const std::string& policy : checked.spec.policies) pass.policy_weights[policy] = pass.weight;
    return pass;
  };
  PartialSum term{.portions = {inputs.portion, inputs.portion + inputs.count}};
  // Scoring draws the same numbers at every step, so that equal weights get equal scores.
  if (work.split != Split::train || checked.scores_stream()) {
    Pass pass = pass_for(Draw::scoring, work.split == Split::test ? 1 : 0);
    term.scoring = sum_scores(pass, model_->score(pass, operands));
    // A model may score by computing its gradient.
    for (const Floats& gradient : inputs.row_gradients) std::ranges::fill(gradient.span(), 0.0F);
  }
  if (work.split != Split::train) return term;
  Pass pass = pass_for(Draw::training, work.step);
  // Alone, a sample has no statistics to be normalized by, and would give no gradient. It takes the running ones.
  if (batch.size() < checked.spec.smallest_portion && !checked.begun_by_0_1) pass.training = false;
  term.training.samples = batch.size();
  if (checked.computes_gradients) {
    operands.carried = inputs.carried;
    const std::function complete = [&](std::size_t offset) { inputs.advanced(term, offset); };
    if (inputs.advanced) operands.complete = &complete;
    term.rounding = checked.compression;
    model_->compute_gradient(pass, operands, term);
  } else {
    term.training.loss = model_->score(pass, operands);
  }
  term.training.weight = pass.weight;
  term.training.records = std::move(pass.records);
  term.training.policy_weights = std::move(pass.policy_weights);
  // Only the host adds with rounding.
  if (term.rounding != Compression::none) download(term);
  return term;
}

LossSums ModelRunner::sum_scores(const Pass& pass, double loss) const {
  LossSums sums{.samples = pass.batch.size(), .loss = loss, .records = pass.records};
  sums.weight = pass.weight;
  require(node_.checked.metrics.empty() || !pass.outputs.empty(),
          "the job has metrics, but the model's score() left pass.outputs empty");
  const Metrics& metrics = node_.checked.metrics;
  for (const auto& metric : metrics) {
    if (metric->needs_ranks()) sums.rankings.try_emplace(metric->name());
    sums.sums.resize(sums.sums.size() + (metric->needs_ranks() ? 0 : metric->sum_count()));
  }
  const auto measure = [&](std::span<const float> outputs, const Batch& batch) {
    for (std::span<double> rest = sums.sums; const auto& metric : metrics) {
      if (metric->needs_ranks()) {
        sums.rankings[metric->name()] = Ranking(metric->to_rank(outputs, batch));
        continue;
      }
      metric->add(outputs, batch, rest.first(metric->sum_count()));
      rest = rest.subspan(metric->sum_count());
    }
  };
  with_counted_positions(node_.checked.spec.class_outputs, pass.outputs, pass.batch, measure);
  return sums;
}

const char* non_finite_part(const PartialSum& term) {
  if (!term.training.has_finite_loss()) return "loss";
  if (!all_finite(term.gradient.span())) return "gradient";
  return std::ranges::all_of(term.training.sums, [](double sum) { return std::isfinite(sum); }) ? nullptr
                                                                                                : "untrained state";
}

}  // namespace troupe
