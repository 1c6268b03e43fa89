#include "actors/topologies/local/round_plan.hpp"

#include <numeric>

#include "core/seeds.hpp"

namespace troupe {
namespace {

/// Cuts a round of that many steps short where the job or the method wants it to end.
std::uint64_t shortened(std::uint64_t size, const Job& job, const Method& method, std::uint64_t step,
                        std::uint32_t replicas) {
  if (job.validate_every > 0) size = std::min(size, job.validate_every - (step % job.validate_every));
  if (job.steps) size = std::min(size, *job.steps - step);
  if (const auto change = job.changes.upper_bound(step); change != job.changes.end())
    size = std::min(size, change->first - step);
  for (std::uint64_t taken = replicas; taken < size; taken += replicas) {
    if (method.ends_early(random_for(job.seed, Draw::method).fork(step + taken), replicas)) return taken;
  }
  return size;
}

RoundPlan plan_for_shared_data(Coordinator& run, const CheckedMethod& method, bool has_batches) {
  const CheckedJob& checked = run.checked();
  const MethodSpec& spec = method.spec;
  const std::uint64_t step = run.progress().step;
  RoundPlan plan{.steps = {step, step}, .work = std::vector<ReplicaWork>(spec.replicas)};
  if (has_batches) {
    const std::uint64_t rest = steps_in_an_epoch(checked) - (step % steps_in_an_epoch(checked));
    const std::uint64_t size = spec.period > 0 ? std::min(rest, spec.period * spec.replicas) : rest;
    plan.steps.end += shortened(size, checked.job, *method.method, step, spec.replicas);
    plan.after = position_after(checked, plan.steps.end);
  }
  for (const auto& [node, assignment] : run.partitioner().share(spec.replicas).assignments)
    plan.nodes.resize(assignment.mine.end, node);

  // Steps are numbered by turns, whichever batches they have.
  const std::uint64_t first = spec.order == MethodSpec::Order::continuous_turns ? step % spec.replicas : 0;
  for (std::uint32_t replica = 0; replica < spec.replicas; ++replica) {
    const std::uint64_t place = (replica + spec.replicas - first) % spec.replicas;
    const Range run_of_batches = plan.steps.part(place, spec.replicas);
    plan.work[replica].id = replica;
    for (std::uint64_t turn = 0; turn < run_of_batches.size(); ++turn) {
      const std::uint64_t number = step + (turn * spec.replicas) + place + 1;
      const std::uint64_t batch = spec.order == MethodSpec::Order::runs ? run_of_batches.begin + turn + 1 : number;
      plan.work[replica].turns.push_back({number, whole_step(checked, batch).samples});
    }
  }
  return plan;
}

/// Shares `size` batches in proportion to what each node has left, so that all run out together. The draw decides
/// who is rounded up, so that a node with little data is heard throughout the epoch, and not only at its end.
std::vector<std::uint64_t> in_proportion(std::uint64_t size, const std::vector<std::uint64_t>& left, Random random) {
  const std::uint64_t total = std::accumulate(left.begin(), left.end(), std::uint64_t{0});
  const std::uint64_t offset = random.below(total);
  std::vector<std::uint64_t> counts;
  std::uint64_t left_so_far = 0;
  std::uint64_t given = 0;
  for (const std::uint64_t own : left) {
    const std::uint64_t due = ((size * (left_so_far += own)) + offset) / total;
    counts.push_back(due - std::exchange(given, due));
  }
  return counts;
}

RoundPlan plan_for_local_data(Coordinator& run, const CheckedMethod& method, bool has_batches) {
  const Job& job = run.job();
  const std::uint64_t step = run.progress().step;
  RoundPlan plan{.steps = {step, step}, .after = run.progress().data};
  std::vector<Range> unused;
  std::vector<std::uint64_t> left;
  // In the order of their data's keys, so that the order in which nodes joined does not change the result.
  std::vector<NodeList::Entry> entries(run.nodes().entries().begin(), run.nodes().entries().end());
  std::ranges::sort(entries, {}, [](const NodeList::Entry& entry) { return entry.data[0].key; });
  for (const NodeList::Entry& entry : entries) {
    if (entry.data[0].samples.size() == 0) continue;
    plan.nodes.push_back(entry.peer.id);
    plan.work.push_back({.id = entry.data[0].key});
    const std::vector<Range> runs = run.partitioner().unused(entry, plan.after);
    left.push_back(divide_up(unused.emplace_back(runs.empty() ? Range() : runs[0]).size(), job.batch));
  }
  const std::uint64_t total = std::accumulate(left.begin(), left.end(), std::uint64_t{0});
  if (!has_batches || total == 0) return plan;

  // The node with the most data takes a whole period.
  const std::uint64_t most = std::ranges::max(left);
  const std::uint64_t period = method.spec.period > 0 ? std::min(method.spec.period, most) : most;
  const std::uint64_t size = shortened(std::min(period * total / most, most_steps_in_a_round), job, *method.method,
                                       step, static_cast<std::uint32_t>(left.size()));
  const std::vector<std::uint64_t> counts = in_proportion(size, left, random_for(job.seed, Draw::order).fork(step));
  for (std::uint64_t turn = 0; plan.steps.size() < size; ++turn) {
    for (std::size_t replica = 0; replica < counts.size(); ++replica) {
      if (turn >= counts[replica]) continue;
      const std::uint64_t begin = unused[replica].begin + (turn * job.batch);
      const Range samples{begin, std::min(begin + job.batch, unused[replica].end)};
      plan.work[replica].turns.push_back({++plan.steps.end, samples});
      plan.after.used[plan.work[replica].id] = samples.end;
    }
  }
  if (size == total) plan.after = {.epoch = plan.after.epoch + 1};
  return plan;
}

}  // namespace

RoundPlan plan_round(Coordinator& run, const CheckedMethod& method, bool has_batches) {
  return run.checked().local[0] ? plan_for_local_data(run, method, has_batches)
                                : plan_for_shared_data(run, method, has_batches);
}

}  // namespace troupe
