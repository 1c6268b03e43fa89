#include "storage/tables/stored_tables.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/keys.hpp"
#include "core/tensors.hpp"
#include "core/vector_math.hpp"

namespace troupe {

StoredTables::StoredTables(std::vector<Table> tables, std::uint64_t seed, std::vector<TableSet> shards, bool best)
    : saved_{.seed = seed, .tables = std::move(tables)}, best_(best), shards_(std::move(shards)) {}

StoredTables::StoredTables(SavedTables saved) : saved_(std::move(saved)), shards_(saved_.parts.size()) {
  for (const std::string& name : file_names(saved_))
    files_[name] = LocalRowFile::opened(std::filesystem::path(saved_.folder) / name);
}

bool StoredTables::has_all_files() const {
  return std::ranges::all_of(files_, [](const auto& entry) { return entry.second.descriptor != nullptr; });
}

SavedTables StoredTables::copy_files_to(const std::filesystem::path& folder) const {
  if (!has_all_files()) return saved_;
  for (const SavedPart& part : saved_.parts) {
    for (const RowFile& each : part.files) {
      if (!LocalRowFile{folder / each.name}.has_size(each.bytes)) copy_row_file(file(each.name), folder);
    }
  }
  SavedTables copied = saved_;
  copied.folder = std::filesystem::absolute(folder);
  return copied;
}

RowSource StoredTables::saved_rows(std::size_t part) const {
  return as_first_rows(read_part(saved_, part, [this](const RowFile& each) { return file(each.name); }), list());
}

TableSet StoredTables::shard(std::size_t index, bool keeps) const {
  const std::scoped_lock lock(mutex_);
  if (!shards_[index].empty()) return shards_[index];
  TableSet tables;
  for (const Table& table : list())
    tables.push_back(std::make_shared<SparseTable>(table, saved_.seed, 0, SparseTable::Limits{}));
  const RowSource source = saved_rows(index);
  while (const std::optional<RowBlock> block = source()) tables[block->map / maps_in_a_table]->insert(*block);
  if (keeps) shards_[index] = tables;
  return tables;
}

std::uint64_t StoredTables::size(std::string_view table) const {
  const std::size_t number = table_number(list(), table);
  std::uint64_t rows = 0;
  for (std::size_t i = 0; i < shards_.size(); ++i)
    rows += saved_.parts.empty() ? shards_[i][number]->size(best_) : saved_.parts[i].sizes[number];
  return rows;
}

std::vector<float> StoredTables::look_up(std::string_view table, std::span<const std::uint64_t> keys) const {
  const std::size_t number = table_number(list(), table);
  const std::size_t width = list()[number].width;
  const auto read = [&](std::uint32_t index, std::span<const std::uint64_t> own) {
    std::vector<float> rows(own.size() * width);
    shard(index, true)[number]->read(own, best_, rows);
    return rows;
  };
  return look_up_by_shard(keys, width, static_cast<std::uint32_t>(shards_.size()),
                          [&](std::uint32_t index, std::span<const std::uint64_t> own) {
                            return std::async(std::launch::deferred, read, index, own);
                          });
}

RowSource StoredTables::rows() const {
  std::vector<RowSource> sources;
  for (std::size_t index = 0; index < shards_.size(); ++index) {
    // Only a chain of files has a key more than once.
    if (!saved_.parts.empty() && saved_.parts[index].files.size() == 1) {
      sources.push_back(saved_rows(index));
      continue;
    }
    sources.emplace_back([this, index, source = RowSource()]() mutable {
      if (!source) source = model_rows(shard(index, false), best_);
      return source();
    });
  }
  return joined(std::move(sources));
}

void StoredTables::visit(std::string_view table, const Visitor& visitor) const {
  const std::size_t number = table_number(list(), table);
  const RowSource source = rows();
  while (const std::optional<RowBlock> block = source()) {
    for (std::size_t i = 0; block->map == number * maps_in_a_table && i < block->size(); ++i) {
      float* record = block->records.data() + (i * block->stride);
      visitor(RowHead::of(record).key, {record + RowHead::floats, list()[number].width});
    }
  }
}

std::shared_ptr<const StoredTables> copy_rows(
    const std::vector<Table>& tables, std::uint64_t seed,
    const std::function<void(const std::string&, const Tables::Visitor&)>& visit) {
  TableSet copies;
  for (const Table& table : tables) {
    require(table.width > 0 && table.width <= 65536, "the table \"{}\" must have a width from 1 to 65536", table.name);
    SparseTable& copy = *copies.emplace_back(std::make_shared<SparseTable>(table, seed, 0, SparseTable::Limits{}));
    const auto stride = static_cast<std::uint32_t>(RowHead::floats + table.width);
    const RowBlock one{0, stride, Floats::allocate(stride)};
    visit(table.name, [&](std::uint64_t key, std::span<const float> row) {
      require(row.size() == table.width && all_finite(row),
              "the row of the key {} in the table \"{}\" is not {} finite numbers", key, table.name, table.width);
      RowHead::of(one.records.data()) = {key, 1, 0};
      std::ranges::copy(row, one.records.data() + RowHead::floats);
      copy.insert(one);
    });
  }
  return std::make_shared<StoredTables>(tables, seed, std::vector<TableSet>{copies}, false);
}

std::shared_ptr<const StoredTables> as_stored(const std::shared_ptr<const Tables>& tables) {
  if (const auto* in_use = dynamic_cast<const TablesInUse*>(tables.get())) return in_use->stored();
  if (auto stored = std::dynamic_pointer_cast<const StoredTables>(tables)) return stored;
  return copy_rows(tables->list(), 0,
                   [&](const std::string& name, const Tables::Visitor& visitor) { tables->visit(name, visitor); });
}

std::vector<float> look_up_by_shard(std::span<const std::uint64_t> keys, std::size_t width, std::uint32_t shards,
                                    const ShardReader& read) {
  std::vector<std::vector<std::uint64_t>> own(shards);
  for (const std::uint64_t key : keys) own[shard_of(key, shards)].push_back(key);
  std::vector<std::future<std::vector<float>>> asked(shards);
  for (std::uint32_t shard = 0; shard < shards; ++shard) {
    if (!own[shard].empty()) asked[shard] = read(shard, own[shard]);
  }
  std::vector<std::vector<float>> found;
  found.reserve(shards);
  for (auto& answer : asked) found.push_back(answer.valid() ? answer.get() : std::vector<float>());
  std::vector<float> rows(keys.size() * width);
  std::vector<std::size_t> used(shards);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const std::uint32_t shard = shard_of(keys[i], shards);
    std::copy_n(found[shard].data() + (width * used[shard]++), width, rows.data() + (i * width));
  }
  return rows;
}

}  // namespace troupe
