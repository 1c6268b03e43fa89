// The keys of the formats walks and graph.

#include <algorithm>

#include "api/job_keys.hpp"
#include "api/size_keys.hpp"
#include "core/check.hpp"
#include "core/description.hpp"
#include "storage/graphs/adjacency.hpp"
#include "storage/text/libsvm.hpp"
#include "storage/text/lines.hpp"
#include "storage/text/records.hpp"

namespace troupe {
namespace {

using Path = std::filesystem::path;

std::shared_ptr<const Adjacency> edges_for(const Notes& model, const Path& path, bool directed) {
  return read_edges(path, directed, model.contains(begun_by_0_1_note));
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

}  // namespace

DataKeys read_walk_keys(const JobSection& data) {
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

DataKeys read_graph_keys(const JobSection& data, bool binary_labels) {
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

}  // namespace troupe
