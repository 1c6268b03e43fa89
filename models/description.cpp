#include "models/description.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "core/check.hpp"
#include "core/description.hpp"
#include "models/architecture.hpp"
#include "models/saved_json.hpp"

namespace troupe {
namespace {

constexpr int description_version = 1;
constexpr std::array<std::string_view, 3> column_types = {"dense", "integer", "keys"};

[[noreturn]] void contradict(std::string_view key, std::string_view ours, std::string_view saved) {
  reject("{} is {} in this job but {} in the saved model", key, ours, saved);
}

/// A host's loss says nothing of what the outputs mean.
void require_same_loss(const std::string& ours, const std::string& saved) {
  const auto is_built_in = [](const std::string& loss) { return is_among(loss, {"cross_entropy", "logistic", "mse"}); };
  if (ours != saved && is_built_in(ours) && is_built_in(saved)) contradict("model.loss", ours, saved);
}

/// The same numbers may come flat, and a picture may have another size if the tensors allow it.
bool is_same_input(Shape ours, Shape saved) {
  const bool has_same_count = element_count(ours) == element_count(saved);
  if (!has_same_count) return ours.size() == saved.size() && (ours.size() < 2 || ours[0] == saved[0]);
  std::erase(ours, 1);
  std::erase(saved, 1);
  return ours == saved || ours.size() < 2 || saved.size() < 2;
}

/// Walks two networks side by side, from given nodes back to the inputs.
class NetworkComparison {
 public:
  NetworkComparison(const Json& ours, const Json& saved) : ours_(ours.at("nodes")), saved_(saved.at("nodes")) {}

  /// It stops at layers whose weights are fresh.
  void compare(std::size_t ours, std::size_t saved, const std::function<bool(const Json&)>& is_fresh) {
    for (std::vector open = {std::pair(ours, saved)}; !open.empty();) {
      const std::pair pair(before_dropout(ours_, open.back().first), before_dropout(saved_, open.back().second));
      open.pop_back();
      const Json& node = ours_.at(pair.first);
      const Json& other = saved_.at(pair.second);
      if (!seen_.insert(pair).second || is_fresh(node)) continue;
      compare_nodes(node, other);
      for (std::size_t i = 0; node.contains("from") && i < node["from"].size(); ++i)
        open.emplace_back(node["from"][i], other.at("from").at(i));
    }
  }

 private:
  static std::size_t before_dropout(const Json& nodes, std::size_t node) {
    while (nodes.at(node).at("type") == "dropout") {
      const std::size_t before = nodes[node].at("from").at(0);
      require(before < node, "the saved model's architecture is damaged: a node takes a later one");
      node = before;
    }
    return node;
  }

  static void compare_nodes(const Json& ours, const Json& saved) {
    const std::string name = ours.value("name", saved.value("name", ""));
    const std::string layer = name.empty() && ours.at("type") != "onnx" ? "model.layers" : key_of_layer(name);
    for (const auto& [key, value] : ours.items()) {
      if (is_among(key, {"name", "momentum", "dropout", "graph", "last_operator"})) continue;
      const Json other = saved.value(key, Json());
      if (key == "from") {
        if (value.size() != other.size())
          contradict(layer + ".from", fmt::format("{} layers", value.size()), fmt::to_string(other.size()));
      } else if (key == "shape") {
        if (!is_same_input(value, other)) contradict("the model's input", to_line(value), to_line(other));
      } else if (value != other) {
        contradict(fmt::format("{}.{}", layer, key), to_line(value), to_line(other));
      }
    }
  }

  const Json& ours_;
  const Json& saved_;
  std::set<std::pair<std::size_t, std::size_t>> seen_;
};

std::vector<Json> main_outputs(const Json& network) {
  std::vector<Json> outputs;
  std::ranges::copy_if(network.at("outputs"), std::back_inserter(outputs),
                       [](const Json& output) { return output.at("auxiliary") == false; });
  return outputs;
}

void compare_networks(const Json& ours, const Json& saved) {
  const std::vector<Json> outputs = main_outputs(ours);
  const std::vector<Json> others = main_outputs(saved);
  if (outputs.size() != others.size())
    contradict("the number of outputs", fmt::to_string(outputs.size()), fmt::to_string(others.size()));
  NetworkComparison comparison(ours, saved);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    require_same_loss(outputs[i].at("loss"), others[i].at("loss"));
    const auto axis_of = [](const Json& output) { return output.value("class_axis", "last"); };
    if (outputs[i]["loss"] == others[i]["loss"] && axis_of(outputs[i]) != axis_of(others[i]))
      contradict("model.class_axis", axis_of(outputs[i]), axis_of(others[i]));
    comparison.compare(outputs[i].at("from"), others[i].at("from"), [](const Json&) { return false; });
  }
}

void compare_architectures(const Json& ours, const Json& saved) {
  for (const auto& [key, value] : ours.items()) {
    if (is_among(key, {"network", "loss", "dropout", "initial_range", "window", "negatives", "shared_slots", "dense"}))
      continue;
    if (saved.contains(key) && saved[key] != value) contradict("model." + key, to_line(value), to_line(saved[key]));
  }
  if (ours.contains("network") && saved.contains("network")) compare_networks(ours["network"], saved["network"]);
}

/// Troupe cannot tell which of a host's settings are about training alone, so further training may change them.
void compare_settings(const ModelSpec& spec, const Settings& saved, Purpose purpose) {
  for (const auto& [key, value] : spec.settings) {
    const auto other = saved.find(key);
    if (key == "loss" || other == saved.end() || other->second == value) continue;
    const bool is_dropout = value.starts_with("dropout") && other->second.starts_with("dropout");
    if (key.starts_with("layers[") ? !is_dropout : purpose == Purpose::serving && spec.policies.empty())
      contradict("model." + key, value, other->second);
  }
}

Column column_of(const Json& column) {
  const auto* type = std::ranges::find(column_types, column.at("type").get<std::string>());
  require(type != column_types.end(), "the saved model's description is damaged: a column has an unknown type");
  return {column.at("name"), static_cast<ColumnType>(type - column_types.begin()), column.at("shape").get<Shape>()};
}

}  // namespace

std::string describe_model(const ModelSpec& spec, const Schema& columns) {
  Json note = {{"version", description_version}, {"settings", Json::object()}, {"columns", Json::array()}};
  for (const auto& [key, value] : spec.settings) {
    if (spec.architecture.empty() || key == "loss") note["settings"][key] = value;
  }
  for (const Column& column : columns) {
    note["columns"].push_back({{"name", column.name},
                               {"type", column_types.at(static_cast<std::size_t>(column.type))},
                               {"shape", column.shape}});
  }
  if (!spec.architecture.empty()) note["architecture"] = unless_damaged([&] { return parse_json(spec.architecture); });
  return to_line(note);
}

std::optional<ModelDescription> ModelDescription::in(const Notes& notes) {
  if (!is_described(notes)) return std::nullopt;
  return unless_damaged([&] {
    const Json note = parse_shallow(notes.at(model_note));
    require(note.at("version") == description_version,
            "the saved model's description has version {}, and this Troupe reads version {}",
            to_line(note.at("version")), description_version);
    ModelDescription description{
        note.contains("architecture") ? to_line(note["architecture"]) : "", note.at("settings").get<Settings>(), {}};
    std::ranges::transform(note.at("columns"), std::back_inserter(description.columns), column_of);
    return description;
  });
}

void require_saved_loss(const ModelSpec& spec, const ModelDescription& saved) {
  if (spec.settings.contains("loss") && saved.settings.contains("loss"))
    require_same_loss(spec.settings.at("loss"), saved.settings.at("loss"));
}

void require_saved_model(const ModelSpec& spec, const Notes& saved, Purpose purpose) {
  const std::optional<ModelDescription> description = ModelDescription::in(saved);
  if (!description) return;
  require_saved_loss(spec, *description);
  compare_settings(spec, description->settings, purpose);
  if (spec.architecture.empty() || description->architecture.empty()) return;
  unless_damaged([&] { compare_architectures(parse_json(spec.architecture), parse_json(description->architecture)); });
}

void require_saved_layers(const ModelSpec& spec, const Notes& saved,
                          const std::function<bool(const std::string& layer)>& keeps_weights) {
  const std::optional<ModelDescription> description = ModelDescription::in(saved);
  if (!description || spec.architecture.empty() || description->architecture.empty()) return;
  unless_damaged([&] {
    const Json ours = parse_json(spec.architecture).value("network", Json());
    const Json other = parse_json(description->architecture).value("network", Json());
    if (ours.is_null() || other.is_null()) return;
    const auto name_of = [](const Json& node) { return node.value("name", ""); };
    const auto has_weights = [&](const Json& node) {
      return std::ranges::any_of(spec.tensors, [prefix = name_of(node) + "."](const Tensor& tensor) {
        return tensor.name.starts_with(prefix);
      });
    };
    const auto is_fresh = [&](const Json& node) { return has_weights(node) && !keeps_weights(name_of(node)); };
    NetworkComparison comparison(ours, other);
    const Json& nodes = other.at("nodes");
    for (std::size_t i = 0; i < ours["nodes"].size(); ++i) {
      const Json& node = ours["nodes"][i];
      const auto found = std::ranges::find(nodes, name_of(node), name_of);
      if (has_weights(node) && found != nodes.end())
        comparison.compare(i, static_cast<std::size_t>(found - nodes.begin()), is_fresh);
    }
  });
}

}  // namespace troupe
