#pragma once

// What the text in one cell of a CSV file stands for.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/characters.hpp"

namespace troupe::csv {

/// Whether the text, in any letter case, is one of these lower-case words.
bool is_word(std::string_view text, std::initializer_list<std::string_view> words);
/// Removes the first of the prefixes that the text has, and says whether there was one.
bool take(std::string_view& text, std::initializer_list<std::string_view> prefixes);
/// Removes and returns the run of such bytes at the start.
std::string_view take_while(std::string_view& text, bool (*belongs)(char));

/// Empty, or a word such as NA that programs write for a value that is not known.
bool is_missing(std::string_view cell);
/// That, or what people write for it among numbers, such as "-" or "unknown". Among words, those are categories.
bool is_gap(std::string_view cell);

/// The same for all texts that differ only in letter case or in how their accents are composed. `cell` is UTF-8.
std::string folded(std::string_view cell);

/// Its value with that decimal mark. The other mark, a space or an apostrophe may group the digits in threes.
std::optional<double> number_in(std::string_view cell, char decimal_mark);
/// For a number such as -12.50, the digits after its point. It is much quicker than working out the value.
std::optional<std::size_t> decimals_of_plain(std::string_view cell);
/// With either decimal mark.
bool is_number(std::string_view cell);
/// Whether it is meant as a number: with either mark, infinite, "12%" or "$5".
bool looks_numeric(std::string_view cell);

/// What identifies a category: "1.0" and "1" are one, and so are "Yes" and "yes". A missing value is "".
std::string category_of(std::string_view cell, char decimal_mark);
/// Of such a key: the same for "new york", "new-york", "newyork." and their full-width forms.
std::string loose_key(std::string_view key);
/// Its runs of letters and digits, folded.
std::vector<std::string> words_in(std::string_view cell);

/// For an error: in quotes, and cut short if it is long.
std::string quoted_cell(std::string_view cell);

}  // namespace troupe::csv
