#include "storage/csv/reading.hpp"

#include <numeric>

#include "core/check.hpp"
#include "core/description.hpp"
#include "core/text.hpp"
#include "storage/csv/columns.hpp"
#include "storage/csv/fitting.hpp"
#include "storage/csv/marks.hpp"
#include "storage/csv/matching.hpp"
#include "storage/csv/remarks.hpp"
#include "storage/csv/samples.hpp"
#include "storage/csv/split.hpp"
#include "storage/csv/stray_quotes.hpp"

namespace troupe::csv {
namespace {

/// Samples keep this, to be read again for a saved model when the file may be gone.
struct Request {
  std::string source;
  std::shared_ptr<const std::string> text;
  CsvOptions options;
  Seeds seeds;
};

CsvData read(const Request& request);

/// Weights without a coding may still say that they answer in the file's units.
bool wants_plain_label(const Notes& notes) {
  const Labels labels(notes);
  return notes.contains("scale") && labels.mean == 0 && labels.deviation == 1;
}

/// Whether reading with either notes as `like` gives the same.
bool reads_alike(const Notes& one, const Notes& other) {
  const auto is_same = [&](const char* name) {
    return one.contains(name) ? other.contains(name) && one.at(name) == other.at(name) : !other.contains(name);
  };
  return is_same(coding_note) && is_same(split_note) && is_same(new_labels_note) && is_same(new_inputs_note);
}

std::function<Data(const Notes&)> preparer(const Request& request, const Notes& own, Data CsvData::* part) {
  return [request, own, part](const Notes& model) -> Data {
    const Notes& like = request.options.like;
    if (!model.contains(coding_note)) {
      if (!wants_plain_label(model) || !own.contains("scale") || wants_plain_label(own)) return nullptr;
    } else if (reads_alike(model, own) || (reads_alike(model, like) && is_described(model) == is_described(like))) {
      return nullptr;
    }
    Request again = request;
    again.options.like = model;
    return read(again).*part;
  };
}

/// Takes the header, and finds the saved coding's columns in the sheet.
Coding matched_coding(Sheet& sheet, const Coding& saved, const CsvOptions& options) {
  if (sheet.rows() == 0) sheet.refuse("it has no rows");
  const Label label = options.like.contains(new_labels_note) ? Label::chosen_anew : Label::saved;
  Coding coding = saved;
  match_columns(sheet, coding, options.layout.header, label);
  if (sheet.rows() == 0) sheet.refuse("it has a header but no rows");
  if (saved.version > 1) refuse_totals(sheet);
  require_agreement(options, saved, coding, sheet, label);
  if (label == Label::chosen_anew) choose_new_label(coding, sheet, options);
  return coding;
}

/// Also writes the split into `notes`.
Sides split_rows(const Table& table, const Coding& coding, const Request& request, Notes& notes) {
  const CsvOptions& options = request.options;
  std::optional<Split> saved = options.like.contains(coding_note) ? Split::from(options.like) : std::nullopt;
  Split split = saved.value_or(Split{.seed = coding.version == 1 ? request.seeds.of_job : options.seed});
  // A fresh first layer has learnt from no row, and other columns give other hashes.
  if (options.like.contains(new_inputs_note)) {
    split = {.seed = request.seeds.is_split_seed_given ? options.seed : split.seed};
    saved.reset();
  }
  require(!request.seeds.is_split_seed_given || split.seed == options.seed,
          "data.split_seed is {}, but the saved model's rows were split by {}", options.seed, split.seed);
  Sides sides;
  if (coding.version == 1) {
    require(split.share == 0 || options.validation_share == 0 || split.share == options.validation_share,
            "a validation_share of {} would score rows that the model was trained on, since it held out a share of {}",
            options.validation_share, split.share);
    split.share = options.validation_share;
    sides = split_by_position(table.sheet, split.share, split.seed);
  } else {
    // The notes of other data, and not of a model, are for validation, for a test, or for another node's rows.
    const bool is_trained_on = !saved || is_described(options.like) || options.like.contains(new_labels_note);
    sides = split_by_contents(table, coding, options.validation_share, split, !saved, is_trained_on);
  }
  notes[split_note] = split.note();
  return sides;
}

CsvData read(const Request& request) {
  const CsvOptions& options = request.options;
  const std::optional<Coding> earlier =
      options.like.contains(coding_note) ? std::optional(Coding::from(options.like)) : std::nullopt;
  const std::optional<Coding> saved = options.like.contains(new_inputs_note) ? std::nullopt : earlier;
  const bool fits_label = !earlier || options.like.contains(new_labels_note);
  Sheet sheet(
      *request.text, request.source,
      {.given = options.layout.separator, .of_training = saved ? std::optional(saved->separator) : std::nullopt});
  // A run of Troupe 0.1 goes on with the rows that it had.
  if (!options.like.contains(begun_by_0_1_note)) refuse_stray_quotes(sheet);
  if (!saved) take_header(sheet, options);
  Coding coding = saved ? matched_coding(sheet, *saved, options)
                        : choose_columns(sheet, earlier ? with_choices_of(*earlier, sheet, options) : options);
  if (!saved && !fits_label) keep_label(coding, *earlier);
  settle_marks(coding, sheet, options.layout, true);

  std::vector<std::size_t> rows(sheet.rows());
  std::iota(rows.begin(), rows.end(), 0);
  Table table(sheet, std::move(rows), coding, true);
  if (!saved) find_constants(coding, table, options.standardize);
  Notes notes = {{data_note, R"({"format":"csv"})"}};
  const Sides sides = split_rows(table, coding, request, notes);

  if (!saved) fit_inputs(coding, table, sides.training, options.standardize, positions_of(sheet, options.categories));
  if (fits_label) {
    std::optional<bool> standardize = options.standardize_label;
    if (!saved && !standardize && wants_plain_label(options.like)) standardize = false;
    fit_label(coding, table, sides.training, standardize, options.exact_labels);
  }
  for (const auto& [name, note] : fits_label || !saved ? coding.notes() : options.like) {
    if (name == coding_note || name == "classes" || name == "scale") notes[name] = note;
  }

  std::vector<std::string> remarks = remarks_on(fits_label || !saved ? coding : *saved);
  remarks.insert(remarks.begin(),
                 fmt::format("{}: {}{}, each as {}", request.source, counted(sheet.rows(), "row"),
                             sides.held_out.empty() ? "" : fmt::format(" ({} held out)", sides.held_out.size()),
                             counted(coding.width(), "input")));
  CsvData data{
      samples_of(table, sides.training, coding, {notes, remarks, preparer(request, notes, &CsvData::samples)})};
  if (!sides.held_out.empty())
    data.held_out =
        samples_of(table, sides.held_out, coding, {notes, {}, preparer(request, notes, &CsvData::held_out)});
  return data;
}

}  // namespace

CsvData read_labelled(const std::filesystem::path& file, const CsvOptions& options, const Seeds& seeds) {
  require(options.validation_share >= 0 && options.validation_share < 1, "csv: validation_share must be in [0, 1)");
  return read({file.string(), std::make_shared<const std::string>(Sheet::text_of(file)), options, seeds});
}

}  // namespace troupe::csv
