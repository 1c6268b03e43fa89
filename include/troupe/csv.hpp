#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "troupe/data.hpp"

namespace troupe {

/// A name in the header, or a number from 0. The last column is also -1.
using CsvColumn = std::variant<std::int64_t, std::string>;

/// What is unset is worked out from the file. Where that is ambiguous, it is an InputError.
struct CsvLayout {
  std::optional<bool> header{};
  std::optional<char> separator{};
  std::optional<char> decimal_mark{};
  /// Whether 01/02/2024 is the first of February.
  std::optional<bool> day_first{};
};

struct CsvOptions {
  CsvColumn label = -1;
  /// The label is a number to estimate, and not a class.
  bool regression = false;
  std::vector<CsvColumn> ignore{};
  /// Columns that hold categories, whatever they look like.
  std::vector<CsvColumn> categories{};
  /// Gives each column of numbers a mean of 0 and a deviation of 1.
  bool standardize = true;
  /// The same for a regression's label. Unset, it is done unless the labels spread between 0 and 1 already.
  /// Reported losses and a predictor's answers are in the file's units either way.
  std::optional<bool> standardize_label{};
  /// About this share of the rows is held out. A row's side follows from its contents and `seed`.
  double validation_share = 0;
  /// A model keeps it, and the one in `like` wins.
  std::uint64_t seed = 0;
  CsvLayout layout{};
  /// The notes of other CSV data, or of a model trained on it. The file is then coded as that data was.
  Notes like{};
  /// Whether labels such as "q" and "Q", or "1.1" and "1.10", are different classes. Unset, the model's outputs decide.
  std::optional<bool> exact_labels{};
};

struct CsvData {
  Data samples{};
  /// Null without a `validation_share`.
  Data held_out{};
};

/// Reads a CSV or TSV file, plain or gzipped, into the columns "input" and "target". Its notes hold what was fitted.
TROUPE_API CsvData read_csv(const std::filesystem::path& file, const CsvOptions& options = {});
/// Rows that need no label, coded for the model that has those notes.
TROUPE_API Data read_csv_inputs(const std::filesystem::path& file, const Notes& notes, const CsvLayout& layout = {});
/// The same, from text such as a request.
TROUPE_API Batch parse_csv_inputs(std::string_view text, const Notes& notes, const CsvLayout& layout = {});

}  // namespace troupe
