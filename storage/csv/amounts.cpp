#include "storage/csv/amounts.hpp"

#include <unictype.h>
#include <unistr.h>

#include <algorithm>
#include <cstdint>

#include "storage/csv/cells.hpp"

namespace troupe::csv {
namespace {

constexpr std::size_t longest_unit = 14;

bool is_currency(std::string_view unit) {
  for (std::size_t at = 0; at < unit.size();) {
    ucs4_t letter = 0;
    at += u8_mbtouc(&letter, reinterpret_cast<const std::uint8_t*>(&unit[at]), unit.size() - at);
    if (uc_is_property_currency_symbol(letter)) return true;
  }
  return is_word(unit,
                 {"usd", "eur", "gbp", "jpy", "cny", "chf", "cad", "aud", "inr", "brl", "rs", "rs.", "kr", "kr."});
}

std::string_view trimmed(std::string_view text) {
  while (take(text, {" ", "\u202f"})) continue;
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

/// Digits, with the marks between them and an exponent.
std::string_view take_number(std::string_view& text) {
  const std::string_view all = text;
  take_while(text, is_digit);
  for (std::string_view rest = text;
       take(rest, {".", ",", "'", " ", "\u202f", "\u2019", "e-", "e+", "E-", "E+", "e", "E"}) &&
       !take_while(rest, is_digit).empty();)
    text = rest;
  return all.substr(0, all.size() - text.size());
}

bool may_be_unit(std::string_view suffix) {
  // "12 Main St" is an address.
  if (suffix.find(' ') != std::string_view::npos && is_capital(suffix[0])) return false;
  // As in m2.
  if (suffix.size() > 1 && (suffix.ends_with("m2") || suffix.ends_with("m3") || suffix.ends_with("t2")))
    suffix.remove_suffix(1);
  return suffix.size() <= longest_unit && suffix.find_first_of("0123456789@_") == std::string_view::npos &&
         !take(suffix, {".", ",", "-"});
}

}  // namespace

std::optional<double> Amount::value(char decimal_mark) const {
  const std::optional<double> number = number_in(digits, decimal_mark);
  return number && is_negative ? -*number : number;
}

std::string Amount::unit() const {
  std::string text = folded(std::string(prefix).append(suffix));
  // Mega is not milli.
  if (suffix.starts_with('M') && suffix.size() <= 3) text[text.size() - folded(suffix).size()] = 'M';
  if (text.size() > 1 && text.ends_with('.')) text.pop_back();
  if (text.size() > 2 && text.ends_with('s') && is_letter(text[text.size() - 2])) text.pop_back();
  return text;
}

bool Amount::is_money() const { return suffix.empty() ? is_currency(prefix) : prefix.empty() && is_currency(suffix); }

bool Amount::groups_with_commas() const {
  return is_word(prefix, {"$", "us$", "usd", "\u00a3", "gbp", "\u00a5", "jpy", "\u20b9", "inr"});
}

std::optional<Amount> amount_in(std::string_view cell) {
  Amount amount;
  // Accountants put a loss in brackets.
  if (cell.size() > 2 && cell.starts_with('(') && cell.ends_with(')')) {
    cell = cell.substr(1, cell.size() - 2);
    amount.is_negative = true;
  }
  const auto take_sign = [&] { return take(cell, {"-", "\u2212"}) ? (amount.is_negative = true) : take(cell, {"+"}); };
  const bool has_sign = take_sign();
  std::size_t start = std::min(cell.find_first_of("0123456789+-"), cell.find("\u2212"));
  if (start > longest_unit) return std::nullopt;
  if (start > 0 && cell[start - 1] == '.' && (start == 1 || !is_letter(cell[start - 2]))) --start;
  amount.prefix = trimmed(cell.substr(0, start));
  const bool is_word_apart = start > 0 && cell[start - 1] == ' ' && std::ranges::any_of(amount.prefix, is_letter);
  if (!amount.prefix.empty() && !is_word_apart && !is_currency(amount.prefix)) return std::nullopt;
  cell.remove_prefix(start);
  if (!has_sign) take_sign();
  amount.digits = take_number(cell);
  amount.suffix = trimmed(cell);
  return is_number(amount.digits) && may_be_unit(amount.suffix) ? std::optional(amount) : std::nullopt;
}

}  // namespace troupe::csv
