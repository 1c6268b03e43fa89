#pragma once

// Tables move a block at a time, so that nobody needs room for more than their own rows.

#include <functional>
#include <optional>

#include "storage/tables/sparse_table.hpp"

namespace troupe {

/// Returns the next block, or nothing at the end. Later records replace earlier ones of the same key.
using RowSource = std::function<std::optional<RowBlock>()>;

/// The tables must not change until the source ends. For each map, `since` may name a step: only what has changed
/// after it is then read.
RowSource all_records(TableSet tables, std::vector<std::optional<std::uint64_t>> since = {});
/// Only the rows, without their optimizer's state.
RowSource model_rows(TableSet tables, bool best);
/// The same of any source, as rows that a new run has not yet changed.
RowSource as_first_rows(RowSource source, std::vector<Table> tables);
RowSource joined(std::vector<RowSource> sources);

/// The block's records for each shard.
std::vector<RowBlock> split_among(const RowBlock& block, std::uint32_t shards);

}  // namespace troupe
