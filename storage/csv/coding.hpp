#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/labels.hpp"

namespace troupe::csv {

inline constexpr const char* coding_note = "csv";

enum class Kind : std::uint8_t {
  number,
  date,
  /// A time of day, or a duration.
  time,
  category,
  /// Free text, with an input for each common word.
  words,
  /// It had one value in the whole training file. Its input is always `mean`, and its cells are not read.
  constant,
};

struct Category {
  /// As `category_of` gives it.
  std::string key{};
  /// If set, the category is only the cells that are spelled so.
  std::optional<std::string> spelling{};
  /// The training rows that have it. Coding 1 did not count them.
  std::uint64_t rows = 0;
};

/// How one column becomes inputs.
struct Feature {
  [[nodiscard]] bool is_numeric() const { return kind == Kind::number || kind == Kind::date || kind == Kind::time; }
  [[nodiscard]] std::size_t width() const;

  /// Empty without a header.
  std::string name{};
  std::size_t position = 0;
  Kind kind = Kind::number;

  /// Each is an input: numbers in their order, and then words in theirs.
  std::vector<Category> categories{};
  /// The training rows whose categories are too rare for inputs of their own. If there are any, they share the last.
  std::uint64_t rare_rows = 0;

  /// An input is the number less `offset`, over `scale`. A missing number is taken to be `mean`.
  double mean = 0;
  double offset = 0;
  double scale = 1;
  /// A further input then says whether the number is missing.
  bool marks_missing = false;
  /// The training rows had one number, so the model knows nothing of others. Each is taken to be `mean`.
  bool has_one_value = false;
  /// As `Amount::unit` gives it.
  std::string unit{};
  /// Unset if the training file's dates did not depend on it.
  std::optional<bool> day_first{};
  /// The lengths in seconds of the cycles, such as the day, that each add a sine and a cosine.
  std::vector<double> cycles{};
};

/// What was fitted to a training file, and is kept in a model's notes.
struct Coding {
  /// Throws InputError if they have none, or a damaged one.
  static Coding from(const Notes& notes);
  [[nodiscard]] Notes notes() const;
  /// The inputs of a sample.
  [[nodiscard]] std::size_t width() const;

  /// The inputs of Troupe 0.1's models have version 1, whose rows are held out by position.
  int version = 2;
  std::vector<Feature> features{};
  /// A number for a regression, and otherwise a category.
  Feature label{};
  /// Unset in version 1, and for classes.
  std::optional<bool> standardizes_label{};
  /// As the file spells them, in the order of their numbers.
  std::vector<std::string> classes{};
  /// Every spelling of the classes, if some class has several and nothing has settled whether they are one.
  std::vector<std::string> label_spellings{};
  std::size_t columns = 0;
  /// The training file's header. Empty if it had none, and in version 1.
  std::vector<std::string> header{};
  /// The columns that were left out as identifiers or free text.
  std::vector<std::size_t> identifiers{};
  char separator = ',';
  char decimal_mark = '.';
  /// False if the file had only plain whole numbers.
  bool knows_decimal_mark = false;
};

}  // namespace troupe::csv
