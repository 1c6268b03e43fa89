#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "commands.hpp"

namespace troupe::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

Json description(std::string_view kind, const std::vector<Tensor>& tensors, Settings settings = {}) {
  Json listed = Json::array();
  std::size_t parameters = 0;
  for (const Tensor& tensor : tensors) {
    listed.push_back({{"name", tensor.name}, {"shape", tensor.shape}, {"trained", tensor.trained}});
    if (tensor.trained) parameters += element_count(tensor.shape);
  }
  std::erase_if(settings, [](const auto& setting) { return setting.first.starts_with("model.tensors."); });
  return {{"kind", kind}, {"parameters", parameters}, {"tensors", listed}, {"settings", settings}};
}

Json parse_note(const std::string& note) {
  constexpr int deepest = 16;
  return Json::parse(note, [](int depth, Json::parse_event_t, const Json&) { return depth <= deepest; }, false);
}

Json of_weights(const Weights& weights, std::string_view kind = "weights", const Settings& settings = {}) {
  Json json = description(kind, weights.tensors(), settings);
  for (const char* name : {"model", "data", "classes", "scale"}) {
    const auto note = weights.notes().find(name);
    if (note != weights.notes().end()) json["description"][name] = parse_note(note->second);
  }
  if (!weights.tables()) return json;
  for (const Table& table : weights.tables()->list()) {
    const std::uint64_t rows = weights.tables()->size(table.name);
    json["tables"].push_back({{"name", table.name}, {"rows", rows}, {"width", table.width}});
    json["parameters"] = json["parameters"].get<std::uint64_t>() + (rows * table.width);
  }
  return json;
}

Json of_checkpoint(const Checkpoint& checkpoint) {
  Json json = of_weights(checkpoint.weights(), "checkpoint", checkpoint.settings());
  json["step"] = checkpoint.step();
  return json;
}

Json of_folder(const fs::path& folder) {
  if (const auto checkpoint = latest_checkpoint(folder)) return of_checkpoint(*checkpoint);
  return of_weights(load_weights(folder));
}

Json of_onnx(const fs::path& file) {
  const Weights weights = load_onnx(file);
  const ModelSpec spec = JobFile::parse("").for_weights(weights).model({})()->spec();
  Json json = description("ONNX model", spec.tensors);
  json["remarks"] = spec.remarks;
  return json;
}

Json of_path(const fs::path& path, const std::vector<std::string>& overrides) {
  if (fs::is_directory(path)) return of_folder(path);
  const std::string extension = extension_of(path);
  if (extension == ".onnx") return of_onnx(path);
  if (extension == ".ckpt") return of_checkpoint(Checkpoint::load(path));
  if (extension != ".toml") return of_weights(load_weights(path));
  const Job job = JobFile::load(path, overrides).job(".");
  Settings settings = describe(job);
  if (job.epochs) settings["epochs"] = fmt::to_string(*job.epochs);
  if (job.steps) settings["steps"] = fmt::to_string(*job.steps);
  const ModelSpec spec = job.model()->spec();
  Json json = description("job", spec.tensors, settings);
  if (!spec.remarks.empty()) json["remarks"] = spec.remarks;
  return json;
}

/// A line for each node of the network, and for each other part.
void print_description(Json described) {
  const Json::json_pointer nodes("/model/architecture/network/nodes");
  if (described.contains(nodes)) {
    fmt::print("\n");
    for (Json& node : described[nodes]) {
      // An ONNX graph is packed, and says nothing to people.
      if (node.is_object()) node.erase("graph");
      fmt::print("  {}\n", node.dump());
    }
    described["model"]["architecture"].erase("network");
  }
  fmt::print("\n");
  for (const auto& [name, note] : described.items()) fmt::print("  {:<28} {}\n", name, note.dump());
}

void print_for_people(const Json& json) {
  fmt::print("{} with {} parameters", json["kind"].get<std::string>(), json["parameters"].get<std::size_t>());
  if (json.contains("step")) fmt::print(", at step {}", json["step"].get<std::uint64_t>());
  fmt::print("\n\n");
  for (const Json& tensor : json["tensors"]) {
    fmt::print("  {:<28} [{}]{}\n", tensor["name"].get<std::string>(), fmt::join(tensor["shape"].get<Shape>(), ", "),
               tensor["trained"].get<bool>() ? "" : "  untrained");
  }
  for (const Json& table : json.value("tables", Json::array())) {
    fmt::print("  {:<28} a table of {} rows of {}\n", table["name"].get<std::string>(),
               table["rows"].get<std::uint64_t>(), table["width"].get<std::size_t>());
  }
  if (json.contains("remarks"))
    fmt::print("\n  {}\n", fmt::join(json["remarks"].get<std::vector<std::string>>(), "\n  "));
  if (json.contains("description")) print_description(json["description"]);
  if (!json["settings"].empty()) fmt::print("\n");
  for (const auto& [key, value] : json["settings"].get<Settings>()) fmt::print("  {:<28} {}\n", key, value);
}

}  // namespace

int inspect(const Arguments& arguments) {
  const Json json = of_path(arguments.input, arguments.overrides);
  if (arguments.json) {
    fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
  } else {
    print_for_people(json);
  }
  return succeeded;
}

}  // namespace troupe::cli
