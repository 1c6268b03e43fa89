#include "storage/text/slot_names.hpp"

#include <algorithm>
#include <locale>
#include <set>

#include "core/characters.hpp"
#include "core/saved_keys.hpp"

namespace troupe {
namespace {

/// More are passed over without a record, so that a file of unique names cannot fill the memory.
constexpr std::size_t most_undeclared = 4096;

/// In lower case, without punctuation.
std::string folded_slot(std::string_view name) {
  std::string plain;
  for (const char letter : name) {
    if (!is_ascii(letter) || !std::ispunct(letter, std::locale::classic())) plain += lower(letter);
  }
  return plain;
}

/// Whether so many insertions, deletions, replacements or swaps of neighbours make the two equal.
bool is_within(std::string_view a, std::string_view b, int edits) {
  const auto same = static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  a.remove_prefix(same);
  b.remove_prefix(same);
  if (a.empty() || b.empty()) return std::cmp_less_equal(a.size() + b.size(), edits);
  if (edits == 0) return false;
  const bool is_swap = a.size() > 1 && b.size() > 1 && a[0] == b[1] && a[1] == b[0];
  return is_within(a.substr(1), b, edits - 1) || is_within(a, b.substr(1), edits - 1) ||
         is_within(a.substr(1), b.substr(1), edits - 1) || (is_swap && is_within(a.substr(2), b.substr(2), edits - 1));
}

/// Of folded names. Those that differ only in their numbers, as C1 and C2 do, are different slots.
bool is_near(std::string a, std::string b) {
  if (a == b) return true;
  if (a == b + "id" || b == a + "id") return true;
  const std::size_t longer = std::max(a.size(), b.size());
  if (longer < 3 || !is_within(a, b, longer < 8 ? 1 : 2)) return false;
  std::erase_if(a, is_digit);
  std::erase_if(b, is_digit);
  return a != b;
}

/// How well lines read in one order.
struct Fit {
  std::size_t declared = 0;
  std::size_t undeclared = 0;
  bool has_every_label = true;
};

Fit fit_of(const DeclaredSlots& slots, const SlotOptions& options, std::span<const Line> lines, bool value_first) {
  const auto label = std::ranges::find(options.slots, options.label, &Column::name);
  Fit fit;
  for (const Line& line : lines) {
    std::size_t labels = 0;
    Words words(line.text);
    for (std::string_view word = words.next(); !word.empty(); word = words.next()) {
      if (word.find(':') == std::string_view::npos) continue;
      const SlotWord parts = slots.split(word, value_first);
      ++(parts.slot ? fit.declared : fit.undeclared);
      if (parts.name == options.label) ++labels;
    }
    if (options.has_labels && label != options.slots.end() && labels != element_count(label->shape))
      fit.has_every_label = false;
  }
  return fit;
}

}  // namespace

DeclaredSlots::DeclaredSlots(const SlotOptions& options) : options_(options) {
  for (const Column& slot : options.slots) slots_.emplace(slot.name, slots_.size());
}

SlotWord DeclaredSlots::split(std::string_view word, bool value_first) const {
  const auto at = [&](std::size_t colon) {
    SlotWord parts{.name = word.substr(0, colon), .value = word.substr(colon + 1)};
    if (value_first) std::swap(parts.name, parts.value);
    if (const auto found = slots_.find(parts.name); found != slots_.end()) parts.slot = found->second;
    return parts;
  };
  // A name may have a colon. If none is declared so, it is the value that has, and that is refused.
  const SlotWord longest = at(value_first ? word.find(':') : word.rfind(':'));
  if (longest.slot) return longest;
  const SlotWord shortest = at(value_first ? word.rfind(':') : word.find(':'));
  return shortest.slot ? shortest : longest;
}

bool DeclaredSlots::has_value_first(std::span<const Line> lines, std::optional<bool> usual) const {
  const Fit slot_first = fit_of(*this, options_, lines, false);
  const Fit value_first = fit_of(*this, options_, lines, true);
  if (slot_first.has_every_label != value_first.has_every_label) return value_first.has_every_label;
  if (slot_first.declared == 0 || value_first.declared == 0 || !slot_first.has_every_label)
    return value_first.declared > slot_first.declared;
  if (usual) return *usual;
  require((slot_first.undeclared == 0) != (value_first.undeclared == 0),
          "the lines read both as slot:value and as value:slot; set data.value_first to false or true");
  return value_first.undeclared == 0;
}

SlotCensus::SlotCensus(SlotOptions options) : options_(std::move(options)), last_line_(options_.slots.size()) {}

bool SlotCensus::is_input(std::size_t slot) const {
  return options_.slots[slot].name != options_.label && options_.slots[slot].name != options_.weight;
}

void SlotCensus::add(const SlotWord& word, const Line& line) {
  if (word.slot) {
    last_line_[*word.slot] = line_;
    return;
  }
  auto found = undeclared_.find(word.name);
  if (found == undeclared_.end()) {
    if (undeclared_.size() == most_undeclared) return;
    const std::string_view whole(std::min(word.name.data(), word.value.data()),
                                 word.name.size() + 1 + word.value.size());
    found = undeclared_.emplace(word.name, Undeclared{line.place(), quoted_word(whole)}).first;
    const std::string own = folded_slot(word.name);
    for (std::size_t slot = 0; slot < options_.slots.size(); ++slot) {
      const std::string declared = folded_slot(options_.slots[slot].name);
      if (!is_input(slot)) continue;
      found->second.stands_for.push_back(slot);
      if (own == declared) found->second.but_for_case = slot;
    }
  }
  if (!found->second.stands_for.empty()) suspects_.push_back(found->first);
}

void SlotCensus::end_line() {
  for (const std::string& name : suspects_)
    std::erase_if(undeclared_.at(name).stands_for, [&](std::size_t slot) { return last_line_[slot] == line_; });
  suspects_.clear();
  ++line_;
}

void SlotCensus::check(const std::filesystem::path& path, const Notes& model) const {
  std::vector<std::string_view> unseen;
  bool has_inputs = false;
  for (std::size_t slot = 0; slot < options_.slots.size(); ++slot) {
    if (is_input(slot) && last_line_[slot] == 0) unseen.push_back(options_.slots[slot].name);
    has_inputs |= is_input(slot) && last_line_[slot] > 0;
  }
  const auto trained_with = saved_key<std::set<std::string>>(model, passed_over_note, "");
  for (const auto& [name, other] : undeclared_) {
    if (model.contains(begun_by_0_1_note)) break;
    if (std::ranges::count(options_.ignore, name) > 0 || (trained_with && trained_with->contains(name))) continue;
    require(unseen.empty() || !(options_.needs_every_slot || trained_with),
            "{}: no line has the declared slot \"{}\", but there are undeclared ones, as in {}; if that is right, list "
            "them in data.ignore, or if slots and values have changed places, set data.value_first",
            path.string(), fmt::join(unseen, "\" or \""), other.word);
    const std::size_t none = options_.slots.size();
    // After training, any new name in place of a known slot is taken for that slot's.
    const std::size_t replaced = other.stands_for.empty() ? none : other.stands_for.front();
    std::size_t meant = trained_with ? other.but_for_case.value_or(replaced) : none;
    for (const std::size_t slot : other.stands_for) {
      if (is_near(folded_slot(name), folded_slot(options_.slots[slot].name))) meant = slot;
    }
    if (meant != none) {
      reject("{}: the slot of {} is not declared; did you mean \"{}\"? If not, list it in data.ignore", other.place,
             other.word, options_.slots[meant].name);
    }
  }
  require(has_inputs, "{}: no line has any of the declared slots, apart from the label", path.string());
}

std::string SlotCensus::passed_over(const Notes& model) const {
  auto names = saved_key<std::set<std::string>>(model, passed_over_note, "").value_or(std::set<std::string>());
  names.insert(options_.ignore.begin(), options_.ignore.end());
  for (const auto& [name, other] : undeclared_) names.insert(name);
  return to_line(names);
}

}  // namespace troupe
