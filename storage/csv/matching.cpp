#include "storage/csv/matching.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "core/check.hpp"
#include "core/text.hpp"
#include "storage/csv/cells.hpp"
#include "storage/csv/header.hpp"
#include "storage/csv/values.hpp"

namespace troupe::csv {
namespace {

/// A file may have all of the training file's columns, all but the label, or only those that the model reads.
void match_positions(const Sheet& sheet, Coding& coding, bool needs_label) {
  const auto has = [&](std::size_t count) { return sheet.columns() <= count && count <= sheet.written_columns(); };
  if (has(coding.columns) && (needs_label || sheet.columns() == coding.columns ||
                              coding.label.position + 1 == coding.columns || !has(coding.columns - 1)))
    return;
  if (needs_label || (!has(coding.columns - 1) && !has(coding.features.size()))) {
    sheet.refuse(
        fmt::format("it has {} and no header that the model knows, but the training file had {} with its label",
                    counted(sheet.columns(), "column"), coding.columns));
  }
  for (std::size_t i = 0; i < coding.features.size(); ++i) {
    std::size_t& position = coding.features[i].position;
    position = has(coding.columns - 1) ? position - (position > coding.label.position ? 1 : 0) : i;
  }
}

bool may_be_value_of(const Feature& feature, std::string_view cell, char decimal_mark) {
  if (feature.is_numeric()) return is_value_of(feature, cell);
  if (feature.kind == Kind::words) return words_in(cell).size() > 1;
  return std::ranges::count(feature.categories, category_of(cell, decimal_mark), &Category::key) > 0;
}

/// Whether the first row has something that the features cannot be, and nothing that they can.
bool is_foreign_header(const Sheet& sheet, const Coding& coding) {
  bool has_word_for_number = false;
  bool has_word = false;
  for (const Feature& feature : coding.features) {
    const std::string_view cell = sheet.cell(0, feature.position);
    if (feature.is_numeric() ? is_gap(cell) : is_missing(cell)) continue;
    if (may_be_value_of(feature, cell, coding.decimal_mark)) return false;
    has_word = true;
    has_word_for_number |= feature.is_numeric();
  }
  if (has_word && std::ranges::none_of(coding.features, &Feature::is_numeric))
    refuse_first_row(sheet, "the model knows none of its words");
  return has_word_for_number && sheet.rows() > 1;
}

/// Columns that shared a name, or had none, keep their order.
std::size_t position_in(const Sheet& sheet, const Header& header, const Header& trained, const Feature& feature) {
  const auto [first_trained, end_trained] = trained.equal_range(folded(feature.name));
  if (!feature.name.empty() && std::distance(first_trained, end_trained) <= 1)
    return position_by_name(sheet, header, feature.name);
  // pandas gives a nameless column this name.
  const auto renamed = header.find(fmt::format("unnamed: {}", feature.position));
  if (feature.name.empty() && renamed != header.end()) return renamed->second;
  const auto [first, end] = header.equal_range(folded(feature.name));
  const auto own =
      std::find_if(first_trained, end_trained, [&](const auto& each) { return each.second == feature.position; });
  if (own == end_trained || std::distance(first, end) != std::distance(first_trained, end_trained)) {
    sheet.refuse(fmt::format("it has {} named {}, but the training file had {}",
                             counted(std::distance(first, end), "column"), quoted_cell(feature.name),
                             std::distance(first_trained, end_trained)));
  }
  return std::next(first, std::distance(first_trained, own))->second;
}

}  // namespace

void match_columns(Sheet& sheet, Coding& coding, std::optional<bool> has_header, Label label) {
  const bool needs_label = label != Label::none;
  const Header header = header_of(sheet);
  Header trained;
  for (std::size_t column = 0; column < coding.header.size(); ++column)
    trained.emplace(folded(coding.header[column]), column);
  std::set<std::string> distinct;
  std::size_t named = 0;
  for (const Feature& feature : coding.features) {
    if (feature.name.empty() || !distinct.insert(folded(feature.name)).second) continue;
    named += header.contains(folded(feature.name)) ? 1 : 0;
  }
  // Names that are numbers turn up in rows of data too.
  const bool has_numbers_as_names = std::ranges::any_of(distinct, looks_numeric);
  const bool is_own_header =
      header == trained ||
      (named > 0 && (has_numbers_as_names ? named == distinct.size() : named * 2 >= distinct.size()));
  const bool can_go_by_name =
      !trained.empty() || (distinct.size() == coding.features.size() && !(needs_label && coding.label.name.empty()));

  if (!can_go_by_name || !has_header.value_or(is_own_header)) {
    match_positions(sheet, coding, needs_label);
    if (!has_header) {
      has_header = is_own_header || is_foreign_header(sheet, coding);
      if (*has_header && !is_own_header && !can_go_by_name) refuse_first_row(sheet, "it has words in place of numbers");
    }
  }
  // Without its label, a row that is mostly gaps looks like a title.
  if (!needs_label && !has_header.value_or(true)) sheet.keep_title();
  sheet.take_header(has_header.value_or(true));
  if (!can_go_by_name || sheet.names().empty()) return;
  for (Feature& feature : coding.features) feature.position = position_in(sheet, header, trained, feature);
  if (label == Label::saved) coding.label.position = position_in(sheet, header, trained, coding.label);
}

void require_agreement(const CsvOptions& options, const Coding& saved, const Coding& matched, const Sheet& sheet,
                       Label label) {
  const auto agree = [](bool holds, std::string_view key, std::string_view fact) {
    require(holds, "data.{} contradicts the saved model, {}", key, fact);
  };
  // A number may count this file's columns or the training file's.
  const auto names = [&](const CsvColumn& column, const Feature& before, const Feature& now) {
    if (const auto* name = std::get_if<std::string>(&column)) return folded(*name) == folded(before.name) ? 2 : 0;
    const std::int64_t number = std::get<std::int64_t>(column);
    const auto is_at = [&](std::size_t position, std::size_t columns) {
      return std::cmp_equal(number < 0 ? number + static_cast<std::int64_t>(columns) : number, position) ? 1 : 0;
    };
    return is_at(before.position, saved.columns) + is_at(now.position, sheet.columns());
  };
  for (std::size_t i = 0; i < saved.features.size(); ++i) {
    const Feature& feature = saved.features[i];
    const auto is_listed = [&](const CsvColumn& column) { return names(column, feature, matched.features[i]) == 2; };
    const std::string column = sheet.column_text(matched.features[i].position);
    agree(std::ranges::none_of(options.ignore, is_listed), "ignore", "which reads " + column);
    agree(!feature.is_numeric() || std::ranges::none_of(options.categories, is_listed), "categories",
          "which reads numbers in " + column);
    agree(options.standardize || feature.kind != Kind::number || (feature.offset == 0 && feature.scale == 1),
          "standardize", "whose inputs are standardized");
  }
  if (label != Label::saved) return;
  const bool is_comparable =
      options.label != CsvOptions().label && (options.label.index() == 0 || !saved.label.name.empty());
  agree(!is_comparable || names(options.label, saved.label, matched.label) > 0, "label",
        "whose label is " + sheet.column_text(matched.label.position));
  agree(!options.regression || saved.label.is_numeric(), "regression", "whose label is a class");
  if (options.standardize_label && saved.standardizes_label) {
    agree(options.standardize_label == saved.standardizes_label, "standardize_label",
          *saved.standardizes_label ? "whose label is standardized" : "whose label is not standardized");
  }
  const bool is_exact = !saved.label.categories.empty() && saved.label.categories[0].spelling;
  agree(options.exact_labels != false || !is_exact, "exact_labels", "which has a class for each spelling");
  agree(options.exact_labels != true || saved.label_spellings.empty(), "exact_labels",
        "which has classes with several spellings");
}

}  // namespace troupe::csv
