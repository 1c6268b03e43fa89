#include "storage/csv/coding.hpp"

#include <algorithm>
#include <array>

#include "core/check.hpp"
#include "core/json.hpp"

namespace troupe::csv {
namespace {

constexpr std::array<std::string_view, 6> kind_names = {"number", "date", "time", "category", "words", "constant"};

bool has_categories(const Feature& feature) { return feature.kind == Kind::category || feature.kind == Kind::words; }

Json json_of(const Feature& feature) {
  Json json = {{"name", feature.name},
               {"position", feature.position},
               {"kind", kind_names.at(static_cast<std::size_t>(feature.kind))}};
  if (has_categories(feature)) {
    Json keys = Json::array();
    Json rows = Json::array();
    for (const Category& category : feature.categories) {
      if (category.spelling) json["spellings"].push_back({keys.size(), *category.spelling});
      keys.push_back(category.key);
      rows.push_back(category.rows);
    }
    json.update({{"categories", keys}, {"rows", rows}, {"rare_rows", feature.rare_rows}});
    return json;
  }
  json.update({{"mean", feature.mean},
               {"offset", feature.offset},
               {"scale", feature.scale},
               {"marks_missing", feature.marks_missing}});
  if (feature.has_one_value) json["has_one_value"] = true;
  if (!feature.unit.empty()) json["unit"] = feature.unit;
  if (feature.day_first) json["day_first"] = *feature.day_first;
  if (!feature.cycles.empty()) json["cycles"] = feature.cycles;
  return json;
}

/// Leaves `value` as it is if the key is absent.
template <class Value>
void read(const Json& json, const char* key, Value& value) {
  if (json.contains(key)) json[key].get_to(value);
}

Feature feature_of(const Json& json) {
  Feature feature{.name = json.at("name"), .position = json.at("position")};
  const auto* kind =
      std::ranges::find(kind_names, json.value("kind", json.contains("categories") ? "category" : "number"));
  require(kind != kind_names.end(), "the weights' CSV coding is damaged: a column is of no known kind");
  feature.kind = static_cast<Kind>(kind - kind_names.begin());
  if (has_categories(feature)) {
    for (const Json& key : json.at("categories")) {
      const std::size_t i = feature.categories.size();
      feature.categories.push_back({.key = key.get<std::string>()});
      if (json.contains("rows")) feature.categories[i].rows = json["rows"].at(i);
    }
    for (const Json& each : json.value("spellings", Json::array())) {
      require(each.at(0).get<std::size_t>() < feature.categories.size(),
              "the weights' CSV coding is damaged: a spelling has no category");
      feature.categories[each[0].get<std::size_t>()].spelling = each.at(1).get<std::string>();
    }
    read(json, "rare_rows", feature.rare_rows);
    return feature;
  }
  feature.mean = json.at("mean");
  feature.offset = json.at("offset");
  feature.scale = json.at("scale");
  feature.marks_missing = json.at("marks_missing");
  read(json, "has_one_value", feature.has_one_value);
  read(json, "unit", feature.unit);
  if (json.contains("day_first")) feature.day_first = json["day_first"].get<bool>();
  read(json, "cycles", feature.cycles);
  return feature;
}

}  // namespace

std::size_t Feature::width() const {
  if (kind == Kind::constant) return 1;
  if (is_numeric()) return 1 + (2 * cycles.size()) + std::size_t{marks_missing};
  return categories.size() + std::size_t{rare_rows > 0};
}

Coding Coding::from(const Notes& notes) {
  require(notes.contains(coding_note),
          "the weights were not trained on a CSV file, so they do not say how to code one");
  Coding coding{.classes = Labels(notes).classes};
  try {
    const Json json = parse_json(notes.at(coding_note));
    coding.version = json.at("version");
    require(coding.version == 1 || coding.version == 2, "the weights' CSV coding is from a later version of Troupe");
    for (const Json& each : json.at("features")) coding.features.push_back(feature_of(each));
    coding.label = feature_of(json.at("label"));
    coding.columns = json.at("columns");
    coding.separator = json.at("separator").get<std::string>()[0];
    coding.decimal_mark = json.at("decimal_mark") == "," ? ',' : '.';
    coding.knows_decimal_mark = !json.at("decimal_mark").is_null();
    read(json, "label_spellings", coding.label_spellings);
    if (json.contains("standardizes_label")) coding.standardizes_label = json["standardizes_label"].get<bool>();
    read(json, "header", coding.header);
    read(json, "identifiers", coding.identifiers);
  } catch (const Json::exception& error) {
    reject("the weights' CSV coding is damaged: {}", error.what());
  }
  const auto is_sound = [&](const Feature& feature) {
    return feature.position < coding.columns && feature.scale > 0 && feature.width() > 0;
  };
  const Feature& label = coding.label;
  require(!coding.features.empty() && std::ranges::all_of(coding.features, is_sound) && is_sound(label) &&
              (label.kind == Kind::category || (label.kind == Kind::number && label.cycles.empty())) &&
              label.categories.size() == coding.classes.size() &&
              (coding.header.empty() || coding.header.size() == coding.columns) &&
              std::ranges::all_of(coding.identifiers, [&](std::size_t column) { return column < coding.columns; }),
          "the weights' CSV coding is damaged: its columns do not add up");
  return coding;
}

std::size_t Coding::width() const {
  std::size_t sum = 0;
  for (const Feature& feature : features) sum += feature.width();
  return sum;
}

Notes Coding::notes() const {
  Json json = {{"version", version},
               {"columns", columns},
               {"header", header},
               {"identifiers", identifiers},
               {"separator", std::string(1, separator)},
               {"decimal_mark", knows_decimal_mark ? Json(std::string(1, decimal_mark)) : Json()},
               {"label", json_of(label)}};
  if (standardizes_label) json["standardizes_label"] = *standardizes_label;
  if (!label_spellings.empty()) json["label_spellings"] = label_spellings;
  for (const Feature& feature : features) json["features"].push_back(json_of(feature));
  Notes all = label.is_numeric() ? note_of_scale(label.offset, label.scale) : note_of_classes(classes);
  all[coding_note] = to_line(json);
  return all;
}

}  // namespace troupe::csv
