#include "actors/topologies/parameter_server/trainer_copy.hpp"

#include <algorithm>
#include <numeric>

#include "actors/compute/model_runner.hpp"

namespace troupe {
namespace {

std::vector<std::uint32_t> numbers_of(const RowMap& rows, const Keys& keys) {
  std::vector<std::uint32_t> numbers;
  rows.find(keys.span(), numbers);
  return numbers;
}

/// Copies the records with these numbers into `records`.
RowBlock block_of(const RowMap& rows, std::size_t table, std::span<const std::uint32_t> numbers, Floats records) {
  for (std::size_t i = 0; i < numbers.size(); ++i)
    std::copy_n(rows.record(numbers[i]), rows.stride(), records.data() + (i * rows.stride()));
  return {static_cast<std::uint32_t>(table * maps_in_a_table), static_cast<std::uint32_t>(rows.stride()),
          std::move(records)};
}

}  // namespace

void TrainerCopy::restore(const TrainerState& state) {
  shard_.reset();
  if (state.dense.updates == 0 && state.dense.state.weights.empty() && state.rows.empty()) return;
  shard_.emplace(node_).set_slice({state.dense.state});
  for (const RowBlock& block : state.rows) shard_->insert(block);
  updates_ = state.dense.updates;
}

void TrainerCopy::begin_period(const Ticket& ticket, const Needs& needs, const Parameters& pulled) {
  if (ticket.last_committed == 0) {
    restore(ticket.start);
  } else if (ticket.last_committed != ticket_) {
    restore(state_after(ticket.last_committed));
  }
  if (!shard_) {
    shard_.emplace(node_).set_slice({{.weights = pulled.dense, .slots = zeroed_slots(node_, node_.checked.slots)}});
    updates_ = 0;
  }
  // Only between periods, so that no row goes before it has been pushed.
  for (const auto& table : shard_->tables()) table->trim(updates_);
  ticket_ = ticket.number;
  remember(needs);

  Parameters first = pulled;
  if (mode_ == ParameterServer::Mode::elastic) {
    first.dense = shard_->slice().state.weights;
    for (std::size_t table = 0; table < first.rows.size(); ++table)
      first.rows[table] = own_or_pulled(table, keys_[table], pulled.rows[table]);
  }
  blend(needs, first, 1);
}

void TrainerCopy::remember(const Needs& needs) {
  keys_.clear();
  before_ = {.dense = dense_state()};
  for (std::size_t table = 0; table < needs.tables().size(); ++table) {
    const RowMap& rows = shard_->tables()[table]->map(MapKind::rows);
    std::vector<std::uint32_t> numbers = numbers_of(rows, keys_.emplace_back(needs.tables()[table].keys));
    std::erase(numbers, RowMap::absent);
    if (!numbers.empty())
      before_.rows.push_back(block_of(rows, table, numbers, node_.pool.take(numbers.size() * rows.stride())));
  }
}

Floats TrainerCopy::own_or_pulled(std::size_t table, const Keys& keys, const Floats& pulled) const {
  const RowMap& rows = shard_->tables()[table]->map(MapKind::rows);
  const std::size_t width = shard_->tables()[table]->width();
  const Floats values = node_.pool.take(pulled.size());
  const std::vector<std::uint32_t> numbers = numbers_of(rows, keys);
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    std::copy_n(numbers[i] == RowMap::absent ? pulled.data() + (i * width) : rows.values(numbers[i]), width,
                values.data() + (i * width));
  }
  return values;
}

Parameters TrainerCopy::read(const Needs& needs) const {
  Pull pull{.dense = Pull::Dense::weights};
  for (const KeySet& table : needs.tables()) pull.keys.push_back(table.keys);
  return Parameters::of({shard_->read(pull)}, node_.pool);
}

bool TrainerCopy::step(const Push& gradient, ShardUpdate update) {
  update.steps = {updates_, updates_ + 1};
  update.rates.count = update.steps.end;
  if (!shard_->update(gradient, update)) return false;
  ++updates_;
  return true;
}

void TrainerCopy::blend(const Needs& needs, const Parameters& target, double share) {
  Push push{.dense = target.dense};
  for (std::size_t table = 0; table < target.rows.size(); ++table)
    push.tables.push_back({needs.tables()[table].keys, needs.tables()[table].sightings, target.rows[table]});
  shard_->update(push, {.kind = ShardUpdate::Kind::blend, .steps = {updates_, updates_}, .scale = share});
}

LocalState TrainerCopy::dense_state() const {
  const ModelState& state = shard_->slice().state;
  return {{.weights = state.weights, .slots = state.slots}, updates_};
}

TrainerState TrainerCopy::state_after(std::uint64_t ticket) const {
  if (!shard_) return {};
  const bool undoes = ticket != ticket_;
  TrainerState state = undoes ? before_ : TrainerState{.dense = dense_state()};
  for (std::size_t table = 0; table < shard_->tables().size(); ++table) {
    const RowMap& rows = shard_->tables()[table]->map(MapKind::rows);
    std::vector<std::uint32_t> numbers(rows.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    for (const std::uint32_t changed : undoes ? numbers_of(rows, keys_[table]) : std::vector<std::uint32_t>()) {
      if (changed != RowMap::absent) numbers[changed] = RowMap::absent;
    }
    std::erase(numbers, RowMap::absent);
    if (!numbers.empty())
      state.rows.push_back(block_of(rows, table, numbers, Floats::allocate(numbers.size() * rows.stride())));
  }
  return state;
}

}  // namespace troupe
