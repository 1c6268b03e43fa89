#include <algorithm>
#include <unordered_map>

#include "core/check.hpp"
#include "core/text.hpp"
#include "storage/text/lines.hpp"
#include "storage/text/records.hpp"

namespace troupe {
namespace {

/// What the two formats share: values go to slots, which are checked at the end of each line.
class SlotWriter {
 public:
  explicit SlotWriter(const SlotOptions& options) : options_(options), writer_(schema_of(options)) {
    for (const Column& slot : options.slots) expected_.push_back(fmt::format("a value of the slot \"{}\"", slot.name));
  }

  void add(std::size_t slot, std::string_view word) {
    if (options_.slots[slot].type == ColumnType::keys)
      return writer_[slot].keys.push_back(parse_key(word, expected_[slot]));
    writer_[slot].values.push_back(parse_number(word, expected_[slot]));
  }

  void end_line() {
    for (std::size_t i = 0; i < options_.slots.size(); ++i) {
      const Column& slot = options_.slots[i];
      const std::size_t count = writer_[i].values.size();
      if (slot.type == ColumnType::keys || count == element_count(slot.shape)) continue;
      require(count == 0 && !(options_.has_labels && slot.name == options_.label),
              "the slot \"{}\" has {}, but needs {}", slot.name, counted(count, "value"), element_count(slot.shape));
    }
    writer_.end_sample();
  }

  Data finish() { return writer_.finish(); }

 private:
  static Schema schema_of(const SlotOptions& options) {
    Schema schema = options.slots;
    require(!schema.empty(), "no slots are declared");
    require(std::ranges::count(schema, ColumnType::integer, &Column::type) == 0, "a slot must be dense, or hold keys");
    if (options.label.empty()) return schema;
    const auto label = std::ranges::find(schema, options.label, &Column::name);
    require(label != schema.end() && label->type == ColumnType::dense, "the label \"{}\" is not one of the dense slots",
            options.label);
    label->name = "target";
    return schema;
  }

  const SlotOptions& options_;
  RecordWriter writer_;
  std::vector<std::string> expected_;
};

}  // namespace

Data read_multislot(const std::filesystem::path& path, const SlotOptions& options) {
  SlotWriter writer(options);
  std::vector<std::string> expected;
  for (const Column& slot : options.slots) expected.push_back(fmt::format("the count of the slot \"{}\"", slot.name));
  for_each_line(path, [&](std::string_view line) {
    Words words(line);
    for (std::size_t slot = 0; slot < options.slots.size(); ++slot) {
      for (std::uint64_t left = parse_key(words.next(), expected[slot]); left > 0; --left)
        writer.add(slot, words.next());
    }
    if (const std::string_view extra = words.next(); !extra.empty())
      reject("found {} after the last of the {}", quoted_word(extra), counted(options.slots.size(), "declared slot"));
    writer.end_line();
  });
  return writer.finish();
}

Data read_slot_values(const std::filesystem::path& path, const SlotOptions& options) {
  SlotWriter writer(options);
  std::unordered_map<std::string_view, std::size_t> slots;
  for (const Column& slot : options.slots) slots.emplace(slot.name, slots.size());
  std::vector<bool> is_seen(options.slots.size());
  std::string undeclared;
  for_each_line(path, [&](std::string_view line) {
    Words words(line);
    for (std::string_view word = words.next(); !word.empty(); word = words.next()) {
      if (word.find(':') == std::string_view::npos) reject("expected slot:value, but found {}", quoted_word(word));
      // A name may have a colon. If none is declared so, it is the value that has, and that is refused.
      auto slot = slots.find(word.substr(0, word.rfind(':')));
      if (slot == slots.end()) slot = slots.find(word.substr(0, word.find(':')));
      if (slot == slots.end()) {
        if (undeclared.empty()) undeclared = quoted_word(word);
        continue;
      }
      writer.add(slot->second, word.substr(slot->first.size() + 1));
      is_seen[slot->second] = true;
    }
    writer.end_line();
  });
  std::vector<std::string_view> unseen;
  for (const Column& slot : options.slots) {
    if (!is_seen[slots.at(slot.name)] && slot.name != options.label) unseen.push_back(slot.name);
  }
  const bool has_inputs = unseen.size() + (options.label.empty() ? 0 : 1) < options.slots.size();
  require(has_inputs, "{}: no line has any of the declared slots, apart from the label", path.string());
  require(unseen.empty() || undeclared.empty() || !options.needs_every_slot,
          "{}: no line has the declared slot \"{}\", but there are undeclared ones, as in {}", path.string(),
          fmt::join(unseen, "\" or \""), undeclared);
  return writer.finish();
}

}  // namespace troupe
