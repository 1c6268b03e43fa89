#include "storage/csv/coding.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/json.hpp"

namespace troupe::csv {
namespace {

constexpr int format_version = 1;

Json json_of(const Feature& feature) {
  Json json = {{"name", feature.name}, {"position", feature.position}};
  if (feature.is_numeric()) {
    json.update({{"mean", feature.mean},
                 {"offset", feature.offset},
                 {"scale", feature.scale},
                 {"marks_missing", feature.marks_missing}});
  } else {
    json["categories"] = feature.categories;
  }
  return json;
}

Feature feature_of(const Json& json) {
  Feature feature{.name = json.at("name"), .position = json.at("position")};
  if (json.contains("categories")) {
    json["categories"].get_to(feature.categories);
    feature.has_categories = !feature.categories.empty();
    return feature;
  }
  feature.mean = json.at("mean");
  feature.offset = json.at("offset");
  feature.scale = json.at("scale");
  feature.marks_missing = json.at("marks_missing");
  return feature;
}

}  // namespace

Coding Coding::from(const Notes& notes) {
  require(notes.contains("csv"), "the weights were not trained on a CSV file, so they do not say how to code one");
  Coding coding{.classes = Labels(notes).classes};
  try {
    const Json json = Json::parse(notes.at("csv"));
    require(json.at("version") == format_version, "the weights' CSV coding is from a later version of Troupe");
    for (const Json& each : json.at("features")) coding.features.push_back(feature_of(each));
    coding.label = feature_of(json.at("label"));
    coding.columns = json.at("columns");
    coding.separator = json.at("separator").get<std::string>()[0];
    coding.decimal_mark = json.at("decimal_mark") == "," ? ',' : '.';
    coding.knows_decimal_mark = !json.at("decimal_mark").is_null();
  } catch (const Json::exception& error) {
    reject("the weights' CSV coding is damaged: {}", error.what());
  }
  const auto is_sound = [&](const Feature& feature) { return feature.position < coding.columns && feature.scale > 0; };
  require(!coding.features.empty() && std::ranges::all_of(coding.features, is_sound) && is_sound(coding.label) &&
              coding.label.categories.size() == coding.classes.size(),
          "the weights' CSV coding is damaged: its columns do not add up");
  return coding;
}

std::size_t Coding::width() const {
  std::size_t sum = 0;
  for (const Feature& feature : features) sum += feature.width();
  return sum;
}

Notes Coding::notes() const {
  Json json = {{"version", format_version},
               {"columns", columns},
               {"separator", std::string(1, separator)},
               {"decimal_mark", knows_decimal_mark ? Json(std::string(1, decimal_mark)) : Json()},
               {"label", json_of(label)}};
  for (const Feature& feature : features) json["features"].push_back(json_of(feature));
  Notes all = label.is_numeric() ? note_of_scale(label.offset, label.scale) : note_of_classes(classes);
  all["csv"] = to_line(json);
  return all;
}

}  // namespace troupe::csv
