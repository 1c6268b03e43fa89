#include "models/ppo/rollout.hpp"

#include <algorithm>
#include <deque>

namespace troupe::rl {
namespace {

/// A trajectory whose rows are still among the others.
struct Chain {
  /// A move that the step before could not learn from yet.
  Moves first{};
  std::array<std::vector<float>, 2> states{};
  std::vector<std::size_t> rows{};
};

/// From where the agent was left open, if this move follows on from there.
Chain begin_chain(const Move& move, PolicyProgress& progress) {
  auto entry = progress.agents.extract(move.agent);
  if (!entry) return {};
  OpenAgent& open = entry.mapped();
  const Move next = open.next.moves.at(0);
  if (move.number != next.number + (next.has_action() ? 1 : 0)) return {};
  return {next.has_action() ? std::move(open.next) : Moves(), std::move(open.states)};
}

/// Agents' moves arrive mixed, and a stream's may have gaps.
std::vector<Chain> chains_of(const Moves& given, PolicyProgress& progress) {
  std::vector<Chain> chains;
  std::map<std::uint64_t, std::size_t> latest;
  for (std::size_t row = 0; row < given.size(); ++row) {
    const Move& move = given.moves[row];
    const auto [found, is_new] = latest.try_emplace(move.agent);
    const Move* before = is_new ? nullptr : &given.moves[chains[found->second].rows.back()];
    if (before == nullptr || before->kind != Move::Kind::plain || before->number + 1 != move.number) {
      found->second = chains.size();
      chains.push_back(begin_chain(move, progress));
    }
    chains[found->second].rows.push_back(row);
  }
  return chains;
}

}  // namespace

Rollout::Rollout(const Moves& given, PolicyProgress& progress, std::size_t length) {
  for (Chain& chain : chains_of(given, progress)) {
    const std::size_t begin = moves.size();
    moves.append(chain.first);
    for (const std::size_t row : chain.rows) moves.append(given, row);
    const std::size_t end = moves.size() - (moves.moves.back().kind == Move::Kind::last ? 0 : 1);
    for (std::size_t first = begin; first < end; first += length)
      sequences.push_back({{first, std::min(first + length, end)}, trajectories.size()});
    if (end < moves.size()) sequences.push_back({{end, end + 1}, trajectories.size(), false});
    trajectories.push_back({{begin, moves.size()}, std::move(chain.states)});
  }
}

void Gathered::gather(const Rollout& rollout, std::span<const std::size_t> sequences, std::span<const float> all_inputs,
                      std::span<const float> all_states) {
  const std::size_t width = all_inputs.size() / rollout.moves.size();
  const std::size_t state_size = all_states.size() / rollout.sequences.size();
  rows.clear();
  lengths.clear();
  states.resize(sequences.size() * state_size);
  for (const std::size_t index : sequences) {
    const Range own = rollout.sequences[index].rows;
    std::copy_n(all_states.data() + (index * state_size), state_size, states.data() + (lengths.size() * state_size));
    lengths.push_back(own.size());
    for (std::size_t row = own.begin; row < own.end; ++row) rows.push_back(row);
  }
  inputs.resize(rows.size() * width);
  for (std::size_t i = 0; i < rows.size(); ++i) std::copy_n(&all_inputs[rows[i] * width], width, &inputs[i * width]);
}

Rollout::Unrolled Rollout::unroll(PolicyNetwork& network, std::size_t which, const float* weights,
                                  std::span<const float> inputs) const {
  constexpr std::size_t most_at_once = 128;
  const std::size_t width = network.outputs();
  const std::size_t state_size = network.state_size();
  Unrolled made{std::vector<float>(moves.size() * width), std::vector<float>(sequences.size() * state_size)};
  const auto is_followed = [&](std::size_t i) {
    return i + 1 < sequences.size() && sequences[i + 1].trajectory == sequences[i].trajectory;
  };
  // With memory, a sequence is ready once the one before it has been read.
  std::deque<std::size_t> ready;
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    if (state_size > 0 && i > 0 && is_followed(i - 1)) continue;
    ready.push_back(i);
    std::ranges::copy(trajectories[sequences[i].trajectory].states.at(which), made.states.data() + (i * state_size));
  }
  Gathered gathered;
  for (std::vector<std::size_t> taken; !ready.empty();) {
    const auto end = ready.begin() + static_cast<std::ptrdiff_t>(std::min(most_at_once, ready.size()));
    taken.assign(ready.begin(), end);
    ready.erase(ready.begin(), end);
    gathered.gather(*this, taken, inputs, made.states);
    const std::span<const float> outputs =
        network.forward(weights, gathered.inputs, {gathered.lengths, gathered.states});
    for (std::size_t i = 0; i < gathered.rows.size(); ++i)
      std::copy_n(&outputs[i * width], width, &made.outputs[gathered.rows[i] * width]);
    for (std::size_t i = 0; state_size > 0 && i < taken.size(); ++i) {
      if (!is_followed(taken[i])) continue;
      std::copy_n(&gathered.states[i * state_size], state_size, &made.states[(taken[i] + 1) * state_size]);
      ready.push_back(taken[i] + 1);
    }
  }
  return made;
}

void Rollout::leave_open(PolicyProgress& progress, const std::array<Unrolled, 2>& unrolled) const {
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    const std::size_t row = sequences[i].rows.begin;
    if (sequences[i].is_learnt_from || moves.moves[row].kind == Move::Kind::cut_off) continue;
    OpenAgent& open = progress.agents[moves.moves[row].agent] = {};
    open.next.append(moves, row);
    for (std::size_t which = 0; which < unrolled.size(); ++which) {
      const std::span<const float> all = unrolled.at(which).states;
      const std::span<const float> own =
          all.subspan(i * (all.size() / sequences.size()), all.size() / sequences.size());
      open.states.at(which).assign(own.begin(), own.end());
    }
  }
}

}  // namespace troupe::rl
