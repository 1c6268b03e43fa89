#include <algorithm>

#include "api/job_keys.hpp"
#include "core/check.hpp"
#include "storage/text/lines.hpp"
#include "troupe/graph.hpp"

namespace troupe {
namespace {

using Path = std::filesystem::path;

void allow(const Section& data, Section::Names own) {
  own.insert(own.end(), {"format", "shuffle", "local"});
  data.allow(own);
}

/// `reader_of` makes the reader of a split that the job has.
void read_splits(const Section& data, DataKeys& keys, const std::function<DataKeys::Split(const char*)>& reader_of) {
  keys.train = reader_of("train");
  if (data.has("validation")) keys.validation = reader_of("validation");
  if (data.has("test")) keys.test = reader_of("test");
}

DataKeys read_arrays(const Section& data, Data (*read)(const Path&, const Path&)) {
  allow(data, {"train", "validation", "test"});
  DataKeys keys{.inputs = [read](const Path& file, const Notes&) { return read(file, {}); }};
  read_splits(data, keys, [&](const char* name) {
    const Section split = data.section(name);
    split.allow({"inputs", "labels"});
    return [read, inputs = split.required<std::string>("inputs"),
            labels = split.required<std::string>("labels")](const Notes&) { return read(inputs, labels); };
  });
  return keys;
}

template <class Options>
DataKeys read_text(const Section& data, Data (*read)(const Path&, const Options&), Options options) {
  DataKeys keys;
  read_splits(data, keys, [&](std::string_view name) {
    if constexpr (requires { options.needs_every_slot; }) options.needs_every_slot = name == "train";
    return [=, path = data.required<std::string>(name)](const Notes&) { return read(path, options); };
  });
  if constexpr (requires { options.needs_every_slot; }) options.needs_every_slot = false;
  options.has_labels = false;
  keys.inputs = [=](const Path& file, const Notes&) { return read(file, options); };
  return keys;
}

LibsvmOptions read_libsvm_options(const Section& data, bool binary_labels) {
  LibsvmOptions options{.binary_labels = binary_labels};
  data.read("features", options.features);
  data.read("first_index", options.first_index);
  return options;
}

SlotOptions read_slot_options(const Section& data) {
  allow(data, {"train", "validation", "test", "slots", "dense", "label"});
  SlotOptions options{.label = data.required<std::string>("label")};
  const auto names = data.required<std::vector<std::string>>("slots");
  if (std::ranges::count(names, options.label) == 0) data.refuse("label", "must be one of data.slots");
  const Section dense = data.section("dense");
  dense.allow({names.begin(), names.end()});
  for (const std::string& name : names) {
    Column& slot = options.slots.emplace_back(
        Column{name, dense.has(name) || name == options.label ? ColumnType::dense : ColumnType::keys});
    if (dense.has(name)) slot.shape = {dense.required<std::size_t>(name)};
    if (element_count(slot.shape) == 0) dense.refuse(name, "must be above 0");
  }
  return options;
}

DataKeys read_walks(const Section& data) {
  allow(data, {"train", "validation", "test", "directed", "walks", "length", "noise"});
  Graph::WalkOptions options;
  bool directed = false;
  data.read("directed", directed);
  data.read("walks", options.walks);
  data.read("length", options.length);
  data.read("noise", options.noise);
  DataKeys keys{.inputs = [](const Path&, const Notes&) -> Data {
    reject("walks have nothing to predict; `troupe export` writes the embeddings");
  }};
  read_splits(data, keys, [&](const char* name) {
    return [=, path = data.required<std::string>(name)](const Notes&) {
      return Graph::read(path, directed).walks(options);
    };
  });
  return keys;
}

/// The nodes whose line in the file has one of the words.
std::vector<std::uint64_t> nodes_in_split(const Path& file, std::uint64_t nodes, const Section::Names& words) {
  const Section::Names known = {"train", "val", "validation", "test", "none"};
  std::vector<std::uint64_t> chosen;
  std::uint64_t count = 0;
  for_each_line(file, [&](std::string_view line) {
    line.remove_prefix(line.find_first_not_of(" \t"));
    require(std::ranges::count(known, line) > 0, "expected train, validation, test or none, but found {}",
            quoted_word(line));
    if (std::ranges::count(words, line) > 0) chosen.push_back(count);
    ++count;
  });
  require(count == nodes, "{}: it has a word for {} nodes, but there are {}", file.string(), count, nodes);
  return chosen;
}

DataKeys read_neighbourhoods(const Section& data, bool binary_labels) {
  allow(data, {"edges", "nodes", "split", "directed", "features", "first_index", "fan_outs"});
  const LibsvmOptions options = read_libsvm_options(data, binary_labels);
  if (options.features == 0) data.refuse("features", "must say how many features a node has");
  bool directed = false;
  data.read("directed", directed);
  std::vector fan_outs = {Graph::FanOuts().first, Graph::FanOuts().second};
  data.read("fan_outs", fan_outs);
  if (fan_outs.size() != 2) data.refuse("fan_outs", "must be two numbers");

  using Choose = std::function<std::vector<std::uint64_t>(std::uint64_t nodes)>;
  const auto read = [=, edges = data.required<std::string>("edges"),
                     file = data.required<std::string>("nodes")](const Choose& choose) {
    const Data nodes = read_libsvm(file, options);
    return Graph::read(edges, directed).neighbourhoods(nodes, choose(nodes->size()), {fan_outs[0], fan_outs[1]});
  };
  const auto split = [&](const Section::Names& words) {
    return [=, file = data.required<std::string>("split")](const Notes&) -> Data {
      const Data chosen = read([&](std::uint64_t nodes) { return nodes_in_split(file, nodes, words); });
      return chosen->size() > 0 || words[0] == "train" ? chosen : nullptr;
    };
  };
  const auto listed = [read](const Path& file, const Notes&) {
    std::vector<std::uint64_t> nodes;
    for_each_line(file, [&](std::string_view line) { nodes.push_back(parse_key(line, "a node")); });
    return read([&](std::uint64_t) { return nodes; });
  };
  return {split({"train"}), split({"validation", "val"}), split({"test"}), listed};
}

DataKeys read_format(const Section& data, std::string_view loss, std::uint64_t seed) {
  const bool binary_labels = loss == "logistic";
  if (!data.has("format")) allow(data, {"train", "validation", "test"});
  const std::string_view format =
      data.choice("format", {"csv", "tsv", "idx", "npy", "libsvm", "rankings", "multislot", "slot_values", "walks",
                             "graph", "images", "cifar10", "cifar100"});
  if (format == "csv" || format == "tsv") return read_csv_keys(data, loss, seed);
  if (format == "images" || format.starts_with("cifar")) return read_image_keys(data, format);
  if (format == "idx" || format == "npy") return read_arrays(data, format == "idx" ? read_idx : read_npy);
  if (format == "walks") return read_walks(data);
  if (format == "graph") return read_neighbourhoods(data, binary_labels);
  if (format == "multislot" || format == "slot_values")
    return read_text(data, format == "multislot" ? read_multislot : read_slot_values, read_slot_options(data));
  allow(data, {"train", "validation", "test", "features", "first_index"});
  if (format == "rankings" && !data.has("features")) data.refuse("features", "must say how many features there are");
  return read_text(data, format == "libsvm" ? read_libsvm : read_rankings, read_libsvm_options(data, binary_labels));
}

}  // namespace

DataKeys read_data_keys(const Section& data, std::string_view loss, std::uint64_t seed) {
  if (!data.has("format") && std::ranges::all_of(data.keys(), [](std::string_view key) { return key == "shuffle"; }))
    return {};
  DataKeys keys = read_format(data, loss, seed);
  bool is_local = false;
  data.read("local", is_local);
  if (is_local) keys.train = [read = std::move(keys.train)](const Notes& notes) { return local(read(notes)); };
  return keys;
}

}  // namespace troupe
