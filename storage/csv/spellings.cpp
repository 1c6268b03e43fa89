#include "storage/csv/spellings.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "core/check.hpp"
#include "storage/csv/categories.hpp"
#include "storage/csv/cells.hpp"

namespace troupe::csv {
namespace {

bool has_outputs_for(const Model& model, Schema schema, std::size_t classes) {
  std::ranges::find(schema, "target", &Column::name)->classes = classes;
  try {
    model.check(schema);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

/// "\"q\" and \"Q\"".
std::string example_of(const Coding& coding) {
  std::map<std::string, std::string_view> seen;
  for (const std::string& spelling : coding.label_spellings) {
    const auto [first, is_new] = seen.try_emplace(category_of(spelling, coding.decimal_mark), spelling);
    if (!is_new) return fmt::format("{} and {}", quoted_cell(first->second), quoted_cell(spelling));
  }
  return "";
}

}  // namespace

Data with_a_class_for_each_output(const DataSource& train, const Model& model) {
  Notes notes = train.notes();
  const Schema schema = train.schema();
  if (!notes.contains(coding_note) || std::ranges::count(schema, "target", &Column::name) == 0) return nullptr;
  Coding coding = Coding::from(notes);
  const std::size_t count = coding.label_spellings.size();
  const auto fits = [&](std::size_t classes) { return has_outputs_for(model, schema, classes); };
  // A host's model may take any number of classes, which tells nothing.
  if (count == 0 || !fits(coding.classes.size() + 1) || fits(std::size_t{1} << 30U)) return nullptr;
  require(
      fits(count) && !fits(count + 1),
      "data.train: labels such as {} may be one class or two, and the model's outputs fit neither {} classes nor {}; "
      "set data.exact_labels",
      example_of(coding), coding.classes.size(), count);
  const std::vector<std::string> spellings = std::exchange(coding.label_spellings, {});
  fit_classes(coding, std::vector<std::string_view>(spellings.begin(), spellings.end()), true);
  for (const auto& [name, note] : coding.notes()) notes[name] = note;
  return train.prepared_for(notes);
}

}  // namespace troupe::csv
