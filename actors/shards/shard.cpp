#include "actors/shards/shard.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "actors/compute/optimizer_step.hpp"
#include "core/check.hpp"
#include "core/vector_math.hpp"
#include "storage/tables/row_files.hpp"

namespace troupe {
namespace {

using Kind = ShardUpdate::Kind;

/// For the updates that are no optimizer steps. Returns whether all stayed finite.
bool move_by(const ShardUpdate& update, const float* before, std::span<const float> pushed, float* after) {
  const auto share = static_cast<float>(update.scale);
  const float kept = update.kind == Kind::blend ? 1 - share : 1;
  FiniteCheck check;
  for (std::size_t i = 0; i < pushed.size(); ++i) check.see(after[i] = (kept * before[i]) + (share * pushed[i]));
  return check.passed();
}

PushedRows merge_rows(const std::vector<Push>& pushes, std::size_t table, std::size_t width, const FloatPool& pool) {
  std::vector<std::uint64_t> named;
  for (const Push& push : pushes) std::ranges::copy(push.tables[table].keys.span(), std::back_inserter(named));
  const KeySet set(named, 1, pool);
  const PushedRows sum{set.keys, set.sightings, pool.take(set.keys.size() * width)};
  std::ranges::fill(sum.sightings.span(), 0.0F);
  std::ranges::fill(sum.values.span(), 0.0F);
  auto number = set.numbers.begin();
  for (const Push& push : pushes) {
    const PushedRows& rows = push.tables[table];
    for (std::size_t i = 0; i < rows.keys.size(); ++i, ++number) {
      sum.sightings.data()[*number] += rows.sightings.data()[i];
      for (std::size_t j = 0; j < width; ++j)
        sum.values.data()[(*number * width) + j] += rows.values.data()[(i * width) + j];
    }
  }
  return sum;
}

TableSet make_tables(const CheckedJob& checked,
                     const std::function<SparseTable::Limits(const CheckedTable&)>& limits_of) {
  TableSet tables;
  for (const CheckedTable& each : checked.tables) {
    tables.push_back(std::make_shared<SparseTable>(each.table, checked.job.seed, each.rule.state_size(each.table.width),
                                                   limits_of(each)));
  }
  return tables;
}

}  // namespace

Shard::Shard(const Node& node, std::uint32_t index, std::uint32_t count)
    : node_(node), range_(slice_of(node.checked, index, count)), drafts_(node.checked.tables.size()) {
  tables_ = make_tables(node.checked, [&](const CheckedTable& table) {
    SparseTable::Limits limits{table.options.admit_after};
    if (table.options.max_rows > 0) limits.max_rows = Range{0, table.options.max_rows}.part(index, count).size();
    return limits;
  });
}

Shard::Shard(const Node& node) : node_(node), range_{0, node.checked.size}, drafts_(node.checked.tables.size()) {
  constexpr std::uint64_t most_floats = 1U << 26U;
  tables_ = make_tables(node.checked, [](const CheckedTable& each) {
    const std::size_t width = each.table.width;
    return SparseTable::Limits{.max_rows = most_floats / (RowHead::floats + width + each.rule.state_size(width))};
  });
}

void Shard::set_slice(Slice slice) {
  const auto fits = [&](const Floats& vector) { return vector.size() == range_.size(); };
  const ModelState& state = slice.state;
  require(fits(state.weights) && state.slots.size() == node_.checked.rule->slot_count() &&
              std::ranges::all_of(state.slots, fits) && (!slice.has_best || fits(state.best)),
          "a node sent a slice of the wrong size");
  slice_ = std::move(slice);
  for (const auto& table : tables_) {
    if (slice_.has_best) table->resume_best();
  }
}

void Shard::insert(const RowBlock& block) {
  if (block.kind() != MapKind::undo || slice_.has_best) tables_.at(block.map / maps_in_a_table)->insert(block);
  for (std::size_t i = 0; block.kind() == MapKind::rows && i < block.size(); ++i) {
    const std::span<const float> record = block.records.span().subspan(i * block.stride, block.stride);
    largest_in_rows_ = std::max(largest_in_rows_, largest_magnitude(record.subspan(RowHead::floats)));
  }
}

Pulled Shard::read(const Pull& pull) const {
  const ModelState& state = slice_.state;
  Pulled pulled{.request = pull.request, .shard = pull.shard, .slice = {.step = state.step}};
  if (pull.dense >= Pull::Dense::weights) pulled.slice.weights = state.weights;
  if (pull.dense >= Pull::Dense::with_best) pulled.slice.best = state.best;
  if (pull.dense == Pull::Dense::whole_state) pulled.slice.slots = state.slots;
  for (std::size_t i = 0; i < pull.keys.size(); ++i) {
    const SparseTable& table = *tables_.at(i);
    table.read(pull.keys[i].span(), pull.best,
               pulled.rows.emplace_back(node_.pool.take(pull.keys[i].size() * table.width())).span());
  }
  if (pull.dense != Pull::Dense::none || !pull.keys.empty()) return pulled;
  for (const auto& table : tables_) pulled.sizes.push_back(table->size(pull.best));
  return pulled;
}

template <class Visit>
void Shard::for_each_block(Visit visit) const {
  const std::vector<Block>& blocks = node_.checked.blocks;
  auto block = std::ranges::upper_bound(blocks, range_.begin, {}, [](const Block& each) { return each.range.end; });
  for (; block != blocks.end() && block->range.begin < range_.end; ++block) {
    const Range own{std::max(block->range.begin, range_.begin), std::min(block->range.end, range_.end)};
    if (own.size() > 0) visit(block->tensor, Range{own.begin - range_.begin, own.end - range_.begin});
  }
}

Push Shard::merge(const std::vector<Push>& pushes, std::span<const double> weights) const {
  for (const Push& push : pushes) {
    bool fits = push.dense.size() == range_.size() && push.tables.size() == tables_.size();
    for (std::size_t i = 0; fits && i < tables_.size(); ++i) {
      const auto& [keys, sightings, values] = push.tables[i];
      fits = sightings.size() == keys.size() && values.size() == keys.size() * tables_[i]->width();
    }
    require(fits, "a trainer sent a push of the wrong size");
  }
  if (pushes.size() == 1) return pushes[0];
  Push sum{.dense = node_.pool.take(range_.size())};
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for_each_block([&](std::size_t tensor, Range range) {
    const std::span<float> values = range.of(sum.dense.span());
    std::ranges::copy(range.of(pushes.at(0).dense.span()), values.begin());
    if ((*node_.checked.tensors)[tensor].trained) {
      for (const Push& push : std::span(pushes).subspan(1)) add(values.data(), push.dense.data() + range.begin, values);
      return;
    }
    for (std::size_t i = range.begin; i < range.end && total > 0; ++i) {
      double mean = 0;
      for (std::size_t push = 0; push < pushes.size(); ++push) mean += weights[push] * pushes[push].dense.data()[i];
      sum.dense.data()[i] = static_cast<float>(mean / total);
    }
  });
  for (std::size_t i = 0; i < tables_.size(); ++i)
    sum.tables.push_back(merge_rows(pushes, i, tables_[i]->width(), node_.pool));
  return sum;
}

std::vector<double> Shard::measure(const Push& push, std::span<const double> policy_scales) const {
  const std::vector<Tensor>& tensors = *node_.checked.tensors;
  std::vector<double> squares(tensors.size());
  for_each_block([&](std::size_t tensor, Range range) {
    if (tensors[tensor].trained)
      squares[tensor] += sum_of_squares(range.of(push.dense.span())) * std::pow(scale_of(policy_scales, tensor), 2);
  });
  for (const PushedRows& rows : push.tables) squares.push_back(sum_of_squares(rows.values.span()));
  return squares;
}

std::optional<ModelState> Shard::step_dense(const Floats& values, const ShardUpdate& update) const {
  const CheckedJob& checked = node_.checked;
  const ModelState& before = slice_.state;
  ModelState after = before;
  after.weights = node_.pool.take(range_.size());
  if (update.kind != Kind::gradient)
    return move_by(update, before.weights.data(), values.span(), after.weights.data()) ? std::optional(after)
                                                                                       : std::nullopt;

  for (Floats& slot : after.slots) slot = node_.pool.take(range_.size());
  const OptimizerStep step{checked, *checked.rule, update.rates, update.scale, update.policy_scales, before, after};
  bool is_finite = true;
  for_each_block([&](std::size_t tensor, Range range) {
    const std::span<const float> pushed = range.of(values.span());
    is_finite &= step.apply(tensor, range, {.left = pushed.data(), .size = pushed.size()});
    if (!(*checked.tensors)[tensor].trained) std::ranges::copy(pushed, after.weights.data() + range.begin);
  });
  return is_finite ? std::optional(after) : std::nullopt;
}

bool Shard::step_rows(std::size_t table, const PushedRows& rows, Range part, const ShardUpdate& update) {
  const CheckedTable& checked = node_.checked.tables[table];
  const std::size_t width = checked.table.width;
  tables_[table]->draft(part.of(rows.keys.span()), drafts_[table]);
  const std::span<float> draft = drafts_[table].values;
  const std::span<const float> pushed = rows.values.span().subspan(part.begin * width, part.size() * width);
  if (update.kind != Kind::gradient) {
    const std::size_t length = width + checked.rule.state_size(width);
    bool is_finite = true;
    for (std::size_t i = 0; i < part.size(); ++i)
      is_finite &= move_by(update, &draft[i * length], pushed.subspan(i * width, width), &draft[i * length]);
    return is_finite;
  }
  const MeanGradient sum{.left = pushed.data(), .size = pushed.size()};
  RowStep step{width, draft, clipped_mean(node_.checked, sum, update.scale), update.rates.lr,
               update.rates.weight_decay};
  step.sightings = part.of(rows.sightings.span());
  step.batch_weight = std::accumulate(update.weights.begin(), update.weights.end(), 0.0);
  if (checked.options.optimizer) {
    std::visit(
        [&](const auto& own) {
          step.lr = own.lr * update.rates.schedule;
          step.weight_decay = own.weight_decay;
        },
        *checked.options.optimizer);
  }
  return checked.rule.apply(step);
}

bool Shard::try_update(const Push& push, const ShardUpdate& update) {
  tried_ = update.tickets;
  dense_draft_ = step_dense(push.dense, update);
  for (std::size_t i = 0; dense_draft_ && i < tables_.size(); ++i) {
    if (!step_rows(i, push.tables[i], {0, push.tables[i].keys.size()}, update)) dense_draft_.reset();
  }
  return dense_draft_.has_value();
}

bool Shard::update(const Push& push, const ShardUpdate& update) {
  if (!dense_draft_ || tried_ != update.tickets) try_update(push, update);
  if (!dense_draft_) return false;
  slice_.state = *std::exchange(dense_draft_, std::nullopt);
  for (std::size_t i = 0; i < tables_.size(); ++i)
    store_rows(i, push.tables[i], {0, push.tables[i].keys.size()}, update);
  return true;
}

bool Shard::commit(const Push& push, const ShardUpdate& update) {
  if (dense_draft_ && tried_ == update.tickets) return this->update(push, update);
  dense_draft_.reset();
  std::optional<ModelState> dense = step_dense(push.dense, update);
  if (!dense) return false;
  slice_.state = std::move(*dense);
  for (std::size_t i = 0; i < tables_.size(); ++i) {
    // A part's records are still in the cache when they are written back.
    constexpr std::size_t floats_in_a_part = 8192;
    const Range all{0, push.tables[i].keys.size()};
    const std::size_t parts = divide_up(all.size(), std::max<std::size_t>(floats_in_a_part / tables_[i]->width(), 64));
    for (std::size_t part = 0; part < parts; ++part) {
      if (!step_rows(i, push.tables[i], all.part(part, parts), update)) return false;
      store_rows(i, push.tables[i], all.part(part, parts), update);
    }
  }
  return true;
}

void Shard::store_rows(std::size_t table, const PushedRows& rows, Range part, const ShardUpdate& update) {
  largest_in_rows_ = std::max(largest_in_rows_, largest_magnitude(drafts_[table].values));
  tables_[table]->store(part.of(rows.keys.span()), part.of(rows.sightings.span()), drafts_[table], update.steps.end);
}

float Shard::largest() const {
  float largest = std::max(largest_in_rows_, largest_magnitude(slice_.state.weights.span()));
  for (const Floats& slot : slice_.state.slots) largest = std::max(largest, largest_magnitude(slot.span()));
  for (const Table& table : node_.checked.spec.tables) largest = std::max(largest, table.initial_range);
  return largest;
}

void Shard::pass(Range steps) {
  slice_.state.step = steps.end;
  dense_draft_.reset();
  for (std::size_t i = 0; i < tables_.size(); ++i) {
    const Shrink& shrink = node_.checked.tables[i].options.shrink;
    for (std::uint64_t step = steps.begin + 1; shrink.every_steps > 0 && step <= steps.end; ++step) {
      if (step % shrink.every_steps == 0) tables_[i]->shrink(shrink, steps.end);
    }
    tables_[i]->trim(steps.end);
  }
}

void Shard::keep_best() {
  slice_.has_best = true;
  slice_.state.best = slice_.state.weights;
  for (const auto& table : tables_) table->keep_best();
}

SavedPart Shard::save(const SaveRows& request) {
  const bool best = request.what == SaveRows::What::best_rows;
  SavedPart part;
  for (const auto& table : tables_) part.sizes.push_back(table->size(best));
  std::vector<std::uint8_t> whole(tables_.size() * maps_in_a_table, 1);
  if (request.what != SaveRows::What::everything) {
    part.files = {write_rows(request.file, model_rows(tables_, best), whole)};
    return part;
  }
  const bool goes_on = !request.before.files.empty() && request.before.files.back().name == last_file_;
  last_file_.clear();
  std::vector<std::optional<std::uint64_t>> since(whole.size());
  for (std::size_t map = 0; map < whole.size(); ++map) {
    if (tables_[map / maps_in_a_table]->take_was_rewritten(static_cast<MapKind>(map % maps_in_a_table)) || !goes_on)
      continue;
    whole[map] = 0;
    since[map] = last_saved_step_;
  }
  if (goes_on) part.files = request.before.files;
  last_file_ = part.files.emplace_back(write_rows(request.file, all_records(tables_, since), whole)).name;
  last_saved_step_ = slice_.state.step;
  return part;
}

double gradient_scale(const CheckedJob& checked, double weight, std::span<const double> squares) {
  return formula::clipped_scale(formula::mean_scale(weight), std::accumulate(squares.begin(), squares.end(), 0.0),
                                checked.job.clip.norm);
}

bool measures_gradients(const CheckedJob& checked) {
  return checked.job.clip.norm > 0 || checked.wants_gradient_norms();
}

}  // namespace troupe
