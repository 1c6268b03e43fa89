#include "actors/server/learner.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/server/checks.hpp"
#include "actors/tree.hpp"
#include "core/vector_math.hpp"

namespace troupe {
namespace {

Floats difference_of(const Floats& after, const Floats& before, const FloatPool& pool) {
  const Floats change = pool.take(after.size());
  std::ranges::transform(after.span(), before.span(), change.data(), std::minus());
  return change;
}

}  // namespace

Learner::Outcome Learner::learn(const Lesson& lesson, const Parameters& pulled) {
  const ParameterServer::Mode mode = node_.checked.server->mode;
  Outcome outcome;
  if (!steps_locally(mode)) {
    outcome.push = attempt(lesson, 0, lesson.needs, pulled, outcome.steps.emplace_back());
    return outcome;
  }
  begin_period(lesson.needs, pulled);
  for (std::size_t step = 0; step < lesson.batches.size(); ++step) outcome.steps.push_back(step_locally(lesson, step));
  Parameters& push = outcome.push.emplace(own(lesson.needs));
  if (mode == ParameterServer::Mode::elastic) return outcome;
  push.dense = difference_of(push.dense, pulled.dense, node_.pool);
  for (std::size_t i = 0; i < push.rows.size(); ++i)
    push.rows[i] = difference_of(push.rows[i], pulled.rows[i], node_.pool);
  return outcome;
}

std::optional<Parameters> Learner::attempt(const Lesson& lesson, std::size_t step, const Needs& needs,
                                           const Parameters& weights, Attempt& result) {
  const Assignment& work = lesson.ticket.steps[step];
  Parameters gradient{.rows = needs.zeroed_rows()};
  Term term = bench_.compute({work, work.mine.begin, lesson.batches[step], weights.dense.mirrored(node_.cards.size()),
                              lesson.ticket.hyperparameters, lesson.stop,
                              needs.rows_for(0, weights.rows, gradient.rows), gradient.rows});
  bench_.download(term);
  const char* bad = non_finite_part(term);
  if (bad == nullptr && !std::ranges::all_of(gradient.rows, [](const Floats& rows) { return all_finite(rows.span()); }))
    bad = "gradient";
  if (bad == nullptr && !put_untrained_state(weights.dense, term)) bad = "untrained state";

  result.training = term.training.without_sums();
  result.scoring = std::move(term.scoring);
  gradient.dense = term.gradient;
  if (bad == nullptr) return gradient;
  result.fault = {.actor = fmt::format("trainer {}", lesson.ticket.trainer), .value = bad};
  return std::nullopt;
}

bool Learner::put_untrained_state(const Floats& weights, const Term& term) const {
  const CheckedJob& checked = node_.checked;
  if (std::ranges::all_of(*checked.tensors, &Tensor::trained)) return true;
  const Floats after = node_.pool.take(checked.size);
  std::ranges::copy(weights.span(), after.data());
  if (checked.spec.statistics > 0) checked.model->update_state(after.span(), term.training.sums);
  for (const Block& block : checked.blocks) {
    if (!(*checked.tensors)[block.tensor].trained)
      std::ranges::copy(block.range.of(after.span()), term.gradient.data() + block.range.begin);
  }
  return all_finite(after.span());
}

void Learner::blend(const Push& push, double share) {
  copy_->update(push, {.kind = ShardUpdate::Kind::blend, .steps = {local_updates_, local_updates_}, .scale = share});
}

void Learner::begin_period(const Needs& needs, const Parameters& pulled) {
  if (!copy_) {
    ModelState state{.weights = pulled.dense, .slots = zeroed_slots(node_, node_.checked.slots)};
    copy_.emplace(node_).set_slice({std::move(state)});
    local_updates_ = 0;
  }
  // Only between periods, so that no row goes before it has been pushed.
  for (const auto& table : copy_->tables()) table->trim(local_updates_);
  Push push{.dense = pulled.dense};
  const bool is_elastic = node_.checked.server->mode == ParameterServer::Mode::elastic;
  if (is_elastic) push.dense = copy_->slice().state.weights;
  for (std::size_t table = 0; table < pulled.rows.size(); ++table) {
    const KeySet& set = needs.tables()[table];
    push.tables.push_back({set.keys, set.sightings, pulled.rows[table]});
    if (!is_elastic) continue;
    // Elastic keeps the rows that it has, and takes only the others from the shards.
    const RowMap& rows = copy_->tables()[table]->map(MapKind::rows);
    const std::size_t width = copy_->tables()[table]->width();
    const Floats values = push.tables.back().values = node_.pool.take(pulled.rows[table].size());
    std::vector<std::uint32_t> numbers;
    rows.find(set.keys.span(), numbers);
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      std::copy_n(numbers[i] == RowMap::absent ? pulled.rows[table].data() + (i * width) : rows.values(numbers[i]),
                  width, values.data() + (i * width));
    }
  }
  blend(push, 1);
}

Attempt Learner::step_locally(const Lesson& lesson, std::size_t step) {
  const Needs needs(node_, lesson.batches.subspan(step, 1), 1);
  Attempt result;
  const std::optional<Parameters> gradient = attempt(lesson, step, needs, own(needs), result);
  if (!gradient) return result;
  const Push push = needs.push_to(0, *gradient);
  const std::vector<double> policy_scales = node_.checked.policy_scales(result.training);
  if (lesson.ticket.measures) result.squares = copy_->measure(push, policy_scales);
  ShardUpdate update{.steps = {local_updates_, local_updates_ + 1},
                     .scale = gradient_scale(node_.checked, result.training.weight, result.squares),
                     .rates = lesson.ticket.rates.at(step),
                     .policy_scales = policy_scales};
  update.rates.count = update.steps.end;
  if (copy_->update(push, update)) {
    ++local_updates_;
  } else {
    result.fault = {.actor = "optimizer", .value = "update"};
  }
  return result;
}

Parameters Learner::own(const Needs& needs) const {
  Pull pull{.dense = Pull::Dense::weights};
  for (const KeySet& table : needs.tables()) pull.keys.push_back(table.keys);
  return Parameters::of({copy_->read(pull)}, node_.pool);
}

void Learner::approach(const Needs& needs, const Parameters& centre) {
  Push push{.dense = centre.dense};
  for (std::size_t table = 0; table < centre.rows.size(); ++table)
    push.tables.push_back({needs.tables()[table].keys, needs.tables()[table].sightings, centre.rows[table]});
  blend(push, node_.checked.server->elasticity);
}

void Learner::score(const Work& work, std::uint64_t first, const Lesson& lesson, const Parameters& pulled,
                    std::vector<Term>& terms) {
  const std::vector<Floats> unused_gradients = lesson.needs.zeroed_rows();
  for (std::size_t i = 0; i < lesson.batches.size(); ++i) {
    push_and_merge(terms,
                   bench_.compute({work.now, first + i, lesson.batches[i], work.weights, work.hyperparameters,
                                   lesson.stop, lesson.needs.rows_for(i, pulled.rows, unused_gradients)}),
                   work.now.portions);
  }
}

}  // namespace troupe
