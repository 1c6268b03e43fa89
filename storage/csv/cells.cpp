#include "storage/csv/cells.hpp"

#include <unicase.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <locale>
#include <memory>

#include "storage/text/lines.hpp"

namespace troupe::csv {
namespace {

bool is_word(std::string_view cell, std::initializer_list<std::string_view> words) {
  const auto lower = [](char letter) { return std::tolower(letter, std::locale::classic()); };
  return std::ranges::any_of(words, [&](std::string_view word) { return std::ranges::equal(cell, word, {}, lower); });
}

bool take(std::string_view& text, std::initializer_list<std::string_view> prefixes) {
  const auto* found = std::ranges::find_if(prefixes, [&](std::string_view each) { return text.starts_with(each); });
  if (found != prefixes.end()) text.remove_prefix(found->size());
  return found != prefixes.end();
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

}  // namespace

bool is_missing(std::string_view cell) { return is_word(cell, {"", "?", "na", "n/a", "#n/a", "nan", "null"}); }

std::string folded(std::string_view cell) {
  std::size_t size = 0;
  const std::unique_ptr<std::uint8_t, decltype(&std::free)> text(
      u8_casefold(reinterpret_cast<const std::uint8_t*>(cell.data()), cell.size(), nullptr, UNINORM_NFC, nullptr,
                  &size),
      &std::free);
  if (!text) throw std::bad_alloc();
  return {text.get(), text.get() + size};
}

std::optional<double> number_in(std::string_view cell, char decimal_mark) {
  std::string plain = take(cell, {"-", "\u2212"}) ? "-" : "";
  if (plain.empty()) take(cell, {"+"});
  const std::string_view leading = take_digits(cell);
  plain += leading;
  const bool may_group = !leading.empty() && leading.size() <= 3 && leading[0] != '0';
  while (may_group && take(cell, {decimal_mark == '.' ? "," : ".", " ", "'", "\u202f", "\u2019"})) {
    const std::string_view group = take_digits(cell);
    if (group.size() != 3) return std::nullopt;
    plain += group;
  }
  const bool has_fraction = take(cell, {{&decimal_mark, 1}});
  if (has_fraction) plain.append(".").append(take_digits(cell));
  if (!cell.empty() && cell[0] != 'e' && cell[0] != 'E') return std::nullopt;
  plain += cell;
  double value = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  return error == std::errc() && end == plain.data() + plain.size() ? std::optional(value) : std::nullopt;
}

bool looks_numeric(std::string_view cell) {
  take(cell, {"-", "+"});
  if (is_word(cell, {"inf", "infinity"})) return true;
  for (const std::string_view unit : {"%", "$", "\u20ac", "\u00a3", " "}) {
    take(cell, {unit});
    if (cell.ends_with(unit)) cell.remove_suffix(unit.size());
  }
  return number_in(cell, '.') || number_in(cell, ',');
}

std::string quoted_cell(std::string_view cell) { return cell.empty() ? "\"\"" : quoted_word(cell); }

}  // namespace troupe::csv
