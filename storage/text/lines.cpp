#include "storage/text/lines.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <vector>

#include "core/characters.hpp"
#include "core/check.hpp"
#include "core/json.hpp"
#include "storage/input_file.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t longest_line = 64U << 20U;

struct ErrorWithPlace : InputError {
  using InputError::InputError;
};

/// Hadoop and Spark leave markers such as _SUCCESS and .crc files beside their parts, and some parts empty.
std::vector<fs::path> files_of(const fs::path& path) {
  if (!fs::is_directory(path)) return {path};
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || name.starts_with('_')) continue;
    require(!entry.is_directory(), "{}: a folder of data cannot hold another folder", entry.path().string());
    if (!entry.is_regular_file() || entry.file_size() > 0) files.push_back(entry.path());
  }
  require(!files.empty(), "{}: the folder has no files with data", path.string());
  std::ranges::sort(files);
  return files;
}

void parse_file(const fs::path& file, const std::function<void(const Line&)>& parse) {
  constexpr std::size_t chunk = 1U << 20U;
  InputFile input(file);
  std::string text = input.read_at_most(chunk);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) input.refuse("it is UTF-16; save it as UTF-8");
  const char line_end = text.find('\n') == std::string::npos && text.find('\r') != std::string::npos ? '\r' : '\n';
  std::uint64_t number = 0;
  std::uint64_t blanks = 0;
  for (bool at_end = false; !at_end;) {
    const std::string more = input.read_at_most(chunk);
    at_end = more.empty();
    text += at_end ? std::string(1, line_end) : more;
    std::size_t begin = 0;
    for (std::size_t end = text.find(line_end); end != std::string::npos; end = text.find(line_end, begin = end + 1)) {
      std::string_view line = std::string_view(text).substr(begin, end - begin);
      // Files that were joined end to end have a byte-order mark each.
      if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
      line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
      ++number;
      require(line.find('\r') == std::string_view::npos, "{}:{}: the line has a CR, though the others end in LF",
              file.native(), number);
      if (line.empty()) {
        ++blanks;
      } else {
        parse_line({line, file.native(), number, std::exchange(blanks, 0)}, parse);
      }
    }
    text.erase(0, begin);
    require(text.size() <= longest_line, "{}:{}: the line is longer than 64 MiB", file.string(), number + 1);
  }
}

}  // namespace

void for_each_line(const fs::path& path, const std::function<void(std::string_view)>& parse) {
  for_each_numbered_line(path, [&](const Line& line) { parse(line.text); });
}

void for_each_numbered_line(const fs::path& path, const std::function<void(const Line&)>& parse) {
  for (const fs::path& file : files_of(path)) parse_file(file, parse);
}

void parse_line(const Line& line, const std::function<void(const Line&)>& parse) {
  try {
    parse(line);
  } catch (const ErrorWithPlace&) {
    throw;
  } catch (const InputError& error) {
    throw ErrorWithPlace(fmt::format("{}: {}", line.place(), error.what()));
  }
}

std::string Line::place() const { return fmt::format("{}:{}", file, number); }

std::string_view Words::next() {
  const auto separates = [this](char letter) { return letter == ' ' || letter == '\t' || letter == separator_; };
  const auto* begin = std::ranges::find_if_not(rest_, separates);
  const auto* end = std::find_if(begin, rest_.end(), separates);
  rest_ = {end, rest_.end()};
  return {begin, end};
}

std::string quoted_word(std::string_view word) {
  constexpr std::size_t longest = 40;
  // fmt's own quoting aborts on bytes that are not UTF-8.
  return word.empty() ? "the end of the line" : to_line(word.substr(0, longest)) + (word.size() > longest ? "..." : "");
}

std::uint64_t parse_key(std::string_view word, std::string_view what) {
  // Hashes are often written with a sign, and then stand for the same 64 bits.
  std::int64_t negative = 0;
  std::uint64_t key = 0;
  const char* begin = std::to_address(word.begin());
  const char* end = begin + word.size();
  const auto parsed = word.starts_with('-') ? std::from_chars(begin, end, negative) : std::from_chars(begin, end, key);
  if (parsed.ec != std::errc() || parsed.ptr != end)
    reject("expected {}, a whole number of 64 bits, but found {}", what, quoted_word(word));
  return key + static_cast<std::uint64_t>(negative);
}

float parse_number(std::string_view word, std::string_view what) {
  const std::string_view digits = word.substr(word.starts_with('+') && !word.starts_with("+-") ? 1 : 0);
  const double number = parsed_as<double>(digits).value_or(NAN);
  if (!(std::abs(number) <= std::numeric_limits<float>::max()))
    reject("expected {}, a finite number, but found {}", what, quoted_word(word));
  return static_cast<float>(number);
}

}  // namespace troupe
