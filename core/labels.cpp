#include "core/labels.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/json.hpp"

namespace troupe {

Notes note_of_classes(const std::vector<std::string>& names) { return {{"classes", to_line(names)}}; }

Notes note_of_scale(double mean, double deviation) {
  return {{"scale", to_line({{"mean", mean}, {"deviation", deviation}})}};
}

Labels::Labels(const Notes& notes) {
  try {
    if (notes.contains("classes")) parse_json(notes.at("classes")).get_to(classes);
    if (!notes.contains("scale")) return;
    const Json scale = parse_json(notes.at("scale"));
    mean = scale.at("mean");
    deviation = scale.at("deviation");
  } catch (const Json::exception& error) {
    reject("the weights' notes on their labels are damaged: {}", error.what());
  }
}

std::string Labels::answer(std::span<const float> outputs, std::string_view loss) const {
  const bool is_binary = loss == "logistic" && outputs.size() == 1 && classes.size() == 2;
  if (!is_binary && loss != "cross_entropy" && (classes.empty() || outputs.size() < classes.size())) {
    std::vector<float> values;
    std::ranges::transform(outputs, std::back_inserter(values), [&](float output) {
      return loss == "logistic" ? 1 / (1 + std::exp(-output)) : static_cast<float>(mean + (deviation * output));
    });
    return fmt::to_string(fmt::join(values, " "));
  }
  if (std::ranges::any_of(outputs, [](float output) { return std::isnan(output); })) return "nan";
  if (classes.empty()) return fmt::to_string(std::ranges::max_element(outputs) - outputs.begin());
  outputs = outputs.first(std::min(outputs.size(), classes.size()));
  const std::string& name =
      classes[is_binary ? std::ptrdiff_t{outputs[0] > 0} : std::ranges::max_element(outputs) - outputs.begin()];
  const bool has_controls = std::ranges::any_of(name, [](unsigned char letter) { return letter < ' '; });
  return has_controls ? to_line(name) : name;
}

}  // namespace troupe
