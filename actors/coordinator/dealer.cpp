#include "actors/coordinator/dealer.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "troupe/error.hpp"

namespace troupe {
namespace {

std::uint64_t divide_up(std::uint64_t count, std::uint64_t size) {
  return (count / size) + (count % size == 0 ? 0 : 1);
}

struct Sharing {
  std::vector<std::uint64_t> counts;
  /// In portions of the fastest node.
  std::uint64_t duration = 0;
};

/// Hands out `unit` portions at a time: first one lot each, then to whoever would finish it soonest.
Sharing share_in_units(std::uint64_t portions, std::uint64_t unit, const std::vector<Capacity>& nodes) {
  Sharing sharing{.counts = std::vector<std::uint64_t>(nodes.size())};
  for (std::uint64_t left = portions; left > 0; left -= std::min(unit, left)) {
    const std::uint64_t lot = std::min(unit, left);
    const auto cost = [&](std::size_t node) {
      return std::tuple(
          nodes[node].trainers == 0, sharing.counts[node] > 0,
          divide_up(sharing.counts[node] + lot, std::max(nodes[node].trainers, 1U)) * nodes[node].slowness,
          sharing.counts[node]);
    };
    std::size_t best = 0;
    for (std::size_t node = 1; node < nodes.size(); ++node) {
      if (cost(node) < cost(best)) best = node;
    }
    sharing.duration = std::max(sharing.duration, std::get<2>(cost(best)));
    sharing.counts[best] += lot;
  }
  return sharing;
}

/// Slowness is a whole number, so that small changes in speed leave the shares as they are.
std::vector<Capacity> capacities(const std::vector<Membership::Entry>& entries) {
  constexpr double slowest = 64;
  constexpr std::uint64_t steps_to_judge = 8;
  constexpr double noise_seconds = 2e-4;
  double fastest = std::numeric_limits<double>::max();
  for (const Membership::Entry& entry : entries) {
    if (entry.timed_steps >= steps_to_judge)
      fastest = std::min(fastest, std::max(entry.portion_seconds, noise_seconds));
  }
  std::vector<Capacity> nodes;
  for (const Membership::Entry& entry : entries) {
    const double ratio = entry.timed_steps >= steps_to_judge ? entry.portion_seconds / fastest : 1;
    const double slowness = std::clamp(ratio + 0.25, 1.0, slowest);
    nodes.push_back({entry.peer.trainers, static_cast<std::uint32_t>(slowness)});
  }
  return nodes;
}

void put_busy_nodes_first(Deal& deal) {
  const auto idle =
      std::ranges::stable_partition(deal.hands, [](const auto& hand) { return hand.second.mine.size() > 0; });
  deal.busy_nodes = static_cast<std::uint32_t>(deal.hands.size() - idle.size());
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

Assignment whole_evaluation(const CheckedJob& checked, Split split, std::uint64_t step) {
  const Range samples = checked.holdings.at(static_cast<std::size_t>(split)).samples;
  const Range portions{0, divide_up(samples.size(), divide_up(checked.job.batch, checked.portions))};
  return {split, step, 0, samples, portions, portions, portions.size()};
}

std::uint64_t steps_in_an_epoch(const CheckedJob& checked) {
  return checked.job.train ? divide_up(checked.holdings[0].samples.size(), checked.job.batch)
                           : std::numeric_limits<std::uint64_t>::max();
}

Assignment whole_step(const CheckedJob& checked, std::uint64_t step) {
  const std::uint64_t begin = (step - 1) % steps_in_an_epoch(checked) * checked.job.batch;
  const std::uint64_t end = begin + checked.job.batch;
  const Range samples{begin, checked.job.train ? std::min(end, checked.holdings[0].samples.end) : end};
  const Range portions{0, checked.portions_of(samples.size())};
  return {Split::train, step, (step - 1) / steps_in_an_epoch(checked), samples, portions, portions, portions.size()};
}

DataPosition position_after(const CheckedJob& checked, std::uint64_t step) {
  const Assignment work = whole_step(checked, step);
  if (step % steps_in_an_epoch(checked) == 0) return {.epoch = work.epoch + 1};
  return {.epoch = work.epoch, .used = {{0, work.samples.end}}};
}

Assignment Deal::hand_of(NodeId node) const {
  const auto found = std::ranges::find(hands, node, &std::pair<NodeId, Assignment>::first);
  return found == hands.end() ? Assignment{} : found->second;
}

void Dealer::note_pace(Membership::Entry& node, double portion_seconds) {
  if (portion_seconds <= 0) return;
  // The first step also builds the model, so the second starts the mean afresh.
  node.portion_seconds = std::lerp(node.portion_seconds, portion_seconds, ++node.timed_steps <= 2 ? 1 : 0.2);
}

bool Dealer::is_local(Split split) const { return checked_.local.at(static_cast<std::size_t>(split)); }

std::uint64_t Dealer::key_of(const Membership::Entry& entry) const {
  return is_local(Split::train) ? entry.data[0].key : 0;
}

std::vector<Range> Dealer::unused(const Membership::Entry& entry, const DataPosition& position) const {
  // A model that makes its own data never runs out.
  constexpr Range endless{0, std::numeric_limits<std::uint64_t>::max()};
  return position.unused(key_of(entry), checked_.job.train ? entry.data[0].samples : endless);
}

std::uint64_t Dealer::samples_left(const DataPosition& position) const {
  std::uint64_t left = 0;
  for (const Membership::Entry& entry : membership_.entries()) {
    for (const Range run : unused(entry, position)) left += run.size();
    if (!is_local(Split::train)) break;
  }
  return left;
}

bool Dealer::is_complete() const {
  return std::ranges::all_of(membership_.entries(),
                             [](const Membership::Entry& entry) { return entry.data[0].complete; });
}

std::uint64_t Dealer::total_steps() const { return total_steps_of(checked_, samples_left({})); }

std::uint64_t total_steps_of(const CheckedJob& checked, std::uint64_t samples) {
  const Job& job = checked.job;
  constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t steps = job.steps.value_or(unlimited);
  if (job.epochs) {
    const std::uint64_t each = divide_up(samples, job.batch);
    if (each == 0 || *job.epochs <= unlimited / each) steps = std::min(steps, *job.epochs * each);
  }
  return steps == unlimited ? 0 : steps;
}

Deal Dealer::step(std::uint64_t step, const DataPosition& position) {
  const std::uint64_t left = samples_left(position);
  const std::uint64_t size = std::min(checked_.job.batch, left);
  if (size == 0) return nothing();
  Assignment pattern{.split = Split::train, .step = step, .epoch = position.epoch};
  DataPosition after = position;
  Deal deal;
  if (is_local(Split::train)) {
    // Each node gives in proportion to what it has left, so that all run out together.
    std::vector<Range> samples;
    std::uint64_t left_so_far = 0;
    std::uint64_t dealt = 0;
    for (const Membership::Entry& entry : membership_.entries()) {
      const std::vector<Range> runs = unused(entry, position);
      const Range own = runs.empty() ? Range{entry.data[0].samples.end, entry.data[0].samples.end} : runs[0];
      left_so_far += own.size();
      const auto due =
          static_cast<std::uint64_t>(__extension__ static_cast<unsigned __int128>(size) * left_so_far / left);
      samples.push_back({own.begin, own.begin + due - std::exchange(dealt, due)});
      after.used[entry.data[0].key] = samples.back().end;
    }
    deal = deal_local(pattern, samples);
  } else {
    const std::uint64_t begin = unused(membership_.entries().front(), position)[0].begin;
    pattern.samples = {begin, after.used[0] = begin + size};
    pattern.portions = checked_.evolution ? checked_.evolution->members : checked_.portions_of(size);
    deal = deal_shared(pattern);
  }
  deal.samples = size;
  deal.after = size == left && !checked_.stream ? DataPosition{.epoch = position.epoch + 1} : std::move(after);
  return deal;
}

std::vector<Deal> Dealer::steps_after(std::uint64_t step, const Deal& deal) {
  // A card runs one step ahead, and its feeder two more.
  constexpr std::size_t most = 3;
  const Job& job = checked_.job;
  std::vector<Deal> deals;
  deals.reserve(most);
  for (const Deal* last = &deal; deals.size() < most && !checked_.stream; last = &deals.back()) {
    const bool ends_epoch = last->after.epoch > last->hands[0].second.epoch;
    const bool validates = job.validation && (job.validate_every > 0 ? step % job.validate_every == 0 : ends_epoch);
    if (validates || job.steps == step || job.epochs == last->after.epoch) break;
    deals.push_back(this->step(++step, last->after));
  }
  return deals;
}

Deal Dealer::evaluation(Split split, std::uint64_t step) {
  if (!checked_.data(split)) return nothing();
  std::vector<Range> samples;
  for (const Membership::Entry& entry : membership_.entries())
    samples.push_back(entry.data.at(static_cast<std::size_t>(split)).samples);
  if (is_local(split)) return deal_local({.split = split, .step = step}, samples);
  return deal_shared(whole_evaluation(checked_, split, step));
}

Deal Dealer::replicas(std::uint64_t step) {
  return deal_shared({.step = step, .portions = checked_.replicas.value().count});
}

Deal Dealer::nothing() const {
  Deal deal;
  for (const Membership::Entry& entry : membership_.entries()) deal.hands.emplace_back(entry.peer.id, Assignment{});
  return deal;
}

Deal Dealer::deal_shared(Assignment whole) {
  const std::vector<Membership::Entry>& entries = membership_.entries();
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
  Deal deal;
  whole.mine = {};
  if (!checked_.evolution || whole.split != Split::train) whole.cut = {0, whole.portions};
  for (const std::size_t node : order) {
    whole.mine = {whole.mine.end, whole.mine.end + counts[node]};
    deal.hands.emplace_back(entries[node].peer.id, whole);
  }
  put_busy_nodes_first(deal);
  return deal;
}

Deal Dealer::deal_local(const Assignment& pattern, const std::vector<Range>& samples) const {
  const std::uint64_t portion_size = divide_up(checked_.job.batch, checked_.portions);
  Deal deal;
  Assignment hand = pattern;
  for (std::size_t node = 0; node < samples.size(); ++node) {
    hand.samples = samples[node];
    hand.mine = hand.cut = {hand.cut.end, hand.cut.end + divide_up(hand.samples.size(), portion_size)};
    deal.hands.emplace_back(membership_.entries()[node].peer.id, hand);
  }
  for (auto& [node, each] : deal.hands) each.portions = hand.cut.end;
  put_busy_nodes_first(deal);
  return deal;
}

}  // namespace troupe
