#include "actors/local/plans.hpp"

#include <algorithm>

#include "actors/coordinator/dealer.hpp"
#include "core/seeds.hpp"

namespace troupe {
namespace {

/// Who gives to whom before the turn that follows `step`.
std::map<std::uint32_t, std::uint32_t> receivers(const CheckedJob& checked, std::uint64_t step) {
  const CheckedReplicas& replicas = checked.replicas.value();
  std::map<std::uint32_t, std::uint32_t> by_giver;
  if (replicas.travels != Travels::gossip || replicas.count == 1 || step == 0) return by_giver;
  Random random = random_for(checked.job.seed, Draw::gossip).fork(step);
  for (std::uint32_t giver = 0; giver < replicas.count; ++giver) {
    if (random.uniform() < replicas.probability)
      by_giver[giver] = static_cast<std::uint32_t>((giver + 1 + random.below(replicas.count - 1)) % replicas.count);
  }
  return by_giver;
}

void give(std::vector<Outset>& outsets, std::uint32_t giver, std::uint32_t receiver) {
  // A replica that is being restored has nothing to give.
  if (outsets[giver].share > 0) outsets[receiver].gifts[giver] += outsets[giver].share /= 2;
}

}  // namespace

Range round_after(const CheckedJob& checked, std::uint64_t step) {
  const Job& job = checked.job;
  const CheckedReplicas& replicas = checked.replicas.value();
  std::uint64_t size = replicas.period * replicas.count;
  for (const std::uint64_t every : {steps_in_an_epoch(checked), job.validate_every}) {
    if (every > 0) size = std::min(size, every - (step % every));
  }
  if (job.steps) size = std::min(size, *job.steps - step);
  if (const auto change = job.changes.upper_bound(step); change != job.changes.end())
    size = std::min(size, change->first - step);
  for (std::uint64_t turn = replicas.count; replicas.travels == Travels::gossip && turn < size;
       turn += replicas.count) {
    if (!receivers(checked, step + turn).empty()) size = turn;
  }
  return {step, step + size};
}

void restore_lost(std::vector<Outset>& outsets) {
  std::vector<std::uint32_t> survivors;
  double total = 0;
  for (std::uint32_t replica = 0; replica < outsets.size(); ++replica) {
    if (outsets[replica].state == Outset::State::fresh) continue;
    survivors.push_back(replica);
    total += outsets[replica].share;
  }
  if (survivors.size() == outsets.size()) return;
  for (Outset& outset : outsets) {
    const double kept = outset.state == Outset::State::fresh ? 0 : outset.share;
    outset.share = survivors.empty() ? 1 / static_cast<double>(outsets.size()) : kept / total;
  }
  for (std::uint32_t replica = 0; replica < outsets.size() && !survivors.empty(); ++replica) {
    if (outsets[replica].state == Outset::State::fresh) give(outsets, survivors[replica % survivors.size()], replica);
  }
}

void draw_gifts(const CheckedJob& checked, std::uint64_t step, std::vector<Outset>& outsets) {
  for (const auto& [giver, receiver] : receivers(checked, step)) give(outsets, giver, receiver);
}

}  // namespace troupe
