#pragma once

// The notes that say what a model's outputs stand for.

#include <span>
#include <string>
#include <vector>

#include "troupe/weights.hpp"

namespace troupe {

Notes note_of_classes(const std::vector<std::string>& names);
/// The targets were the labels less `mean`, over `deviation`.
Notes note_of_scale(double mean, double deviation);

struct Labels {
  /// Throws InputError if they are damaged.
  explicit Labels(const Notes& notes);

  /// One sample's class, probabilities or values, as one line.
  [[nodiscard]] std::string answer(std::span<const float> outputs, std::string_view loss) const;

  std::vector<std::string> classes;
  double mean = 0;
  double deviation = 1;
};

}  // namespace troupe
