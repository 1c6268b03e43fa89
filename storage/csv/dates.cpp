#include "storage/csv/dates.hpp"

#include <algorithm>
#include <array>
#include <chrono>

#include "storage/csv/cells.hpp"

namespace troupe::csv {
namespace {

using Names = std::initializer_list<std::string_view>;

/// From 1, or 0 if it is none of them. Three letters are enough.
int number_of(std::string_view word, Names names) {
  const auto* found = std::ranges::find_if(
      names, [&](std::string_view name) { return word.size() >= 3 && is_word(word, {name.substr(0, word.size())}); });
  return found == names.end() ? 0 : static_cast<int>(found - names.begin()) + 1;
}

int month_named(std::string_view word) {
  return number_of(word, {"january", "february", "march", "april", "may", "june", "july", "august", "september",
                          "october", "november", "december"});
}

bool is_weekday(std::string_view word) {
  return number_of(word, {"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"}) > 0;
}

/// Of at most nine digits.
int whole(std::string_view digits) {
  int number = 0;
  for (const char digit : digits) number = (number * 10) + (digit - '0');
  return number;
}

bool is_separator(char byte) { return std::string_view("-/., ").find(byte) != std::string_view::npos; }
bool is_likely_year(int number) { return number >= 1800 && number < 2200; }

/// A day, a month or a year.
struct Field {
  int number = 0;
  /// 0 for a month's name.
  std::size_t digits = 0;
  std::string_view separator_before{};
};

std::optional<double> start_of_day(Field year, Field month, Field day) {
  if ((year.digits != 2 && year.digits != 4) || month.digits > 2 || day.digits == 0 || day.digits > 2)
    return std::nullopt;
  // As POSIX reads two digits.
  if (year.digits == 2) year.number += year.number < 69 ? 2000 : 1900;
  const auto date = std::chrono::year(year.number) / month.number / day.number;
  if (!date.ok()) return std::nullopt;
  return static_cast<double>(std::chrono::sys_days(date).time_since_epoch().count()) * seconds_in_a_day;
}

std::optional<double> start_of_month(Field first, Field second) {
  const bool has_name = first.digits == 0 || second.digits == 0;
  if (!has_name && second.separator_before != "-" && second.separator_before != "/") return std::nullopt;
  if (second.digits == 4) std::swap(first, second);
  if (!is_likely_year(first.number) || (second.digits == 1 && first.separator_before != "/")) return std::nullopt;
  return start_of_day(first, second, {1, 1});
}

std::optional<double> day_of(const std::array<Field, 3>& fields, bool day_first) {
  const auto& [first, second, third] = fields;
  if (first.digits == 0) return start_of_day(third, first, second);
  const std::string_view separator = second.separator_before;
  if (second.digits > 0 && (separator != third.separator_before || separator.find_first_of("-/.") != 0))
    return std::nullopt;
  if (first.digits == 4) return start_of_day(first, second, third);
  const bool has_points = separator.starts_with('.');
  // 1.2.10 is a version.
  if (has_points && third.digits == 2 && first.digits + second.digits < 4) return std::nullopt;
  return day_first || has_points || second.digits == 0 ? start_of_day(third, second, first)
                                                       : start_of_day(third, first, second);
}

std::optional<double> take_date(std::string_view& text, bool day_first) {
  std::array<Field, 3> fields;
  std::size_t count = 0;
  for (std::string_view rest = text; count < fields.size(); text = rest) {
    Field& field = fields.at(count);
    if (count > 0) field.separator_before = take_while(rest, is_separator);
    if (count > 0 && field.separator_before.empty()) break;
    const std::string_view digits = take_while(rest, is_digit);
    if (digits.size() > 4 || rest.starts_with(':')) break;
    field.digits = digits.size();
    field.number = digits.empty() ? month_named(take_while(rest, is_letter)) : whole(digits);
    if (digits.empty() && field.number == 0) break;
    take(rest, {"st", "nd", "rd", "th"});
    ++count;
  }
  if (count == 2) return start_of_month(fields[0], fields[1]);
  return count == 3 ? day_of(fields, day_first) : std::nullopt;
}

std::optional<double> take_time(std::string_view& text) {
  const std::string_view hours = take_while(text, is_digit);
  if (hours.empty() || hours.size() > 3 || !text.starts_with(':')) return std::nullopt;
  double seconds = whole(hours) * 3600;
  for (const int unit : {60, 1}) {
    if (!take(text, {":"})) break;
    const std::string_view digits = take_while(text, is_digit);
    if (digits.size() != 2 || whole(digits) > 60) return std::nullopt;
    seconds += whole(digits) * unit;
  }
  if (take(text, {".", ","})) seconds += number_in("0." + std::string(take_while(text, is_digit)), '.').value_or(0);
  take(text, {" ", "\u202f"});
  const bool is_afternoon = take(text, {"PM", "pm", "p.m."});
  if (!is_afternoon && !take(text, {"AM", "am", "a.m."})) return seconds;
  if (whole(hours) > 12) return std::nullopt;
  return seconds + (((is_afternoon ? 12 : 0) - (whole(hours) == 12 ? 12 : 0)) * 3600);
}

/// The seconds by which the zone is ahead of UTC.
std::optional<double> zone_in(std::string_view text) {
  take(text, {" "});
  take(text, {"Z", "UTC", "GMT"});
  if (text.empty()) return 0;
  const int sign = text.starts_with('-') ? -1 : 1;
  if (!take(text, {"+", "-"})) return std::nullopt;
  std::string digits(take_while(text, is_digit));
  if (take(text, {":"})) digits += take_while(text, is_digit);
  if (!text.empty() || (digits.size() != 2 && digits.size() != 4)) return std::nullopt;
  return sign * ((whole(digits.substr(0, 2)) * 3600) + (whole(digits.substr(2)) * 60));
}

/// "2024-Q1", "2024Q1" or "Q1 2024".
std::optional<double> quarter_in(std::string_view text) {
  const std::size_t at = text.find('Q');
  if ((text.size() != 6 && text.size() != 7) || (at != 0 && at != text.size() - 2)) return std::nullopt;
  const std::string_view year = text.substr(at == 0 ? text.size() - 4 : 0, 4);
  if (!std::ranges::all_of(year, is_digit) || !is_likely_year(whole(year)) || !is_digit(text[at + 1]))
    return std::nullopt;
  return start_of_day({whole(year), 4}, {(3 * (text[at + 1] - '0')) - 2, 1}, {1, 1});
}

/// ISO 8601's "2024-W03", which is its Monday, or "2024-W03-7".
std::optional<double> week_in(std::string_view text) {
  const std::string_view year = take_while(text, is_digit);
  if (year.size() != 4 || !take(text, {"-W", " W", "W"})) return std::nullopt;
  const std::string_view week = take_while(text, is_digit);
  const std::string_view day = take(text, {"-"}) ? take_while(text, is_digit) : "1";
  if (!text.empty() || week.size() != 2 || whole(week) > 53 || day.size() != 1) return std::nullopt;
  // The first week is the one with the fourth of January.
  const std::chrono::sys_days fourth = std::chrono::year(whole(year)) / 1 / 4;
  const std::chrono::sys_days monday = fourth - (std::chrono::weekday(fourth) - std::chrono::Monday);
  return (static_cast<double>(monday.time_since_epoch().count()) + (7 * (whole(week) - 1)) + whole(day) - 1) *
         seconds_in_a_day;
}

}  // namespace

std::optional<double> date_in(std::string_view cell, bool day_first) {
  if (const std::optional<double> quarter = quarter_in(cell)) return quarter;
  if (const std::optional<double> week = week_in(cell)) return week;
  // ISO 8601's basic form: 20240121T093000.
  if (cell.size() >= 15 && cell[8] == 'T' && std::ranges::all_of(cell.substr(0, 8), is_digit)) {
    std::string extended(cell);
    return date_in(extended.insert(13, ":").insert(11, ":").insert(6, "-").insert(4, "-"), day_first);
  }
  if (std::string_view rest = cell; is_weekday(take_while(rest, is_letter))) {
    take_while(rest, is_separator);
    cell = rest;
  }
  const std::optional<double> day = take_date(cell, day_first);
  if (!day || cell.empty()) return day;
  if (!take(cell, {"T", " at "}) && take_while(cell, is_separator).empty()) return std::nullopt;
  const std::optional<double> time = take_time(cell);
  const std::optional<double> zone = zone_in(cell);
  return time && zone ? std::optional(*day + *time - *zone) : std::nullopt;
}

std::optional<double> time_in(std::string_view cell) {
  const std::optional<double> time = take_time(cell);
  return cell.empty() ? time : std::nullopt;
}

bool is_date(std::string_view cell) { return date_in(cell, false) || date_in(cell, true); }

bool resembles_date(std::string_view cell) {
  if (cell.size() > 40) return false;
  std::size_t years = 0;
  std::size_t months = 0;
  std::size_t small_numbers = 0;
  std::size_t other_words = 0;
  while (!cell.empty()) {
    if (const std::string_view digits = take_while(cell, is_digit); !digits.empty()) {
      if (digits.size() > 4 || digits.size() == 3) return false;
      // "1988F1" is a code.
      if (digits.size() == 4 && cell.size() > 1 && is_capital(cell[0]) && is_digit(cell[1])) return false;
      years += is_likely_year(whole(digits)) ? 1 : 0;
      small_numbers += digits.size() <= 2 ? 1 : 0;
    } else if (const std::string_view word = take_while(cell, is_letter); !word.empty()) {
      ++(month_named(word) > 0 ? months : other_words);
    } else {
      cell.remove_prefix(1);
    }
  }
  return (years == 1 || (months == 1 && other_words == 0)) && small_numbers > 0 && other_words <= 3;
}

}  // namespace troupe::csv
