#pragma once

#include <string>
#include <vector>

#include "core/labels.hpp"

namespace troupe::csv {

/// How one column becomes inputs.
struct Feature {
  /// Empty without a header.
  std::string name{};
  std::size_t position = 0;
  bool has_categories = false;
  /// Folded and sorted, with "" for a missing value. Each is an input. A column of numbers has none.
  std::vector<std::string> categories{};
  /// An input is the number less `offset`, over `scale`. A missing number is taken to be `mean`.
  double mean = 0;
  double offset = 0;
  double scale = 1;
  /// A second input then says whether the number is missing.
  bool marks_missing = false;

  [[nodiscard]] bool is_numeric() const { return !has_categories; }
  [[nodiscard]] std::size_t width() const { return is_numeric() ? 1 + std::size_t{marks_missing} : categories.size(); }
};

/// What was fitted to a training file, and is kept in a model's notes.
struct Coding {
  /// Throws InputError if they have none, or a damaged one.
  static Coding from(const Notes& notes);
  [[nodiscard]] Notes notes() const;
  /// The inputs of a sample.
  [[nodiscard]] std::size_t width() const;

  std::vector<Feature> features{};
  /// Of a regression, or else with the classes.
  Feature label{};
  /// As the file spells them, in the order of their numbers.
  std::vector<std::string> classes{};
  std::size_t columns = 0;
  char separator = ',';
  char decimal_mark = '.';
  /// False if the file had only plain whole numbers.
  bool knows_decimal_mark = false;
};

}  // namespace troupe::csv
