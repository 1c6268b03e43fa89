#pragma once

// Letters, digits and numbers in text. These know only ASCII, so that no locale of the host's changes them.

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace troupe {

constexpr bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
constexpr bool is_capital(char byte) { return byte >= 'A' && byte <= 'Z'; }
constexpr char lower(char byte) { return is_capital(byte) ? static_cast<char>(byte - 'A' + 'a') : byte; }
constexpr bool is_letter(char byte) { return lower(byte) >= 'a' && lower(byte) <= 'z'; }
constexpr bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 128; }

inline std::string lower_case(std::string_view text) {
  std::string lowered(text);
  std::ranges::transform(lowered, lowered.begin(), lower);
  return lowered;
}

/// Without those characters at either end.
constexpr std::string_view trimmed(std::string_view text, std::string_view blanks) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

/// The number, if that is all of the text and fits the type.
template <class Number>
std::optional<Number> parsed_as(std::string_view text) {
  Number number{};
  const char* begin = std::to_address(text.begin());
  const auto [end, error] = std::from_chars(begin, begin + text.size(), number);
  return error == std::errc() && end == begin + text.size() ? std::optional(number) : std::nullopt;
}

}  // namespace troupe
