#include "troupe/csv.hpp"

#include <numeric>

#include "storage/csv/marks.hpp"
#include "storage/csv/matching.hpp"
#include "storage/csv/reading.hpp"
#include "storage/csv/samples.hpp"
#include "storage/csv/stray_quotes.hpp"

namespace troupe {
namespace {

using csv::Coding;
using csv::Sheet;

Data inputs_in(std::string_view text, const std::string& source, const Notes& notes, const CsvLayout& layout) {
  Coding coding = Coding::from(notes);
  const bool has_one_input = coding.features.size() == 1;
  Sheet sheet(text, source, {layout.separator, coding.separator, !has_one_input || coding.separator == ' '});
  // One column of decimal commas has no separator to tell it from two columns.
  if (!layout.separator && sheet.separator() == ',' && has_one_input && coding.decimal_mark == ',')
    sheet = Sheet(text, source, {coding.separator});
  refuse_stray_quotes(sheet);
  if (sheet.rows() > 0) {
    // A job's `header = true` is about its training file. The model knows that header when it sees it.
    const bool knows_header = layout.header == true && (!coding.header.empty() || !coding.features[0].name.empty());
    match_columns(sheet, coding, knows_header ? std::nullopt : layout.header, csv::Label::none);
  }
  settle_marks(coding, sheet, layout, false);
  const csv::Table table(sheet, sheet.rows_with_empty_ones(), coding, false);
  std::vector<std::size_t> all(table.rows.size());
  std::iota(all.begin(), all.end(), 0);
  return samples_of(table, all, coding, {.notes = notes});
}

}  // namespace

CsvData read_csv(const std::filesystem::path& file, const CsvOptions& options) {
  return csv::read_labelled(file, options, {.of_job = options.seed});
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
