#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace troupe {

/// Calls `parse` with each line of a file, or of a folder's files in the order of their names, that is not blank.
/// An InputError from it gets the file's name and the line's number.
void for_each_line(const std::filesystem::path& path, const std::function<void(std::string_view)>& parse);

/// A line that is not blank.
struct Line {
  std::string_view text;
  std::string_view file;
  std::uint64_t number = 0;
  /// The blank lines between it and the one before it in its file.
  std::uint64_t blanks_before = 0;

  [[nodiscard]] bool begins_file() const { return number == blanks_before + 1; }
  /// "FILE:NUMBER"
  [[nodiscard]] std::string place() const;
};

void for_each_numbered_line(const std::filesystem::path& path, const std::function<void(const Line&)>& parse);
/// Gives the line's place to an InputError that has none yet.
void parse_line(const Line& line, const std::function<void(const Line&)>& parse);

/// Takes a line apart at spaces and tabs, and any other separator.
class Words {
 public:
  explicit Words(std::string_view line, char separator = ' ') : rest_(line), separator_(separator) {}

  /// Empty at the end.
  std::string_view next();

 private:
  std::string_view rest_;
  char separator_;
};

// These throw InputError, with the word and `what` it should have been.
std::uint64_t parse_key(std::string_view word, std::string_view what);
float parse_number(std::string_view word, std::string_view what);

/// For an error: in quotes, and shortened.
std::string quoted_word(std::string_view word);

}  // namespace troupe
