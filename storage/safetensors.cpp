#include "storage/safetensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/file_names.hpp"
#include "core/tensors.hpp"
#include "core/text.hpp"
#include "storage/atomic_file.hpp"
#include "storage/checkpoint.hpp"
#include "storage/numbers.hpp"
#include "storage/tables/row_files.hpp"
#include "storage/tables/stored_tables.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

using nlohmann::json;

struct Entry {
  Tensor tensor;
  NumberFormat format;
  std::array<std::uint64_t, 2> offsets;
};

constexpr const char* manifest_key = "troupe.tables";
constexpr const char* first_rows_key = "troupe.first_rows";
constexpr std::string_view note_prefix = "troupe.notes.";

struct SafetensorsHeader {
  std::vector<Entry> entries;
  /// Empty if there are no tables.
  std::string manifest;
  /// For the tables of an export: what a key without a row gives.
  std::uint64_t seed = 0;
  std::map<std::string, float> initial_ranges{};
  Notes notes{};
};

SafetensorsHeader parse_header(const std::string& text) {
  using enum NumberFormat::Kind;
  const std::map<std::string, NumberFormat> formats = {
      {"F64", {ieee_float, 8}},      {"F32", {ieee_float, 4}},       {"F16", {ieee_float, 2}},
      {"BF16", {brain_float, 2}},    {"I64", {signed_integer, 8}},   {"U64", {unsigned_integer, 8}},
      {"I32", {signed_integer, 4}},  {"I16", {signed_integer, 2}},   {"I8", {signed_integer, 1}},
      {"U8", {unsigned_integer, 1}}, {"BOOL", {unsigned_integer, 1}}};
  const json header = json::parse(text, [](int depth, json::parse_event_t, const json&) {
    if (depth > 8) throw InputError("it is nested too deeply");
    return true;
  });
  std::vector<Entry> entries;
  for (const auto& [name, fields] : header.items()) {
    if (name == "__metadata__") continue;
    const auto type = fields.at("dtype").get<std::string>();
    if (!formats.contains(type)) throw InputError(fmt::format("\"{}\" has the unsupported type {}", name, type));
    // The format does not say which tensors are trained, but PyTorch's names do.
    const bool is_buffer =
        name.ends_with("running_mean") || name.ends_with("running_var") || name.ends_with("num_batches_tracked");
    const Entry entry{{name, fields.at("shape").get<Shape>(), !is_buffer}, formats.at(type), fields.at("data_offsets")};
    if (entry.offsets[1] - entry.offsets[0] != element_count(entry.tensor.shape) * entry.format.bytes) {
      throw InputError(fmt::format("the size of \"{}\" does not match its shape", name));
    }
    entries.push_back(entry);
  }
  std::ranges::sort(entries, {}, &Entry::offsets);
  const json metadata =
      header.contains("__metadata__") && !header["__metadata__"].is_null() ? header["__metadata__"] : json::object();
  const json first_rows = json::parse(metadata.value(first_rows_key, R"({"seed": 0, "initial_ranges": {}})"));
  Notes notes;
  for (const auto& [key, note] : metadata.items()) {
    if (key.starts_with(note_prefix)) notes[key.substr(note_prefix.size())] = note;
  }
  return {std::move(entries), metadata.value(manifest_key, ""), first_rows.at("seed"), first_rows.at("initial_ranges"),
          std::move(notes)};
}

/// The table of which an entry is the keys or the rows: "NAME.keys", of 64 bits each, and as many "NAME.rows".
std::optional<Table> table_of(const Entry& entry, const SafetensorsHeader& header) {
  const std::string& own = entry.tensor.name;
  if (!own.ends_with(".keys") && !own.ends_with(".rows")) return std::nullopt;
  const std::string name = own.substr(0, own.rfind('.'));
  const auto find = [&](const char* part) {
    return std::ranges::find(header.entries, name + part, [](const Entry& each) { return each.tensor.name; });
  };
  const auto [keys, rows] = std::pair(find(".keys"), find(".rows"));
  if (keys == header.entries.end() || rows == header.entries.end()) return std::nullopt;
  const Shape& shape = rows->tensor.shape;
  const bool has_keys =
      keys->format.kind != NumberFormat::Kind::ieee_float && keys->format.bytes == sizeof(std::uint64_t);
  if (!has_keys || shape.size() != 2 || keys->tensor.shape != Shape{shape[0]}) return std::nullopt;
  return Table{name, shape[1], header.initial_ranges.contains(name) ? header.initial_ranges.at(name) : 0};
}

/// The tables of a file that has them as tensors.
class ImportedTables {
 public:
  void read(InputFile& input, const Entry& entry, const Table& table) {
    const std::size_t count = element_count(entry.tensor.shape);
    if (entry.tensor.name.ends_with(".rows")) return read_floats(input, entry.format, count, rows_[table.name]);
    tables_.push_back(table);
    input.expect(count, sizeof(std::uint64_t));
    input.read((keys_[table.name] = std::vector<std::uint64_t>(count)).data(), count * sizeof(std::uint64_t));
  }

  /// Null if there are none.
  std::shared_ptr<const Tables> finish(std::uint64_t seed) {
    if (tables_.empty()) return nullptr;
    return copy_rows(tables_, seed, [this](const std::string& name, const Tables::Visitor& visitor) {
      const std::size_t width = tables_[table_number(tables_, name)].width;
      for (std::size_t i = 0; i < keys_[name].size(); ++i)
        visitor(keys_[name][i], std::span(rows_[name]).subspan(i * width, width));
    });
  }

 private:
  std::vector<Table> tables_;
  std::map<std::string, std::vector<std::uint64_t>> keys_;
  std::map<std::string, std::vector<float>> rows_;
};

SafetensorsHeader read_safetensors_header(InputFile& file) {
  constexpr std::uint64_t longest_header = 100'000'000;  // the format's own limit
  const auto size = file.read_number<std::uint64_t>();
  if (size == 0 || size > longest_header || file.read_at_most(1) != "{") {
    file.refuse("it is neither a safetensors file nor a checkpoint");
  }
  const std::string text = fmt::format("{{{}", file.read_text(size - 1));
  try {
    return parse_header(text);
  } catch (const std::exception& error) {
    file.refuse(fmt::format("its safetensors header is not valid: {}", error.what()));
  }
}

/// A header that tensors are added to, in the order of their values.
class Layout {
 public:
  explicit Layout(const Weights& weights) {
    for (const Tensor& tensor : weights.tensors()) add(tensor.name, "F32", tensor.shape, sizeof(float));
    for (const auto& [key, note] : weights.notes()) set_metadata(std::string(note_prefix) + key, note);
  }

  void add(const std::string& name, const char* type, const Shape& shape, std::size_t bytes_each) {
    if (header_.contains(name)) throw InputError(fmt::format("there would be two tensors named \"{}\"", name));
    const std::size_t end = offset_ + (element_count(shape) * bytes_each);
    header_[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {std::exchange(offset_, end), end}}};
  }
  void set_metadata(const std::string& key, const std::string& text) { header_["__metadata__"][key] = text; }

  void write(AtomicFile& file, const Weights& weights) const {
    std::string text = header_.dump();
    text.resize((text.size() + 7) / 8 * 8, ' ');
    file.write_one(std::uint64_t{text.size()});
    file.write(text);
    file.write(weights.values());
  }

 private:
  json header_ = {{"__metadata__", {{"format", "pt"}}}};
  std::size_t offset_ = 0;
};

/// Writes what `append(bytes, key, row)` makes of each row.
template <class Append>
void write_table(AtomicFile& file, const Tables& tables, std::string_view table, Append append) {
  constexpr std::size_t bytes_at_once = 1U << 20U;
  std::string bytes;
  tables.visit(table, [&](std::uint64_t key, std::span<const float> row) {
    append(bytes, key, row);
    if (bytes.size() >= bytes_at_once) file.write(std::exchange(bytes, {}));
  });
  file.write(bytes);
}

/// A model's own folder comes first, so that a copy of both under another name does not depend on the original.
std::shared_ptr<const Tables> open_tables(const std::string& manifest, const std::filesystem::path& file) {
  const SavedTables named = parse_manifest(manifest, file);
  SavedTables beside = named;
  beside.folder = tables_folder_for(file);
  const auto own = std::make_shared<StoredTables>(std::move(beside));
  return own->has_all_files() ? own : std::make_shared<StoredTables>(named);
}

Weights read_weights(const std::filesystem::path& file) {
  if (is_directory(file)) {
    if (exists(file / "model.safetensors")) return read_weights(file / "model.safetensors");
    const auto checkpoint = latest_checkpoint(file);
    if (!checkpoint) throw InputError(file.string() + ": the folder has neither model.safetensors nor a checkpoint");
    return checkpoint->weights();
  }
  if (is_checkpoint(file)) return Checkpoint::load(file).weights();
  InputFile input(file);
  std::vector<Tensor> tensors;
  std::vector<float> values;
  std::uint64_t position = 0;
  const SafetensorsHeader header = read_safetensors_header(input);
  ImportedTables imported;
  for (const Entry& entry : header.entries) {
    if (entry.offsets[0] != std::exchange(position, entry.offsets[1]))
      input.refuse("its tensors overlap or leave a gap");
    if (const std::optional<Table> table = table_of(entry, header)) {
      imported.read(input, entry, *table);
      continue;
    }
    read_floats(input, entry.format, element_count(entry.tensor.shape), values);
    tensors.push_back(entry.tensor);
  }
  input.expect_end();
  if (header.entries.empty() && header.manifest.empty()) input.refuse("it holds no tensors");
  return Weights(std::move(tensors), std::move(values))
      .with_notes(header.notes)
      .with_tables(header.manifest.empty() ? imported.finish(header.seed) : open_tables(header.manifest, file));
}

}  // namespace

Weights load_weights(const std::filesystem::path& file) {
  std::set<std::string> tried;
  while (true) {
    Weights weights = read_weights(file);
    const std::shared_ptr<const StoredTables> tables = weights.tables() ? as_stored(weights.tables()) : nullptr;
    if (!tables || tables->has_all_files()) return weights;
    // A save may have replaced the rows just after the file was read. If it has not, they are on other machines.
    const std::set<std::string> names = file_names(tables->saved());
    if (std::exchange(tried, names) == names) return weights;
  }
}

std::set<std::string> row_files_of_models_in(const std::filesystem::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    try {
      InputFile input(entry.path());
      const std::string manifest = read_safetensors_header(input).manifest;
      if (!manifest.empty()) names.merge(file_names(parse_manifest(manifest, entry.path())));
    } catch (const InputError&) {
      // It is no model.
      continue;
    }
  }
  return names;
}

void save_weights_with(const Weights& weights, const SavedTables& rows, const std::filesystem::path& file) {
  Layout layout(weights);
  if (!rows.parts.empty()) layout.set_metadata(manifest_key, manifest_text(rows, file));
  AtomicFile output(file);
  layout.write(output, weights);
  output.commit();
}

void export_safetensors(const Weights& weights, const std::filesystem::path& file) {
  require_safetensors_name(file);
  const std::shared_ptr<const StoredTables> tables = weights.tables() ? as_stored(weights.tables()) : nullptr;
  if (!tables) return save_weights(weights, file);
  // The widest numbers come first, so that all are aligned.
  Layout layout(Weights().with_notes_of(weights));
  json first_rows = {{"seed", tables->saved().seed}};
  for (const Table& table : tables->list()) first_rows["initial_ranges"][table.name] = table.initial_range;
  layout.set_metadata(first_rows_key, first_rows.dump());
  for (const Table& table : tables->list())
    layout.add(table.name + ".keys", "I64", {tables->size(table.name)}, sizeof(std::uint64_t));
  for (const Table& table : tables->list())
    layout.add(table.name + ".rows", "F32", {tables->size(table.name), table.width}, sizeof(float));
  for (const Tensor& tensor : weights.tensors()) layout.add(tensor.name, "F32", tensor.shape, sizeof(float));
  AtomicFile output(file);
  layout.write(output, {});
  for (const Table& table : tables->list()) {
    write_table(output, *tables, table.name, [](std::string& bytes, std::uint64_t key, std::span<const float>) {
      bytes.append(reinterpret_cast<const char*>(&key), sizeof key);
    });
  }
  for (const Table& table : tables->list()) {
    write_table(output, *tables, table.name, [](std::string& bytes, std::uint64_t, std::span<const float> row) {
      bytes.append(reinterpret_cast<const char*>(row.data()), row.size_bytes());
    });
  }
  output.write(weights.values());
  output.commit();
}

void export_word2vec(const Tables& tables, std::string_view table, const std::filesystem::path& file) {
  const std::size_t width = tables.list()[table_number(tables.list(), table)].width;
  AtomicFile output(file);
  output.write(fmt::format("{} {}\n", tables.size(table), width));
  write_table(output, tables, table, [](std::string& text, std::uint64_t key, std::span<const float> row) {
    fmt::format_to(std::back_inserter(text), "{} {}\n", key, fmt::join(row, " "));
  });
  output.commit();
}

}  // namespace troupe
