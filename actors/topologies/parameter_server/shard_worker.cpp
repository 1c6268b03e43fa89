#include "actors/topologies/parameter_server/shard_worker.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/compute/tree.hpp"
#include "actors/shards/shard.hpp"
#include "actors/topologies/parameter_server/topology.hpp"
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

ShardWorker::Outcome ShardWorker::learn(const Inputs& inputs, const Parameters& pulled) {
  const ParameterServer::Mode mode = options_.mode;
  if (!steps_locally(mode)) return attempt(inputs, 0, inputs.needs, pulled);
  const std::scoped_lock lock(copy_in_use_);
  copy_.begin_period(inputs.ticket, inputs.needs, pulled);
  Outcome outcome;
  for (std::size_t step = 0; step < inputs.batches.size(); ++step) outcome.steps.push_back(step_locally(inputs, step));
  Parameters& push = outcome.push.emplace(copy_.read(inputs.needs));
  if (mode == ParameterServer::Mode::geo) {
    push.dense = difference_of(push.dense, pulled.dense, node_.pool);
    for (std::size_t i = 0; i < push.rows.size(); ++i)
      push.rows[i] = difference_of(push.rows[i], pulled.rows[i], node_.pool);
  }
  outcome.largest = largest_in(push);
  return outcome;
}

ShardWorker::Outcome ShardWorker::attempt(const Inputs& inputs, std::size_t step, const Needs& needs,
                                          const Parameters& weights) {
  const Assignment& work = inputs.ticket.steps[step];
  Parameters gradient{.rows = needs.zeroed_rows()};
  PartialSum term = inputs.model.compute({work, work.mine.begin, inputs.batches[step],
                                          node_.device->take(weights.dense), inputs.ticket.hyperparameters, inputs.stop,
                                          needs.rows_for(0, weights.rows, gradient.rows), gradient.rows});
  inputs.model.download(term);
  gradient.dense = term.gradient;
  Outcome outcome{.steps = {{term.training.without_sums(), std::move(term.scoring)}}, .largest = largest_in(gradient)};
  const auto refuse = [&](const char* value) {
    outcome.steps[0].fault = {.actor = fmt::format("trainer {}", inputs.ticket.trainer), .value = value};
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

float ShardWorker::put_untrained_state(const Floats& weights, const PartialSum& term) const {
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

Attempt ShardWorker::step_locally(const Inputs& inputs, std::size_t step) {
  const Needs needs(node_, inputs.batches.subspan(step, 1), 1);
  Outcome gradient = attempt(inputs, step, needs, copy_.read(needs));
  Attempt result = std::move(gradient.steps[0]);
  if (!gradient.push) return result;
  const Push push = needs.push_to(0, *gradient.push);
  const std::vector<double> policy_scales = node_.checked.policy_scales(result.training);
  if (inputs.ticket.measures) result.squares = copy_.shard().measure(push, policy_scales);
  if (!copy_.step(push, {.weights = {result.training.weight},
                         .scale = gradient_scale(node_.checked, result.training.weight, result.squares),
                         .rates = inputs.ticket.rates.at(step),
                         .policy_scales = policy_scales})) {
    result.fault = {.actor = "optimizer", .value = "update"};
  }
  return result;
}

void ShardWorker::approach(const Needs& needs, const Parameters& centre) {
  const std::scoped_lock lock(copy_in_use_);
  copy_.blend(needs, centre, options_.elasticity);
}

TrainerState ShardWorker::state_after(std::uint64_t ticket) {
  const std::unique_lock lock(copy_in_use_, std::try_to_lock);
  return lock ? copy_.state_after(ticket) : TrainerState{};
}

void ShardWorker::score(const Work& work, std::uint64_t first, const Inputs& inputs, const Parameters& pulled,
                        std::vector<PartialSum>& terms) {
  const std::vector<Floats> unused_gradients = inputs.needs.zeroed_rows();
  for (std::size_t i = 0; i < inputs.batches.size(); ++i) {
    push_and_merge(terms,
                   inputs.model.compute({work.now, first + i, inputs.batches[i], work.weights, work.hyperparameters,
                                         inputs.stop, inputs.needs.rows_for(i, pulled.rows, unused_gradients)}),
                   work.now.portions);
  }
}

}  // namespace troupe
