#include "api/described_keys.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "core/characters.hpp"
#include "core/check.hpp"
#include "core/description.hpp"
#include "models/saved_json.hpp"

namespace troupe {
namespace {

/// Gives `put` the value as TOML has it. TOML has no null.
template <class Put>
void put_as_toml(const Json& value, const Put& put);

toml::table table_of(const Json& object) {
  toml::table table;
  for (const auto& item : object.items())
    put_as_toml(item.value(), [&](auto each) { table.insert(item.key(), std::move(each)); });
  return table;
}

toml::array array_of(const Json& list) {
  toml::array array;
  for (const Json& element : list) put_as_toml(element, [&](auto each) { array.push_back(std::move(each)); });
  return array;
}

template <class Put>
void put_as_toml(const Json& value, const Put& put) {
  if (value.is_object()) put(table_of(value));
  if (value.is_array()) put(array_of(value));
  if (value.is_string()) put(value.get<std::string>());
  if (value.is_boolean()) put(value.get<bool>());
  if (value.is_number_integer()) put(value.get<std::int64_t>());
  if (value.is_number_float()) put(value.get<double>());
}

/// Leaves the keys that the table has.
void fill(toml::table& table, const Json& keys) {
  for (auto&& [key, value] : table_of(keys)) table.insert(key, std::move(value));
}

Json json_of(const toml::table& table) {
  std::ostringstream text;
  text << toml::json_formatter(table);
  return parse_json(text.str());
}

toml::table& table_in(toml::table& job, std::string_view key) {
  return *job.emplace<toml::table>(key).first->second.as_table();
}

/// Numbers are kept as floats, one number stands for one in each channel, and names may come in any order.
bool is_same(const Json& ours, const Json& saved) {
  if (ours.is_number() && saved.is_number()) return ours.get<float>() == saved.get<float>();
  if (ours.is_object() && saved.is_object()) {
    return std::ranges::all_of(ours.get_ref<const Json::object_t&>(), [&](const auto& item) {
      return !saved.contains(item.first) || is_same(item.second, saved[item.first]);
    });
  }
  if (!ours.is_array() && !saved.is_array()) return ours == saved;
  const Json one = ours.is_array() ? ours : Json::array({ours});
  const Json other = saved.is_array() ? saved : Json::array({saved});
  if (one.empty() || other.empty() || one[0].is_string())
    return std::ranges::is_permutation(one.get_ref<const Json::array_t&>(), other.get_ref<const Json::array_t&>());
  if (one.size() != other.size() && one.size() != 1 && other.size() != 1) return false;
  for (std::size_t i = 0; i < std::max(one.size(), other.size()); ++i) {
    if (!is_same(one[i % one.size()], other[i % other.size()])) return false;
  }
  return true;
}

/// Formats of one family prepare their inputs alike.
std::string_view family_of(std::string_view format) {
  if (is_among(format, {"csv", "tsv"})) return "csv";
  if (is_among(format, {"images", "cifar10", "cifar100"})) return "images";
  if (is_among(format, {"multislot", "slot_values"})) return "slot_values";
  return format == "libsvm" ? "npy" : format;
}

/// Whether a model of plain numbers, which has no keys for them, may take another format.
bool takes_other_format(std::string_view saved, std::string_view format, Purpose purpose) {
  if (saved == "text") return purpose == Purpose::serving && format == "npy";
  if (!is_among(saved, {"idx", "npy", "libsvm"})) return false;
  // Both IDX and images have pixels from 0 to 1.
  return purpose == Purpose::training || family_of(saved) == family_of(format) ||
         (saved == "idx" && format == "images");
}

Json data_keys_in(const Notes& saved) {
  if (saved.contains(new_inputs_note)) return {};
  if (!saved.contains(data_note)) return saved.contains("csv") ? Json{{"format", "csv"}} : Json();
  Json keys = parse_shallow(saved.at(data_note));
  if (keys.empty()) return {};
  require(keys.is_object() && keys["format"].is_string(),
          "the saved model's description is damaged: it has no data.format");
  return keys;
}

}  // namespace

void fill_data_keys(toml::table& job, const Notes& saved, Purpose purpose) {
  Json keys = data_keys_in(saved);
  if (keys.is_null()) return;
  toml::table& data = table_in(job, "data");
  const Json given = json_of(data);
  const std::string format = keys["format"];
  const std::string own_format = lower_case(given.value("format", format));
  if (own_format != format) {
    if (takes_other_format(format, own_format, purpose)) return;
    require(family_of(format) == family_of(own_format), "data.format is {} in this job but {} in the saved model",
            own_format, format);
    for (const char* of_the_format : {"coarse", "value_first", "regression"}) keys.erase(of_the_format);
  }
  if (saved.contains(new_labels_note)) {
    for (const char* of_labels : {"label", "regression", "standardize_label", "coarse"}) keys.erase(of_labels);
  }
  // A model can learn to take pictures of another size.
  if (purpose == Purpose::training && (given.contains("resize") || given.contains("crop"))) {
    for (const char* of_size : {"resize", "crop"}) keys.erase(of_size);
  }
  for (const auto& [key, value] : keys.items()) {
    // The reader knows which changes of slots do harm, and each file may have its values first or last.
    if (is_among(key, {"format", "slots", "value_first"}) || !given.contains(key)) continue;
    require(is_same(given[key], value), "data.{} is {} in this job but {} in the saved model", key, to_line(given[key]),
            to_line(value));
  }
  fill(data, keys);
}

void fill_model_keys(toml::table& job, const ModelDescription& saved) {
  if (saved.architecture.empty()) return;
  toml::table& model = table_in(job, "model");
  Json keys = parse_json(saved.architecture);
  const bool has_model = model.contains("layers") || model.contains("preset") || model.contains("onnx");
  if (!keys.contains("preset")) {
    const auto loss = saved.settings.find("loss");
    if (has_model || loss == saved.settings.end() || !is_among(loss->second, {"cross_entropy", "logistic", "mse"}))
      return;
    const std::string own = model["loss"].value_or(loss->second);
    require(own == loss->second, "model.loss is {} in this job but {} in the saved model", own, loss->second);
    model.insert("loss", own);
    return;
  }
  if (has_model && keys["preset"] != model["preset"].value_or(std::string())) return;
  // Only the click model's layers can be chosen.
  if (keys["preset"] == "click" && keys.contains("network")) {
    Json layers = Json::array();
    for (Json node : keys["network"].value("nodes", Json::array())) {
      if (node.is_object() && node.erase("from") > 0) layers.push_back(std::move(node));
    }
    keys["layers"] = std::move(layers);
  }
  // Models take the last two from the notes themselves, since a warm start may have other slots.
  for (const char* key : {"network", "shared_slots", "dense"}) keys.erase(key);
  fill(model, keys);
}

}  // namespace troupe
