#include "actors/server/learner.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/server/checks.hpp"
#include "actors/server/step_bounds.hpp"
#include "actors/tree.hpp"
#include "core/vector_math.hpp"

namespace troupe {
namespace {

Floats difference_of(const Floats& after, const Floats& before, const FloatPool& pool) {
  const Floats change = pool.take(after.size());
  std::ranges::transform(after.span(), before.span(), change.data(), std::minus());
  return change;
}

float largest_in(const Parameters& values) {
  float largest = largest_magnitude(values.dense.span());
  for (const Floats& rows : values.rows) largest = std::max(largest, largest_magnitude(rows.span()));
  return largest;
}

}  // namespace

Learner::Outcome Learner::learn(const Lesson& lesson, const Parameters& pulled) {
  const ParameterServer::Mode mode = node_.checked.server->mode;
  if (!steps_locally(mode)) return attempt(lesson, 0, lesson.needs, pulled);
  const std::scoped_lock lock(copy_in_use_);
  copy_.begin_period(lesson.ticket, lesson.needs, pulled);
  Outcome outcome;
  for (std::size_t step = 0; step < lesson.batches.size(); ++step) outcome.steps.push_back(step_locally(lesson, step));
  Parameters& push = outcome.push.emplace(copy_.read(lesson.needs));
  if (mode == ParameterServer::Mode::geo) {
    push.dense = difference_of(push.dense, pulled.dense, node_.pool);
    for (std::size_t i = 0; i < push.rows.size(); ++i)
      push.rows[i] = difference_of(push.rows[i], pulled.rows[i], node_.pool);
  }
  outcome.largest = largest_in(push);
  return outcome;
}

Learner::Outcome Learner::attempt(const Lesson& lesson, std::size_t step, const Needs& needs,
                                  const Parameters& weights) {
  const Assignment& work = lesson.ticket.steps[step];
  Parameters gradient{.rows = needs.zeroed_rows()};
  Term term = bench_.compute({work, work.mine.begin, lesson.batches[step], node_.device->take(weights.dense),
                              lesson.ticket.hyperparameters, lesson.stop,
                              needs.rows_for(0, weights.rows, gradient.rows), gradient.rows});
  bench_.download(term);
  gradient.dense = term.gradient;
  Outcome outcome{.steps = {{term.training.without_sums(), std::move(term.scoring)}}, .largest = largest_in(gradient)};
  const auto refuse = [&](const char* value) {
    outcome.steps[0].fault = {.actor = fmt::format("trainer {}", lesson.ticket.trainer), .value = value};
    return std::move(outcome);
  };
  if (!term.training.has_finite_loss()) return refuse("loss");
  if (!std::isfinite(outcome.largest)) return refuse("gradient");
  if (!std::ranges::all_of(term.training.sums, [](double sum) { return std::isfinite(sum); }))
    return refuse("untrained state");
  outcome.largest = std::max(outcome.largest, put_untrained_state(weights.dense, term));
  if (!std::isfinite(outcome.largest)) return refuse("untrained state");
  outcome.push = std::move(gradient);
  return outcome;
}

float Learner::put_untrained_state(const Floats& weights, const Term& term) const {
  const CheckedJob& checked = node_.checked;
  if (std::ranges::all_of(*checked.tensors, &Tensor::trained)) return 0;
  const Floats after = node_.pool.take(checked.size);
  std::ranges::copy(weights.span(), after.data());
  if (checked.spec.statistics > 0) checked.model->update_state(after.span(), term.training.sums);
  for (const Block& block : checked.blocks) {
    if (!(*checked.tensors)[block.tensor].trained)
      std::ranges::copy(block.range.of(after.span()), term.gradient.data() + block.range.begin);
  }
  return largest_magnitude(after.span());
}

Attempt Learner::step_locally(const Lesson& lesson, std::size_t step) {
  const Needs needs(node_, lesson.batches.subspan(step, 1), 1);
  Outcome gradient = attempt(lesson, step, needs, copy_.read(needs));
  Attempt result = std::move(gradient.steps[0]);
  if (!gradient.push) return result;
  const Push push = needs.push_to(0, *gradient.push);
  const std::vector<double> policy_scales = node_.checked.policy_scales(result.training);
  if (lesson.ticket.measures) result.squares = copy_.shard().measure(push, policy_scales);
  if (!copy_.step(push, {.weights = {result.training.weight},
                         .scale = gradient_scale(node_.checked, result.training.weight, result.squares),
                         .rates = lesson.ticket.rates.at(step),
                         .policy_scales = policy_scales})) {
    result.fault = {.actor = "optimizer", .value = "update"};
  }
  return result;
}

void Learner::approach(const Needs& needs, const Parameters& centre) {
  const std::scoped_lock lock(copy_in_use_);
  copy_.blend(needs, centre, node_.checked.server->elasticity);
}

TrainerState Learner::state_after(std::uint64_t ticket) {
  const std::unique_lock lock(copy_in_use_, std::try_to_lock);
  return lock ? copy_.state_after(ticket) : TrainerState{};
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
