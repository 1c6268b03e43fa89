#include "troupe/csv.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/check.hpp"
#include "storage/csv/columns.hpp"
#include "storage/csv/decimal_mark.hpp"
#include "storage/csv/fitting.hpp"
#include "storage/csv/samples.hpp"

namespace troupe {
namespace {

using csv::Coding;
using csv::Sheet;

/// The rows that are kept and those that are held out, each in the file's order.
std::array<std::vector<std::size_t>, 2> split_rows(const Sheet& sheet, double share, std::uint64_t seed) {
  const auto count = static_cast<std::size_t>(std::llround(share * static_cast<double>(sheet.rows())));
  if (share > 0 && (count == 0 || count == sheet.rows()))
    sheet.refuse(fmt::format("its {} rows are too few for a validation_share of {}", sheet.rows(), share));
  std::array<std::vector<std::size_t>, 2> parts;
  Random random(seed);
  for (std::size_t row = 0; row < sheet.rows(); ++row)
    parts[random.below(sheet.rows() - row) < count - parts[1].size() ? 1 : 0].push_back(row);
  return parts;
}

void settle_decimal_mark(Coding& coding, const Sheet& sheet, const CsvLayout& layout, bool has_label) {
  std::optional<char> mark = layout.decimal_mark;
  require(!mark || mark == '.' || mark == ',', "csv: decimal_mark must be a point or a comma");
  if (!mark) {
    std::vector<std::size_t> columns;
    for (const csv::Feature& feature : coding.features) {
      if (feature.is_numeric()) columns.push_back(feature.position);
    }
    if (has_label && coding.label.is_numeric()) columns.push_back(coding.label.position);
    const bool is_alike = coding.knows_decimal_mark && coding.separator == sheet.separator();
    mark = decimal_mark_of(sheet, columns, is_alike ? std::optional(coding.decimal_mark) : std::nullopt);
  }
  coding.knows_decimal_mark = mark.has_value();
  coding.decimal_mark = mark.value_or(sheet.separator() == ';' ? ',' : '.');
}

Data inputs_in(std::string_view text, const std::string& source, const Notes& notes, const CsvLayout& layout) {
  Coding coding = Coding::from(notes);
  Sheet sheet(text, source, layout.separator);
  // One column of decimal commas has no separator to tell it from two columns.
  if (!layout.separator && sheet.separator() == ',' && coding.features.size() == 1 && coding.decimal_mark == ',')
    sheet = Sheet(text, source, coding.separator);
  // A job's `header = true` is about its training file. The model knows that header when it sees it.
  const bool knows_header = layout.header == true && !coding.features[0].name.empty();
  match_columns(sheet, coding, knows_header ? std::nullopt : layout.header, false);
  settle_decimal_mark(coding, sheet, layout, false);
  return samples_of(sheet, sheet.rows_with_empty_ones(), coding, notes, false);
}

}  // namespace

CsvData read_csv(const std::filesystem::path& file, const CsvOptions& options) {
  require(options.validation_share >= 0 && options.validation_share < 1, "csv: validation_share must be in [0, 1)");
  Sheet sheet(Sheet::text_of(file), file.string(), options.layout.separator);
  const bool is_fitted = !options.like.empty();
  Coding coding = is_fitted ? Coding::from(options.like) : choose_columns(sheet, options);
  if (is_fitted) match_columns(sheet, coding, options.layout.header, true);
  settle_decimal_mark(coding, sheet, options.layout, true);
  const auto [kept, held_out] = split_rows(sheet, options.validation_share, options.seed);
  if (!is_fitted) fit(coding, sheet, kept, options);
  const Notes notes = is_fitted ? options.like : coding.notes();
  return {samples_of(sheet, kept, coding, notes, true),
          held_out.empty() ? nullptr : samples_of(sheet, held_out, coding, notes, true)};
}

Data read_csv_inputs(const std::filesystem::path& file, const Notes& notes, const CsvLayout& layout) {
  return inputs_in(Sheet::text_of(file), file.string(), notes, layout);
}

Batch parse_csv_inputs(std::string_view text, const Notes& notes, const CsvLayout& layout) {
  const Data inputs = inputs_in(text, "the text", notes, layout);
  std::vector<std::uint64_t> indices(inputs->size());
  std::iota(indices.begin(), indices.end(), 0);
  Batch batch(inputs->schema(), indices.size());
  inputs->read({.indices = indices}, batch);
  return batch;
}

}  // namespace troupe
