#include "storage/csv/cells.hpp"

#include <fmt/format.h>
#include <unicase.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "storage/text/lines.hpp"

namespace troupe::csv {
namespace {

std::string folded_to(uninorm_t form, std::string_view cell) {
  if (std::ranges::all_of(cell, is_ascii)) return lower_case(cell);
  std::size_t size = 0;
  const std::unique_ptr<std::uint8_t, decltype(&std::free)> text(
      u8_casefold(reinterpret_cast<const std::uint8_t*>(cell.data()), cell.size(), nullptr, form, nullptr, &size),
      &std::free);
  if (!text) throw std::bad_alloc();
  return {text.get(), text.get() + size};
}

}  // namespace

bool is_word(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return std::ranges::equal(text, word, {}, lower); });
}

bool take(std::string_view& text, std::initializer_list<std::string_view> prefixes) {
  const auto* found = std::ranges::find_if(prefixes, [&](std::string_view each) { return text.starts_with(each); });
  if (found != prefixes.end()) text.remove_prefix(found->size());
  return found != prefixes.end();
}

std::string_view take_while(std::string_view& text, bool (*belongs)(char)) {
  const std::string_view run = text.substr(0, std::ranges::find_if_not(text, belongs) - text.begin());
  text.remove_prefix(run.size());
  return run;
}

bool is_missing(std::string_view cell) { return is_word(cell, {"", "?", "na", "n/a", "#n/a", "nan", "null"}); }

bool is_gap(std::string_view cell) {
  return is_missing(cell) ||
         is_word(cell, {"-", "--", "---", "\u2013", "\u2014", ".", "..", "...", "none", "nil", "missing", "unknown",
                        "not available", "n.a.", "n.a", "<na>", "nat", "\\n", "(null)"});
}

std::string folded(std::string_view cell) { return folded_to(UNINORM_NFC, cell); }

std::optional<double> number_in(std::string_view cell, char decimal_mark) {
  // Most cells need no rewriting.
  if (decimal_mark == '.' && !cell.empty() && is_digit(cell.back())) {
    if (const std::optional<double> number = parsed_as<double>(cell)) return number;
  }
  if (cell.empty() || is_letter(cell[0])) return std::nullopt;
  std::string plain = take(cell, {"-", "\u2212"}) ? "-" : "";
  if (plain.empty()) take(cell, {"+"});
  const std::string_view leading = take_while(cell, is_digit);
  plain += leading;
  const bool may_group = !leading.empty() && leading.size() <= 3 && leading[0] != '0';
  while (may_group && take(cell, {decimal_mark == '.' ? "," : ".", " ", "'", "\u202f", "\u2019"})) {
    const std::string_view group = take_while(cell, is_digit);
    if (group.size() != 3) return std::nullopt;
    plain += group;
  }
  const bool has_fraction = take(cell, {{&decimal_mark, 1}});
  if (has_fraction) plain.append(".").append(take_while(cell, is_digit));
  if (!cell.empty() && cell[0] != 'e' && cell[0] != 'E') return std::nullopt;
  plain += cell;
  return parsed_as<double>(plain);
}

std::optional<std::size_t> decimals_of_plain(std::string_view cell) {
  // A longer one might overflow a double.
  constexpr std::size_t longest = 100;
  if (cell.starts_with('-')) cell.remove_prefix(1);
  if (cell.empty() || cell.size() > longest || !is_digit(cell.front()) || !is_digit(cell.back())) return std::nullopt;
  const auto* point = std::ranges::find_if_not(cell, [](char byte) { return is_digit(byte); });
  if (point == cell.end()) return 0;
  if (*point != '.' || !std::all_of(point + 1, cell.end(), [](char byte) { return is_digit(byte); }))
    return std::nullopt;
  return cell.end() - point - 1;
}

bool is_number(std::string_view cell) {
  return decimals_of_plain(cell) || number_in(cell, '.') || number_in(cell, ',');
}

bool looks_numeric(std::string_view cell) {
  if (number_in(cell, '.')) return true;
  take(cell, {"-", "+"});
  if (is_word(cell, {"inf", "infinity"})) return true;
  for (const std::string_view unit : {"%", "$", "\u20ac", "\u00a3", " "}) {
    take(cell, {unit});
    if (cell.ends_with(unit)) cell.remove_suffix(unit.size());
  }
  return is_number(cell);
}

std::string category_of(std::string_view cell, char decimal_mark) {
  if (is_missing(cell)) return "";
  // Longer numbers are identifiers, which a double would round together.
  const std::optional<double> number = cell.size() < 16 ? number_in(cell, decimal_mark) : std::nullopt;
  return number ? fmt::to_string(*number + 0.0) : folded(cell);
}

std::string loose_key(std::string_view key) {
  std::string text = folded_to(UNINORM_NFKC, key);
  if (text.size() > 1 && text.ends_with('.') && is_letter(text[text.size() - 2])) text.pop_back();
  std::string loose;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool is_between_words = i > 0 && i + 1 < text.size() && is_letter(text[i - 1]) && is_letter(text[i + 1]);
    if (!is_between_words || (text[i] != ' ' && text[i] != '-' && text[i] != '_')) loose += text[i];
  }
  return loose;
}

std::vector<std::string> words_in(std::string_view cell) {
  const std::string text = folded(cell);
  const auto is_in_word = [](char byte) { return is_letter(byte) || is_digit(byte) || (byte & 0x80) != 0; };
  std::vector<std::string> words;
  for (std::string_view rest = text; !rest.empty(); rest.remove_prefix(rest.empty() ? 0 : 1)) {
    if (const std::string_view word = take_while(rest, is_in_word); !word.empty()) words.emplace_back(word);
  }
  return words;
}

std::string quoted_cell(std::string_view cell) { return cell.empty() ? "\"\"" : quoted_word(cell); }

}  // namespace troupe::csv
