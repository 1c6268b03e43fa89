#include "api/described_keys.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "core/check.hpp"
#include "core/description.hpp"

namespace troupe {
namespace {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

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
  return Json::parse(text.str());
}

toml::table& table_in(toml::table& job, std::string_view key) {
  return *job.emplace<toml::table>(key).first->second.as_table();
}

/// Numbers are kept as floats, one number stands for one in each channel, and names may come in any order.
bool is_same(const Json& ours, const Json& saved) {
  if (ours.is_number() && saved.is_number()) return ours.get<float>() == saved.get<float>();
  if (ours.is_object() && saved.is_object()) {
    return std::ranges::all_of(ours.items(), [&](const auto& item) {
      return !saved.contains(item.key()) || is_same(item.value(), saved[item.key()]);
    });
  }
  if (!ours.is_array() && !saved.is_array()) return ours == saved;
  const Json one = ours.is_array() ? ours : Json::array({ours});
  const Json other = saved.is_array() ? saved : Json::array({saved});
  if (one.empty() || other.empty() || one[0].is_string()) return std::ranges::is_permutation(one, other);
  if (one.size() != other.size() && one.size() != 1 && other.size() != 1) return false;
  for (std::size_t i = 0; i < std::max(one.size(), other.size()); ++i) {
    if (!is_same(one[i % one.size()], other[i % other.size()])) return false;
  }
  return true;
}

/// Formats of one family prepare their inputs alike. Those of "numbers" take them as they are.
std::string_view family_of(std::string_view format) {
  if (is_among(format, {"csv", "tsv"})) return "tables";
  if (is_among(format, {"images", "cifar10", "cifar100"})) return "images";
  return is_among(format, {"multislot", "slot_values"}) ? "slots" : "numbers";
}

Json data_keys_in(const Notes& saved) {
  if (!saved.contains(data_note)) return saved.contains("csv") ? Json{{"format", "csv"}} : Json();
  Json keys = parse_shallow(saved.at(data_note));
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
  std::string own_format = given.value("format", format);
  for (char& letter : own_format) letter = std::tolower(letter, std::locale::classic());
  if (own_format != format) {
    require(family_of(format) == "numbers" || family_of(format) == family_of(own_format),
            "data.format is {} in this job but {} in the saved model", own_format, format);
    if (family_of(format) == "numbers") return;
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
    // The reader knows which changes of slots do harm.
    if (is_among(key, {"format", "slots"}) || !given.contains(key)) continue;
    require(is_same(given[key], value), "data.{} is {} in this job but {} in the saved model", key, to_line(given[key]),
            to_line(value));
  }
  fill(data, keys);
}

void fill_model_keys(toml::table& job, const ModelDescription& saved) {
  if (saved.architecture.empty()) return;
  toml::table& model = table_in(job, "model");
  Json keys = Json::parse(saved.architecture);
  const bool has_model = model.contains("layers") || model.contains("preset");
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
