#include "storage/text/libsvm.hpp"

#include <algorithm>
#include <unordered_set>

#include "core/saved_keys.hpp"
#include "storage/text/lines.hpp"
#include "storage/text/records.hpp"

namespace troupe {
namespace {

void parse_feature(std::string_view word, const LibsvmOptions& options, RecordWriter::Field& input) {
  const std::size_t colon = word.find(':');
  if (colon == std::string_view::npos) reject("expected index:value, but found {}", quoted_word(word));
  if (word.starts_with("qid:")) return;
  std::uint64_t index = parse_key(word.substr(0, colon), "an index");
  if (options.features > 0) {
    require(index - options.first_index < options.features,
            "the index {} is not from {} to {}; check `features` and `first_index`", index, options.first_index,
            options.first_index + options.features - 1);
    index -= options.first_index;
  }
  input.keys.push_back(index);
  input.values.push_back(parse_number(word.substr(colon + 1), "a value"));
}

Reading reading_of(std::string_view format, Data (*read)(const std::filesystem::path&, const LibsvmOptions&),
                   const std::filesystem::path& path, const LibsvmOptions& options) {
  const Json keys = {{"format", format}, {"features", options.features}, {"first_index", options.first_index}};
  return {.notes = {{data_note, to_line(keys)}}, .prepared_for = [=](const Notes& model) {
            const LibsvmOptions wanted = options_for(options, model);
            const bool is_same = wanted.features == options.features && wanted.first_index == options.first_index;
            return is_same ? nullptr : read(path, wanted);
          }};
}

}  // namespace

LibsvmOptions options_for(LibsvmOptions options, const Notes& model) {
  const auto features = saved_key<std::size_t>(model, data_note, "/features");
  if (features.value_or(0) == 0) return options;
  // The model's own tensors refuse another width, unless they are to be trained anew.
  if (options.features == 0) options.features = *features;
  options.first_index = own_or_saved("first_index", options.first_index, LibsvmOptions().first_index,
                                     saved_key<std::uint64_t>(model, data_note, "/first_index"));
  return options;
}

Data read_libsvm(const std::filesystem::path& path, const LibsvmOptions& options) {
  require(options.features <= widest_dense_column, "features is {}, but a dense input can have at most {}",
          options.features, widest_dense_column);
  Schema schema = {options.features == 0 ? Column{"input", ColumnType::keys}
                                         : Column{"input", ColumnType::dense, {options.features}}};
  if (options.has_labels) schema.push_back({"target"});
  RecordWriter writer(schema);
  bool follows_comment = false;
  for_each_numbered_line(path, [&](const Line& line) {
    Words words(line.text.substr(0, line.text.find('#')));
    std::string_view word = words.next();
    // Blank lines beside a comment belong to it.
    const bool blanks_are_samples = !std::exchange(follows_comment, word.empty()) && !options.has_labels;
    if (word.empty()) return;
    for (std::uint64_t i = 0; blanks_are_samples && i < line.blanks_before; ++i) writer.end_sample();
    if (options.has_labels || word.find(':') == std::string_view::npos) {
      const float label = parse_number(std::exchange(word, words.next()), "a label");
      if (options.has_labels) writer[1].values = {options.binary_labels && label == -1 ? 0 : label};
    }
    for (; !word.empty(); word = words.next()) parse_feature(word, options, writer[0]);
    writer.end_sample();
  });
  return writer.finish(reading_of("libsvm", read_libsvm, path, options));
}

Data read_rankings(const std::filesystem::path& path, const LibsvmOptions& options) {
  require(options.features > 0, "rankings need the number of features");
  require(options.features <= most_ranking_features, "features is {}, but rankings can have at most {}",
          options.features, most_ranking_features);
  RecordWriter writer({{"input", ColumnType::keys}, {"candidates", ColumnType::keys}});
  std::uint64_t without_order = 0;
  const auto end_query = [&] {
    const auto [lowest, highest] = std::ranges::minmax(writer[1].values);
    if (lowest == highest) ++without_order;
    writer.end_sample();
  };
  std::unordered_set<std::uint64_t> seen;
  std::uint64_t query = 0;
  for_each_line(path, [&](std::string_view line) {
    Words words(line.substr(0, line.find('#')));
    std::string_view word = words.next();
    if (word.empty()) return;
    const bool has_label = options.has_labels || !word.starts_with("qid:");
    const float label = has_label ? parse_number(std::exchange(word, words.next()), "a label") : 0;
    require(word.starts_with("qid:"), "expected qid:N after the label, but found {}", quoted_word(word));
    if (const std::uint64_t own = parse_key(word.substr(4), "a qid"); seen.empty() || own != query) {
      if (!seen.empty()) end_query();
      require(seen.insert(query = own).second,
              "qid:{} comes again after other queries; keep each query's lines together", own);
    }
    const std::size_t before = writer[0].keys.size();
    for (word = words.next(); !word.empty(); word = words.next()) parse_feature(word, options, writer[0]);
    writer[1].keys.push_back(writer[0].keys.size() - before);
    writer[1].values.push_back(label);
  });
  if (!seen.empty()) end_query();
  Reading reading = reading_of("rankings", read_rankings, path, options);
  if (without_order > 0) {
    reading.remarks.push_back(fmt::format(
        "{} of {} queries have one label for all their candidates, and are not scored", without_order, seen.size()));
  }
  return writer.finish(std::move(reading));
}

}  // namespace troupe
