#include "storage/safetensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <random>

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

struct Header {
  std::vector<Entry> entries;
  /// Empty if there are no tables.
  std::string manifest;
};

Header parse_header(const std::string& text) {
  using Kind = NumberFormat::Kind;
  const std::map<std::string, NumberFormat> formats = {
      {"F64", {Kind::ieee_float, 8}},       {"F32", {Kind::ieee_float, 4}},     {"F16", {Kind::ieee_float, 2}},
      {"BF16", {Kind::brain_float, 2}},     {"I64", {Kind::signed_integer, 8}}, {"I32", {Kind::signed_integer, 4}},
      {"I16", {Kind::signed_integer, 2}},   {"I8", {Kind::signed_integer, 1}},  {"U8", {Kind::unsigned_integer, 1}},
      {"BOOL", {Kind::unsigned_integer, 1}}};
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
  const json::json_pointer manifest = json::json_pointer("/__metadata__") / manifest_key;
  return {std::move(entries), header.contains(manifest) ? header.at(manifest).get<std::string>() : ""};
}

Header read_header(InputFile& file) {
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
  }

  void add(const std::string& name, const char* type, const Shape& shape, std::size_t bytes_each) {
    if (header_.contains(name)) throw InputError(fmt::format("there would be two tensors named \"{}\"", name));
    const std::size_t end = offset_ + (element_count(shape) * bytes_each);
    header_[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {std::exchange(offset_, end), end}}};
  }
  void set_manifest(const std::string& text) { header_["__metadata__"][manifest_key] = text; }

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

}  // namespace

Weights load_weights(const std::filesystem::path& file) {
  if (is_directory(file)) {
    if (exists(file / "model.safetensors")) return load_weights(file / "model.safetensors");
    const auto checkpoint = latest_checkpoint(exists(file / "checkpoints") ? file / "checkpoints" : file);
    if (!checkpoint) throw InputError(file.string() + ": the folder has neither model.safetensors nor a checkpoint");
    return checkpoint->weights();
  }
  if (is_checkpoint(file)) return Checkpoint::load(file).weights();
  InputFile input(file);
  std::vector<Tensor> tensors;
  std::vector<float> values;
  std::uint64_t position = 0;
  const Header header = read_header(input);
  for (const Entry& entry : header.entries) {
    if (entry.offsets[0] != position) input.refuse("its tensors overlap or leave a gap");
    read_floats(input, entry.format, element_count(entry.tensor.shape), values);
    tensors.push_back(entry.tensor);
    position = entry.offsets[1];
  }
  input.expect_end();
  if (tensors.empty() && header.manifest.empty()) input.refuse("it holds no tensors");
  Weights weights(std::move(tensors), std::move(values));
  if (header.manifest.empty()) return weights;
  return weights.with_tables(std::make_shared<StoredTables>(parse_manifest(header.manifest, file)));
}

std::filesystem::path tables_folder_for(const std::filesystem::path& file) {
  const std::filesystem::path whole = std::filesystem::absolute(file);
  return (file.extension() == ".safetensors" ? whole.parent_path() / file.stem() : whole).string() + ".tables";
}

void save_weights_with(const Weights& weights, const SavedTables& rows, const std::filesystem::path& file) {
  Layout layout(weights);
  if (!rows.parts.empty()) layout.set_manifest(manifest_text(rows, file));
  AtomicFile output(file);
  layout.write(output, weights);
  output.commit();
}

void save_weights(const Weights& weights, const std::filesystem::path& file) {
  if (weights.empty()) throw InputError("save_weights: there are no tensors");
  if (!weights.tables()) return save_weights_with(weights, {}, file);
  const std::shared_ptr<const StoredTables> tables = as_stored(weights.tables());
  const std::filesystem::path folder = tables_folder_for(file);
  std::error_code absent;
  // Other handles may still need the rows that are there.
  if (equivalent(folder, tables->saved().folder, absent)) return save_weights_with(weights, tables->saved(), file);
  std::random_device device;
  const std::string name = row_file_name(weights.step(), std::uniform_int_distribution<std::uint64_t>()(device), 0);
  SavedPart part{.files = {write_rows(folder / name, tables->rows(),
                                      std::vector<std::uint8_t>(tables->list().size() * maps_in_a_table, 1))}};
  for (const Table& table : tables->list()) part.sizes.push_back(tables->size(table.name));
  save_weights_with(weights, {folder, tables->saved().seed, tables->list(), {part}}, file);
  remove_row_files(folder, {name}, std::numeric_limits<std::uint64_t>::max());
}

void export_safetensors(const Weights& weights, const std::filesystem::path& file) {
  const std::shared_ptr<const StoredTables> tables = weights.tables() ? as_stored(weights.tables()) : nullptr;
  if (!tables) return save_weights(weights, file);
  // The widest numbers come first, so that all are aligned.
  Layout layout((Weights()));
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
