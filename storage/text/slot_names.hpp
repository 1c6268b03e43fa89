#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "storage/text/lines.hpp"
#include "troupe/data.hpp"

namespace troupe {

/// A JSON array of the undeclared slots that the training data had.
inline constexpr const char* passed_over_note = "passed_over";

/// A word of a line of slot values.
struct SlotWord {
  /// Its place among the declared slots, if it has one.
  std::optional<std::size_t> slot{};
  std::string_view name{};
  std::string_view value{};
};

/// Finds slots by name. The options must outlive it.
class DeclaredSlots {
 public:
  explicit DeclaredSlots(const SlotOptions& options);

  /// The word must have a colon.
  [[nodiscard]] SlotWord split(std::string_view word, bool value_first) const;
  /// Whether the lines have "value:slot". `usual` decides if both orders name slots; without it, that may be refused.
  [[nodiscard]] bool has_value_first(std::span<const Line> lines, std::optional<bool> usual) const;

 private:
  const SlotOptions& options_;
  std::unordered_map<std::string_view, std::size_t> slots_;
};

/// Which names a file's lines have, so as to tell a misspelt slot from one that is not wanted.
class SlotCensus {
 public:
  explicit SlotCensus(SlotOptions options);

  void add(const SlotWord& word, const Line& line);
  void end_line();

  /// Throws InputError if a name is misspelt. The notes may say what the training data had.
  void check(const std::filesystem::path& path, const Notes& model) const;
  [[nodiscard]] std::string passed_over(const Notes& model) const;

 private:
  struct Undeclared {
    std::string place;
    std::string word;
    /// The declared slots that have not been on a line with it.
    std::vector<std::size_t> stands_for{};
    std::optional<std::size_t> but_for_case{};
  };

  [[nodiscard]] bool is_input(std::size_t slot) const;

  SlotOptions options_;
  std::uint64_t line_ = 1;
  /// For each declared slot, the last line that had it, or 0.
  std::vector<std::uint64_t> last_line_;
  std::map<std::string, Undeclared, std::less<>> undeclared_;
  /// Those on this line that may stand for a declared slot.
  std::vector<std::string> suspects_;
};

}  // namespace troupe
