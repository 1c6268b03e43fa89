#include <unordered_set>

#include "core/check.hpp"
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

}  // namespace

Data read_libsvm(const std::filesystem::path& path, const LibsvmOptions& options) {
  Schema schema = {options.features == 0 ? Column{"input", ColumnType::keys}
                                         : Column{"input", ColumnType::dense, {options.features}}};
  if (options.has_labels) schema.push_back({"target"});
  RecordWriter writer(schema);
  for_each_line(path, [&](std::string_view line) {
    Words words(line.substr(0, line.find('#')));
    std::string_view word = words.next();
    if (word.empty()) return;
    if (options.has_labels || word.find(':') == std::string_view::npos) {
      const float label = parse_number(std::exchange(word, words.next()), "a label");
      if (options.has_labels) writer[1].values = {options.binary_labels && label == -1 ? 0 : label};
    }
    for (; !word.empty(); word = words.next()) parse_feature(word, options, writer[0]);
    writer.end_sample();
  });
  return writer.finish();
}

Data read_rankings(const std::filesystem::path& path, const LibsvmOptions& options) {
  require(options.features > 0, "rankings need the number of features");
  RecordWriter writer({{"input", ColumnType::keys}, {"candidates", ColumnType::keys}});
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
      if (!seen.empty()) writer.end_sample();
      require(seen.insert(query = own).second,
              "qid:{} comes again after other queries; keep each query's lines together", own);
    }
    const std::size_t before = writer[0].keys.size();
    for (word = words.next(); !word.empty(); word = words.next()) parse_feature(word, options, writer[0]);
    writer[1].keys.push_back(writer[0].keys.size() - before);
    writer[1].values.push_back(label);
  });
  if (!seen.empty()) writer.end_sample();
  return writer.finish();
}

}  // namespace troupe
