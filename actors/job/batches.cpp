#include "actors/job/batches.hpp"

#include <limits>

#include "models/layer_graph.hpp"

namespace troupe {
namespace {

/// As many as in training. A small built-in network takes more, since each call copies its weights for the products.
std::uint64_t samples_scored_together(const CheckedJob& checked, std::uint64_t samples) {
  if (checked.rollouts != nullptr) return checked.rollouts->layout().scored_together;
  const std::uint64_t in_training = divide_up(checked.job.batch, checked.portions);
  const auto* network = dynamic_cast<const LayerGraph*>(checked.model.get());
  if (network == nullptr || network->has_host_parts() || network->positions() > 1 ||
      !network->imported_layers().empty())
    return in_training;
  // Enough portions must be left to share among trainers.
  return std::max(in_training, std::min<std::uint64_t>(network->samples_to_serve(), samples / 32));
}

}  // namespace

Assignment whole_evaluation(const CheckedJob& checked, Split split, std::uint64_t step) {
  const Range samples = checked.data_shares.at(static_cast<std::size_t>(split)).samples;
  const Range portions{0, divide_up(samples.size(), samples_scored_together(checked, samples.size()))};
  return {split, step, 0, samples, portions, portions, portions.size()};
}

std::uint64_t steps_in_an_epoch(const CheckedJob& checked) {
  return checked.job.train ? divide_up(checked.data_shares[0].samples.size(), checked.job.batch)
                           : std::numeric_limits<std::uint64_t>::max();
}

Assignment whole_step(const CheckedJob& checked, std::uint64_t step) {
  const std::uint64_t begin = (step - 1) % steps_in_an_epoch(checked) * checked.samples_in_a_step();
  const std::uint64_t end = begin + checked.samples_in_a_step();
  const Range samples{begin, checked.job.train ? std::min(end, checked.data_shares[0].samples.end) : end};
  const Range portions{0, checked.portions_of(samples.size())};
  return {Split::train, step, (step - 1) / steps_in_an_epoch(checked), samples, portions, portions, portions.size()};
}

DataPosition position_after(const CheckedJob& checked, std::uint64_t step) {
  const Assignment work = whole_step(checked, step);
  if (step % steps_in_an_epoch(checked) == 0) return {.epoch = work.epoch + 1};
  return {.epoch = work.epoch, .used = {{0, work.samples.end}}};
}

std::uint64_t total_steps_of(const CheckedJob& checked, std::uint64_t epoch_steps) {
  const Job& job = checked.job;
  constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t steps = job.steps.value_or(unlimited);
  if (job.epochs && (epoch_steps == 0 || *job.epochs <= unlimited / epoch_steps))
    steps = std::min(steps, *job.epochs * epoch_steps);
  return steps == unlimited ? 0 : steps;
}

}  // namespace troupe
