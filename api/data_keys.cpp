#include <algorithm>

#include "api/job_keys.hpp"
#include "api/size_keys.hpp"
#include "core/check.hpp"
#include "core/description.hpp"
#include "storage/graphs/adjacency.hpp"
#include "storage/scaled_labels.hpp"
#include "storage/text/characters.hpp"
#include "storage/text/libsvm.hpp"
#include "storage/text/lines.hpp"
#include "storage/text/records.hpp"
#include "storage/text/slots.hpp"

namespace troupe {
namespace {

using Path = std::filesystem::path;

JobSection::Names formats() {
  return {"csv",         "tsv",   "idx",   "npy",    "libsvm",  "rankings", "multislot",
          "slot_values", "walks", "graph", "images", "cifar10", "cifar100", "text"};
}

void allow_data_keys(const JobSection& data, JobSection::Names own) {
  own.insert(own.end(), {"format", "shuffle", "local", "standardize_label"});
  data.allow(own);
}

/// `reader_of` makes the reader of a split that the job has.
void read_splits(const JobSection& data, DataKeys& keys, const std::function<DataKeys::Split(const char*)>& reader_of) {
  if (data.has("train")) keys.train = reader_of("train");
  if (data.has("validation")) keys.validation = reader_of("validation");
  if (data.has("test")) keys.test = reader_of("test");
}

DataKeys read_arrays(const JobSection& data, Data (*read)(const Path&, const Path&)) {
  allow_data_keys(data, {"train", "validation", "test"});
  DataKeys keys{.inputs = [read](const Path& file, const Notes&) { return read(file, {}); }};
  read_splits(data, keys, [&](const char* name) -> DataKeys::Split {
    const JobSection split = data.section(name);
    split.allow({"inputs", "labels"});
    if (read == read_npy && split.has_table("inputs")) {
      std::map<std::string, Path> files;
      const JobSection inputs = split.section("inputs");
      for (const std::string_view input : inputs.keys())
        files[std::string(input)] = inputs.required<std::string>(input);
      return [files, labels = split.required<std::string>("labels")](const Notes&) {
        return read_npy_columns(files, labels);
      };
    }
    return [read, inputs = split.required<std::string>("inputs"),
            labels = split.required<std::string>("labels")](const Notes&) { return read(inputs, labels); };
  });
  return keys;
}

DataKeys read_text_keys(const JobSection& data) {
  allow_data_keys(data, {"train", "validation", "test", "context", "validation_share"});
  TextOptions options{data.required<std::size_t>("context")};
  read_size(data, "context", options.context, 1, widest_dense_column);
  double share = 0;
  data.read("validation_share", share);
  if (share < 0 || share >= 1) data.refuse("validation_share", "must be at least 0 and below 1");
  if (share > 0 && data.has("validation")) data.refuse("validation_share", "cannot stand beside data.validation");
  for (const char* name : {"validation", "test"}) {
    if (data.has(name)) options.other_files.emplace_back(data.required<std::string>(name));
  }
  const auto reader = [&](std::string_view name, Data TextData::* part) -> DataKeys::Split {
    options.validation_share = name == "train" ? share : 0;
    return [options, part, path = data.required<std::string>(name)](const Notes& notes) {
      TextOptions own = options;
      own.like = notes;
      return read_text(path, own).*part;
    };
  };
  DataKeys keys{.inputs = [context = options.context](const Path& file, const Notes& notes) {
    return read_text_inputs(file, context, notes);
  }};
  read_splits(data, keys, [&](const char* name) { return reader(name, &TextData::samples); });
  if (share > 0 && data.has("train")) keys.validation = reader("train", &TextData::held_out);
  return keys;
}

DataKeys read_libsvm_keys(const JobSection& data, Data (*read)(const Path&, const LibsvmOptions&),
                          LibsvmOptions options) {
  DataKeys keys;
  read_splits(data, keys, [&](const char* name) {
    return [=, path = data.required<std::string>(name)](const Notes& notes) {
      return read(path, options_for(options, notes));
    };
  });
  options.has_labels = false;
  keys.inputs = [=](const Path& file, const Notes& notes) { return read(file, options_for(options, notes)); };
  return keys;
}

LibsvmOptions read_libsvm_options(const JobSection& data, bool binary_labels, std::size_t most_features) {
  LibsvmOptions options{.binary_labels = binary_labels};
  read_size(data, "features", options.features, 0, most_features);
  data.read("first_index", options.first_index);
  return options;
}

SlotOptions read_slot_options(const JobSection& data) {
  SlotOptions options{.label = data.required<std::string>("label")};
  data.read("weight", options.weight);
  data.read("keep_zero", options.keep_zero);
  data.read("value_first", options.value_first);
  data.read("ignore", options.ignore);
  const auto names = data.required<std::vector<std::string>>("slots");
  // A host may have trained its model without a label.
  if (std::ranges::count(names, options.label) == 0 && (data.has("train") || !options.label.empty()))
    data.refuse("label", "must be one of data.slots");
  if (!options.weight.empty() && std::ranges::count(names, options.weight) == 0)
    data.refuse("weight", "must be one of data.slots");
  const JobSection dense = data.section("dense");
  dense.allow({names.begin(), names.end()});
  for (const std::string& name : names) {
    const bool is_dense = dense.has(name) || name == options.label || name == options.weight;
    Column& slot = options.slots.emplace_back(Column{name, is_dense ? ColumnType::dense : ColumnType::keys});
    if (dense.has(name)) read_size(dense, name, slot.shape.emplace_back(), 1, widest_dense_column);
  }
  return options;
}

DataKeys read_slot_keys(const JobSection& data, SlotFormat format) {
  JobSection::Names names = {"train", "validation", "test", "slots", "dense", "label", "weight", "keep_zero"};
  if (format == SlotFormat::slot_values) names.insert(names.end(), {"value_first", "ignore"});
  allow_data_keys(data, names);
  SlotOptions options = read_slot_options(data);
  DataKeys keys;
  read_splits(data, keys, [&](std::string_view name) {
    options.needs_every_slot = name == "train";
    return [=, path = data.required<std::string>(name)](const Notes& notes) {
      return read_slots(path, format, options, notes);
    };
  });
  options.needs_every_slot = false;
  options.has_labels = false;
  keys.inputs = [=](const Path& file, const Notes& notes) { return read_slots(file, format, options, notes); };
  return keys;
}

std::shared_ptr<const Adjacency> edges_for(const Notes& model, const Path& path, bool directed) {
  return read_edges(path, directed, model.contains(begun_by_0_1_note));
}

DataKeys read_walks(const JobSection& data) {
  allow_data_keys(data, {"train", "validation", "test", "directed", "walks", "length", "noise"});
  Graph::WalkOptions options;
  bool directed = false;
  data.read("directed", directed);
  read_size(data, "walks", options.walks, 1, most_walks);
  read_size(data, "length", options.length, 2, most_nodes_in_a_walk);
  read_size(data, "noise", options.noise, 1, most_nodes_in_a_walk);
  DataKeys keys{.inputs = [](const Path&, const Notes&) -> Data {
    reject("walks have nothing to predict; `troupe export` writes the embeddings");
  }};
  read_splits(data, keys, [&](const char* name) {
    return [=, path = data.required<std::string>(name)](const Notes& notes) {
      return walks_on(edges_for(notes, path, directed), options);
    };
  });
  return keys;
}

/// For files in which a line's number matters.
void for_each_node(const Path& file, const std::function<void(std::string_view)>& parse) {
  for_each_numbered_line(file, [&](const Line& line) {
    require(line.blanks_before == 0, "the line before it is blank, but each line must be for a node");
    parse(line.text.substr(line.text.find_first_not_of(" \t")));
  });
}

/// The nodes whose line in the file has one of the words.
std::vector<std::uint64_t> nodes_in_split(const Path& file, std::uint64_t nodes, const JobSection::Names& words) {
  const JobSection::Names known = {"train", "val", "validation", "test", "none"};
  std::vector<std::uint64_t> chosen;
  std::uint64_t count = 0;
  for_each_node(file, [&](std::string_view line) {
    require(std::ranges::count(known, line) > 0, "expected train, validation, test or none, but found {}",
            quoted_word(line));
    if (std::ranges::count(words, line) > 0) chosen.push_back(count);
    ++count;
  });
  require(count == nodes, "{}: it has a word for {} nodes, but there are {}", file.string(), count, nodes);
  return chosen;
}

Graph::FanOuts read_fan_outs(const JobSection& data, std::size_t features) {
  std::vector sizes = {Graph::FanOuts().first, Graph::FanOuts().second};
  data.read("fan_outs", sizes);
  if (sizes.size() != 2 || std::ranges::min(sizes) == 0 || std::ranges::max(sizes) > largest_fan_out)
    data.refuse("fan_outs",
                fmt::format("must be two numbers from 1 to {}, not [{}]", largest_fan_out, fmt::join(sizes, ", ")));
  if (const std::size_t most = widest_dense_column / (2 * (1 + sizes[0])); features > most)
    data.refuse("features", fmt::format("must be at most {} with these fan_outs, not {}", most, features));
  return {sizes[0], sizes[1]};
}

DataKeys read_neighbourhoods(const JobSection& data, bool binary_labels) {
  allow_data_keys(data, {"edges", "nodes", "split", "directed", "features", "first_index", "fan_outs"});
  const LibsvmOptions options = read_libsvm_options(data, binary_labels, widest_dense_column);
  if (options.features == 0) data.refuse("features", "must say how many features a node has");
  const Graph::FanOuts fan_outs = read_fan_outs(data, options.features);
  bool directed = false;
  std::string edges;
  std::string features;
  data.read("directed", directed);
  data.read("edges", edges);
  data.read("nodes", features);

  using Choose = std::function<std::vector<std::uint64_t>(std::uint64_t nodes)>;
  const auto read = [=](const Notes& notes, const Choose& choose) {
    require(!edges.empty() && !features.empty(),
            "a model of a graph needs the graph's files: set data.edges and data.nodes");
    const Data nodes = read_libsvm(features, options_for(options, notes));
    return neighbourhoods_in(edges_for(notes, edges, directed), nodes, choose(nodes->size()), fan_outs);
  };
  const auto split = [&](const JobSection::Names& words) -> DataKeys::Split {
    if (!data.has("split")) return nullptr;
    return [=, file = data.required<std::string>("split")](const Notes& notes) -> Data {
      const Data chosen = read(notes, [&](std::uint64_t nodes) { return nodes_in_split(file, nodes, words); });
      return chosen->size() > 0 || words[0] == "train" ? chosen : nullptr;
    };
  };
  const auto listed = [read](const Path& file, const Notes& notes) {
    std::vector<std::uint64_t> nodes;
    for_each_node(file, [&](std::string_view line) { nodes.push_back(parse_key(line, "a node")); });
    return read(notes, [&](std::uint64_t) { return nodes; });
  };
  DataKeys keys{split({"train"}), split({"validation", "val"}), split({"test"}), listed};
  if (!keys.train) keys.train = [](const Notes&) -> Data { reject("data.split is missing"); };
  return keys;
}

DataKeys read_format(const JobSection& data, std::string_view loss, std::uint64_t seed) {
  const bool binary_labels = loss == "logistic";
  if (!data.has("format")) allow_data_keys(data, {"train", "validation", "test"});
  const std::string_view format = data.choice("format", formats());
  if (format == "csv" || format == "tsv") return read_csv_keys(data, loss, seed);
  if (format == "images" || format.starts_with("cifar")) return read_image_keys(data, format, loss);
  if (format == "idx" || format == "npy") return read_arrays(data, format == "idx" ? read_idx : read_npy);
  if (format == "text") return read_text_keys(data);
  if (format == "walks") return read_walks(data);
  if (format == "graph") return read_neighbourhoods(data, binary_labels);
  if (format == "multislot" || format == "slot_values")
    return read_slot_keys(data, format == "multislot" ? SlotFormat::multislot : SlotFormat::slot_values);
  allow_data_keys(data, {"train", "validation", "test", "features", "first_index"});
  if (format == "rankings" && !data.has("features")) data.refuse("features", "must say how many features there are");
  if (format == "rankings")
    return read_libsvm_keys(data, read_rankings, read_libsvm_options(data, binary_labels, most_ranking_features));
  return read_libsvm_keys(data, read_libsvm, read_libsvm_options(data, binary_labels, widest_dense_column));
}

}  // namespace

DataKeys read_data_keys(const JobSection& data, std::string_view loss, std::uint64_t seed) {
  if (!data.has("format") && std::ranges::all_of(data.keys(), [](std::string_view key) { return key == "shuffle"; }))
    return {};
  DataKeys keys = read_format(data, loss, seed);
  // Readers of tables and images see to the labels themselves.
  const std::string_view format = data.choice("format", formats());
  const bool scales_labels = format == "csv" || format == "tsv" || format == "images";
  if (data.has("standardize_label") && !scales_labels && keys.train && loss == "mse") {
    const bool standardizes = data.required<bool>("standardize_label");
    keys.train = [read = std::move(keys.train), standardizes](const Notes& notes) {
      return standardizes ? with_learnable_labels(read(notes), true) : with_scaled_labels(read(notes), 0, 1);
    };
  }
  bool is_local = false;
  data.read("local", is_local);
  if (is_local && keys.train)
    keys.train = [read = std::move(keys.train)](const Notes& notes) { return local(read(notes)); };
  return keys;
}

}  // namespace troupe
