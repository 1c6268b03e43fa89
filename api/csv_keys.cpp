#include "api/job_keys.hpp"
#include "storage/csv/reading.hpp"
#include "storage/csv/split.hpp"

namespace troupe {
namespace {

std::optional<char> read_character(const JobSection& data, std::string_view key) {
  if (!data.has(key)) return std::nullopt;
  const auto text = data.required<std::string>(key);
  if (text == "\\t") return '\t';
  if (text.size() != 1) data.refuse(key, "must be one character");
  return text[0];
}

}  // namespace

CsvLayout read_csv_layout(const JobSection& data) {
  CsvLayout layout{.separator = read_character(data, "separator"),
                   .decimal_mark = read_character(data, "decimal_mark")};
  data.read("header", layout.header);
  data.read("day_first", layout.day_first);
  return layout;
}

DataKeys read_csv_keys(const JobSection& data, std::string_view loss, std::uint64_t seed) {
  data.allow({"format", "shuffle", "train", "validation", "test", "label", "regression", "ignore", "categories",
              "standardize", "standardize_label", "exact_labels", "validation_share", "split_seed", "header",
              "separator", "decimal_mark", "day_first", "local"});
  CsvOptions options{.regression = loss == "mse"};
  data.read("label", options.label);
  data.read("regression", options.regression);
  data.read("ignore", options.ignore);
  data.read("categories", options.categories);
  data.read("standardize", options.standardize);
  data.read("standardize_label", options.standardize_label);
  data.read("validation_share", options.validation_share);
  data.read("split_seed", options.seed);
  data.read("exact_labels", options.exact_labels);
  options.layout = read_csv_layout(data);
  if (options.standardize_label == true && !options.regression)
    data.refuse("standardize_label", "is only for a regression");
  if (options.validation_share < 0 || options.validation_share >= 1)
    data.refuse("validation_share", "must be at least 0 and below 1");
  if (options.validation_share > 0 && data.has("validation"))
    data.refuse("validation_share", "cannot stand beside data.validation");

  const csv::Seeds seeds{.of_job = seed, .is_split_seed_given = data.has("split_seed")};
  const auto read = [&](std::string_view name) {
    return [options, seeds, path = data.required<std::string>(name)](const Notes& notes, double share) {
      CsvOptions own = options;
      own.like = notes;
      own.validation_share = share;
      return csv::read_labelled(path, own, seeds);
    };
  };
  const auto whole = [&](std::string_view name) -> DataKeys::Split {
    return [read_file = read(name)](const Notes& notes) { return read_file(notes, 0).samples; };
  };
  DataKeys keys{.is_fitted = true};
  if (data.has("train")) {
    const double share = options.validation_share;
    // A job that says nothing of validation holds out what its saved model did.
    keys.train = [read_file = read("train"), share,
                  is_said = data.has("validation_share") || data.has("validation")](const Notes& notes) {
      return read_file(notes, is_said ? share : csv::Split::from(notes).value_or(csv::Split()).share).samples;
    };
    // A saved model is scored on the share that it held out. In training, the notes are the training data's.
    keys.validation = [read_file = read("train"), share](const Notes& notes) {
      const double held_out = share > 0 ? share : csv::Split::from(notes).value_or(csv::Split()).share;
      return held_out > 0 ? read_file(notes, held_out).held_out : nullptr;
    };
    if (share > 0) {
      keys.train_and_validation = [read_file = read("train"), share](const Notes& notes) {
        const CsvData table = read_file(notes, share);
        return std::pair(table.samples, table.held_out);
      };
    }
  }
  if (data.has("validation")) keys.validation = whole("validation");
  if (keys.train && data.has("local") && data.required<bool>("local")) {
    if (!data.has("validation"))
      data.refuse("local", "needs data.validation, by which all nodes code their columns alike");
    keys.train = [own = whole("train"), shared = keys.validation](const Notes& notes) {
      return own(notes.empty() ? shared({})->notes() : notes);
    };
  }
  if (data.has("test")) keys.test = whole("test");
  keys.inputs = [layout = options.layout](const std::filesystem::path& file, const Notes& notes) {
    return read_csv_inputs(file, notes, layout);
  };
  return keys;
}

}  // namespace troupe
