#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "troupe/export.hpp"

namespace troupe {

/// One table of a job file, such as [topology]. Whatever is wrong is an InputError with the dotted key and, if it has
/// one, the line. It is valid only during the call that it is passed to.
class TROUPE_API JobSection {
 public:
  using Names = std::vector<std::string_view>;
  /// A value of the parsed file.
  struct Value;

  explicit JobSection(const Value* table = nullptr, std::string prefix = "")
      : table_(table), prefix_(std::move(prefix)) {}

  /// Refuses any other key, naming the nearest of these.
  void allow(const Names& keys) const;
  [[nodiscard]] bool has(std::string_view key) const { return find(key) != nullptr; }
  [[nodiscard]] bool has_table(std::string_view key) const;
  [[nodiscard]] bool has_list(std::string_view key) const;
  /// Whether it is a list of numbers.
  [[nodiscard]] bool has_numbers(std::string_view key) const;
  /// Each entry of a list, as it could be written on one line.
  [[nodiscard]] std::vector<std::string> as_toml(std::string_view key) const;
  [[nodiscard]] Names keys() const;
  [[nodiscard]] bool is_present() const { return table_ != nullptr; }

  /// Empty if the key is absent.
  [[nodiscard]] JobSection section(std::string_view key) const;
  [[nodiscard]] std::vector<JobSection> sections(std::string_view key) const;
  /// The value if it is `true` or `false`, and nothing if it is anything else.
  [[nodiscard]] std::optional<bool> as_switch(std::string_view key) const;
  /// One of `choices`, in any letter case. Without a fallback the key must be there.
  [[nodiscard]] std::string_view choice(std::string_view key, const Names& choices,
                                        std::string_view fallback = "") const;

  /// Reads a bool, double, uint32_t, uint64_t, int64_t or string, or an optional or a vector of those. It leaves
  /// `value` as it is if the key is absent.
  template <class Type>
  void read(std::string_view key, Type& value) const {
    if (const Value* found = find(key)) convert(found, key, value);
  }

  template <class Type>
  [[nodiscard]] Type required(std::string_view key) const {
    if (!has(key)) refuse(table_, key, "is missing");
    Type value{};
    read(key, value);
    return value;
  }

  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const { refuse(find(key), key, problem); }

 private:
  [[nodiscard]] const Value* find(std::string_view key) const;
  [[nodiscard]] std::vector<const Value*> elements(const Value* list, std::string_view key,
                                                   std::string_view expected) const;
  [[noreturn]] void refuse(const Value* found, std::string_view key, std::string_view problem) const;
  [[noreturn]] void refuse_type(const Value* found, std::string_view key, std::string_view expected) const;

  void convert(const Value* found, std::string_view key, bool& value) const;
  void convert(const Value* found, std::string_view key, double& value) const;
  void convert(const Value* found, std::string_view key, std::uint64_t& value) const;
  void convert(const Value* found, std::string_view key, std::uint32_t& value) const;
  void convert(const Value* found, std::string_view key, std::int64_t& value) const;
  void convert(const Value* found, std::string_view key, std::string& value) const;
  void convert(const Value* found, std::string_view key, std::variant<std::int64_t, std::string>& value) const;

  template <class Type>
  void convert(const Value* found, std::string_view key, std::optional<Type>& value) const {
    convert(found, key, value.emplace());
  }

  template <class Type>
  void convert(const Value* found, std::string_view key, std::vector<Type>& values) const {
    values.clear();
    for (const Value* element : elements(found, key, "a list")) convert(element, key, values.emplace_back());
  }

  const Value* table_;
  std::string prefix_;
};

}  // namespace troupe
