#include "actors/coordinator/partitioner.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "troupe/error.hpp"

namespace troupe {
namespace {

struct Sharing {
  std::vector<std::uint64_t> counts;
  /// In portions of the fastest node.
  std::uint64_t duration = 0;
};

/// Gives out `unit` portions at a time: first once to each node, and then to whichever would finish them soonest.
Sharing share_in_units(std::uint64_t portions, std::uint64_t unit, const std::vector<Capacity>& nodes) {
  Sharing sharing{.counts = std::vector<std::uint64_t>(nodes.size())};
  std::uint64_t taken = 0;
  const auto cost = [&](std::size_t node) {
    return std::tuple(
        nodes[node].trainers == 0, sharing.counts[node] > 0,
        divide_up(sharing.counts[node] + taken, std::max(nodes[node].trainers, 1U)) * nodes[node].slowness,
        sharing.counts[node], node);
  };
  const auto costs_more = [&](std::size_t one, std::size_t other) { return cost(one) > cost(other); };
  std::vector<std::size_t> heap(nodes.size());
  std::iota(heap.begin(), heap.end(), 0);
  for (std::uint64_t left = portions; left > 0; left -= taken) {
    if (taken != std::min(unit, left)) {
      taken = std::min(unit, left);
      std::ranges::make_heap(heap, costs_more);
    }
    std::ranges::pop_heap(heap, costs_more);
    sharing.duration = std::max(sharing.duration, std::get<2>(cost(heap.back())));
    sharing.counts[heap.back()] += taken;
    std::ranges::push_heap(heap, costs_more);
  }
  return sharing;
}

/// Slowness is a whole number, so that small changes in speed leave the shares as they are.
std::vector<Capacity> capacities(std::span<const NodeList::Entry> entries) {
  constexpr double slowest = 64;
  constexpr std::uint64_t steps_to_judge = 8;
  constexpr double noise_seconds = 2e-4;
  double fastest = std::numeric_limits<double>::max();
  for (const NodeList::Entry& entry : entries) {
    if (entry.timed_steps >= steps_to_judge)
      fastest = std::min(fastest, std::max(entry.portion_seconds, noise_seconds));
  }
  std::vector<Capacity> nodes;
  for (const NodeList::Entry& entry : entries) {
    const double ratio = entry.timed_steps >= steps_to_judge ? entry.portion_seconds / fastest : 1;
    const double slowness = std::clamp(ratio + 0.25, 1.0, slowest);
    nodes.push_back({entry.peer.trainers, static_cast<std::uint32_t>(slowness)});
  }
  return nodes;
}

void put_busy_nodes_first(WorkPlan& plan) {
  const auto idle = std::ranges::stable_partition(
      plan.assignments, [](const auto& assignment) { return assignment.second.mine.size() > 0; });
  plan.busy_nodes = static_cast<std::uint32_t>(plan.assignments.size() - idle.size());
}

}  // namespace

std::vector<std::uint64_t> share_portions(std::uint64_t portions, const std::vector<Capacity>& nodes) {
  constexpr double tolerated_slowdown = 1.15;
  std::uint64_t working = 0;
  std::uint64_t all_trainers = 0;
  for (const Capacity& node : nodes) {
    working += node.trainers > 0 ? 1 : 0;
    all_trainers += node.trainers;
  }
  if (working == 0) throw Error("no node has a trainer");
  const std::uint64_t finest = std::bit_ceil(portions / (32 * all_trainers));
  Sharing fastest = share_in_units(portions, finest, nodes);
  for (std::uint64_t unit = std::bit_floor(portions / working); unit > finest; unit /= 2) {
    Sharing coarse = share_in_units(portions, unit, nodes);
    if (static_cast<double>(coarse.duration) <= tolerated_slowdown * static_cast<double>(fastest.duration))
      return coarse.counts;
  }
  return fastest.counts;
}

void WorkPlan::sort_by_node() { std::ranges::sort(assignments, {}, &std::pair<NodeId, Assignment>::first); }

void Partitioner::note_pace(NodeList::Entry& node, double portion_seconds) {
  if (portion_seconds <= 0) return;
  // The first step also builds the model, so the second starts the mean afresh.
  node.portion_seconds = std::lerp(node.portion_seconds, portion_seconds, ++node.timed_steps <= 2 ? 1 : 0.2);
}

bool Partitioner::is_local(Split split) const { return checked_.local.at(static_cast<std::size_t>(split)); }

std::uint64_t Partitioner::key_of(const NodeList::Entry& entry) const {
  return is_local(Split::train) ? entry.data[0].key : 0;
}

std::vector<Range> Partitioner::unused(const NodeList::Entry& entry, const DataPosition& position) const {
  // A model that makes its own data never runs out.
  constexpr Range endless{0, std::numeric_limits<std::uint64_t>::max()};
  return position.unused(key_of(entry), checked_.job.train ? entry.data[0].samples : endless);
}

std::uint64_t Partitioner::samples_left(const DataPosition& position) const {
  std::uint64_t left = 0;
  for (const NodeList::Entry& entry : nodes_.entries()) {
    for (const Range run : unused(entry, position)) left += run.size();
    if (!is_local(Split::train)) break;
  }
  return left;
}

bool Partitioner::is_complete() const {
  return std::ranges::all_of(nodes_.entries(), [](const NodeList::Entry& entry) { return entry.data[0].complete; });
}

std::uint64_t Partitioner::total_steps() const {
  const std::uint64_t batch = checked_.samples_in_a_step();
  if (!is_local(Split::train) || !checked_.traits.batches_by_node)
    return total_steps_of(checked_, divide_up(samples_left({}), batch));
  std::uint64_t batches = 0;
  for (const NodeList::Entry& entry : nodes_.entries()) batches += divide_up(entry.data[0].samples.size(), batch);
  return total_steps_of(checked_, batches);
}

WorkPlan Partitioner::step(std::uint64_t step, const DataPosition& position, std::uint64_t copies) {
  const std::uint64_t left = samples_left(position);
  const std::uint64_t size = std::min(checked_.samples_in_a_step(), left);
  if (size == 0) return nothing();
  Assignment pattern{.split = Split::train, .step = step, .epoch = position.epoch};
  DataPosition after = position;
  WorkPlan plan;
  if (is_local(Split::train)) {
    // Each node gives in proportion to what it has left, so that all run out together.
    std::vector<Range> samples;
    std::uint64_t left_so_far = 0;
    std::uint64_t given = 0;
    for (const NodeList::Entry& entry : nodes_.entries()) {
      const std::vector<Range> runs = unused(entry, position);
      const Range own = runs.empty() ? Range{entry.data[0].samples.end, entry.data[0].samples.end} : runs[0];
      left_so_far += own.size();
      const auto due =
          static_cast<std::uint64_t>(__extension__ static_cast<unsigned __int128>(size) * left_so_far / left);
      samples.push_back({own.begin, own.begin + due - std::exchange(given, due)});
      after.used[entry.data[0].key] = samples.back().end;
    }
    plan = cut_by_node(pattern, samples);
  } else {
    const std::uint64_t begin = unused(nodes_.entries().front(), position)[0].begin;
    pattern.samples = {begin, after.used[0] = begin + size};
    pattern.portions = copies > 0 ? copies : checked_.portions_of(size);
    if (copies == 0) pattern.cut = {0, pattern.portions};
    plan = share_portions_of(pattern);
  }
  plan.samples = size;
  plan.after = size == left && !checked_.stream ? DataPosition{.epoch = position.epoch + 1} : std::move(after);
  return plan;
}

std::vector<WorkPlan> Partitioner::steps_after(std::uint64_t step, const WorkPlan& plan, std::uint64_t copies) {
  // A GPU runs one step ahead, and its feeder two more.
  constexpr std::size_t most = 3;
  const Job& job = checked_.job;
  std::vector<WorkPlan> plans;
  plans.reserve(most);
  for (const WorkPlan* last = &plan; plans.size() < most && !checked_.stream; last = &plans.back()) {
    const bool ends_epoch = last->after.epoch > last->assignments[0].second.epoch;
    const bool validates = job.validation && (job.validate_every > 0 ? step % job.validate_every == 0 : ends_epoch);
    if (validates || job.steps == step || job.epochs == last->after.epoch) break;
    plans.push_back(this->step(++step, last->after, copies));
  }
  return plans;
}

WorkPlan Partitioner::evaluation(const CheckedJob& scored, Split split, std::uint64_t step) {
  if (!checked_.data(split)) return nothing();
  std::vector<Range> samples;
  for (const NodeList::Entry& entry : nodes_.entries())
    samples.push_back(entry.data.at(static_cast<std::size_t>(split)).samples);
  if (is_local(split)) return cut_by_node({.split = split, .step = step}, samples);
  return share_portions_of(whole_evaluation(scored, split, step));
}

WorkPlan Partitioner::share(std::uint64_t count) { return share_portions_of({.portions = count}); }

WorkPlan Partitioner::nothing() const {
  WorkPlan plan;
  for (const NodeList::Entry& entry : nodes_.entries()) plan.assignments.emplace_back(entry.peer.id, Assignment{});
  return plan;
}

WorkPlan Partitioner::share_portions_of(Assignment whole) {
  std::span<const NodeList::Entry> entries = nodes_.entries();
  if (std::vector<Capacity> now = capacities(entries); now != shared_among_) {
    shared_among_ = std::move(now);
    shares_.clear();
  }
  std::vector<std::uint64_t>& counts = shares_[whole.portions];
  if (counts.empty()) counts = share_portions(whole.portions, shared_among_);
  // With the largest shares first, powers of two line up with the tree.
  std::vector<std::size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t node) { return counts[node]; });
  WorkPlan plan;
  whole.mine = {};
  for (const std::size_t node : order) {
    whole.mine = {whole.mine.end, whole.mine.end + counts[node]};
    plan.assignments.emplace_back(entries[node].peer.id, whole);
  }
  put_busy_nodes_first(plan);
  return plan;
}

WorkPlan Partitioner::cut_by_node(const Assignment& pattern, const std::vector<Range>& samples) const {
  const std::uint64_t portion_size = divide_up(checked_.samples_in_a_step(), checked_.portions);
  WorkPlan plan;
  Assignment assignment = pattern;
  for (std::size_t node = 0; node < samples.size(); ++node) {
    assignment.samples = samples[node];
    assignment.mine =
        assignment.cut = {assignment.cut.end, assignment.cut.end + divide_up(assignment.samples.size(), portion_size)};
    plan.assignments.emplace_back(nodes_.entries()[node].peer.id, assignment);
  }
  for (auto& [node, each] : plan.assignments) each.portions = assignment.cut.end;
  put_busy_nodes_first(plan);
  return plan;
}

}  // namespace troupe
