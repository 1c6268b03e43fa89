#include "api/job_keys.hpp"
#include "troupe/csv.hpp"

namespace troupe {
namespace {

std::optional<char> read_character(const Section& data, std::string_view key) {
  if (!data.has(key)) return std::nullopt;
  const auto text = data.required<std::string>(key);
  if (text == "\\t") return '\t';
  if (text.size() != 1) data.refuse(key, "must be one character");
  return text[0];
}

}  // namespace

CsvLayout read_csv_layout(const Section& data) {
  CsvLayout layout{.separator = read_character(data, "separator"),
                   .decimal_mark = read_character(data, "decimal_mark")};
  data.read("header", layout.header);
  return layout;
}

DataKeys read_csv_keys(const Section& data, std::string_view loss, std::uint64_t seed) {
  data.allow({"format", "shuffle", "train", "validation", "test", "label", "regression", "ignore", "categories",
              "standardize", "standardize_label", "validation_share", "header", "separator", "decimal_mark"});
  CsvOptions options{.regression = loss == "mse", .seed = seed};
  data.read("label", options.label);
  data.read("regression", options.regression);
  data.read("ignore", options.ignore);
  data.read("categories", options.categories);
  data.read("standardize", options.standardize);
  data.read("standardize_label", options.standardize_label);
  data.read("validation_share", options.validation_share);
  options.layout = read_csv_layout(data);
  if (options.standardize_label == true && !options.regression)
    data.refuse("standardize_label", "is only for a regression");
  if (options.validation_share < 0 || options.validation_share >= 1)
    data.refuse("validation_share", "must be at least 0 and below 1");
  if (options.validation_share > 0 && data.has("validation"))
    data.refuse("validation_share", "cannot stand beside data.validation");

  const auto split = [&](std::string_view name, Data CsvData::* part) -> DataKeys::Split {
    return [options, part, is_train = name == "train", path = data.required<std::string>(name)](const Notes& notes) {
      CsvOptions own = options;
      own.like = notes;
      if (!is_train) own.validation_share = 0;
      return read_csv(path, own).*part;
    };
  };
  DataKeys keys{.train = split("train", &CsvData::samples), .is_fitted = true};
  if (options.validation_share > 0) keys.validation = split("train", &CsvData::held_out);
  if (data.has("validation")) keys.validation = split("validation", &CsvData::samples);
  if (data.has("test")) keys.test = split("test", &CsvData::samples);
  keys.inputs = [layout = options.layout](const std::filesystem::path& file, const Notes& notes) {
    return read_csv_inputs(file, notes, layout);
  };
  return keys;
}

}  // namespace troupe
