#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "storage/atomic_file.hpp"
#include "storage/checkpoint.hpp"
#include "storage/numbers.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

using nlohmann::json;

struct Entry {
  Tensor tensor;
  NumberFormat format;
  std::array<std::uint64_t, 2> offsets;
};

std::vector<Entry> parse_header(const std::string& text) {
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
  return entries;
}

std::vector<Entry> read_header(InputFile& file) {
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

}  // namespace

Weights load_weights(const std::filesystem::path& file) {
  if (is_checkpoint(file)) return Checkpoint::load(file).weights();
  InputFile input(file);
  std::vector<Tensor> tensors;
  std::vector<float> values;
  std::uint64_t position = 0;
  for (const Entry& entry : read_header(input)) {
    if (entry.offsets[0] != position) input.refuse("its tensors overlap or leave a gap");
    read_floats(input, entry.format, element_count(entry.tensor.shape), values);
    tensors.push_back(entry.tensor);
    position = entry.offsets[1];
  }
  input.expect_end();
  if (tensors.empty()) input.refuse("it holds no tensors");
  return {std::move(tensors), std::move(values)};
}

void save_weights(const Weights& weights, const std::filesystem::path& file) {
  if (weights.empty()) throw InputError("save_weights: there are no tensors");
  json header = {{"__metadata__", {{"format", "pt"}}}};
  std::size_t offset = 0;
  for (const Tensor& tensor : weights.tensors()) {
    const std::size_t end = offset + (element_count(tensor.shape) * sizeof(float));
    header[tensor.name] = {{"dtype", "F32"}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::array<std::uint64_t, 1> size = {text.size()};
  write_atomically(file,
                   {std::as_bytes(std::span(size)), std::as_bytes(std::span(text)), std::as_bytes(weights.values())});
}

}  // namespace troupe
