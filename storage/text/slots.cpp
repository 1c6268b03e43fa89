#include "storage/text/slots.hpp"

#include <algorithm>
#include <deque>

#include "core/saved_keys.hpp"
#include "core/text.hpp"
#include "storage/text/records.hpp"
#include "storage/text/slot_names.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

const Column* find_slot(const SlotOptions& options, std::string_view name) {
  const auto found = std::ranges::find(options.slots, name, &Column::name);
  return found == options.slots.end() ? nullptr : &*found;
}

bool can_weigh(const Column* slot) {
  return slot != nullptr && slot->type == ColumnType::dense && element_count(slot->shape) == 1;
}

Schema schema_of(const SlotOptions& options) {
  require(!options.slots.empty(), "no slots are declared");
  const Column* label = find_slot(options, options.label);
  require(options.label.empty() || (label != nullptr && label->type == ColumnType::dense),
          "the label \"{}\" is not one of the dense slots", options.label);
  require(options.weight.empty() || (can_weigh(find_slot(options, options.weight)) && options.weight != options.label),
          "the weight \"{}\" must be a dense slot of one number, and not the label", options.weight);
  Schema schema = options.slots;
  for (Column& slot : schema) {
    require(slot.type != ColumnType::integer, "a slot must be dense, or hold keys");
    require(element_count(slot.shape) <= widest_dense_column, "the slot \"{}\" is {} wide, but can be at most {}",
            slot.name, element_count(slot.shape), widest_dense_column);
    if (slot.name == options.label) {
      slot.name = "target";
    } else if (slot.name == options.weight) {
      slot.name = "weight";
    } else if (slot.name == "weight" || (slot.name == "target" && label != nullptr)) {
      slot.name = "slot:" + slot.name;
    }
  }
  return schema;
}

/// A slot's rows go by its name, so under another name it would find none that are trained.
void refuse_renamed_slots(const SlotOptions& options, const Notes& model, const std::vector<std::string>& saved) {
  const auto is_new = [&](const Column& slot) {
    return slot.type == ColumnType::keys && std::ranges::count(saved, slot.name) == 0;
  };
  const auto added = std::ranges::find_if(options.slots, is_new);
  if (added == options.slots.end()) return;
  for (const std::string& name : saved) {
    const bool is_input = name != saved_key<std::string>(model, data_note, "/label") &&
                          name != saved_key<std::string>(model, data_note, "/weight");
    require(!is_input || find_slot(options, name) != nullptr,
            "data.slots has \"{}\" but not \"{}\", which the model was trained with", added->name, name);
  }
}

/// With the weight and `keep_zero` that the model was trained with.
SlotOptions options_for(SlotOptions options, const Notes& model) {
  auto keep_zero = saved_key<bool>(model, data_note, "/keep_zero");
  auto weight = saved_key<std::string>(model, data_note, "/weight");
  if (!keep_zero && is_from_0_1(model)) {
    keep_zero = true;
    if (options.label != "weight") weight = "weight";
  }
  if (keep_zero) {
    require(options.keep_zero.value_or(*keep_zero) == *keep_zero,
            "data.keep_zero is {}, but the model was trained with {}", !*keep_zero, *keep_zero);
    options.keep_zero = keep_zero;
  }
  if (const auto saved = saved_key<std::vector<std::string>>(model, data_note, "/slots")) {
    refuse_renamed_slots(options, model, *saved);
    require(options.weight == weight || std::ranges::count(*saved, options.weight) == 0,
            "data.weight is \"{}\", but the model was trained with that slot as an input", options.weight);
  }
  if (options.weight.empty() && weight && can_weigh(find_slot(options, *weight))) options.weight = *weight;
  return options;
}

/// What the two formats share: values go to slots, which are checked at the end of each line.
class SlotWriter {
 public:
  SlotWriter(const SlotOptions& options, const Notes& model)
      : options_(options), writer_(schema_of(options)), needs_weights_(!is_from_0_1(model)) {
    for (const Column& slot : options.slots) expected_.push_back(fmt::format("a value of the slot \"{}\"", slot.name));
  }

  void begin_line(const Line& line) {
    for (std::uint64_t i = 0; !options_.has_labels && i < line.blanks_before; ++i) writer_.end_sample();
  }

  void add(std::size_t slot, std::string_view word) {
    if (options_.slots[slot].type == ColumnType::dense)
      return writer_[slot].values.push_back(parse_number(word, expected_[slot]));
    const std::uint64_t key = parse_key(word, expected_[slot]);
    if (key != 0 || options_.keep_zero.value_or(false)) return writer_[slot].keys.push_back(key);
    ++dropped_zeros_;
  }

  void end_line() {
    for (std::size_t i = 0; i < options_.slots.size(); ++i) {
      const Column& slot = options_.slots[i];
      if (slot.type == ColumnType::keys) continue;
      const std::vector<float>& values = writer_[i].values;
      const bool is_weight = slot.name == options_.weight;
      const bool is_needed = options_.has_labels && (slot.name == options_.label || (is_weight && needs_weights_));
      if (values.empty() && !is_needed) continue;
      if (values.size() != element_count(slot.shape)) {
        reject("the slot \"{}\" has {}, but needs {}", slot.name, counted(values.size(), "value"),
               element_count(slot.shape));
      }
      require(!is_weight || !options_.has_labels || values[0] >= 0, "the weight {} is negative", values[0]);
    }
    writer_.end_sample();
  }

  Data finish(Reading reading) {
    if (dropped_zeros_ > 0) {
      reading.remarks.push_back(fmt::format("dropped key 0 as padding, {}; data.keep_zero = true makes it a key",
                                            counted(dropped_zeros_, "time")));
    }
    return writer_.finish(std::move(reading));
  }

 private:
  const SlotOptions& options_;
  RecordWriter writer_;
  /// Troupe 0.1 took a missing weight for 0.
  bool needs_weights_;
  std::vector<std::string> expected_;
  std::uint64_t dropped_zeros_ = 0;
};

void parse_multislot(const fs::path& path, const SlotOptions& options, SlotWriter& writer) {
  std::vector<std::string> expected;
  for (const Column& slot : options.slots) expected.push_back(fmt::format("the count of the slot \"{}\"", slot.name));
  for_each_numbered_line(path, [&](const Line& line) {
    writer.begin_line(line);
    Words words(line.text);
    for (std::size_t slot = 0; slot < options.slots.size(); ++slot) {
      for (std::uint64_t left = parse_key(words.next(), expected[slot]); left > 0; --left)
        writer.add(slot, words.next());
    }
    if (const std::string_view extra = words.next(); !extra.empty())
      reject("found {} after the last of the {}", quoted_word(extra), counted(options.slots.size(), "declared slot"));
    writer.end_line();
  });
}

/// Returns whether the values come first. The first lines are held back until they have told that, as a pipe can be
/// read only once.
bool parse_slot_values(const fs::path& path, const SlotOptions& options, const Notes& model, SlotWriter& writer,
                       SlotCensus& census) {
  constexpr std::size_t most_held = 256;
  const DeclaredSlots slots(options);
  std::optional<bool> value_first = options.value_first;
  const std::function<void(const Line&)> parse = [&](const Line& line) {
    const bool is_reversed = value_first.value_or(false);
    writer.begin_line(line);
    Words words(line.text);
    for (std::string_view word = words.next(); !word.empty(); word = words.next()) {
      if (word.find(':') == std::string_view::npos)
        reject("expected {}, but found {}", is_reversed ? "value:slot" : "slot:value", quoted_word(word));
      const SlotWord parts = slots.split(word, is_reversed);
      census.add(parts, line);
      if (parts.slot) writer.add(*parts.slot, parts.value);
    }
    census.end_line();
    writer.end_line();
  };
  std::deque<std::string> texts;
  std::vector<Line> held;
  const auto release = [&] {
    const auto usual = is_from_0_1(model) ? std::optional(false) : saved_key<bool>(model, data_note, "/value_first");
    parse_line(held.front(), [&](const Line&) { value_first = slots.has_value_first(held, usual); });
    for (const Line& line : held) parse_line(line, parse);
  };
  for_each_numbered_line(path, [&](const Line& line) {
    if (value_first) return parse(line);
    held.push_back({texts.emplace_back(line.text), texts.emplace_back(line.file), line.number, line.blanks_before});
    if (held.size() == most_held) release();
  });
  if (!value_first && !held.empty()) release();
  return value_first.value_or(false);
}

Json format_keys(SlotFormat format, const SlotOptions& options) {
  Json keys = {{"format", format == SlotFormat::multislot ? "multislot" : "slot_values"},
               {"slots", Json::array()},
               {"dense", Json::object()},
               {"label", options.label},
               {"weight", options.weight},
               {"keep_zero", options.keep_zero.value_or(false)}};
  for (const Column& slot : options.slots) {
    keys["slots"].push_back(slot.name);
    const bool is_plain = slot.shape.empty() && (slot.name == options.label || slot.name == options.weight);
    if (slot.type == ColumnType::dense && !is_plain) keys["dense"][slot.name] = element_count(slot.shape);
  }
  return keys;
}

}  // namespace

Data read_slots(const fs::path& path, SlotFormat format, const SlotOptions& options, const Notes& model) {
  const SlotOptions used = options_for(options, model);
  SlotWriter writer(used, model);
  Json keys = format_keys(format, used);
  Reading reading;
  std::shared_ptr<SlotCensus> census;
  if (format == SlotFormat::multislot) {
    parse_multislot(path, used, writer);
  } else {
    census = std::make_shared<SlotCensus>(used);
    keys["value_first"] = parse_slot_values(path, used, model, writer, *census);
    census->check(path, model);
    reading.notes[passed_over_note] = census->passed_over(model);
  }
  reading.notes[data_note] = to_line(keys);
  reading.prepared_for = [path, format, used, census](const Notes& other) -> Data {
    const SlotOptions wanted = options_for(used, other);
    if (wanted.weight != used.weight || wanted.keep_zero.value_or(false) != used.keep_zero.value_or(false))
      return read_slots(path, format, used, other);
    if (census && other.contains(passed_over_note)) census->check(path, other);
    return nullptr;
  };
  return writer.finish(std::move(reading));
}

Data read_multislot(const fs::path& path, const SlotOptions& options) {
  return read_slots(path, SlotFormat::multislot, options, {});
}

Data read_slot_values(const fs::path& path, const SlotOptions& options) {
  return read_slots(path, SlotFormat::slot_values, options, {});
}

}  // namespace troupe
